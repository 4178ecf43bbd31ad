// One unit, large, beside what it is compared with.

import { relabel, swap, toggle, toggleSuggestion, undo } from "./choices.js";
import { KEY_HELP, onKey, openMostLike } from "./keys.js";
import { LabelField } from "./labels.js";
import { canBeChosen, data, originalOf, pictureAt } from "./model.js";
import { closeViewer } from "./navigation.js";
import { isProvedCopy } from "./outcome.js";
import { Button, hasClasses, html, Name, Thumbnail, VerdictButtons } from "./parts.js";
import { fate, state, update } from "./store.js";
import { asBytes, asPercent, longReason, number, shortName, shortReason } from "./words.js";

export function focusLabel() {
  /** @type {HTMLElement | null} */ (document.querySelector("#viewer .relabel input"))?.focus();
}

/** A picture that only illustrates a change is not said to be kept. @param {Unit} unit */
const titleOf = (unit) => (unit.tags.length ? `${fate(unit).isKept ? "Kept" : "Not kept"}:` : "");

/** @param {{title: string, id: string, place: Place, note?: string, scale?: number, odd?: Unit}} properties */
function Panel({ title, id, place, note, scale = 1, odd }) {
  const where = state.hidesWhere ? undefined : odd;
  const picture = pictureAt(place);
  const file =
    picture && data.things === "images" && `${picture.width} × ${picture.height} pixels, ${asBytes(picture.bytes)}`;
  return html`<figure>
    <div class="stage"><div style=${{ width: `${100 * scale}%` }}>
      <${Thumbnail} place=${place} id=${id} region=${where?.region} heat=${where?.heat} />
    </div></div>
    <figcaption><b>${title}</b> <${Name} id=${id} /> <small>${[file, note].filter(Boolean).join(". ")}</small></figcaption>
  </figure>`;
}

/** An image beside another. Two copies are drawn to one scale. @param {{unit: Unit}} properties */
function ImagePair({ unit }) {
  const original = originalOf(unit);
  const sizes = [unit.images[0], unit.beside_images[0]]
    .map(pictureAt)
    .map((one) => one && Math.max(one.width, one.height));
  const scales = sizes.map((size) => (original && sizes.every(Boolean) ? Math.max(0.2, size / Math.max(...sizes)) : 1));
  const nearest = data.command === "audit" ? "Nearest trusted:" : "Nearest other:";
  const besideTitle = original ? titleOf(original) : unit.relation === "leak" ? "In the other set:" : nearest;
  return html`<div class="panels">
    <${Panel} title=${titleOf(unit)} id=${unit.id} place=${unit.images[0]} scale=${scales[0]} odd=${unit} />
    ${unit.beside && html`<${Panel} title=${besideTitle} id=${unit.beside} place=${unit.beside_images[0]} scale=${scales[1]} />`}
  </div>`;
}

/** A scan beside a trusted one, both at the same depth.
 * @param {{unit: Unit, slice: number, goTo: (slice: number) => void}} properties */
function ScanPair({ unit, slice, goTo }) {
  const count = unit.images.length;
  const name = unit.slices?.[slice];
  const note = count ? `Slice ${name}${slice === unit.worst ? ", which is its oddest" : ""}` : "";
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onInput = (event) => goTo(event.currentTarget.valueAsNumber);
  return html`${
    count > 1 &&
    html`<label class="slices">Slice <input type="range" max=${count - 1} value=${slice} aria-valuetext=${note} onInput=${onInput} /></label>`
  }
    <div class="panels">
      <${Panel} title=${titleOf(unit)} id=${unit.id} place=${unit.images[slice]} note=${note}
        odd=${slice === unit.worst ? unit : undefined} />
      ${unit.beside && html`<${Panel} title="An ordinary scan:" id=${unit.beside} place=${unit.beside_images[slice]} />`}
    </div>`;
}

/** An image with a doubtful label, beside typical images of both classes. @param {{unit: Unit}} properties */
function BothClasses({ unit }) {
  /** @param {string} title @param {string | undefined} label */
  const examplesOf = (title, label) => {
    const images = data.examples?.find((examples) => examples.label === label)?.images ?? [];
    return html`<figure class="class">
      <figcaption>${title} <b>${label}</b>${images.length ? ", like these:" : "."}</figcaption>
      <div class="strip">${images.map(({ id, picture }) => html`<${Thumbnail} place=${picture} id=${id} />`)}</div>
    </figure>`;
  };
  return html`<div class="panels">
    <${Panel} title=${titleOf(unit)} id=${unit.id} place=${unit.images[0]} />
    <div>${examplesOf("It is labelled", unit.label)}${examplesOf("It looks more like", unit.suggested)}</div>
  </div>`;
}

