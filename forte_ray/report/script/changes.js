// What changed, and where it came from. Each entry opens its images, and a group can be decided at once.

import { decideGroup } from "./choices.js";
import { LabelField } from "./labels.js";
import { unitsFor } from "./lists.js";
import { data, holdsAll } from "./model.js";
import { openViewer } from "./navigation.js";
import { Count, hasClasses, html, Name, Thumbnail, VerdictButtons } from "./parts.js";
import { state } from "./store.js";
import { asPercent, nounFor, sentencesOf, shortName } from "./words.js";

const ON_THE_FIRST_SCREEN = 3;

/** Some pictures, each of which opens larger. @param {{title: string, figures: Figure[], units: Unit[]}} properties */
function Strip({ title, figures, units }) {
  const shown = figures.filter(({ picture }) => picture !== null);
  /** @param {Figure} figure */
  const open = (figure) => {
    const place = units.findIndex((unit) => unit.images.includes(figure.picture));
    const alone = shown.map(({ id, picture }) => ({ id, tags: [], columns: [], images: [picture], beside_images: [] }));
    openViewer(place < 0 ? alone : units, place < 0 ? shown.indexOf(figure) : place);
  };
  if (!shown.length) return null;
  return html`<figure>
    <div class="strip">
      ${shown.map(
        (figure, place) => html`<button type="button" class="open" tabindex=${place ? -1 : 0}
          aria-label=${`View ${shortName(figure.id)}`} onClick=${() => open(figure)}>
          <${Thumbnail} place=${figure.picture} />
        </button>`,
      )}
    </div>
    <figcaption>${title}</figcaption>
  </figure>`;
}

/** @param {{group: Group}} properties */
function GroupChoices({ group }) {
  const choice = state.outcome.ofGroups.get(group.group) ?? {};
  const what = `group ${group.group}`;
  /** @param {Verdict} verdict */
  const choose = (verdict) => decideGroup(group, { verdict: choice.verdict === verdict ? "" : verdict });
  /** @param {string} label */
  const chooseLabel = (label) => decideGroup(group, { label });
  return html`<${VerdictButtons} choice=${choice} choose=${choose} what=${what} />
    ${hasClasses && html`<${LabelField} label=${choice.label ?? ""} choose=${chooseLabel} what=${what} />`}`;
}

/** @param {{change: Change, place: number}} properties */
function Entry({ change, place }) {
  const { group, sources } = change;
  const filter = group ? { tag: "all", group: group.group } : { tag: "all", change: place };
  const units = unitsFor(filter);
  const count = group?.size ?? units.length;
  const [first, ...further] = sentencesOf(change);
  const where = sources
    .slice(0, 1)
    .map(
      ({ column, value, share }) =>
        html` <span class="source">${share < 1 ? asPercent(share) : "All"} are from ${column} <${Name} id=${value} />.</span>`,
    );
  return html`<li class=${group && state.outcome.ofGroups.get(group.group)?.verdict} data-group=${group?.group}>
    <p>${first}${where}</p>
    <div class="sides">
      <${Strip} title="This batch" figures=${change.after} units=${units} />
      <${Strip} title="Trusted" figures=${change.before} units=${[]} />
    </div>
    <div class="actions">
      ${
        count > 0 &&
        html`<${Count} count=${count} filter=${filter} what="these">
          ${nounFor(count, data.things)}${group || holdsAll ? "" : " on this page"}<//>`
      }
      ${group && html`<${GroupChoices} group=${group} />`}
    </div>
    ${further.length > 0 && html`<details><summary>What else these share</summary>${further.map((text) => html`<p>${text}</p>`)}</details>`}
  </li>`;
}

/** @param {number} start @param {number} [stop] */
function entries(start, stop) {
  const changes = (data.changes ?? []).slice(start, stop);
  const cards = changes.map((change, place) => html`<${Entry} change=${change} place=${start + place} />`);
  return cards.length ? html`<ol class="changes">${cards}</ol>` : null;
}

export function Changes() {
  if (!data.changes) return null;
  return html`<h2>What changed</h2>
    ${entries(0, ON_THE_FIRST_SCREEN) ?? html`<p>No change was shown in their size, format or look, or in their mix of kinds.</p>`}`;
}

export const MoreChanges = () => entries(ON_THE_FIRST_SCREEN);
