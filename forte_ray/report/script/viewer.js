// One unit, large, beside what it is compared with.

import { canSwap, choiceOf, isExported, relabel, swap, toggle, undo } from "./choices.js";
import { KEY_HELP, onKey, takeSuggestion } from "./keys.js";
import { data, hasFailed, originalOf } from "./model.js";
import { hasClasses, html, LabelField, Name, pictureAt, Thumbnail, VerdictButtons } from "./parts.js";
import { state, update } from "./store.js";
import { asBytes, asPercent, longReason, number, shortName, shortReason } from "./words.js";

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("viewer"));

const focusLabel = () => dialog.querySelector("input[list]")?.closest("label")?.focus();

/** @param {Unit[]} units @param {Unit | undefined} unit @param {boolean} [toLabel] */
export function openViewer(units, unit, toLabel = false) {
  if (!units.length) return;
  update({ viewing: { units, place: Math.max(0, unit ? units.indexOf(unit) : 0) } });
  dialog.showModal();
  document.getElementById("next")?.focus();
  if (toLabel) focusLabel();
}

dialog.addEventListener("close", () => update({ viewing: null }));
// The content fills the dialog, so only a click outside it has the dialog as its target.
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());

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
  /** @param {Unit} one */
  const fate = (one) => (isExported(one) ? "Kept:" : "Not kept:");
  const nearest = data.command === "audit" ? "The nearest trusted image:" : "The nearest other image:";
  const besideTitle = original ? fate(original) : unit.relation === "leak" ? "In the other set:" : nearest;
  return html`<div class="panels">
    <${Panel} title=${fate(unit)} id=${unit.id} place=${unit.images[0]} scale=${scales[0]} odd=${unit} />
    ${unit.beside && html`<${Panel} title=${besideTitle} id=${unit.beside} place=${unit.beside_images[0]} scale=${scales[1]} />`}
  </div>`;
}

/** A scan beside a trusted one, both at the same share of their depth.
 * @param {{unit: Unit, slice: number, goTo: (slice: number) => void}} properties */
function ScanPair({ unit, slice, goTo }) {
  const count = unit.images.length;
  const beside = unit.beside_images[Math.floor(((slice + 0.5) / count) * unit.beside_images.length)];
  const note = count ? `Slice ${unit.slices?.[slice]}${slice === unit.worst ? ", which is its oddest" : ""}` : "";
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onInput = (event) => goTo(event.currentTarget.valueAsNumber);
  return html`${
    count > 1 &&
    html`<label class="slices">Slice <input type="range" max=${count - 1} value=${slice} aria-valuetext=${note} onInput=${onInput} /></label>`
  }
    <div class="panels">
      <${Panel} title=${isExported(unit) ? "Kept:" : "Not kept:"} id=${unit.id} place=${unit.images[slice]} note=${note}
        odd=${slice === unit.worst ? unit : undefined} />
      ${unit.beside && html`<${Panel} title="The nearest trusted scan:" id=${unit.beside} place=${beside} />`}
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
    <${Panel} title=${isExported(unit) ? "Kept:" : "Not kept:"} id=${unit.id} place=${unit.images[0]} />
    <div>${examplesOf("It is labelled", unit.label)}${examplesOf("It looks more like", unit.suggested)}</div>
  </div>`;
}

/** @param {{unit: Unit}} properties */
function Facts({ unit }) {
  const sentences = [
    unit.reason && longReason(unit.reason),
    unit.error && `The cause: ${unit.error}.`,
    unit.earlier && `An earlier batch had it as ${unit.earlier}.`,
    unit.defect && `Its defect seems to be: ${shortReason(unit.defect)}.`,
    unit.p !== undefined && `About ${asPercent(unit.p)} of trusted ${data.things} are at least this odd.`,
    unit.group && `It is in group ${unit.group}.`,
    ...data.columns.map(
      (name, column) => name !== "folder" && unit.columns[column] && `Its ${name} is ${unit.columns[column]}.`,
    ),
  ];
  return html`<p id="facts">${sentences.filter(Boolean).join(" ")}</p>`;
}

/** @param {{unit: Unit}} properties */
function Decisions({ unit }) {
  if (hasFailed(unit)) return null;
  const choice = choiceOf(unit);
  const what = shortName(unit.id);
  /** @param {Verdict} verdict */
  const choose = (verdict) => toggle(unit, verdict);
  /** @param {string} label */
  const chooseLabel = (label) => relabel(unit, label);
  return html`<${VerdictButtons} choice=${choice} choose=${choose} what=${what} />
    ${
      canSwap(unit) &&
      html`<button type="button" class="swap" aria-pressed=${choice.verdict === "keep"} onClick=${() => swap(unit)}>Swap</button>`
    }
    ${
      unit.suggested &&
      html`<button type="button" class="suggestion" aria-pressed=${choice.label === unit.suggested}
        onClick=${() => takeSuggestion(unit)}>Label as ${unit.suggested}</button>`
    }
    ${hasClasses && html`<${LabelField} key=${unit} label=${choice.label || (unit.label ?? "")} choose=${chooseLabel} what=${what} />`}`;
}

export function Viewer() {
  if (!state.viewing) return null;
  const { units, place } = state.viewing;
  const unit = units[place];
  const isScan = unit.slices !== undefined;
  const slice = state.viewing.slice ?? unit.worst ?? unit.images.length >> 1;
  /** @param {number} steps */
  const move = (steps) => {
    document.getElementById("next")?.focus(); // the control in focus may be gone for the next unit
    update({ viewing: { units, place: (place + steps + units.length) % units.length } });
  };
  /** @param {number} wanted */
  const goTo = (wanted) =>
    update({ viewing: { units, place, slice: Math.max(0, Math.min(wanted, unit.images.length - 1)) } });
  const moves = {
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    ...(isScan && { ArrowUp: () => goTo(slice + 1), ArrowDown: () => goTo(slice - 1) }),
  };
  const Pictures = isScan ? ScanPair : unit.suggested && unit.relation === "nearest" ? BothClasses : ImagePair;
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => onKey(event, unit, moves, focusLabel);
  return html`<div class="content" tabindex="-1" onKeyDown=${onKeyDown}>
    <div class="above">
      <h2>${number(place + 1)} of ${number(units.length)}</h2>
      <div class="actions">
        ${
          unit.region &&
          html`<button type="button" id="where" aria-pressed=${!state.hidesWhere}
            onClick=${() => update({ hidesWhere: !state.hidesWhere })}>Show where</button>`
        }
        <button type="button" onClick=${() => move(-1)}>Previous</button>
        <button type="button" id="next" onClick=${() => move(1)}>Next</button>
        <button type="button" onClick=${() => dialog.close()}>Close</button>
      </div>
    </div>
    <${Pictures} unit=${unit} slice=${slice} goTo=${goTo} />
    <${Facts} unit=${unit} />
    <p class="keys">Left and right move, ${isScan && "up and down step through the slices, "}${KEY_HELP}.</p>
    <div class="actions decisions">
      <${Decisions} unit=${unit} />
      <button type="button" aria-disabled=${!state.steps.length} onClick=${undo}>Undo</button>
      <span class="unseen" role="status">${state.news}</span>
    </div>
  </div>`;
}
