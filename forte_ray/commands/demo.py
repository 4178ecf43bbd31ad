"""``forte-ray demo``: the real ``embed``, ``fit``, ``score`` and ``audit`` on scikit-learn's handwritten digits."""

import io
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from PIL import Image

from forte_ray.commands.audit import audit
from forte_ray.commands.common.summaries import AuditSummary, ScoreSummary
from forte_ray.commands.embed import embed
from forte_ray.commands.fit import fit
from forte_ray.commands.score import score
from forte_ray.engine.cluster.connection import cluster
from forte_ray.notes import Warned, with_warnings
from forte_ray.options.commands import DemoOptions
from forte_ray.options.shared import RunOptions
from forte_ray.options.signatures import takes
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import parts_in, read_part
from forte_ray.storage.paths import Location, accessing
from forte_ray.storage.run_folder import holds_other_work, visible_files

_TRUSTED_DIGITS = [0, 1, 2]
_TRUSTED, _ORDINARY, _NOVEL = 360, 100, 50
_OUTPUTS = ("model", "embeddings", "scores", "audit")


@dataclass(frozen=True, kw_only=True)
class DemoSummary(Warned):
    out: str
    scores: ScoreSummary
    audit: AuditSummary
    ordinary_flagged: int
    novel_flagged: int
    auroc: float

    def __str__(self) -> str:
        return (
            f"{self.scores}\n\n"
            f"The model was shown {_TRUSTED} handwritten 0s, 1s and 2s, and nothing else.\n"
            f"It flagged {self.novel_flagged} of {_NOVEL} other digits, and {self.ordinary_flagged} of "
            f"{_ORDINARY} new 0s, 1s and 2s (AUROC {100 * self.auroc:.1f}).\n"
            f"{self.audit.verdict} The true share is {_NOVEL / (_NOVEL + _ORDINARY):.0%}.\n\n"
            f"The images, the model and the scores are in {self.out}\n"
            f"Open the report: {self.audit.report}"
        )


@takes(DemoOptions)
@with_warnings
def demo(options: DemoOptions) -> DemoSummary:
    """Fit on three digits, then score and audit a batch that has the other seven mixed in.

    Returns
    -------
    DemoSummary
        The scores, the audit, and how well they match the truth.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    from sklearn.metrics import roc_auc_score

    folder = locate(options.out)
    run_options = options.shared_with(RunOptions)
    _write_digits(folder)
    model, embeddings, scores, audited = ((folder / name).address for name in _OUTPUTS)
    with cluster(options):
        fit((folder / "trusted").address, model, encoders="fast", defects=False, **run_options)
        embed((folder / "new").address, embeddings, model=model, **run_options)
        summary = score(embeddings, model, scores, **run_options)
        verdict = audit(embeddings, model, audited, **run_options)

    table = pa.concat_tables(read_part(file.location) for file in parts_in(folder / "scores").values())
    novel = np.array(
        [int(name.removesuffix(".png")[-1]) not in _TRUSTED_DIGITS for name in table["id"].to_pylist()]
    )
    flagged = table["is_outlier"].to_numpy()
    return DemoSummary(
        out=str(folder),
        scores=summary,
        audit=verdict,
        ordinary_flagged=int(flagged[~novel].sum()),
        novel_flagged=int(flagged[novel].sum()),
        auroc=float(roc_auc_score(novel, table["score"].to_numpy())),
    )


def _write_digits(folder: Location) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    is_trusted = np.isin(digits.target[order], _TRUSTED_DIGITS)
    known, others = order[is_trusted], order[~is_trusted]
    sets = {"trusted": known[:_TRUSTED], "new": np.append(known[_TRUSTED:][:_ORDINARY], others[:_NOVEL])}
    images = {
        f"{name}/{i:04d}-digit-{digits.target[i]}.png": i for name, chosen in sets.items() for i in chosen
    }
    with accessing(folder):
        present = dict(visible_files(folder))
        if any(name not in images and name.partition("/")[0] not in _OUTPUTS for name in present):
            raise holds_other_work(folder)
        for name in images.keys() - present.keys():
            buffer = io.BytesIO()
            Image.fromarray(np.uint8(255 - digits.images[images[name]] * 255 / 16)).save(buffer, "PNG")
            (folder / name).write(buffer.getvalue())
