"use strict";
// Filtering, the larger view, and ticks. Users' text only ever goes in as text.
const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const number = (count) => count.toLocaleString("en");
const lastPart = (id) => id.split("/").slice(-2).join("/").slice(-60);
const PAGE = 48;
const KINDS = {
  suspect: "Suspects",
  flagged: "Flagged, but not suspects",
  oddest: "The oddest",
  copy: "Copies",
  conflict: "Kept, but filed under two classes",
  failed: "Failed",
  kept: "Kept, but most like this batch",
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function picture(place, name) {
  const src = data.pictures[place];
  return src ? element("img", { src, alt: name }) : element("span", { className: "absent" }, "No picture");
}

// A ticked group stands for all its rows, listed here or not.
const ticks = { ids: new Set(), groups: new Set() };
const members = (group) => data.rows.filter((row) => row.group === group);
const unlisted = (group) => data.groups[group - 1] - members(group).length;

function tick(rows, on) {
  for (const row of rows) {
    ticks.ids[on ? "add" : "delete"](row.id);
    if (!on) ticks.groups.delete(row.group);
  }
  showTicks();
}

function showTicks() {
  for (const box of all("input[data-id]")) box.checked = ticks.ids.has(box.dataset.id);
  for (const box of all("input[data-group]")) {
    const group = Number(box.dataset.group), ticked = members(group).filter((row) => ticks.ids.has(row.id)).length;
    box.checked = ticks.groups.has(group) || ticked === data.groups[group - 1];
    box.indeterminate = !box.checked && ticked > 0;
  }
  const count = [...ticks.groups].reduce((sum, group) => sum + unlisted(group), ticks.ids.size);
  find("#ticked").hidden = !count;
  find("#ticked span").textContent = `${number(count)} ticked`;
}

function download() {
  const risky = new RegExp(data.risky), byId = Map.groupBy(data.rows, (row) => row.id);
  const withId = (id) => byId.get(id) ?? [{ id }]; // a scan is no row
  const cell = (text) => `"${(risky.test(text) ? "'" : "") + text.replaceAll('"', '""')}"`;
  const lines = [
    `id,suspect_group,${data.rowColumn},${data.runColumn}`,
    ...[...ticks.ids].flatMap(withId).map(({ id, group, row }) => `${cell(id)},${group ?? ""},${row ?? ""},${cell(data.run)}`),
    ...[...ticks.groups].filter(unlisted).map((group) => `,${group},,${cell(data.run)}`),
  ];
  const href = URL.createObjectURL(new Blob([lines.join("\n") + "\n"], { type: "text/csv" }));
  element("a", { href, download: "picks.csv" }).click();
}

document.addEventListener("change", ({ target }) => {
  const { id, group } = target.dataset;
  if (id !== undefined) tick([{ id, group: data.rows.find((row) => row.id === id)?.group }], target.checked);
  if (group === undefined) return;
  ticks.groups[target.checked ? "add" : "delete"](Number(group));
  tick(members(Number(group)), target.checked);
});
find("#download").onclick = download;
find("#untick").onclick = () => {
  ticks.ids.clear();
  ticks.groups.clear();
  showTicks();
};

const viewer = find("#viewer");
let viewed = { rows: [], place: 0 };

function view(rows, place) {
  viewed = { rows, place: (place + rows.length) % rows.length };
  const row = rows[viewed.place];
  const beside = ["copy", "conflict"].includes(row.kind) ? "It repeats" : data.trusted ? "The nearest trusted image" : "The nearest other image";
  const figure = (at, title, id) =>
    element("figure", {}, picture(row.pictures[at], id), element("figcaption", {}, `${title}: `, element("span", { className: "id" }, id)));
  find("#viewer .both").replaceChildren(
    figure(0, `${number(viewed.place + 1)} of ${number(rows.length)}`, row.id),
    ...(row.beside === undefined ? [] : [figure(1, beside, row.beside)]),
  );
  const facts = [
    ["Among", KINDS[row.kind]],
    ["Group", row.group],
    ["Reason", row.reason],
    ["p", row.p?.toPrecision(3)],
    ["Score", row.score],
    ["A copy of", row.copyOf],
    ["Error", row.error],
    ...data.labels.map((name, at) => [name, row.labels[at]]),
  ].filter(([, value]) => value != null);
  find("#viewer dl").replaceChildren(...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  find("#viewer input").dataset.id = row.id;
  showTicks();
  if (viewer.open) return;
  viewer.showModal();
  find('#viewer [data-step="1"]').focus();
}

viewer.onclick = ({ target }) => {
  if (target.dataset.step) view(viewed.rows, viewed.place + Number(target.dataset.step));
  if ("close" in target.dataset) viewer.close();
};
viewer.onkeydown = ({ key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) view(viewed.rows, viewed.place + step);
};

function startBrowser(form) {
  const fields = form.elements, collator = new Intl.Collator("en", { numeric: true });
  const score = (row) => row.score ?? -Number.MAX_VALUE;
  const sorts = {
    "Oddest first": (a, b) => score(b) - score(a),
    "Least odd first": (a, b) => score(a) - score(b),
    Id: (a, b) => collator.compare(a.id, b.id),
    ...(data.groups.length ? { Group: (a, b) => (a.group ?? 99) - (b.group ?? 99) || score(b) - score(a) } : {}),
  };
  const distinct = (get) => [...new Set(data.rows.map(get))].filter((value) => value != null).sort(collator.compare);
  const offer = (field, options, any = "All") => {
    field.replaceChildren(...[...(any ? [["", any]] : []), ...options].map(([value, text]) => new Option(text, value)));
    field.parentElement.hidden = !options.length;
  };
  let values = [], matching = [], shown = 0;

  function offerValues() {
    values = distinct((row) => row.labels[fields.column.value]);
    offer(fields.value, values.map((value, at) => [at, lastPart(value)]));
  }

  function card(row, place) {
    const box = element("input", { type: "checkbox" });
    box.dataset.id = row.id;
    const about = [row.group && `group ${row.group}`, row.reason, row.p && `p = ${row.p.toPrecision(2)}`];
    return element(
      "li",
      { className: row.kind },
      element("button", { type: "button", title: row.id, ariaLabel: `View ${row.id}`, onclick: () => view(matching, place) },
        row.error ? element("span", { className: "absent" }, row.error) : picture(row.pictures[0], row.id)),
      element("label", {}, box, element("span", { className: "id" }, lastPart(row.id))),
      element("small", {}, about.filter(Boolean).join(", ")),
    );
  }

  function more() {
    find("#rows").append(...matching.slice(shown, shown + PAGE).map((row, at) => card(row, shown + at)));
    shown += PAGE;
    find("#more").hidden = shown >= matching.length;
    showTicks();
  }

  function filter() {
    const { kind, group, reason, column, value, sort, search } = Object.fromEntries(new FormData(form));
    const inGroup = (row) => (group === "none" ? row.kind === "suspect" && !row.group : row.group === Number(group));
    matching = data.rows.filter(
      (row) =>
        (!kind || row.kind === kind) &&
        (!group || inGroup(row)) &&
        (!reason || row.reason === reason) &&
        (!value || row.labels[column] === values[value]) &&
        row.id.toLowerCase().includes(search.toLowerCase()),
    );
    matching.sort(sorts[sort]);
    shown = 0;
    find("#count").textContent = `${number(matching.length)} shown.`;
    find("#rows").replaceChildren();
    more();
  }

  const kinds = Object.keys(KINDS).filter((kind) => data.rows.some((row) => row.kind === kind));
  offer(fields.kind, kinds.map((kind) => [kind, KINDS[kind] + (data.kinds[kind] ? ` (${number(data.kinds[kind])})` : "")]));
  const groups = data.groups.map((size, at) => [at + 1, `${at + 1} (${number(size)})`]);
  offer(fields.group, groups.length ? [...groups, ["none", "In no group"]] : []);
  offer(fields.reason, distinct((row) => row.reason).map((reason) => [reason, reason]));
  const columns = data.labels.map((name, at) => [at, name]);
  offer(fields.column, columns.filter(([at]) => data.rows.some((row) => row.labels[at] != null)), null);
  offer(fields.sort, Object.keys(sorts).map((name) => [name, name]), null);
  offerValues();
  filter();

  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target }) => {
    if (target === fields.column) offerValues();
    filter();
  };
  find("#more").onclick = () => {
    const first = shown;
    more();
    find("#rows").children[first].querySelector("button").focus();
  };
  find("#tick-all").onclick = () => tick(matching, true);
  for (const button of all("[data-show]")) {
    button.onclick = () => {
      for (const name of ["kind", "group", "reason", "value", "search"]) fields[name].value = "";
      fields[button.dataset.show].value = button.value;
      filter();
      fields[button.dataset.show].focus({ preventScroll: true });
      find("#browser").scrollIntoView();
    };
  }

  const total = Object.values(data.kinds).reduce((sum, count) => sum + count), listed = data.rows.filter((row) => row.kind !== "kept");
  const scored = listed.filter((row) => !row.error), pictured = scored.filter((row) => data.pictures[row.pictures[0]]);
  const rest = [
    listed.length < total && `This page lists ${number(listed.length)} of the ${number(total)}: the oddest of each group and reason. Ticking a group takes all of it.`,
    pictured.length && pictured.length < scored.length && `${number(pictured.length)} of them have a picture, the oddest of each group first.`,
  ].filter(Boolean);
  find("#rest").hidden = !rest.length;
  find("#rest span").textContent = rest.join(" ");
}

if (find("#filters")) startBrowser(find("#filters"));
for (const strip of all("[data-strip]")) {
  const places = data.strips[strip.dataset.strip];
  strip.hidden = !places.some((place) => data.pictures[place]);
  strip.querySelectorAll("div").forEach((frame, at) => frame.append(picture(places[at], frame.title)));
}
