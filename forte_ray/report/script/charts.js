// The charts. They show the run before any choice, so each is drawn once.

import { data, unitAt } from "./model.js";
import { openViewer } from "./navigation.js";
import { html, Name, Thumbnail } from "./parts.js";

/** @typedef {{x: number, y: number}} Point */

const COLOURS = { trusted: "#a3aab7", batch: "#1f66c1", alarm: "#b8320f" };
Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: "#566072" });
Object.assign(Chart.defaults.plugins.legend, { position: "bottom" });
Object.assign(Chart.defaults.plugins.legend.labels, { usePointStyle: true, boxHeight: 8 });

/** @template {Point} Kind @param {string} label @param {string} colour @param {Kind[]} points @param {object} [more] */
function series(label, colour, points, more) {
  return { label, data: points, borderColor: colour, backgroundColor: colour, ...more };
}

/** @param {string} label @param {string} colour @param {Point[]} points */
function dashedLine(label, colour, points) {
  const style = { showLine: true, borderDash: [5, 4], borderWidth: 1.5, pointRadius: 0, pointHitRadius: 0 };
  return series(label, colour, points, { ...style, pointStyle: "line" });
}

/** @param {string} text @param {object} more */
const axis = (text, more) => ({ title: { display: true, text }, ...more });

/** @param {HTMLCanvasElement} canvas @param {Scores} scores */
function drawScores(canvas, { edges, batch, trusted, cutoff }) {
  /** @param {number[]} shares */
  const steps = (shares) => edges.map((x, place) => ({ x, y: shares[Math.min(place, shares.length - 1)] }));
  const outline = { showLine: true, stepped: "before", pointRadius: 0, borderWidth: 2 };
  const datasets = [series(trusted ? "This batch" : "All images", COLOURS.batch, steps(batch), outline)];
  if (trusted) {
    datasets.push(series("Trusted", COLOURS.trusted, steps(trusted), { ...outline, fill: true, borderWidth: 0 }));
  }
  if (cutoff !== null) {
    const ends = [0, Math.max(...batch, ...(trusted ?? []))].map((y) => ({ x: cutoff, y }));
    datasets.push(dashedLine("Odd from here", COLOURS.alarm, ends));
  }
  const scales = {
    x: axis("Further right is odder", { bounds: "data", ticks: { includeBounds: false, maxRotation: 0 } }),
    y: axis("% of images", { beginAtZero: true }),
  };
  new Chart(canvas, { type: "scatter", data: { datasets }, options: { events: [], scales } });
}

/** @param {Unit} unit */
const isOdd = (unit) => unit.tags.some((tag) => ["flagged", "suspects", "oddest"].includes(tag));

/** @param {HTMLCanvasElement} canvas @param {HTMLElement} tip */
function drawMap(canvas, tip) {
  const spots = data.spots.map((spot) => ({ ...spot, unit: unitAt(spot.row) }));
  const look = { pointHoverRadius: 7, pointHitRadius: 4 };
  const datasets = [
    series(
      "Odd",
      COLOURS.alarm,
      spots.filter(({ unit }) => unit && isOdd(unit)),
      look,
    ),
    series(
      "Others",
      COLOURS.batch,
      spots.filter(({ unit }) => unit && !isOdd(unit)),
      look,
    ),
    series(
      "Trusted",
      COLOURS.trusted,
      spots.filter(({ row }) => row === null),
      look,
    ),
  ].filter((dataset) => dataset.data.length);
  const leftToRight = datasets
    .flatMap((dataset, datasetIndex) => dataset.data.map(({ x }, index) => ({ datasetIndex, index, x })))
    .sort((one, other) => one.x - other.x);
  let current = -1;

  /** @typedef {{datasetIndex: number, index: number} | undefined} Spot */
  /** @param {Spot} place */
  const spotAt = (place) => place && datasets[place.datasetIndex].data[place.index];

  /** @param {Spot} place */
  function pointAt(place) {
    const spot = spotAt(place);
    tip.hidden = !spot;
    canvas.style.cursor = spot?.unit ? "pointer" : "";
    if (!place || !spot) return;
    preact.render(html`<${Thumbnail} place=${spot.picture} id=${spot.id} /><${Name} id=${spot.id} />`, tip);
    tip.className = chart.getDatasetMeta(place.datasetIndex).data[place.index].x < chart.width / 2 ? "right" : "left";
  }

  /** @param {Spot} place */
  function open(place) {
    const unit = spotAt(place)?.unit;
    const units = leftToRight.flatMap((other) => spotAt(other)?.unit ?? []);
    if (unit) openViewer(units, units.indexOf(unit));
  }

  const chart = new Chart(canvas, {
    type: "scatter",
    data: { datasets },
    options: {
      interaction: { mode: "nearest", intersect: true },
      onHover: (_, [place]) => pointAt(place),
      onClick: (_, [place]) => open(place),
      plugins: { tooltip: { enabled: false } },
      scales: { x: { display: false }, y: { display: false } },
    },
  });
  canvas.onmouseleave = canvas.onblur = () => pointAt(undefined);
  canvas.onkeydown = (event) => {
    const steps = { ArrowLeft: -1, ArrowRight: 1, Enter: 0 }[event.key];
    if (steps === undefined) return;
    event.preventDefault();
    if (!steps) return open(leftToRight[current]);
    current = (Math.max(current, -steps) + steps + leftToRight.length) % leftToRight.length;
    chart.setActiveElements([leftToRight[current]]);
    chart.draw();
    pointAt(leftToRight[current]);
  };
}

export function drawCharts() {
  const [scores, map] = ["scores", "map"].map((id) => document.getElementById(id)?.querySelector("canvas"));
  const tip = document.getElementById("spot");
  if (scores && data.scores) drawScores(scores, data.scores);
  if (map && tip) drawMap(map, tip);
}
