// Draws each view into its place. The page holds all modules as one script, so no two may use one top-level name.

import { Bar, Commands } from "./applying.js";
import { Changes, MoreChanges } from "./changes.js";
import { drawCharts } from "./charts.js";
import { Counts } from "./counts.js";
import { List } from "./list.js";
import { classes } from "./model.js";
import { focusCard } from "./navigation.js";
import { html } from "./parts.js";
import { drawWith } from "./store.js";
import { Tables } from "./tables.js";
import { Viewer } from "./viewer.js";

/** @param {string} id @param {View} view */
function drawIn(id, view) {
  const place = document.getElementById(id);
  if (place) preact.render(view, place);
}

drawIn("tables", html`<${Tables} />`);
drawIn(
  "classes",
  classes.map((name) => html`<option value=${name} />`),
);
drawWith(() => {
  const focused = document.activeElement;
  const card = focused?.closest("#units > li");
  const place = card ? [...(card.parentElement?.children ?? [])].indexOf(card) : 0;
  const isInList = focused?.closest("#list");
  const views = {
    bar: Bar,
    counts: Counts,
    changes: Changes,
    "more-changes": MoreChanges,
    list: List,
    apply: Commands,
    viewer: Viewer,
  };
  for (const [id, view] of Object.entries(views)) drawIn(id, html`<${view} />`);
  // A choice may have taken a card or a button away, and the focus with it.
  if (isInList && document.activeElement === document.body) focusCard(place);
});
// The first screen shows before the charts are drawn.
requestAnimationFrame(() => setTimeout(drawCharts));
