// Small parts that several views use. Values in a template only ever become text or attributes, never markup.

import { classes, data, pictureAt } from "./model.js";
import { openList } from "./navigation.js";
import { number, shortName } from "./words.js";

export const html = htm.bind(preact.h);

export const hasClasses = data.things === "images" && data.command !== "fit" && classes.length > 1;

/** @param {number[]} shares */
const asPercents = (shares) => shares.map((share) => `${100 * share}%`).join(" ");

/** A picture, with a box around its odd part and a heat map over it, if those are given.
 * @param {{place: Place, id?: string, region?: number[], heat?: string}} properties */
export function Thumbnail({ place, id, region, heat }) {
  const picture = pictureAt(place);
  if (!picture) return html`<span class="absent">No picture</span>`;
  const image = html`<img src=${picture.src} alt=${id ? shortName(id) : ""} />`;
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

/** A count, which opens the list that it counts.
 * @param {{count: number, filter: Filter, what: string, children?: View}} properties */
export function Count({ count, filter, what, children }) {
  return html`<button type="button" class="count" data-count=${count} data-list=${filter.tag}
    title=${what} onClick=${() => openList(filter)}><b>${number(count)}</b> ${children}</button>`;
}

/** A button that makes a choice. The second click of a double click does nothing, since another card may lie there now.
 * @param {{act: () => void, children?: View} & Record<string, unknown>} properties */
export function Button({ act, children, ...attributes }) {
  /** @param {MouseEvent} event */
  const onClick = (event) => event.detail < 2 && act();
  return html`<button type="button" ...${attributes} onClick=${onClick}>${children}</button>`;
}

/** @param {{choice: Choice, choose: (verdict: Verdict) => void, what: string, tabIndex?: number}} properties */
export function VerdictButtons({ choice, choose, what, tabIndex }) {
  /** @param {Verdict} verdict @param {string} word */
  const button = (verdict, word) => html`<${Button} class=${verdict} tabindex=${tabIndex}
    aria-pressed=${choice.verdict === verdict} aria-label=${`${word} ${what}`} act=${() => choose(verdict)}>${word}<//>`;
  return [data.command !== "fit" && button("accept", "Accept"), button("reject", "Reject")];
}
