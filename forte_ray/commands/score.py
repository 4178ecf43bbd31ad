"""``forte-ray score``."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Unpack

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.index_actors import actor_index
from forte_ray.cluster.options import Options, RunOptions, kept_columns
from forte_ray.cluster.plan import default_shards
from forte_ray.columns import appearance_column
from forte_ray.commands.embed import embeddings_of
from forte_ray.commands.summaries import ScoreSummary, require_some_success
from forte_ray.commands.volumes import judged, volume_summary, write_volumes
from forte_ray.drift.scans import scan_counts
from forte_ray.errors import InputError, listed, note
from forte_ray.forms import typed
from forte_ray.inputs.listing import Listing
from forte_ray.inputs.opening import Sources, open_source
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.source import MissingColumn, Source
from forte_ray.inputs.vectors import MissingEmbeddings
from forte_ray.pipeline.indexing import RowsOnRay
from forte_ray.pipeline.runs import Run
from forte_ray.pipeline.searching import Search, Step
from forte_ray.pipeline.stages import Stage
from forte_ray.pipeline.tables import BatchOnRay
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import MANIFEST, ModelReader
from forte_ray.storage.parts import WriteStats
from forte_ray.storage.paths import PathLike
from forte_ray.storage.run_folder import RunFolder, refuse_if_claimed
from forte_ray.typicality.scorer import Scorer
from forte_ray.typicality.two_sample import pool_with, refitted, require_exact

# Embeddings within these are scored before a cluster would have started.
_FEW_ROWS, _SMALL_MODEL_BYTES = 5000, 256 << 20


@typed
@retry_storage
def score(
    source: Sources,
    model: PathLike,
    out: PathLike,
    *,
    alpha: float = 0.05,
    two_sample: bool = False,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    patient_pattern: str | None = None,
    keep_columns: str | Sequence[str] = (),
    **run_options: Unpack[RunOptions],
) -> ScoreSummary:
    """Score each image or embedding in ``source`` against ``model``, into the Parquet folder ``out``.

    Parameters
    ----------
    source : str, path or list of them
        Files, folders or patterns, local or on S3.
    model : str or path
        The folder that ``fit`` wrote.
    out : str or path
        A new or empty folder, or one that holds this same run.
    alpha : float, default=0.05
        The share of ordinary images that may be flagged.
    two_sample : bool, default=False
        Take each radius from the batch, as the paper does.
    image_column : str, optional
        The column, or the suffix in a tar, that holds the images or their paths.
    image_root : str or path, optional
        Where a list's relative paths start. By default, at the list.
    patient_pattern : str, optional
        A regular expression whose first group, in a scan's path, is the patient.
    keep_columns : str or list of str, optional
        The source's columns to carry to the output.
    **run_options
        ``address``, ``batch_size``, ``precision``, ``encoder_plan``, ``gpus_per_actor``, ``progress`` and
        ``verbose``. docs/commands.md describes them.

    Returns
    -------
    ScoreSummary
        How many rows were read, failed and flagged.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    options, reader = Options(**run_options), ModelReader.open(locate(model))
    scorer = Scorer.load(reader)
    scorer.check_level(alpha)
    if two_sample:
        require_exact(scorer)
    kept = kept_columns(keep_columns, scorer.reserved)
    refuse_if_claimed(locate(out))
    batch = open_batch(scorer, source, image_column, image_root, kept, patient_pattern)
    specs = scorer.image_encoders() if batch.holds_images else []
    if not (specs or two_sample or scorer.other_rounding(batch.specs)) and (
        lack := scorer.without_appearance([*map(appearance_column, batch.appearances)])
    ):
        note(lack)
    identity = {
        "command": "score",
        "source": batch.identity(),
        "model": reader.manifest["fingerprint"],
        "alpha": alpha,
        "two-sample form": two_sample,
        "precision": options.precision,
        "kept columns": kept,
    }
    folder = RunFolder(locate(out), identity)
    run = Run(folder, batch, specs, options, reader.location / MANIFEST)

    def work() -> None:
        rows = run.rows
        if rows.of_slices:
            scorer.check_scans(alpha)
        embeddings = embeddings_of(run) if two_sample or rows.of_slices else None  # they are read twice
        if embeddings and two_sample:
            stats = _score_together(run, embeddings, reader, scorer, alpha)
        else:
            stats = _score_each(run, embeddings or rows, reader, scorer, alpha)
        require_some_success(folder, stats, folder.location)
        counts = asdict(stats) | {"skipped": rows.skipped}
        if embeddings and rows.of_slices:
            counts["scans"] = scan_counts(
                write_volumes(folder.location, judged(run, embeddings, scorer, alpha)), scorer
            )
        run.finish(counts)

    run.carry_out(work)
    counts = folder.counts()
    scored = counts["read"] - counts["failed"]
    return ScoreSummary(
        out=str(folder.location),
        alpha=alpha,
        scored=scored,
        expected_by_chance=scored * scorer.calibration.chance_rate(alpha),
        volumes=volume_summary(folder.location),
        **counts,
    )


