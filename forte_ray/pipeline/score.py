"""``forte-ray score``."""

import functools
from collections.abc import Sequence
from typing import Unpack

from forte_ray.encoders.files import fetch
from forte_ray.errors import InputError, listed, note
from forte_ray.inputs.opening import MissingEmbeddings, open_source
from forte_ray.inputs.source import Source
from forte_ray.pipeline.options import Options, RunOptions, kept_columns
from forte_ray.pipeline.plan import make_plan
from forte_ray.pipeline.reading import read_embeddings
from forte_ray.pipeline.runs import already_done, running
from forte_ray.pipeline.shards import actor_index
from forte_ray.pipeline.stages import embedded, write
from forte_ray.pipeline.summaries import ScoreSummary, require_some_success
from forte_ray.storage.model_folder import MANIFEST, ModelReader
from forte_ray.storage.paths import Location, PathLike, locate
from forte_ray.storage.run_folder import RunFolder
from forte_ray.typicality.scorer import Scorer


def score(
    source: PathLike,
    model: PathLike,
    out: PathLike,
    *,
    alpha: float = 0.05,
    image_column: str | None = None,
    keep_columns: str | Sequence[str] = (),
    **run_options: Unpack[RunOptions],
) -> ScoreSummary:
    """Score each image or embedding in ``source`` against ``model``, into the Parquet folder ``out``."""
    options, reader = Options(**run_options), ModelReader.open(locate(model))
    scorer = Scorer.load(reader)
    scorer.calibration.check_level(alpha)
    kept = kept_columns(keep_columns, scorer.columns)
    batch = open_batch(scorer, locate(source), image_column, kept)
    specs = scorer.image_encoders() if batch.holds_images else []
    run = {
        "command": "score",
        "source": batch.identity(),
        "model": reader.manifest["fingerprint"],
        "alpha": alpha,
        "precision": options.precision,
        "kept columns": kept,
    }
    folder = RunFolder(locate(out), run)
    if not already_done(folder):
        for spec in specs:
            fetch(spec.checkpoint, spec.revision)
        with running(folder, batch, specs, options, reader.location / MANIFEST) as hardware:
            plan = make_plan(hardware, [spec.name for spec in specs], scorer.shards, options)
            with actor_index(scorer.shard_loaders(reader), plan) as index:
                dataset = embedded(batch, specs, plan, options) if specs else read_embeddings(batch, options)
                step = functools.partial(scorer.score, index=index, alpha=alpha, kept=kept)
                folder.finish(write(dataset, step, folder.location, {}, batch.rows, "Scoring", options))

    counts = folder.counts()
    require_some_success(counts["read"], counts["failed"], counts["first_failure"], str(folder.location))
    scored = counts["read"] - counts["failed"]
    chance = scored * scorer.calibration.chance_rate(alpha)
    return ScoreSummary(
        out=str(folder.location), alpha=alpha, scored=scored, expected_by_chance=chance, **counts
    )


def open_batch(scorer: Scorer, location: Location, image_column: str | None, kept: Sequence[str]) -> Source:
    try:
        batch = open_source(
            location, encoders=list(scorer.space.widths), image_column=image_column, kept=kept
        )
    except MissingEmbeddings as error:
        raise InputError(f"The embeddings don't match the model. {error}") from None
    if not batch.holds_images:
        scorer.check_embeddings(batch.widths, batch.specs)
        if unknown := [encoder for encoder in scorer.specs if encoder not in batch.specs]:
            note(
                f"These embeddings don't record how they were made ({listed(unknown)}). "
                "The p-values hold only if the encoder and preprocessing were the model's."
            )
    return batch
