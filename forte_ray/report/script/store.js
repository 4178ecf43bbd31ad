// The page's state. It is saved in the browser under this run's own key, and everything is drawn from it.

import { data, totalOf } from "./model.js";

export const CARDS_AT_ONCE = 48;
const MOST_STEPS = 200;

// Another run in the same folder has other units, or another time.
const storageKey = `forte-ray ${JSON.stringify([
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

const firstList = ["labels", "leaks", data.command === "audit" ? "dropped" : "oddest", "dropped"].find(totalOf);

/** @type {State} */
export const state = {
  choices: {},
  steps: [],
  filter: { tag: firstList ?? "all" },
  drawn: CARDS_AT_ONCE,
  current: 0,
  viewing: null,
  hidesWhere: false,
  news: "",
};

/** False where the browser keeps nothing, as in a notebook's frame. */
export let isSaved = true;

/** @type {() => void} */
let redraw = () => {};

/** Change the state, save it, and draw the page again. @param {Partial<State>} changes */
export function update(changes) {
  Object.assign(state, changes);
  if (changes.choices || changes.filter) {
    const { choices, steps, filter } = state;
    try {
      localStorage.setItem(storageKey, JSON.stringify({ choices, steps: steps.slice(-MOST_STEPS), filter }));
    } catch {
      isSaved = false;
    }
  }
  redraw();
}

function restore() {
  try {
    Object.assign(state, JSON.parse(localStorage.getItem(storageKey) ?? "{}"));
  } catch {
    isSaved = false;
  }
  redraw();
}

/** Draw the page now and after each change, also after Back, and after a change in another tab.
 * @param {() => void} draw */
export function drawWith(draw) {
  redraw = draw;
  restore();
  addEventListener("pageshow", restore);
  addEventListener("storage", (event) => event.key === storageKey && restore());
}

/** @param {Filter} filter */
export function setFilter(filter) {
  update({ filter, drawn: CARDS_AT_ONCE, current: 0 });
}
