"use strict";
// The charts. browser.js has run before this.
const COLOURS = { trusted: "#a3aab7", batch: "#1f66c1", alarm: "#b8320f", mild: "#d99a00", ink: "#1c2330" };
Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: "#566072" });
Object.assign(Chart.defaults.plugins.legend, { position: "bottom" });
Object.assign(Chart.defaults.plugins.legend.labels, { usePointStyle: true, boxHeight: 8 });

const series = (label, colour, points, more) => ({ label, data: points, borderColor: colour, backgroundColor: colour, ...more });
const rule = (label, colour, points) =>
  series(label, colour, points, { showLine: true, borderDash: [5, 4], borderWidth: 1.5, pointRadius: 0, pointHitRadius: 0, pointStyle: "line" });
const titled = (text, more) => ({ title: { display: true, text }, ...more });

function drawScores(canvas, { edges, batch, trusted, cutoff }) {
  const steps = (shares) => edges.map((x, at) => ({ x, y: shares[Math.min(at, shares.length - 1)] }));
  const outline = { showLine: true, stepped: "before", pointRadius: 0, borderWidth: 2 };
  const top = Math.max(...batch, ...(trusted ?? []));
  const datasets = [
    series(trusted ? "This batch" : "All images", COLOURS.batch, steps(batch), outline),
    trusted && series("Trusted", COLOURS.trusted, steps(trusted), { ...outline, fill: true, borderWidth: 0 }),
    cutoff !== null && rule(trusted ? "Suspects from here" : "The oddest from here", COLOURS.alarm, [0, top].map((y) => ({ x: cutoff, y }))),
  ].filter(Boolean);
  const x = titled("Score: further right is odder. The end bars hold all beyond them.", { bounds: "data", ticks: { includeBounds: false } });
  const options = { events: [], scales: { x, y: titled("% of images", { beginAtZero: true }) } };
  new Chart(canvas, { type: "scatter", data: { datasets }, options });
}

function drawMap(canvas) {
  const kinds = {
    suspect: ["Suspects", COLOURS.alarm],
    oddest: ["The oddest", COLOURS.alarm],
    flagged: ["Others flagged", COLOURS.mild],
    copy: ["Copies", COLOURS.mild],
    kept: ["Kept", COLOURS.batch],
    trusted: ["Trusted", COLOURS.trusted],
  };
  const datasets = Object.entries(kinds)
    .map(([kind, [label, colour]]) => series(label, colour, data.spots.filter((spot) => spot.kind === kind), { pointHoverRadius: 7, pointHitRadius: 4 }))
    .filter((set) => set.data.length);
  const places = datasets.flatMap((set, datasetIndex) => set.data.map((spot, index) => ({ datasetIndex, index, x: spot.x })));
  places.sort((a, b) => a.x - b.x);
  const tip = find("#spot");
  let current = -1;

  function point(place) {
    tip.hidden = !place;
    if (!place) return;
    const spot = datasets[place.datasetIndex].data[place.index], { x } = chart.getDatasetMeta(place.datasetIndex).data[place.index];
    tip.replaceChildren(picture(spot.picture, spot.id), element("span", { className: "id" }, spot.id), kinds[spot.kind][0]);
    tip.className = x < chart.width / 2 ? "right" : "left";
  }

  function open(place) {
    const at = place ? data.rows.findIndex((row) => row.id === datasets[place.datasetIndex].data[place.index].id) : -1;
    if (at >= 0) view(data.rows, at);
  }

  const options = {
    interaction: { mode: "nearest", intersect: true },
    onHover: (_, [place]) => point(place),
    onClick: (_, [place]) => open(place),
    plugins: { tooltip: { enabled: false } },
    scales: { x: { display: false }, y: { display: false } },
  };
  const chart = new Chart(canvas, { type: "scatter", data: { datasets }, options });
  canvas.onmouseleave = canvas.onblur = () => point(null);
  canvas.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step && event.key !== "Enter") return;
    event.preventDefault();
    if (!step) return open(places[current]);
    current = (Math.max(current, -step) + step + places.length) % places.length;
    chart.setActiveElements([places[current]]);
    chart.draw();
    point(places[current]);
  };
}

function drawHistory(canvas, audits) {
  const spot = (audit, share) => ({ x: audits.indexOf(audit), y: 100 * share });
  const having = (...statuses) => audits.filter((audit) => statuses.includes(audit.status)).map((audit) => spot(audit, audit.bound));
  const top = 100 * Math.max(0.01, data.tolerance, ...audits.flatMap((audit) => [audit.bound, audit.pooled]));
  const changes = audits.flatMap((audit, at) => (audit.changed ? [0, top, NaN].map((y) => ({ x: at - 0.5, y })) : []));
  const datasets = [
    series("No alarm", COLOURS.batch, having("No alarm"), { pointRadius: 4 }),
    series("Drift", COLOURS.alarm, having("Drift"), { pointRadius: 6, pointStyle: "triangle" }),
    series("Broken or inconclusive", COLOURS.ink, having("Broken", "Inconclusive"), { pointRadius: 5, pointStyle: "rect" }),
    series("The latest audits together", COLOURS.mild, audits.filter((audit) => audit.pooled > audit.bound).map((audit) => spot(audit, audit.pooled))),
    rule("Tolerance", COLOURS.alarm, data.tolerance ? [-0.5, audits.length - 0.5].map((x) => ({ x, y: 100 * data.tolerance })) : []),
    rule("The model changed", COLOURS.ink, changes),
  ].filter((set) => set.data.length);
  const days = new Set(audits.map((audit) => audit.created.slice(0, 10))).size;
  const date = (at) => audits[at]?.created.slice(0, days < audits.length ? 16 : 10).replace("T", " ") ?? "";
  const label = ({ dataset, parsed }) => `${date(parsed.x)}, ${dataset.label.toLowerCase()}: at least ${Math.floor(10 * parsed.y) / 10}%`;
  const ticks = { precision: 0, maxTicksLimit: 8, includeBounds: false, callback: date };
  const scales = { x: { min: -0.5, max: audits.length - 0.5, ticks }, y: titled("% novel, at least", { beginAtZero: true, suggestedMax: top }) };
  new Chart(canvas, { type: "scatter", data: { datasets }, options: { clip: false, scales, plugins: { tooltip: { callbacks: { label } } } } });
}

if (data.scores) drawScores(find("#scores canvas"), data.scores);
if (data.spots.length) drawMap(find("#map canvas"));
if (data.history.length) drawHistory(find("#history canvas"), data.history);
