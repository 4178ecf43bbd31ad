// The list of units, as cards. The Tab key reaches one card, and the arrow keys the others.

import { canSwap, choiceOf, decide, swap, toggle } from "./choices.js";
import { Filters, ListStatus, listedUnits } from "./filters.js";
import { KEY_HELP, onKey, takeSuggestion } from "./keys.js";
import { data, hasFailed, isKept } from "./model.js";
import { html, Name, Thumbnail, VerdictButtons } from "./parts.js";
import { CARDS_AT_ONCE, state, update } from "./store.js";
import { openViewer } from "./viewer.js";
import { LISTS, longReason, number, shortName, shortReason, VERDICTS } from "./words.js";

/** @param {number} place */
export function focusCard(place) {
  const count = listedUnits().length;
  const current = Math.max(0, Math.min(place, count - 1));
  update({ current, drawn: Math.max(state.drawn, Math.ceil((current + 1) / CARDS_AT_ONCE) * CARDS_AT_ONCE) });
  const card = document.querySelectorAll("#units .open")[current] ?? document.getElementById("list-heading");
  if (card instanceof HTMLElement) card.focus();
}

function cardsInARow() {
  const grid = document.getElementById("units");
  return grid ? getComputedStyle(grid).gridTemplateColumns.split(" ").length : 1;
}

/** Return what a card says of its unit. @param {Unit} unit @param {Choice} choice */
function captionOf(unit, choice) {
  return [
    VERDICTS[choice.verdict ?? ""] || (isKept(unit) ? "Kept" : "Not kept"),
    unit.defect ? `maybe ${shortReason(unit.defect)}` : unit.reason && shortReason(unit.reason),
    unit.group && `group ${unit.group}`,
    choice.label ? `now labelled ${choice.label}` : unit.suggested && `labelled ${unit.label}`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** @param {{units: Unit[], place: number}} properties */
function Card({ units, place }) {
  const unit = units[place];
  const choice = choiceOf(unit);
  const name = shortName(unit.id);
  const tabIndex = place === Math.min(state.current, units.length - 1) ? 0 : -1;
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    const moves = {
      ArrowLeft: () => focusCard(place - 1),
      ArrowRight: () => focusCard(place + 1),
      ArrowUp: () => focusCard(place - cardsInARow()),
      ArrowDown: () => focusCard(place + cardsInARow()),
    };
    onKey(event, unit, moves, () => openViewer(units, unit, true));
    // A choice may have taken this card out of the list, and the focus with it.
    if (document.activeElement === document.body) focusCard(place);
  };
  /** @param {Verdict} verdict */
  const choose = (verdict) => toggle(unit, verdict);
  return html`<li class=${`${choice.verdict ?? ""} ${isKept(unit) ? "kept" : "dropped"}`} data-id=${unit.id} onKeyDown=${onKeyDown}>
    <button type="button" class="open" tabindex=${tabIndex} aria-label=${`View ${name}`} onClick=${() => openViewer(units, unit)}>
      ${
        unit.error
          ? html`<span class="absent">${unit.error}</span>`
          : html`<${Thumbnail} place=${unit.images[unit.worst ?? unit.images.length >> 1]} id=${unit.id} region=${unit.region} />`
      }
    </button>
    <${Name} id=${unit.id} />
    <small>${captionOf(unit, choice)}</small>
    <div class="actions">
      ${!hasFailed(unit) && html`<${VerdictButtons} choice=${choice} choose=${choose} what=${name} tabIndex=${tabIndex} />`}
      ${
        unit.suggested &&
        html`<button type="button" class="suggestion" tabindex=${tabIndex} aria-pressed=${choice.label === unit.suggested}
          onClick=${() => takeSuggestion(unit)}>Label as ${unit.suggested}</button>`
      }
      ${
        canSwap(unit) &&
        html`<button type="button" class="swap" tabindex=${tabIndex} aria-pressed=${choice.verdict === "keep"}
          onClick=${() => swap(unit)}>Keep this one instead</button>`
      }
    </div>
  </li>`;
}

/** Explain the reasons that some cards give. @param {{units: Unit[]}} properties */
function Legend({ units }) {
  const reasons = new Set(units.flatMap((unit) => unit.reason ?? []));
  return html`<ul class="legend">
    ${[...reasons].map((reason) => html`<li><b>${shortReason(reason)}</b>: ${longReason(reason)}</li>`)}
  </ul>`;
}

export function List() {
  const units = listedUnits();
  const sound = units.filter((unit) => !hasFailed(unit));
  const [title, meaning] = LISTS[state.filter.tag];
  // A model that is fitted without all of the oddest images raises false alarms, so each needs its own choice.
  const offersAll = sound.length > 1 && data.command !== "fit" && state.filter.tag !== "oddest";
  /** @param {Verdict} verdict @param {string} word */
  const forAll = (verdict, word) => html`<button type="button" id=${`${verdict}-all`}
    onClick=${() => decide(sound, verdict)}>${word} all ${number(sound.length)}</button>`;
  return html`<h2 id="list-heading" tabindex="-1">${title} <small>${meaning}</small></h2>
    <${Filters} />
    <div class="above">
      <${ListStatus} count=${units.length} />
      ${offersAll && html`<div class="actions">${forAll("accept", "Accept")}${forAll("reject", "Reject")}</div>`}
    </div>
    <${Legend} units=${units} />
    <p class="keys">On a card: the arrow keys move, Enter opens, ${KEY_HELP}.</p>
    <ul id="units">${units.slice(0, state.drawn).map((unit, place) => html`<${Card} key=${unit} units=${units} place=${place} />`)}</ul>
    ${
      units.length > state.drawn &&
      html`<button type="button" id="more" onClick=${() => focusCard(state.drawn)}>
        Show more (${number(units.length - state.drawn)} left)</button>`
    }`;
}
