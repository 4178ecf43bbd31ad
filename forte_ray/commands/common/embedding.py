"""Embed a source into a folder: the output of `embed`, or the work folder of another command."""

import functools
from dataclasses import asdict, replace

import pyarrow as pa

from forte_ray.columns import (
    COPY_COLUMNS,
    ENCODER_RECORD,
    ERROR,
    GEOMETRY,
    ID,
    ROW,
    appearance_column,
    embedding_column,
    passthrough_columns,
)
from forte_ray.commands.common.opening import (
    encoders_identity,
)
from forte_ray.commands.common.summaries import EmbedSummary, require_some_success
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.kinds import describe
from forte_ray.engine.runs import Run, run_identity
from forte_ray.engine.stages import Stage
from forte_ray.errors import InputError
from forte_ray.options.commands import EmbedOptions
from forte_ray.options.shared import SourceOptions
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.sources.fair_samples import chosen_by_score
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.sources.rows import Rows
from forte_ray.storage.addresses import locate
from forte_ray.storage.run_folder import RunFolder, refuse_if_leased


def run_embed(options: EmbedOptions) -> EmbedSummary:
    """Do the work of ``forte_ray.embed``."""
    checkpoints = parse_encoders(options.encoders)
    out = locate(options.out)
    vectors = [column(name) for name in checkpoints for column in (embedding_column, appearance_column)]
    passthrough = passthrough_columns(options.keep_columns, [*COPY_COLUMNS, ENCODER_RECORD, *vectors])
    refuse_if_leased(out)
    images = open_source(
        options.source,
        prefer_images=True,
        passthrough=passthrough,
        slices=options.slices,
        **options.shared_with(SourceOptions),
    )
    if not images.holds_images:
        raise InputError(f"{images} holds embeddings, not images. Give it to `fit` or `score` as it is.")
    specs = describe(checkpoints)
    identity = run_identity("embed", options, images, passthrough, encoders=encoders_identity(images, specs))
    run = Run(RunFolder(out, identity), images, specs, options, bit_depth=options.bit_depth)
    run.carry_out(functools.partial(_embed, run))
    counts = run.folder.counts()
    del counts["flagged"]
    return EmbedSummary(
        out=str(out), encoders=list(checkpoints), embedded=counts["read"] - counts["failed"], **counts
    )


def _embed(run: Run) -> None:
    stats = _embedding(run, chosen_by_score(run.source)).write(run.folder.location)
    require_some_success(run.folder, stats, run.folder.location)
    run.check_ids()
    run.finish(asdict(stats) | {"skipped": run.rows.skipped})


def embeddings_of(run: Run) -> Rows:
    """Return the source's rows as embeddings. Those of images are made first, and lie in the work folder."""
    if not run.specs:
        return run.rows
    source = open_source(_embedding(run).store().address, passthrough=run.rows.passthrough)
    return plan_reads(replace(source, raw_patients=run.source.raw_patients))


def _embedding(run: Run, of_chosen_rows: bool = False) -> Stage:
    plan = run.plan()  # this settles the encoders' precision and bit depth
    rows = run.rows
    vectors = [name for spec in run.specs for name in spec.columns]
    if rows.of_slices:
        vectors.append(GEOMETRY)
    specs = {spec.name: spec for spec in run.specs}
    record = EmbeddingRecord(specs, rows.of_slices, run.source.slices, of_chosen_rows, run.source.origin)
    columns = [*dict.fromkeys([ID, *vectors, *COPY_COLUMNS, ENCODER_RECORD, ERROR, *rows.passthrough, ROW])]
    step = functools.partial(_recorded, record=replace(record, images=None), columns=columns)
    return Stage(
        run, "Embedding", rows, step, plan=plan, metadata=record.as_metadata(), numbered=False, alone=True
    )


def _recorded(table: pa.Table, record: EmbeddingRecord, columns: list[str]) -> pa.Table:
    return table.append_column(ENCODER_RECORD, record.as_column(len(table))).select(columns)
