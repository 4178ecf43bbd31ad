// The run, as it was before any choice.

/** @type {Data} */
export const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

const unitsById = new Map(data.units.map((unit) => [unit.id, unit]));
const unitsByRow = new Map(data.units.map((unit) => [unit.row, unit]));

/** The kept files that copies repeat, where the page doesn't list them. A swap needs them all the same. */
for (const { relation, beside, beside_images, label } of data.units) {
  if (relation === "copy" && beside !== undefined && !unitsById.has(beside)) {
    unitsById.set(beside, { id: beside, tags: ["kept"], label, columns: [], images: beside_images, beside_images: [] });
  }
}

/** @param {Unit} unit */
export const unitKey = (unit) => `${unit.row ?? ""} ${unit.id}`;

/** All units that a choice can be about. */
export const unitsByKey = new Map([...data.units, ...unitsById.values()].map((unit) => [unitKey(unit), unit]));

/** @param {string} key */
export const unitByKey = (key) => /** @type {Unit} */ (unitsByKey.get(key));

/** @param {number | null} row */
export const unitAt = (row) => (row === null ? undefined : unitsByRow.get(row));

/** Return the file that a copy repeats. @param {Unit} unit */
export const originalOf = (unit) => (unit.relation === "copy" ? unitsById.get(unit.beside ?? "") : undefined);

/** @param {Unit} unit */
export const isKept = (unit) => unit.tags.includes("kept");

/** Return why a unit is shown. A defect says more than the part of the score that found it. @param {Unit} unit */
export const whyOf = ({ reason, defect }) =>
  [undefined, "content", "appearance", "detail", "learned"].includes(reason) ? (defect ?? reason) : reason;

/** A row that failed, or that broke a rule, was never looked at. A picture that only illustrates has no tags.
 * @param {Unit} unit */
export const canBeChosen = (unit) =>
  unit.tags.length > 0 && !unit.tags.includes("failed") && !unit.tags.includes("rule");

/** Return how many of all the run's units have a tag. @param {string} tag @returns {number} */
export function totalOf(tag) {
  if (tag !== "all") return data.totals[tag] ?? 0;
  return data.command === "fit" ? totalOf("oddest") : totalOf("kept") + totalOf("dropped");
}

export const holdsAll = data.units.length === totalOf("all");

export const groups = (data.changes ?? []).flatMap((change) => change.group ?? []);

/** Return how many of a group's images the page doesn't list. @param {Group} group */
export const unlistedIn = (group) => group.size - data.units.filter((unit) => unit.group === group.group).length;

/** The classes that a label may be corrected to. With under two, the set has no labels. */
export const classes = [
  ...new Set([...data.class_names, ...data.units.flatMap((unit) => [unit.label ?? "", unit.suggested ?? ""])]),
]
  .filter(Boolean)
  .sort();

/** @param {Place} place */
export const pictureAt = (place) => data.pictures[place ?? -1];

/** Return a unit and then the ones most like it. Nobody should choose unseen, so those with no picture are left out.
 * @param {Unit} unit */
export function mostLike(unit) {
  const others = (unit.alike ?? []).flatMap((row) => unitAt(row) ?? []);
  return [unit, ...others.filter((other) => !data.pictures.length || pictureAt(other.images[0]))];
}

export const byName = new Intl.Collator("en", { numeric: true });

/** Return the distinct values that the units have, in the order of their names.
 * @param {(unit: Unit) => (string | null | undefined)[]} valuesOf */
export function distinctValues(valuesOf) {
  const values = new Set(data.units.flatMap(valuesOf));
  return [...values].filter((value) => typeof value === "string").sort(byName.compare);
}
