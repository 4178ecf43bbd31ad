// The page's state, from which everything is drawn. The browser keeps the actions under this run's own key.

import { data, totalOf, unitKey } from "./model.js";
import { outcomeOf } from "./outcome.js";

export const CARDS_AT_ONCE = 48;

// Another run in the same folder has other units, or another time.
const storageKey = `forte-ray actions ${JSON.stringify([
  data.command,
  data.run,
  data.created,
  checksum(data.units.map((unit) => `${unit.id} ${unit.tags}`).join()),
])}`;

/** Return the FNV-1a hash of a text. @param {string} text */
function checksum(text) {
  let hash = 0x811c9dc5;
  for (let place = 0; place < text.length; place++) hash = Math.imul(hash ^ text.charCodeAt(place), 0x01000193);
  return hash;
}

const firstLists =
  data.command === "audit" ? ["dropped", "labels", "flagged"] : ["labels", "leaks", "oddest", "dropped"];

/** @type {State} */
export const state = {
  actions: [],
  outcome: outcomeOf([]),
  filter: { tag: firstLists.find(totalOf) ?? "all" },
  drawn: CARDS_AT_ONCE,
  current: 0,
  viewing: null,
  draft: null,
  hidesWhere: false,
  news: "",
};

/** @param {Unit} unit @returns {Fate} */
export const fate = (unit) => state.outcome.fates.get(unitKey(unit)) ?? { verdict: "", label: "", isKept: true };

/** False where the browser keeps nothing, as in a notebook's frame, or has no more room. */
export let isSaved = true;

/** @type {() => void} */
let redraw = () => {};

/** Change the state, and draw the page again. @param {Partial<State>} changes */
export function update(changes) {
  Object.assign(state, changes);
  if (changes.actions) {
    state.outcome = outcomeOf(state.actions);
    try {
      localStorage.setItem(storageKey, JSON.stringify(state.actions));
    } catch {
      isSaved = false;
    }
  }
  redraw();
}

function restore() {
  try {
    state.actions = JSON.parse(localStorage.getItem(storageKey) ?? "[]");
    state.outcome = outcomeOf(state.actions);
  } catch {
    isSaved = false;
  }
  redraw();
}

/** Draw the page now and after each change, also after Back, and after a choice in another tab.
 * @param {() => void} draw */
export function drawWith(draw) {
  redraw = draw;
  restore();
  addEventListener("pageshow", (event) => event.persisted && restore());
  addEventListener("storage", (event) => event.key === storageKey && restore());
}

/** @param {Filter} filter */
export function setFilter(filter) {
  update({ filter, drawn: CARDS_AT_ONCE, current: 0 });
}
