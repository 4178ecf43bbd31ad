// Which units a filter lets through, after the reviewer's choices.

import { byName, data, mostLike, totalOf, unitByKey, whyOf } from "./model.js";
import { fate, state } from "./store.js";

export const USUAL_LIKE = 12;

/** @type {Record<string, (choice: Choice) => unknown>} */
export const CHOSEN = {
  Undecided: ({ verdict, label }) => !verdict && !label,
  Accepted: ({ verdict }) => verdict === "accept",
  Rejected: ({ verdict }) => verdict === "reject",
  Swapped: ({ verdict }) => verdict === "keep" || verdict === "drop",
  Relabelled: ({ label }) => label,
};

/** @param {Unit} unit @param {string} tag */
function isIn(unit, tag) {
  if (tag === "kept" || tag === "dropped") return fate(unit).isKept === (tag === "kept");
  return tag === "all" || unit.tags.includes(tag);
}

/** Return how many of all the run's units are in a list. The page may hold fewer. @param {string} tag */
export function sizeOf(tag) {
  const { kept } = state.outcome.counts;
  return { kept, dropped: totalOf("all") - kept }[tag] ?? totalOf(tag);
}

/** @param {Unit} unit @param {Filter} filter */
function fits(unit, filter) {
  const { tag, group, change, reason, label, cause, pair, column, value, chosen, ids } = filter;
  return (
    isIn(unit, tag) &&
    (group === undefined || unit.group === group) &&
    (change === undefined || unit.changes?.includes(change)) &&
    (reason === undefined || whyOf(unit) === reason) &&
    (label === undefined || (fate(unit).label || unit.label) === label) &&
    (cause === undefined || unit.cause === cause) &&
    (pair === undefined || [unit.label, unit.suggested].every((one) => pair.includes(one ?? ""))) &&
    (column === undefined || value === undefined || (unit.columns[column] ?? null) === value) &&
    (chosen === undefined || CHOSEN[chosen](fate(unit))) &&
    (ids === undefined || ids.includes(unit.id)) &&
    unit.id.toLowerCase().includes((filter.search ?? "").trim().toLowerCase())
  );
}

/** @param {Unit} unit */
const oddness = (unit) => (unit.p === undefined ? (unit.score ?? -Number.MAX_VALUE) : -unit.p);

/** @param {Unit} one @param {Unit} other */
const oddestFirst = (one, other) =>
  Number(other.leads ?? 0) - Number(one.leads ?? 0) ||
  oddness(other) - oddness(one) ||
  (other.score ?? 0) - (one.score ?? 0);

/** @type {Record<string, (one: Unit, other: Unit) => number>} */
export const ORDERS = {
  "Oddest first": oddestFirst,
  "Least odd first": (one, other) => oddestFirst(other, one),
  Name: (one, other) => byName.compare(one.id, other.id),
};

/** Return the listed units that pass a filter, in its order. @param {Filter} filter */
export function unitsFor(filter) {
  if (filter.like === undefined) {
    return data.units.filter((unit) => fits(unit, filter)).sort(ORDERS[filter.order ?? "Oddest first"]);
  }
  const nearest = mostLike(unitByKey(filter.like)).slice(0, filter.most ?? USUAL_LIKE);
  return nearest.filter((unit) => fits(unit, filter));
}
