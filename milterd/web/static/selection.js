// The focus and the ticks of a list. Both belong to a message, never to a position, since new mail moves the rows.

const list = document.querySelector("[data-listing]");
const rows = [...document.querySelectorAll(".row")];
const boxes = [...document.querySelectorAll(".pick input")];
const pageBox = document.querySelector("#page input");
const allBox = document.querySelector("[name=all]");
let lastRow = null; // The row that was last in focus, even if a button has the focus now.

export const focusedRow = () => document.activeElement.closest(".row");
export const ticked = () => boxes.filter((box) => box.checked);
const messagesOf = (some) => some.reduce((sum, box) => sum + Number(box.dataset.messages), 0);
const tickOf = (box) => `${box.name} ${box.value}`;
const focus = (row) => row?.querySelector(".open").focus();

export function moveFocus(step) {
  focus(rows[Math.max(0, Math.min(rows.indexOf(focusedRow()) + step, rows.length - 1))]);
}

export function selectedMessages() {
  if (!allBox?.checked) return messagesOf(ticked());
  return Number(allBox.dataset.messages) - messagesOf(boxes) + messagesOf(ticked());
}

function showSelection() {
  const count = ticked().length;
  if (allBox && !count) allBox.checked = false;
  pageBox.checked = count === boxes.length;
  pageBox.indeterminate = count > 0 && count < boxes.length;
  pageBox.nextElementSibling.textContent = count ? `${selectedMessages().toLocaleString("en")} selected` : "Select page";
}

function remember() {
  const [current, ...following] = lastRow ? rows.slice(rows.indexOf(lastRow)).map((row) => row.id) : [];
  const place = { current, following, after: list.dataset.after, ticks: ticked().map(tickOf) };
  sessionStorage.setItem(list.dataset.listing, JSON.stringify(place));
}

function restore() {
  const { current, following = [], after, ticks = [] } = JSON.parse(sessionStorage.getItem(list.dataset.listing)) ?? {};
  const rowOf = (id) => rows.find((row) => row.id === id);
  if (!document.getElementById("outcome")) {
    boxes.forEach((box) => (box.checked = ticks.includes(tickOf(box))));
    focus(rowOf(current)); // If someone else has dealt with that message, no other row takes its place.
  } else if (after !== undefined && after !== list.dataset.after) {
    focus(rows[0]); // The action emptied its page, and this is the next one.
  } else if (current) {
    focus([current, ...following].map(rowOf).find(Boolean) ?? rows.at(-1));
  }
}

if (list) {
  for (const type of ["focusin", "click"]) {
    list.addEventListener(type, (event) => (lastRow = event.target.closest(".row") ?? lastRow));
  }
  window.addEventListener("pagehide", remember);
  restore();
}

document.getElementById("ask")?.addEventListener("change", () => {
  const messages = selectedMessages();
  document.getElementById("count").textContent = `${messages.toLocaleString("en")} message${messages === 1 ? "" : "s"}`;
});

if (pageBox) {
  pageBox.parentElement.hidden = false;
  list.addEventListener("change", ({ target }) => {
    if (target === pageBox || target === allBox) boxes.forEach((box) => (box.checked = target.checked));
    showSelection();
  });
  showSelection();
}
