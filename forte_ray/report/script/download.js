// The one file that holds all choices, and the commands that apply it. docs/export.md describes the file.

import { hasChoices } from "./choices.js";
import { data, groups, unitsByKey, unlistedIn } from "./model.js";
import { isProvedCopy } from "./outcome.js";
import { fate, state, update } from "./store.js";

export const CHOICES_FILE = "choices.csv";

/** Quote a cell. An apostrophe keeps a spreadsheet from taking it for a formula.
 * @param {string | number | undefined} value */
function asCell(value) {
  const text = String(value ?? "");
  return text && `"${new RegExp(data.risky).test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** @param {string} id @param {Choice} choice @param {number} [group] @param {number} [row] */
function asLine(id, { verdict, label }, group, row) {
  return [id, verdict, label, label && data.label_column, group, row, data.run].map(asCell).join();
}

/** @param {Choice} choice */
const isMade = (choice) => Boolean(choice.verdict || choice.label);

/** Each chosen unit has a line. A group has one only if it has images that the page doesn't list. Its listed images
 * then all have theirs, since a line with no choice keeps an image out of its group's. */
function choicesAsCsv() {
  /** @param {Group} group */
  const choiceOf = (group) => state.outcome.ofGroups.get(group.group) ?? {};
  const whole = groups.filter((group) => isMade(choiceOf(group)) && unlistedIn(group));
  const units = [...unitsByKey.values()].filter(
    (unit) => isMade(fate(unit)) || whole.some(({ group }) => group === unit.group),
  );
  const lines = [
    "id,choice,corrected_label,label_column,suspect_group,forte_row,forte_run",
    ...units.map((unit) => asLine(unit.id, asWritten(unit), unit.group, unit.row)),
    ...whole.map((group) => asLine("", choiceOf(group), group.group)),
  ];
  return `${lines.join("\n")}\n`;
}

/** A choice about a copy says nothing of whether its picture is good, so a model must not learn from it.
 * @param {Unit} unit @returns {Choice} */
function asWritten(unit) {
  const { verdict, label, isKept } = fate(unit);
  return { verdict: verdict && isProvedCopy(unit) ? (isKept ? "keep" : "drop") : verdict, label };
}

export function download() {
  if (!hasChoices()) return update({ news: "There is no choice to download yet." });
  const link = document.createElement("a");
  // The mark makes a spreadsheet read other scripts rightly.
  link.href = URL.createObjectURL(new Blob(["\ufeff", choicesAsCsv()], { type: "text/csv" }));
  link.download = CHOICES_FILE;
  link.click();
}

/** Return the ids of a list from `similar` or `export`, which has them first in each line. @param {string} text */
export function idsIn(text) {
  const lines = text.match(/(?:"[^"]*"|[^"\r\n])+/g) ?? [];
  const cells = lines.slice(1).map((line) => line.match(/^(?:"[^"]*")+|^[^,]*/)?.[0] ?? "");
  return cells.map((cell) =>
    cell
      .replace(/^"(.*)"$/s, "$1")
      .replaceAll('""', '"')
      .replace(/^'/, ""),
  );
}

/** @param {string} word */
export const forShell = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

/** Return each command that has something to do, with what it does. @param {{accept: number, reject: number}} counts */
export function commandsFor({ accept, reject }) {
  const run = forShell(data.run);
  const commands = [];
  if (data.command !== "fit" && data.can_export !== false) {
    const flags = `${hasChoices() ? ` --choices ${CHOICES_FILE}` : ""}${data.is_sample ? " --sample" : ""}`;
    commands.push({ name: "export", does: "Write the clean set.", words: `export ${run}${flags} --out clean` });
    if (data.things === "scans") {
      const words = `export ${run}${flags} --dropped --out repeat.csv`;
      commands.push({ name: "repeat", does: "List the scans that are not kept.", words });
    }
  }
  if (data.command === "audit" && (accept || reject)) {
    commands.push({
      name: "fit",
      does: "Teach the model to pass what you accepted, and to catch what you rejected.",
      words: `fit --from ${forShell(data.model ?? "")} --choices ${CHOICES_FILE} --out new-model`,
    });
  }
  if ((data.command === "inspect" && !data.drops_oddest) || (data.command === "fit" && reject)) {
    commands.push({
      name: "fit",
      does: `Fit a model on this set${reject ? ", less what you rejected" : ""}.`,
      words: `fit ${run}${reject ? ` --minus ${CHOICES_FILE}` : ""} --out new-model`,
    });
  }
  return commands;
}
