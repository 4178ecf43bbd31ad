// The keys that act on the unit in focus, in the list and in the viewer alike, and those that act anywhere.

import { swap, toggle, toggleSuggestion, undo } from "./choices.js";
import { download } from "./download.js";
import { data, unitKey } from "./model.js";
import { focusSearch, openList } from "./navigation.js";
import { hasClasses } from "./parts.js";
import { state } from "./store.js";

export const KEY_HELP = [
  data.command !== "fit" && "A accepts",
  "R rejects",
  hasClasses && "L corrects the label",
  data.totals.copies && data.things === "images" && "S swaps copies",
  data.things === "images" && "M finds more like it",
  "U undoes",
  "D downloads",
]
  .filter(Boolean)
  .join(", ");

/** @param {Unit} unit */
export function openMostLike(unit) {
  if (unit.alike) openList({ tag: data.command === "fit" ? "oddest" : "all", like: unitKey(unit) });
}

/** @param {KeyboardEvent} event @param {Record<string, () => unknown>} actions */
function press(event, actions) {
  const { target, key } = event;
  const isLetter = key.length === 1;
  // A slider takes the arrows, and a field or a menu takes every key.
  const isField = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
  const isTaken = isField && !(isLetter && target.type === "range");
  const action = actions[isLetter ? key.toLowerCase() : key];
  if (!action || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // A key that is held down may move on, but must not choose for one card after another.
  if (!(event.repeat && isLetter)) action();
}

/** Act on a key. `moves` has what further keys do, and `askForLabel` opens a field for one.
 * @param {KeyboardEvent} event @param {Unit} unit @param {Record<string, () => void>} moves
 * @param {() => void} askForLabel */
export function onKey(event, unit, moves, askForLabel) {
  press(event, {
    a: () => data.command !== "fit" && toggle(unit, "accept"),
    r: () => toggle(unit, "reject"),
    l: () => hasClasses && (unit.suggested ? toggleSuggestion(unit) : askForLabel()),
    s: () => swap(unit),
    m: () => openMostLike(unit),
    ...moves,
  });
}

addEventListener("keydown", (event) =>
  press(event, { u: undo, d: download, "/": () => state.viewing || focusSearch() }),
);
