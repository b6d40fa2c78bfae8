// The focus and the ticks of a list. Both belong to a message, never to a position, since new mail moves the rows.

const list = document.querySelector("[data-listing]");
const rows = [...document.querySelectorAll(".row")];
const boxes = [...document.querySelectorAll(".pick input")];
const pageBox = document.querySelector("#page input");
const allBox = document.querySelector("[name=all]");
let lastRow = null; // The row that was last in focus, even if a button has the focus now.
let elsewhere = []; // The ticks on the list's other pages.
let spent = []; // The values of the ticks that an action was asked for.

const tickOf = ({ name, value, dataset }) => ({ name, value, messages: +dataset.messages, page: list?.dataset.after });
const messagesOf = (some) => some.reduce((sum, tick) => sum + tick.messages, 0);
const focus = (row) => row?.querySelector(".open").focus();
export const focusedRow = () => document.activeElement.closest(".row");
export const ticks = () => [...boxes.filter((box) => box.checked).map(tickOf), ...elsewhere];

export function moveFocus(step) {
  focus(rows[Math.max(0, Math.min(rows.indexOf(focusedRow()) + step, rows.length - 1))]);
}

export const selectedMessages = () => (allBox?.checked ? +allBox.dataset.messages : messagesOf(ticks()));

function showSelection() {
  const count = ticks().length - elsewhere.length;
  if (allBox && count < boxes.length) allBox.checked = false;
  pageBox.checked = count === boxes.length;
  pageBox.indeterminate = !pageBox.checked && ticks().length > 0;
  const others = elsewhere.length && !allBox?.checked ? `, ${messagesOf(elsewhere)} on other pages` : "";
  const text = `${selectedMessages().toLocaleString("en")} selected${others}`;
  pageBox.nextElementSibling.textContent = ticks().length ? text : "Select page";
  list.classList.toggle("selecting", ticks().length > 0);
}

function remember() {
  const onward = lastRow ? rows.slice(rows.indexOf(lastRow)).map((row) => row.id) : [];
  const place = { onward, after: list.dataset.after, scroll: scrollY, ticks: ticks(), spent };
  sessionStorage.setItem(list.dataset.listing, JSON.stringify(place));
}

function restore({ onward = [], after, scroll = 0, ticks = [], spent = [] }) {
  const outcome = document.getElementById("outcome");
  const about = outcome?.dataset.about.split(" ") ?? []; // These failed, or have come back.
  const isSamePage = after === list.dataset.after;
  for (const tick of ticks.filter(({ value }) => !outcome || !spent.includes(value) || about.includes(value))) {
    const box = boxes.find(({ name, value }) => name === tick.name && value === tick.value);
    if (box) box.checked = true;
    else if (tick.page !== list.dataset.after) elsewhere.push(tick);
  }
  if (isSamePage) scrollTo(0, scroll);
  const firstOf = (ids) => rows.find((row) => ids.includes(row.id));
  // If the message that the focus belongs to is not here, no other row takes its place.
  if (!outcome) focus(firstOf(onward.slice(0, 1)));
  else if (about[0]) focus(firstOf(about.map((id) => `row-${id}`)));
  else if (after !== undefined && !isSamePage) focus(rows[0]); // The action emptied its page, and this is the next.
  else if (onward.length) focus(firstOf(onward) ?? rows.at(-1));
}

if (list) {
  for (const type of ["focusin", "click"]) {
    list.addEventListener(type, (event) => (lastRow = event.target.closest(".row") ?? lastRow));
  }
  list.addEventListener("submit", (event) => {
    if (!event.submitter.closest(".row")) spent = ticks().map((tick) => tick.value);
  });
  list.addEventListener("formdata", ({ formData }) => {
    for (const { name, value } of spent.length ? elsewhere : []) {
      formData.append(name, value);
      formData.set("elsewhere", "yes");
    }
  });
  window.addEventListener("pagehide", remember);
  restore(JSON.parse(sessionStorage.getItem(list.dataset.listing)) ?? {});
}

document.getElementById("ask")?.addEventListener("change", () => {
  const messages = selectedMessages();
  document.getElementById("count").textContent = `${messages.toLocaleString("en")} message${messages === 1 ? "" : "s"}`;
});

if (pageBox) {
  pageBox.parentElement.hidden = false;
  list.addEventListener("change", ({ target }) => {
    if (target === pageBox || target === allBox) boxes.forEach((box) => (box.checked = target.checked));
    if (target === allBox || (target === pageBox && !target.checked)) elsewhere = [];
    showSelection();
  });
  showSelection();
}
