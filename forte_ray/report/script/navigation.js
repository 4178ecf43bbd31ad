// Where the reviewer is. Opening a list or a picture is a step that Back undoes, and the focus always has a place.

import { unitsFor } from "./lists.js";
import { CARDS_AT_ONCE, setFilter, state, update } from "./store.js";

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("viewer"));

/** Whether the browser's latest entry is one that was made for the viewer. The next step then takes its place. */
let isViewersEntry = false;
/** Whether the page itself is going back, since the viewer was closed. */
let isLeavingEntry = false;

/** Add an entry to the browser's history. Return false where it has none, as in a notebook's frame. */
function addEntry() {
  try {
    if (isViewersEntry) return true;
    history.replaceState({ filter: state.filter }, "");
    history.pushState({ filter: state.filter }, "");
    return true;
  } catch {
    return false;
  }
}

/** @param {number} place */
export function focusCard(place) {
  const current = Math.max(0, Math.min(place, unitsFor(state.filter).length - 1));
  update({ current, drawn: Math.max(state.drawn, Math.ceil((current + 1) / CARDS_AT_ONCE) * CARDS_AT_ONCE) });
  const card = document.querySelectorAll("#units .open")[current] ?? document.getElementById("list-heading");
  if (card instanceof HTMLElement) card.focus();
}

/** @param {Filter} filter */
export function openList(filter) {
  const hasEntry = addEntry();
  isViewersEntry = false;
  dialog.close();
  update({ viewing: null });
  setFilter(filter);
  if (hasEntry) history.replaceState({ filter }, "");
  const heading = document.getElementById("list-heading");
  heading?.focus({ preventScroll: true });
  heading?.scrollIntoView();
}

export function focusSearch() {
  document.getElementById("search")?.focus();
}

/** @param {Unit[]} units @param {number} place @param {boolean} [isOfList] whether these are the list's cards */
export function openViewer(units, place, isOfList = false) {
  if (!units.length) return;
  if (!isLeavingEntry) isViewersEntry = addEntry();
  update({ viewing: { units, place: Math.max(0, place), isOfList } });
  dialog.showModal();
  document.getElementById("next")?.focus();
}

/** Close the viewer, and go to the card of the last unit seen. If that has left the list, go to the next that hasn't. */
export function closeViewer() {
  const viewing = state.viewing;
  dialog.close();
  update({ viewing: null, draft: null });
  if (viewing?.isOfList) {
    const listed = unitsFor(state.filter);
    const next = viewing.units.slice(viewing.place).find((unit) => listed.includes(unit));
    focusCard(next ? listed.indexOf(next) : listed.length);
  }
  if (isViewersEntry) {
    isViewersEntry = false;
    isLeavingEntry = true;
    history.back();
  }
}

dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  closeViewer();
});
// The content fills the dialog, so only a click outside it has the dialog as its target.
dialog.addEventListener("click", (event) => event.target === dialog && closeViewer());

addEventListener("popstate", (event) => {
  if (isLeavingEntry) {
    isLeavingEntry = false;
    if (state.viewing) isViewersEntry = addEntry();
  } else if (state.viewing) {
    isViewersEntry = false;
    closeViewer();
  } else {
    if (event.state) setFilter(event.state.filter);
    return;
  }
  // The browser now scrolls to where the viewer was opened.
  setTimeout(() => document.activeElement?.scrollIntoView({ block: "nearest" }));
});
