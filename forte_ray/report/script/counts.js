// The counts of the first screen.

import { sizeOf } from "./lists.js";
import { data, totalOf } from "./model.js";
import { Count, html } from "./parts.js";
import { LISTS, nounFor } from "./words.js";

const TILES = ["flagged", "oddest", "labels", "leaks", "copies", "conflicts", "seen", "rule", "failed"];

export function Counts() {
  const tags = data.command === "fit" ? ["oddest"] : ["kept", "dropped", ...TILES.filter(totalOf)];
  return html`<ul class="tiles">
      ${tags.map((tag) => {
        const [title, meaning] = LISTS[tag];
        const count = sizeOf(tag);
        return html`<li><${Count} count=${count} filter=${{ tag }} what=${meaning}>${nounFor(count, title.toLowerCase())}<//></li>`;
      })}
    </ul>
    ${data.is_sample && html`<p class="meaning">These counts are of the sample alone.</p>`}
    ${data.can_export === false && html`<p>Nothing can be exported as clean, since the model is too small.</p>`}`;
}
