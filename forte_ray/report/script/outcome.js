// What becomes of each unit. This is one pure function of the run and of the reviewer's actions, and every count,
// list and download is drawn from its result.

import { groups, isKept, originalOf, totalOf, unitByKey, unitKey, unitsByKey, unlistedIn } from "./model.js";

/** Return the file that stands for a unit's picture in the run. Labels and swaps belong to that. @param {Unit} unit */
const pictureOf = (unit) => (isProvedCopy(unit) && originalOf(unit)) || unit;

/** @param {Unit} unit */
export const isProvedCopy = (unit) => unit.reason === "copy" && !isKept(unit) && originalOf(unit) !== undefined;

/** @param {Action[]} actions @returns {Chosen} */
function chosenBy(actions) {
  /** @type {Chosen} */
  const chosen = { verdicts: new Map(), labels: new Map(), swaps: new Map(), ofGroups: new Map() };
  const { verdicts, labels, swaps, ofGroups } = chosen;
  for (const action of actions.slice(actions.findLastIndex(({ kind }) => kind === "clear") + 1)) {
    if (action.kind === "group") ofGroups.set(action.group, { ...ofGroups.get(action.group), ...action.choice });
    if (action.kind === "label") {
      for (const [key, label] of action.labels) labels.set(pictureOf(unitByKey(key)), label);
    }
    if (action.kind === "swap") {
      const copy = unitByKey(action.key);
      const original = pictureOf(copy);
      if (swaps.get(original) === copy) swaps.delete(original);
      else swaps.set(original, copy);
      verdicts.delete(copy);
      verdicts.delete(original);
    }
    if (action.kind === "decide") {
      for (const unit of action.keys.map(unitByKey)) {
        // A choice about either file ends a swap, so the first file comes back unless that is what is rejected.
        const standIn = swaps.get(pictureOf(unit));
        if (unit === standIn || (unit === pictureOf(unit) && action.verdict !== "reject"))
          swaps.delete(pictureOf(unit));
        // No choice is a choice too, where the unit's group has one.
        if (action.verdict || ofGroups.get(unit.group ?? 0)?.verdict) verdicts.set(unit, action.verdict);
        else verdicts.delete(unit);
      }
    }
  }
  return chosen;
}

/** @param {Unit} unit @param {Chosen} chosen @returns {Fate} */
function fateOf(unit, { verdicts, labels, swaps, ofGroups }) {
  const picture = pictureOf(unit);
  const ofGroup = ofGroups.get(unit.group ?? 0);
  const standIn = swaps.get(picture);
  /** @type {Verdict} */
  let verdict = verdicts.get(unit) ?? ofGroup?.verdict ?? "";
  if (unit === standIn) verdict = "keep";
  else if (standIn && unit === picture) verdict ||= "drop";
  const label = labels.get(picture) ?? ofGroup?.label ?? "";
  return {
    verdict,
    label: label === unit.label ? "" : label,
    isKept: verdict ? verdict === "accept" || verdict === "keep" : isKept(unit),
  };
}

/** A chosen group counts whole, though the page may list only a part of it.
 * @param {Action[]} actions @returns {Outcome} */
export function outcomeOf(actions) {
  const chosen = chosenBy(actions);
  const fates = new Map([...unitsByKey.values()].map((unit) => [unitKey(unit), fateOf(unit, chosen)]));
  const counts = { accept: 0, reject: 0, keep: 0, drop: 0, labels: 0, kept: totalOf("kept") };
  /** @param {Choice} choice @param {number} count */
  const add = ({ verdict, label }, count) => {
    if (verdict) counts[verdict] += count;
    if (label) counts.labels += count;
  };
  for (const [key, fate] of fates) {
    const unit = unitByKey(key);
    add({ ...fate, label: unit === pictureOf(unit) ? fate.label : "" }, 1);
    counts.kept += Number(fate.isKept) - Number(isKept(unit));
  }
  for (const group of groups) {
    const choice = chosen.ofGroups.get(group.group) ?? {};
    add(choice, unlistedIn(group));
    if (choice.verdict === "accept") counts.kept += unlistedIn(group);
  }
  return { fates, ofGroups: chosen.ofGroups, counts };
}
