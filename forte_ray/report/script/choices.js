// What a reviewer can do. Each adds one action to the list that outcome.js reads.

import { canBeChosen, unitKey } from "./model.js";
import { isProvedCopy } from "./outcome.js";
import { fate, state, update } from "./store.js";
import { countOf, shortName, VERDICTS } from "./words.js";

/** @param {Action} action @param {string} news */
const act = (action, news) => update({ actions: [...state.actions, action], news });

/** @param {Unit[]} units */
const nameOf = (units) => (units.length === 1 ? shortName(units[0].id) : countOf(units.length));

export function hasChoices() {
  const { accept, reject, keep, labels } = state.outcome.counts;
  return accept + reject + keep + labels > 0;
}

export function undo() {
  if (state.actions.length) update({ actions: state.actions.slice(0, -1), news: "Undone." });
}

export function clearChoices() {
  if (hasChoices()) act({ kind: "clear" }, "All choices are cleared.");
}

/** @param {Unit[]} units @param {Verdict} verdict */
export function decide(units, verdict) {
  const sound = units.filter(canBeChosen);
  if (!sound.length) return update({ news: "There is no choice to make about this one." });
  act(
    { kind: "decide", keys: sound.map(unitKey), verdict },
    `${VERDICTS[verdict] || "No choice for"} ${nameOf(sound)}.`,
  );
}

/** Give a unit a verdict, or take it back if it has that one. @param {Unit} unit @param {Verdict} verdict */
export const toggle = (unit, verdict) => decide([unit], fate(unit).verdict === verdict ? "" : verdict);

/** Give each unit a label. Its own takes a correction back. @param {Unit[]} units @param {(unit: Unit) => string} labelOf */
export function relabel(units, labelOf) {
  const sound = units.filter(canBeChosen);
  if (!sound.length) return;
  act({ kind: "label", labels: sound.map((unit) => [unitKey(unit), labelOf(unit)]) }, `Relabelled ${nameOf(sound)}.`);
}

/** Take the suggested label, or take it back. @param {Unit} unit */
export function toggleSuggestion(unit) {
  relabel([unit], () => (fate(unit).label === unit.suggested ? "" : (unit.suggested ?? "")));
}

/** Choose for those of a group's images that have no choice of their own. @param {Group} group @param {Choice} choice */
export function decideGroup({ group }, choice) {
  const done = choice.verdict === undefined ? "Relabelled" : VERDICTS[choice.verdict] || "No choice for";
  act({ kind: "group", group, choice }, `${done} group ${group}.`);
}

/** Keep a copy in the place of its original, or swap them back. @param {Unit} copy */
export function swap(copy) {
  if (!isProvedCopy(copy)) return;
  const news = fate(copy).verdict === "keep" ? "The first file is kept again." : `${nameOf([copy])} is kept instead.`;
  act({ kind: "swap", key: unitKey(copy) }, news);
}
