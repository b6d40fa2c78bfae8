// Keys, and actions that are under way. Everything but the keys and the selection of a page works without script.

import { focusedRow, moveFocus, selectedMessages, ticks } from "./selection.js";

const busy = document.getElementById("busy");

function describe(button) {
  const doing = button.dataset.doing;
  if (button.name !== "action" && button.name !== "agreed") return doing;
  const ownRow = button.closest(".row");
  const messages = ownRow ? Number(ownRow.dataset.messages) : selectedMessages();
  if (messages > 1) return `${button.name === "agreed" ? doing : "Listing"} ${messages.toLocaleString("en")} messages`;
  const place = ownRow ?? document.querySelector("li:has(:checked)") ?? document.querySelector("h1");
  const subject = place.querySelector("[data-subject]")?.textContent;
  return subject ? `${doing} “${subject}”` : doing;
}

// A second request would replace the first in the browser, but not on the server. So only one is ever under way.
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (!busy.hidden) return refuse(event);
  busy.querySelector("bdi").textContent = `${describe(event.submitter)}…`;
  busy.hidden = false;
  event.submitter.closest(".row")?.classList.add("acting");
  document.body.classList.add("busy");
});

function refuse(event) {
  event.preventDefault();
  document.getElementById("refused").hidden = false;
}

// Leaving the page now would hide how the action ended.
document.addEventListener("click", (event) => {
  if (!busy.hidden && event.target.closest("a") && !event.target.closest("#busy")) refuse(event);
});

function controlFor(key) {
  const within = (place) => [...place.querySelectorAll("[data-key]")].find((control) => control.dataset.key === key);
  const control = within(document);
  if (!control?.closest("[data-listing] .actions") || ticks().length) return control;
  return focusedRow() && within(focusedRow()); // With nothing ticked, an action is for the row in focus.
}

function press(control) {
  if (control.type !== "search") return control.click();
  control.focus();
  control.select();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  // Caps Lock alone, or a key that is held down, must not act on mail.
  const key = event.key.length === 1 && !event.shiftKey ? event.key.toLowerCase() : event.key;
  const control = controlFor(key);
  if (key === "j" || key === "k") moveFocus(key === "j" ? 1 : -1);
  else if (key === "x") focusedRow()?.querySelector(".pick input")?.click();
  else if (control && !event.repeat) press(control);
  else return;
  event.preventDefault();
});

// The browser's Back may bring a page back as it was left, with rows that have since been dealt with.
window.addEventListener("pageshow", (event) => event.persisted && location.reload());

// Enter gives the safe answer to a question. The page must not scroll to that button, since odd mail is at the top.
document.querySelector("#ask .primary")?.focus({ preventScroll: true });
