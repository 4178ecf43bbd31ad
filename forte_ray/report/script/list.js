// The list of units, as cards. The Tab key reaches one card, and the arrow keys the others.

import { decide, relabel, swap, toggle, toggleSuggestion } from "./choices.js";
import { Filters, ListStatus } from "./filters.js";
import { KEY_HELP, onKey } from "./keys.js";
import { unitsFor } from "./lists.js";
import { canBeChosen, data, whyOf } from "./model.js";
import { focusCard, openViewer } from "./navigation.js";
import { isProvedCopy } from "./outcome.js";
import { Button, Count, html, Name, Thumbnail, VerdictButtons } from "./parts.js";
import { fate, state } from "./store.js";
import { focusLabel } from "./viewer.js";
import { LISTS, longReason, number, sentencesOf, shortName, shortReason, VERDICTS } from "./words.js";

/** A box on a picture that is odd all over would point at nothing. @param {Unit} unit */
const isLocal = (unit) => ["detail", "overlay", "blemish", "ghosting"].includes(whyOf(unit) ?? "");

function cardsInARow() {
  const grid = document.getElementById("units");
  return grid ? getComputedStyle(grid).gridTemplateColumns.split(" ").length : 1;
}

/** Return what a card says of its unit. @param {Unit} unit @param {Fate} choice */
function captionOf(unit, choice) {
  return [
    VERDICTS[choice.verdict] || (choice.isKept ? "Kept" : "Not kept"),
    unit.defect && whyOf(unit) === unit.defect
      ? `maybe ${shortReason(unit.defect)}`
      : unit.reason && shortReason(unit.reason),
    unit.group && `group ${unit.group}`,
    choice.label ? `now labelled ${choice.label}` : unit.suggested && `labelled ${unit.label}`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** @param {{units: Unit[], place: number}} properties */
function Card({ units, place }) {
  const unit = units[place];
  const own = fate(unit);
  const name = shortName(unit.id);
  const tabIndex = place === Math.min(state.current, units.length - 1) ? 0 : -1;
  const open = () => openViewer(units, place, true);
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    const moves = {
      ArrowLeft: () => focusCard(place - 1),
      ArrowRight: () => focusCard(place + 1),
      ArrowUp: () => focusCard(place - cardsInARow()),
      ArrowDown: () => focusCard(place + cardsInARow()),
      Home: () => focusCard(0),
      End: () => focusCard(Math.min(units.length, state.drawn) - 1),
    };
    onKey(event, unit, moves, () => {
      open();
      focusLabel();
    });
  };
  /** @param {Verdict} verdict */
  const choose = (verdict) => toggle(unit, verdict);
  return html`<li class=${`${own.verdict} ${own.isKept ? "kept" : "dropped"}`} data-id=${unit.id} onKeyDown=${onKeyDown}>
    <button type="button" class="open" tabindex=${tabIndex} aria-label=${`View ${name}`} onClick=${open}>
      ${
        unit.error
          ? html`<span class="absent">${unit.error}</span>`
          : html`<${Thumbnail} place=${unit.images[unit.worst ?? unit.images.length >> 1]} region=${isLocal(unit) ? unit.region : undefined} />`
      }
    </button>
    <${Name} id=${unit.id} />
    <small>${captionOf(unit, own)}</small>
    <div class="actions">
      ${
        unit.suggested &&
        html`<${Button} class="suggestion" tabindex=${tabIndex} aria-pressed=${own.label === unit.suggested}
          act=${() => toggleSuggestion(unit)}>Label as ${unit.suggested}<//>`
      }
      ${
        isProvedCopy(unit) &&
        html`<${Button} class="swap" tabindex=${tabIndex} aria-pressed=${own.verdict === "keep"}
          act=${() => swap(unit)}>Keep this one instead<//>`
      }
      ${canBeChosen(unit) && html`<${VerdictButtons} choice=${own} choose=${choose} what=${name} tabIndex=${tabIndex} />`}
    </div>
  </li>`;
}

/** Count the reasons and defects that some cards give. Each opens its own. @param {{units: Unit[]}} properties */
function Reasons({ units }) {
  const names = new Set(units.flatMap((unit) => whyOf(unit) ?? []));
  if (names.size < 2) return html`<p class="meaning">${[...names].map(longReason)}</p>`;
  return html`<ul class="reasons">
    ${[...names].map((reason) => {
      const filter = { ...state.filter, reason };
      const count = unitsFor(filter).length;
      return html`<li><${Count} count=${count} filter=${filter} what=${longReason(reason)}>${shortReason(reason)}<//></li>`;
    })}
  </ul>`;
}

/** The buttons that choose for a whole list. @param {{units: Unit[]}} properties */
function ForAll({ units }) {
  const { tag, like, reason } = state.filter;
  const sound = units.filter(canBeChosen);
  // A model that is fitted without all of the oddest images raises false alarms, so each needs its own choice.
  if (sound.length < 2 || (tag === "oddest" && like === undefined && reason === undefined)) return null;
  if (tag === "labels") {
    const takeAll = () => relabel(sound, (unit) => unit.suggested ?? "");
    return html`<${Button} id="relabel-all" act=${takeAll}>Take all ${number(sound.length)} suggestions<//>`;
  }
  // Accepting a list says that its pictures are good, and not that they are wanted twice.
  const repeats = ["copies", "seen", "leaks"].filter((one) => one !== tag);
  const distinct = sound.filter((unit) => !unit.tags.some((one) => repeats.includes(one)));
  const others = distinct.length < sound.length ? " that are no copies" : "";
  return html`<div class="actions">
    ${
      data.command !== "fit" &&
      distinct.length > 0 &&
      html`<${Button} id="accept-all" act=${() => decide(distinct, "accept")}>Accept all ${number(distinct.length)}${others}<//>`
    }
    <${Button} id="reject-all" act=${() => decide(sound, "reject")}>Reject all ${number(sound.length)}<//>
  </div>`;
}

export function List() {
  const units = unitsFor(state.filter);
  const [title, meaning] = headingOf(state.filter);
  return html`<h2 id="list-heading" tabindex="-1">${title} <small>${meaning}</small></h2>
    <${Filters} />
    <div class="above">
      <${ListStatus} count=${units.length} />
      <${ForAll} units=${units} />
    </div>
    <${Reasons} units=${units} />
    <ul id="units">${units.slice(0, state.drawn).map((unit, place) => html`<${Card} key=${unit} units=${units} place=${place} />`)}</ul>
    ${
      units.length > state.drawn &&
      html`<button type="button" id="more" onClick=${() => focusCard(state.drawn)}>
        Show more (${number(units.length - state.drawn)} left)</button>`
    }
    <p class="keys">On a card, the arrow keys move, Enter opens, ${KEY_HELP}. / searches.</p>`;
}

/** @param {Filter} filter */
function headingOf({ tag, like, group, change }) {
  if (like !== undefined) return ["Most like one image", "the nearest first"];
  if (tag === "all" && group !== undefined) return [`Group ${group}`, "images that are odd in the same way"];
  if (tag === "all" && change !== undefined)
    return [`Change ${change + 1}`, data.changes && sentencesOf(data.changes[change])[0]];
  return LISTS[tag];
}
