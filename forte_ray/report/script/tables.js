// The tables of counts: by a column's values, by pairs of classes, and by the causes of failures.

import { data } from "./model.js";
import { Count, html, Name } from "./parts.js";
import { asPercent, LISTS, number } from "./words.js";

/** @param {number} count @param {Filter} filter @param {string} what */
const countCell = (count, filter, what) =>
  html`<td>${count ? html`<${Count} count=${count} filter=${filter} what=${what} />` : 0}</td>`;

/** @param {{breakdown: Breakdown}} properties */
function ByColumn({ breakdown: { column, values, rows } }) {
  const place = data.columns.lastIndexOf(column);
  const tags = Object.keys(rows[0]?.counts ?? {});
  const hasBounds = rows.some((row) => row.bound !== undefined);
  return html`<section id="breakdown">
    <h2>By ${column}</h2>
    <p>
      Each is compared with all the trusted ${data.things}. About ${asPercent(data.alpha ?? 0)} of ordinary ones are called odd by chance.
      ${values > rows.length && ` These are the ${number(rows.length)} oddest of ${number(values)}.`}
    </p>
    <table>
      <thead><tr><th>${column}</th>${hasBounds && html`<th>Novel, at least</th>`}${tags.map((tag) => html`<th>${LISTS[tag][0]}</th>`)}</tr></thead>
      <tbody>
        ${rows.map(
          ({ value, bound, counts }) => html`<tr>
            <th scope="row">${value === null ? html`<i>no value</i>` : html`<${Name} id=${value} />`}</th>
            ${hasBounds && html`<td>${bound ? html`<b class="alarm">${Math.floor(1000 * bound) / 10}%</b>` : "0"}</td>`}
            ${tags.map((tag) => countCell(counts[tag], { tag, column: place, value }, `${LISTS[tag][0]}, ${value}`))}
          </tr>`,
        )}
      </tbody>
    </table>
  </section>`;
}

/** @param {{id: string, title: string, headings: string[], rows: [string, number, Filter][]}} properties */
function TwoColumns({ id, title, headings, rows }) {
  if (!rows.length) return null;
  return html`<section id=${id}>
    <h2>${title}</h2>
    <table>
      <thead><tr>${headings.map((heading) => html`<th>${heading}</th>`)}</tr></thead>
      <tbody>${rows.map(([text, count, filter]) => html`<tr><th scope="row">${text}</th>${countCell(count, filter, text)}</tr>`)}</tbody>
    </table>
  </section>`;
}

export function Tables() {
  const pairs = (data.confused ?? []).map(({ classes, count }) => [
    classes.join(" and "),
    count,
    { tag: "labels", pair: classes },
  ]);
  const causes = data.causes.map(({ cause, text, count }) => [text, count, { tag: "failed", cause }]);
  return [
    html`<${TwoColumns} id="confused" title="The classes that are confused most" headings=${["Classes", "Doubtful labels"]} rows=${pairs} />`,
    data.breakdown && html`<${ByColumn} breakdown=${data.breakdown} />`,
    html`<${TwoColumns} id="failures" title="Why files failed" headings=${["Cause", "Files"]} rows=${causes} />`,
  ];
}
