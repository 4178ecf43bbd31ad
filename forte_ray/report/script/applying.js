// The bar that sums up the choices, and the commands that apply them.

import { clearChoices, hasChoices, undo } from "./choices.js";
import { CHOICES_FILE, commandsFor, download } from "./download.js";
import { focusSearch } from "./navigation.js";
import { html } from "./parts.js";
import { isSaved, state } from "./store.js";
import { number } from "./words.js";

/** @param {Outcome["counts"]} counts */
function inWords({ accept, reject, keep, labels }) {
  const counts = { accepted: accept, rejected: reject, swapped: keep, relabelled: labels };
  const made = Object.entries(counts).filter(([, count]) => count);
  return made.map(([word, count]) => `${number(count)} ${word}`).join(", ");
}

/** Its buttons stay in place when they have nothing to do, so that none loses the focus. */
export function Bar() {
  const summary = inWords(state.outcome.counts);
  return html`<b id="tally">${summary || "No choices yet"}</b>
    <div class="actions">
      <button type="button" id="download" aria-disabled=${!summary} onClick=${download}>Download</button>
      <button type="button" id="find" onClick=${focusSearch}>Search</button>
      <a href="#apply">Commands</a>
      <button type="button" id="undo" aria-disabled=${!state.actions.length} onClick=${undo}>Undo</button>
      <button type="button" id="clear" aria-disabled=${!summary} onClick=${clearChoices}>Clear</button>
    </div>
    <span class="unseen" role="status">${state.news}</span>`;
}

export function Commands() {
  const commands = commandsFor(state.outcome.counts);
  const saved = isSaved ? "This browser remembers them." : "They can't be saved here, so a reload loses them.";
  return html`<h2>Apply your choices</h2>
    <p>
      ${hasChoices() ? `Download ${CHOICES_FILE}, which holds all your choices.` : "These commands follow your choices."}
      ${` ${saved}`} ${!commands.length && " There is nothing to apply yet."}
    </p>
    <ul class="commands">
      ${commands.map(({ name, does, words }) => html`<li>${does} <code data-command=${name}>forte-ray ${words}</code></li>`)}
    </ul>`;
}