def _score_each(run: Run, rows: Rows, reader: ModelReader, scorer: Scorer, alpha: float) -> WriteStats:
    loaders, session = scorer.shard_loaders(reader), run.session
    scoring = functools.partial(scorer.score, alpha=alpha, kept=rows.kept)
    size = sum(file["bytes"] for file in reader.manifest["files"].values())
    plan = run.plan(scorer.index_bytes, scorer.shards) if rows.source.holds_images else None
    with ExitStack() as actors:
        step: Step | Search = Search(scoring, loaders)
        if plan and plan.index:
            step = functools.partial(scoring, index=actors.enter_context(actor_index(loaders, plan.index)))
        elif not (
            plan
            or (
                not run.specs
                and rows.count <= _FEW_ROWS
                and size <= _SMALL_MODEL_BYTES
                and session.do_without_cluster()
            )
        ):
            index = actors.enter_context(session.index(loaders, scorer.index_bytes, rows.count))
            step = functools.partial(scoring, index=index)
        return Stage(run, "Scoring", rows, step, plan=plan, numbered=False, alone=rows is run.rows).write(
            run.folder.location
        )


def _score_together(
    run: Run, embeddings: Rows, reader: ModelReader, scorer: Scorer, alpha: float
) -> WriteStats:
    shards = default_shards(embeddings.count, sum(scorer.space.widths.values()))
    with ExitStack() as actors:
        batch = RowsOnRay(run, embeddings, actors, share=0.5)  # there are two indexes
        pool = pool_with(batch, scorer, batch.hold(scorer.shard_loaders(reader), scorer.index_bytes), shards)
        arrays = BatchOnRay(run, embeddings).once(lambda: pool.refit(scorer), "Refitting")
        step = functools.partial(pool.score, scorer=refitted(scorer, arrays), alpha=alpha, kept=run.rows.kept)
        return Stage(run, "Scoring", embeddings, step, numbered=False).write(run.folder.location)


@contextmanager
def asking_for_groups(models_groups: str | None) -> Iterator[None]:
    try:
        yield
    except MissingColumn as error:
        if error.column != models_groups:
            raise
        raise InputError(
            f"{error} The model was fitted with groups, so these rows need them too. Name their column with "
            "--group-by, or give --group-by id if the rows are independent."
        ) from None


def open_batch(
    scorer: Scorer,
    source: Sources | Sequence[Listing],
    image_column: str | None,
    image_root: PathLike | None,
    kept: Sequence[str],
    patient_pattern: str | None,
) -> Source:
    try:
        encoders = list(scorer.space.widths)
        batch = open_source(
            source,
            encoders=encoders,
            image_column=image_column,
            image_root=image_root,
            kept=kept,
            slices=scorer.slices,
            patient_pattern=patient_pattern,
        )
    except MissingEmbeddings as error:
        raise InputError(f"The embeddings don't match the model. {error}") from None
    if not batch.holds_images:
        scorer.check_embeddings(batch.widths, batch.specs)
        if batch.slices != scorer.slices and batch.of_slices:
            raise InputError(
                f"The embeddings don't match the model: they have {batch.slices} slices of each scan, and it was "
                "fitted on all. Embed them without --slices."
            )
        if unknown := [encoder for encoder in scorer.specs if encoder not in batch.specs]:
            note(
                f"These embeddings don't record how they were made ({listed(unknown)}). "
                "The p-values hold only if the encoder and preprocessing were the model's."
            )
        if why := scorer.other_rounding(batch.specs):
            note(why)
            batch = replace(batch, appearances={})
    return batch
