"""Where each mark of the report's charts goes, in the units of their SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from forte_ray.drift.auditing import Findings
from forte_ray.drift.verdict import Verdict
from forte_ray.report.exhibits import Exhibits

MAX_AUDITS = 730

Chart = dict[str, Any]


class Axis(NamedTuple):
    low: float
    high: float
    start: float  # where ``low`` is drawn
    stop: float

    def __call__(self, values: ArrayLike) -> Any:
        shares = (np.asarray(values, float) - self.low) / (self.high - self.low or 1)
        return np.round(self.start + shares * (self.stop - self.start), 1).tolist()

    def ticks(self, finest: float = 1e-9) -> list[tuple[float, str]]:
        """A few round values, with their places."""
        rough = max((self.high - self.low) / 6, finest)
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        values = np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1) * step
        return [(self(value), f"{value:,.6g}") for value in values]


@dataclass(frozen=True)
class Frame:
    width: int
    height: int
    left: ClassVar = 46
    top: ClassVar = 10

    @property
    def right(self) -> int:
        return self.width - 14

    @property
    def bottom(self) -> int:
        return self.height - 40

    def x(self, low: float, high: float) -> Axis:
        return Axis(low, high, self.left, self.right)

    def y(self, low: float, high: float) -> Axis:
        return Axis(low, high, self.bottom, self.top)


def _outline(xs: Sequence[float], ys: Sequence[float]) -> str:
    return " ".join(f"{x},{y}" for x, y in zip(xs, ys, strict=True))


def distributions(findings: Findings, reference_scores: np.ndarray) -> Chart:
    edges, frame = findings.edges, Frame(520, 340)
    counts = np.histogram(np.clip(reference_scores, edges[0], edges[-1]), edges)[0], findings.totals.histogram
    shares = [100 * histogram / histogram.sum() for histogram in counts]
    x, y = frame.x(edges[0], edges[-1]), frame.y(0, 1.05 * np.max(shares))
    reference, batch = (_outline(x(np.repeat(edges, 2)), y([0, *np.repeat(s, 2), 0])) for s in shares)
    cutoff = findings.discoveries.thresholds["distance"]
    return {
        "frame": frame,
        "x": x.ticks(),
        "y": y.ticks(),
        "reference": reference,
        "batch": batch,
        "cutoff": None if cutoff == np.inf else x(np.clip(cutoff, edges[0], edges[-1])),
    }


def scatter(exhibits: Exhibits) -> Chart:
    frame, points = Frame(520, 340), np.vstack([exhibits.reference_points, exhibits.batch_points])
    (left, low), (right, high) = points.min(axis=0), points.max(axis=0)
    x, y = Axis(left, right, 12, frame.width - 12), Axis(low, high, 12, frame.height - 12)

    def placed(chosen: np.ndarray) -> list[tuple[float, float]]:
        return list(zip(x(chosen[:, 0]), y(chosen[:, 1]), strict=True))

    return {
        "frame": frame,
        "reference": placed(exhibits.reference_points),
        "batch": placed(exhibits.batch_points[~exhibits.batch_discoveries]),
        "discoveries": placed(exhibits.batch_points[exhibits.batch_discoveries]),
    }


def timeline(series: Sequence[Verdict]) -> Chart:
    frame, audits = Frame(1080, 240), series[-MAX_AUDITS:]
    numbers = [audit.history["number"] for audit in audits if audit.history]
    own = [100 * audit.novel_fraction_lower_bound for audit in audits]
    pooled, tolerance = [100 * audit.pooled_bound for audit in audits], 100 * audits[-1].tolerance
    x = frame.x(numbers[0] - 0.5, numbers[-1] + 0.5)
    y = frame.y(0, 1.1 * max(*own, *pooled, tolerance) or 1)
    return {
        "frame": frame,
        "x": x.ticks(finest=1),
        "y": y.ticks(),
        "line": _outline(x(numbers), y(own)),
        "marks": list(zip(audits, x(numbers), y(own), y(pooled), strict=True)),
        "tolerance": y(tolerance) if tolerance else None,
    }
