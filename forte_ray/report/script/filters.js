// The controls that narrow the list, and what the list says of itself.

import { forShell, idsIn } from "./download.js";
import { CHOSEN, ORDERS, sizeOf, USUAL_LIKE, unitsFor } from "./lists.js";
import { classes, data, distinctValues, groups, holdsAll, unitByKey, whyOf } from "./model.js";
import { focusSearch } from "./navigation.js";
import { hasClasses, html } from "./parts.js";
import { setFilter, state } from "./store.js";
import { countOf, LISTS, number, shortName, shortReason } from "./words.js";

const reasons = distinctValues((unit) => [whyOf(unit)]);
const valuesByColumn = data.columns.map((_, column) => distinctValues((unit) => [unit.columns[column]]));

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

/** The filters that have no menu. Each says what it lets through, and can be taken off. */
function Chips() {
  const { change, cause, pair, ids, like, column, value } = state.filter;
  const hasMenu = value === undefined || (value !== null && valuesByColumn[column ?? 0].length > 1);
  /** @type {[unknown, Partial<Filter>][]} */
  const chips = [
    [change !== undefined && `Change ${change + 1}`, { change: undefined }],
    [cause, { cause: undefined }],
    [pair?.join(" and "), { pair: undefined }],
    [ids && `Your list of ${number(ids.length)}`, { ids: undefined }],
    [like && `Like ${shortName(unitByKey(like).id)}`, { like: undefined }],
    [!hasMenu && `${data.columns[column ?? 0]}: ${value ?? "no value"}`, { column: undefined, value: undefined }],
  ];
  /** @param {Partial<Filter>} without */
  const remove = (without) => {
    setFilter({ ...state.filter, ...without });
    focusSearch();
  };
  return chips.map(
    ([text, without]) =>
      text &&
      html`<button type="button" class="chip" title="Take this filter off" onClick=${() => remove(without)}>${text} ×</button>`,
  );
}

export function Filters() {
  const { tag, like, search } = state.filter;
  const tags = Object.keys(LISTS).filter((one) => one === tag || (data.command !== "fit" && sizeOf(one)));
  const counts = [USUAL_LIKE, USUAL_LIKE / 2, 2 * USUAL_LIKE, 4 * USUAL_LIKE];
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onSearch = (event) => setFilter({ ...state.filter, search: event.currentTarget.value });
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onList = async ({ currentTarget }) => {
    const text = await currentTarget.files?.[0]?.text();
    currentTarget.value = "";
    if (text) setFilter({ tag: "all", ids: idsIn(text) });
  };
  return html`<div class="filters" role="search">
    <label>Name has <input type="search" id="search" autocomplete="off" value=${search ?? ""} onInput=${onSearch} /></label>
    <${Menu} name="Show" options=${tags.map((one) => [`${LISTS[one][0]} (${number(sizeOf(one))})`, { tag: one }])} />
    <${Menu} name="Group" options=${anyOr(
      "group",
      groups.map(({ group }) => group).sort((a, b) => a - b),
      String,
    )} />
    <${Menu} name="Reason" options=${anyOr("reason", reasons, shortReason)} />
    ${hasClasses && html`<${Menu} name="Class" options=${anyOr("label", classes, String)} />`}
    ${valueMenus()}
    <${Menu} name="Choice" options=${anyOr("chosen", Object.keys(CHOSEN), String)} />
    ${
      like
        ? html`<${Menu} name="How many" options=${counts.map((most) => [most, { most }])} />`
        : html`<${Menu} name="Order" options=${Object.keys(ORDERS).map((order) => [order, { order }])} />`
    }
    ${data.command !== "fit" && html`<label>In a list <input type="file" accept=".csv" onChange=${onList} /></label>`}
    <button type="button" id="clear-filters" onClick=${() => setFilter({ tag })}>Clear filters</button>
  </div>
  <div class="actions"><${Chips} /></div>`;
}

/** Say where the matches of a search are that the list doesn't show. @param {string} search @param {number} shown */
function elsewhere(search, shown) {
  const everywhere = { tag: data.command === "fit" ? "oddest" : "all", search };
  const hidden = unitsFor(everywhere).length - shown;
  const searchAll = () => {
    setFilter(everywhere);
    focusSearch();
  };
  if (hidden > 0) {
    return html`${countOf(hidden)} with this name ${hidden === 1 ? "is" : "are"} outside this list. ${" "}
      <button type="button" onClick=${searchAll}>Search all</button>`;
  }
  if (shown) return "";
  if (data.command === "fit") return "No such name is among these.";
  return holdsAll ? "No such name is in this run." : "No such name is on this page. scores/, beside it, has every row.";
}

/** Return the command that does for the whole run what the list does for the page, and what it gives. */
function forTheWholeRun() {
  const { tag, like, change, most } = state.filter;
  const run = forShell(data.run);
  const condition = data.changes?.[change ?? -1]?.condition;
  if (like) {
    const to = forShell(unitByKey(like).id);
    return [
      "To search the whole run",
      `forte-ray similar ${run} --to ${to} --count ${most ?? USUAL_LIKE} --out similar.csv`,
    ];
  }
  if (condition) return ["To leave out all of them, audit again with", `--require ${forShell(`not (${condition})`)}`];
  const areKept = ["kept", "all", "labels", "conflicts", "oddest"].includes(tag);
  return [
    `To list all that are ${areKept ? "" : "not "}kept`,
    `forte-ray export ${run}${areKept ? "" : " --dropped"} --out list.csv`,
  ];
}

/** Say what the list holds, and what it lacks. @param {{count: number}} properties */
export function ListStatus({ count }) {
  const { tag, search, like } = state.filter;
  const listed = unitsFor({ tag }).length;
  const searched = data.units.filter((unit) => unit.alike).length;
  const isPartial =
    data.command !== "fit" && (like ? searched < sizeOf("all") - sizeOf("failed") : listed < sizeOf(tag));
  const [does, words] = forTheWholeRun();
  return html`<div id="shown" role="status" data-count=${count}>
    <p><b>${countOf(count)}</b>. ${search?.trim() && elsewhere(search, count)}</p>
    ${
      isPartial &&
      html`<p class="meaning">This is from a sample: ${number(like ? searched : listed)} of ${number(sizeOf(tag))}. ${does}:${" "}
        <code data-command="whole">${words}</code></p>`
    }
  </div>`;
}
