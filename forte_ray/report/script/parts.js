// Small parts that several views use. Values in a template only ever become text or attributes, never markup.

import { classes, data } from "./model.js";
import { setFilter } from "./store.js";
import { number, shortName } from "./words.js";

export const html = htm.bind(preact.h);

export const hasClasses = data.things === "images" && data.command !== "fit" && classes.length > 1;

/** @param {Place} place */
export const pictureAt = (place) => data.pictures[place ?? -1];

/** @param {number[]} shares */
const asPercents = (shares) => shares.map((share) => `${100 * share}%`).join(" ");

/** A picture, with a box around its odd part and a heat map over it, if those are given.
 * @param {{place: Place, id: string, region?: number[], heat?: string}} properties */
export function Thumbnail({ place, id, region, heat }) {
  const picture = pictureAt(place);
  if (!picture) return html`<span class="absent">No picture</span>`;
  const image = html`<img src=${picture.src} alt=${shortName(id)} />`;
  if (!region) return image;
  const margins = [1 / picture.aspect, picture.aspect].map((share) => Math.max(0, 1 - share) / 2);
  const [left, top, right, bottom] = region;
  return html`<span class="placed">${image}
    <span class="heat" style=${{ inset: asPercents(margins), backgroundImage: heat && `url(${heat})` }}>
      <span class="region" style=${{ inset: asPercents([top, 1 - right, 1 - bottom, left]) }}></span>
    </span>
  </span>`;
}

/** A name that may break after a slash, and nowhere else unless it must. @param {{id: string}} properties */
export function Name({ id }) {
  const parts = shortName(id).split(/(?<=[/#])/);
  return html`<span class="id" title=${id}>${parts.map((part) => html`<span>${part}</span>`)}</span>`;
}

/** @param {Filter} filter */
export function openList(filter) {
  setFilter(filter);
  const heading = document.getElementById("list-heading");
  heading?.focus({ preventScroll: true });
  heading?.scrollIntoView();
}

/** A count, which opens the list that it counts.
 * @param {{count: number, filter: Filter, what: string, children?: View}} properties */
export function Count({ count, filter, what, children }) {
  return html`<button type="button" class="count" data-count=${count} data-list=${filter.tag}
    title=${`List: ${what}`} onClick=${() => openList(filter)}><b>${number(count)}</b> ${children}</button>`;
}

/** @param {{choice: Choice, choose: (verdict: Verdict) => void, what: string, tabIndex?: number}} properties */
export function VerdictButtons({ choice, choose, what, tabIndex }) {
  /** @param {Verdict} verdict @param {string} word */
  const button = (verdict, word) => html`<button type="button" class=${verdict} tabindex=${tabIndex}
    aria-pressed=${choice.verdict === verdict} aria-label=${`${word} ${what}`}
    onClick=${() => choose(verdict)}>${word}</button>`;
  return [data.command !== "fit" && button("accept", "Accept"), button("reject", "Reject")];
}

/** @param {{label: string, choose: (label: string) => void, what: string}} properties */
export function LabelField({ label, choose, what }) {
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onChange = (event) => choose(event.currentTarget.value.trim());
  return html`<label class="relabel">Label <input list="classes" autocomplete="off" value=${label}
    aria-label=${`Label of ${what}`} onChange=${onChange} /></label>`;
}
