// The one model of the data. Every count, list and download is made of these units, by these filters.

/** @type {Data} */
export const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

const unitsById = new Map(data.units.map((unit) => [unit.id, unit]));
const unitsByRow = new Map(data.units.map((unit) => [unit.row, unit]));

/** The kept files that copies repeat, where the page doesn't list them. A swap needs them all the same. */
for (const { relation, beside, beside_images } of data.units) {
  if (relation === "copy" && beside !== undefined && !unitsById.has(beside)) {
    unitsById.set(beside, { id: beside, tags: ["kept"], columns: [], images: beside_images, beside_images: [] });
  }
}

/** All units that a choice can be about. */
export const knownUnits = [...new Set([...data.units, ...unitsById.values()])];

/** @param {number | null} row */
export const unitAt = (row) => (row === null ? undefined : unitsByRow.get(row));

/** Return the file that a copy repeats. @param {Unit} unit */
export const originalOf = (unit) => (unit.relation === "copy" ? unitsById.get(unit.beside ?? "") : undefined);

/** @param {Unit} unit */
export const isKept = (unit) => unit.tags.includes("kept");

/** @param {Unit} unit */
export const hasFailed = (unit) => unit.tags.includes("failed");

/** Return how many of all the run's units have a tag. @param {string} tag @returns {number} */
export function totalOf(tag) {
  if (tag !== "all") return data.totals[tag] ?? 0;
  return data.command === "fit" ? totalOf("oddest") : totalOf("kept") + totalOf("dropped");
}

/** The classes that a label may be corrected to. With under two, the set has no labels. */
export const classes = [
  ...new Set([...data.class_names, ...data.units.flatMap((unit) => [unit.label ?? "", unit.suggested ?? ""])]),
]
  .filter(Boolean)
  .sort();

/** @param {Unit} unit @param {Filter} filter */
function fits(unit, filter) {
  const { tag, group, reason, cause, pair, column, value } = filter;
  return (
    (tag === "all" || unit.tags.includes(tag)) &&
    (group === undefined || (unit.group ?? 0) === group) &&
    (reason === undefined || unit.reason === reason || unit.defect === reason) &&
    (cause === undefined || unit.cause === cause) &&
    (pair === undefined || [unit.label, unit.suggested].every((label) => pair.includes(label ?? ""))) &&
    (column === undefined || value === undefined || (unit.columns[column] ?? null) === value) &&
    (filter.ids === undefined || filter.ids.includes(unit.id)) &&
    unit.id.toLowerCase().includes((filter.search ?? "").trim().toLowerCase())
  );
}

const byName = new Intl.Collator("en", { numeric: true });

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
  return data.units.filter((unit) => fits(unit, filter)).sort(ORDERS[filter.order ?? "Oddest first"]);
}

/** Return the distinct values that some units have, in the order of their names.
 * @param {(unit: Unit) => (string | null | undefined)[]} valuesOf */
export function distinctValues(valuesOf) {
  const values = new Set(data.units.flatMap(valuesOf));
  return [...values].filter((value) => typeof value === "string").sort(byName.compare);
}
