// The groups of suspects, each of which can be decided at once.

import { choiceOfGroup, decideGroup } from "./choices.js";
import { data, totalOf, unitAt, unitsFor } from "./model.js";
import { Count, hasClasses, html, LabelField, Name, Thumbnail, VerdictButtons } from "./parts.js";
import { openViewer } from "./viewer.js";
import { asPercent, longReason } from "./words.js";

/** @param {{group: Group}} properties */
function GroupCard({ group }) {
  const choice = choiceOfGroup(group);
  const what = `group ${group.group}`;
  const filter = { tag: "suspects", group: group.group };
  /** @param {number} row */
  const open = (row) => openViewer(unitsFor(filter), unitAt(row));
  /** @param {Verdict} verdict */
  const choose = (verdict) => decideGroup(group, { verdict: choice.verdict === verdict ? "" : verdict });
  /** @param {string} label */
  const chooseLabel = (label) => decideGroup(group, { label });
  return html`<li class=${choice.verdict} data-group=${group.group}>
    <h3>Group ${group.group}: <${Count} count=${group.size} filter=${filter} what=${what}>images<//></h3>
    <div class="strip">
      ${group.typical.map(
        ({ id, picture }, place) => html`<button type="button" class="open" tabindex="-1"
          onClick=${() => open(group.rows[place])}><${Thumbnail} place=${picture} id=${id} /></button>`,
      )}
    </div>
    <p>${longReason(group.reason)}</p>
    ${group.sources
      .slice(0, 2)
      .map(({ column, value, share }) => html`<p>${asPercent(share)} have the ${column} <${Name} id=${value} /></p>`)}
    <div class="actions">
      <${VerdictButtons} choice=${choice} choose=${choose} what=${what} />
      ${hasClasses && html`<${LabelField} label=${choice.label ?? ""} choose=${chooseLabel} what=${what} />`}
    </div>
  </li>`;
}

export function Groups() {
  const groups = data.groups ?? [];
  if (!groups.length) return null;
  const loose = totalOf("suspects") - groups.reduce((sum, group) => sum + group.size, 0);
  return html`<h2>Suspects that are alike</h2>
    <ol class="groups">${groups.map((group) => html`<${GroupCard} group=${group} />`)}</ol>
    ${loose > 0 && html`<p><${Count} count=${loose} filter=${{ tag: "suspects", group: 0 }} what="in no group">in no group<//></p>`}`;
}