/** @param {Unit} unit */
function howOdd({ p, beats_all }) {
  if (beats_all) return `It is odder than all the trusted ${data.things} that it was ranked among.`;
  return p !== undefined && `About ${asPercent(p)} of trusted ${data.things} are at least this odd.`;
}

/** @param {{unit: Unit}} properties */
function Facts({ unit }) {
  const sentences = [
    unit.reason && longReason(unit.reason),
    unit.error && `The cause: ${unit.error}.`,
    unit.earlier && `An earlier batch had it as ${unit.earlier}.`,
    unit.defect && `Its defect seems to be: ${shortReason(unit.defect)}.`,
    data.command === "audit" && howOdd(unit),
    unit.group && `It is in group ${unit.group}.`,
    ...data.columns.map(
      (name, column) => name !== "folder" && unit.columns[column] && `Its ${name} is ${unit.columns[column]}.`,
    ),
  ];
  return html`<p id="facts" tabindex="0">${sentences.filter(Boolean).join(" ")}</p>`;
}

/** @param {{unit: Unit}} properties */
function Decisions({ unit }) {
  if (!canBeChosen(unit)) return null;
  const own = fate(unit);
  const what = shortName(unit.id);
  /** @param {Verdict} verdict */
  const choose = (verdict) => toggle(unit, verdict);
  /** @param {string} label */
  const chooseLabel = (label) => relabel([unit], () => label);
  return html`<${VerdictButtons} choice=${own} choose=${choose} what=${what} />
    ${isProvedCopy(unit) && html`<${Button} class="swap" aria-pressed=${own.verdict === "keep"} act=${() => swap(unit)}>Swap<//>`}
    ${
      unit.suggested &&
      html`<${Button} class="suggestion" aria-pressed=${own.label === unit.suggested}
        act=${() => toggleSuggestion(unit)}>Label as ${unit.suggested}<//>`
    }
    ${hasClasses && html`<${LabelField} label=${own.label || (unit.label ?? "")} choose=${chooseLabel} what=${what} />`}
    ${unit.alike && html`<button type="button" id="like" onClick=${() => openMostLike(unit)}>More like this</button>`}`;
}

export function Viewer() {
  const viewing = state.viewing;
  if (!viewing) return null;
  const { units, place } = viewing;
  const unit = units[place];
  const isScan = data.things === "scans" && unit.tags.length > 0;
  const slice = viewing.slice ?? unit.worst ?? unit.images.length >> 1;
  /** @param {number} wanted */
  const show = (wanted) => {
    document.getElementById("next")?.focus(); // the control in focus may be gone for the next unit
    update({ viewing: { ...viewing, place: (wanted + units.length) % units.length, slice: undefined } });
  };
  /** @param {number} wanted */
  const goTo = (wanted) =>
    update({ viewing: { ...viewing, slice: Math.max(0, Math.min(wanted, unit.images.length - 1)) } });
  const moves = {
    ArrowLeft: () => show(place - 1),
    ArrowRight: () => show(place + 1),
    Home: () => show(0),
    End: () => show(-1),
    ...(isScan && { ArrowUp: () => goTo(slice + 1), ArrowDown: () => goTo(slice - 1) }),
  };
  const Pictures = isScan ? ScanPair : unit.suggested && unit.relation === "nearest" ? BothClasses : ImagePair;
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => onKey(event, unit, moves, focusLabel);
  return html`<div class="content" tabindex="-1" onKeyDown=${onKeyDown}>
    <div class="above">
      <h2>${number(place + 1)} of ${number(units.length)}</h2>
      <div class="actions">
        <button type="button" onClick=${() => show(place - 1)}>Previous</button>
        <button type="button" id="next" onClick=${() => show(place + 1)}>Next</button>
        <button type="button" id="close" onClick=${closeViewer}>Close</button>
      </div>
    </div>
    <${Pictures} unit=${unit} slice=${slice} goTo=${goTo} />
    <${Facts} unit=${unit} />
    <div class="actions decisions">
      <${Decisions} unit=${unit} />
      ${
        unit.region &&
        html`<button type="button" id="where" aria-pressed=${!state.hidesWhere}
          onClick=${() => update({ hidesWhere: !state.hidesWhere })}>Show where</button>`
      }
      <button type="button" aria-disabled=${!state.actions.length} onClick=${undo}>Undo</button>
      <span class="unseen" role="status">${state.news}</span>
    </div>
    <p class="keys">Left and right move, ${isScan && "up and down step through the slices, "}${KEY_HELP}.</p>
  </div>`;
}
