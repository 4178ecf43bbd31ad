"""Pictures of an evaluation's first seed, as PNG."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from forte_ray.detection.prdc import COUNTS
from forte_ray.evaluation.baselines import BASELINES
from forte_ray.evaluation.labelled import LABELLED
from forte_ray.evaluation.protocols import Trial
from forte_ray.evaluation.results import figures, roc

_STYLE: dict = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.prop_cycle": cycler(color=matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])),
}


def _short(name: str) -> str:
    return name if len(name) <= 44 else f"…{name[-43:]}"


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
    return buffer.getvalue()


@matplotlib.rc_context(_STYLE)
def roc_plot(trial: Trial, encoders: Sequence[str]) -> bytes:
    """Draw the ROC curves with all encoders. Baselines are dashed."""
    shown = [scores for scores in trial.scores if scores.encoders == tuple(encoders)]
    sets = list(dict.fromkeys(scores.novel_set for scores in shown))
    columns = min(len(sets), 3)
    rows = -(-len(sets) // columns)
    figure = Figure((4.8 * columns, 4.8 * rows), layout="constrained")
    for place, name in enumerate(sets, 1):
        axes = figure.add_subplot(rows, columns, place)
        for scores in (scores for scores in shown if scores.novel_set == name):
            label = f"{scores.method} ({figures(scores)['auroc']:.1f})"
            axes.plot(
                *roc(scores),
                "--" if scores.method in (*BASELINES, *LABELLED) else "-",
                label=label,
                linewidth=1.3,
            )
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.set(title=_short(name), xlabel="Ordinary images flagged", ylabel="Novel images flagged")
        axes.legend(loc="lower right", title="AUROC")
    return _png(figure)


@matplotlib.rc_context(_STYLE)
def prdc_plot(trial: Trial, encoders: Sequence[str]) -> bytes:
    figure = Figure((13, 2.7 * len(encoders) + 0.6), layout="constrained")
    grid = figure.subplots(len(encoders), len(COUNTS), squeeze=False)
    for column, axes in enumerate(grid.flat):
        values = [counts[:, column] for counts in trial.counts.values()]
        count = COUNTS[column % len(COUNTS)]
        shares = [np.full(len(value), 1 / len(value)) for value in values]
        if count in ("precision", "coverage"):
            bars = axes.hist(values, [-0.5, 0.5, 1.5], weights=shares)[2]
            axes.set_xticks([0, 1])
        else:  # in whole steps, with the long tail in the last bin
            every = np.concatenate(values)
            step = every[every > 0].min(initial=1)
            top = max(np.quantile(every, 0.97), step)
            edges = np.arange(-step / 2, top + step, step * np.ceil(top / step / 15))
            bars = axes.hist([np.minimum(value, edges[-1]) for value in values], edges, weights=shares)[2]
        axes.set(title=f"{count}, {_short(encoders[column // len(COUNTS)])}", ylabel="Share of images")
    figure.legend(
        list(bars), [f" {_short(name)}" for name in trial.counts], loc="outside lower center", ncols=3
    )
    return _png(figure)
