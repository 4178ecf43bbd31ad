// The controls that narrow the list, and what the list says of itself.

import { choiceOf } from "./choices.js";
import { idsIn } from "./download.js";
import { data, distinctValues, ORDERS, totalOf, unitsFor } from "./model.js";
import { html } from "./parts.js";
import { setFilter, state } from "./store.js";
import { countOf, LISTS, number, shortName, shortReason } from "./words.js";

/** @type {Record<string, (choice: Choice) => unknown>} */
const CHOSEN = {
  Undecided: ({ verdict, label }) => !verdict && !label,
  Accepted: ({ verdict }) => verdict === "accept",
  Rejected: ({ verdict }) => verdict === "reject",
  Relabelled: ({ label }) => label,
};
const reasons = distinctValues((unit) => [unit.reason, unit.defect]);
const valuesByColumn = data.columns.map((_, column) => distinctValues((unit) => [unit.columns[column]]));

/** Return the units that the list shows now. */
export function listedUnits() {
  const isChosen = CHOSEN[state.filter.chosen ?? ""];
  return unitsFor(state.filter).filter((unit) => !isChosen || isChosen(choiceOf(unit)));
}

/** A menu of changes to the filter. Each option is its text, and the fields that it sets.
 * @param {{name: string, options: [string, Partial<Filter>][]}} properties */
function Menu({ name, options }) {
  if (options.length < 2) return null;
  /** @param {[string, Partial<Filter>]} option */
  const isSet = ([, fields]) =>
    Object.entries(fields).every(([key, value]) => state.filter[/** @type {keyof Filter} */ (key)] === value);
  /** @param {{currentTarget: HTMLSelectElement}} event */
  const onChange = (event) => setFilter({ ...state.filter, ...options[event.currentTarget.selectedIndex][1] });
  return html`<label>${name}
    <select name=${name} value=${Math.max(0, options.findIndex(isSet))} onChange=${onChange}>
      ${options.map(([text], place) => html`<option value=${place}>${text}</option>`)}
    </select>
  </label>`;
}

/** @template Value @param {keyof Filter} key @param {Value[]} values @param {(value: Value) => string} textOf */
function anyOr(key, values, textOf) {
  return [["Any", { [key]: undefined }], ...values.map((value) => [textOf(value), { [key]: value }])];
}

function valueMenus() {
  return valuesByColumn.map((values, column) => {
    const options = values.map((value) => [shortName(value), { column, value }]);
    const any = ["Any", { column: undefined, value: undefined }];
    return values.length > 1 && html`<${Menu} name=${data.columns[column]} options=${[any, ...options]} />`;
  });
}

export function Filters() {
  const tags = Object.keys(LISTS).filter((tag) => totalOf(tag) || tag === state.filter.tag);
  const groups = (data.groups ?? []).map(({ group }) => group);
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onSearch = (event) => setFilter({ ...state.filter, search: event.currentTarget.value });
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onList = async ({ currentTarget }) => {
    const text = await currentTarget.files?.[0]?.text();
    if (text) setFilter({ tag: "all", ids: idsIn(text) });
  };
  return html`<div class="filters" role="search">
    <${Menu} name="Show" options=${tags.map((tag) => [`${LISTS[tag][0]} (${number(totalOf(tag))})`, { tag }])} />
    <${Menu} name="Group" options=${anyOr("group", groups.length ? [...groups, 0] : [], (group) => `${group || "In none"}`)} />
    <${Menu} name="Reason" options=${anyOr("reason", reasons, shortReason)} />
    ${valueMenus()}
    <${Menu} name="Choice" options=${anyOr("chosen", Object.keys(CHOSEN), String)} />
    <${Menu} name="Order" options=${Object.keys(ORDERS).map((order) => [order, { order }])} />
    <label>Name has <input type="search" autocomplete="off" value=${state.filter.search ?? ""} onInput=${onSearch} /></label>
    ${data.command !== "fit" && html`<label>In a list <input type="file" accept=".csv" onChange=${onList} /></label>`}
    <button type="button" id="clear-filters" onClick=${() => setFilter({ tag: state.filter.tag })}>Clear filters</button>
  </div>`;
}

/** Say why a search finds nothing. @param {string} search */
function whyNothing(search) {
  const matches = unitsFor({ tag: "all", search });
  if (matches.length) {
    const allKept = matches.every((unit) => unit.tags.includes("kept"));
    const why = allKept && !["kept", "all"].includes(state.filter.tag) ? "kept" : "hidden by a filter";
    return html`${countOf(matches.length)} with this name ${matches.length === 1 ? "is" : "are"} ${why}. ${" "}
      <button type="button" onClick=${() => setFilter({ tag: "all", search })}>Search all</button>`;
  }
  if (data.command === "fit") return "No such name is among the oddest.";
  if (data.units.length === totalOf("all")) return "No such name is in this run.";
  const listsAllDropped = unitsFor({ tag: "dropped" }).length === totalOf("dropped");
  return `No such name is on this page. ${listsAllDropped ? "If it is in this run, it is kept. " : ""}scores/, beside this page, has every row.`;
}

/** Say what the list holds, and what it lacks. @param {{count: number}} properties */
export function ListStatus({ count }) {
  const { tag, search, cause, pair, ids } = state.filter;
  const listed = unitsFor({ tag }).length;
  const which = ["kept", "all"].includes(tag)
    ? "those that stand out, the kept ones nearest to being dropped, and a random sample"
    : "the oddest of each group and reason";
  return html`<p id="shown" role="status" data-count=${count}>
    <b>${countOf(count)}</b>${cause && `: ${cause}`}${pair && `, between ${pair.join(" and ")}`}${ids && `, of the ${number(ids.length)} in your list`}.${" "}
    ${!count && search?.trim() && whyNothing(search)}
    ${listed < totalOf(tag) && ` Of the ${number(totalOf(tag))} in this list, the page holds ${number(listed)}: ${which}.`}
  </p>`;
}
