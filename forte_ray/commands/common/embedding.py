"""Embed a source into a folder: the output of `embed`, or the work folder of another command."""

import functools
from dataclasses import asdict, replace

import pyarrow as pa

from forte_ray.columns import (
    DAMAGE_KIND,
    DECODED_COLUMNS,
    ENCODER_RECORD,
    ERROR,
    GEOMETRY,
    ID,
    PIXEL_GRID,
    ROW,
    appearance_column,
    damaged_column,
    embedding_column,
    note_partly_read,
    passthrough_columns,
    patches_column,
)
from forte_ray.commands.common.opening import (
    encoders_identity,
)
from forte_ray.commands.common.summaries import EmbedSummary, require_some_success
from forte_ray.detection.model_files import StoredModel
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.kinds import describe
from forte_ray.engine.runs import Run, run_identity
from forte_ray.engine.stages import Stage
from forte_ray.errors import InputError
from forte_ray.executor import Declared
from forte_ray.options.commands import EmbedOptions
from forte_ray.options.shared import SourceOptions
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.properties import PROPERTY_COLUMNS, property_columns
from forte_ray.sources.formats.footers import open_parquet
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import Job, plan_reads
from forte_ray.sources.rows import Rows
from forte_ray.sources.runs.fair_samples import chosen_by_score
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import as_parquet, parts_in, read_part
from forte_ray.storage.paths import File, Location
from forte_ray.storage.records import FOOTER_KEY
from forte_ray.storage.run_folder import RunFolder, refuse_if_leased


def run_embed(options: EmbedOptions) -> EmbedSummary:
    """Do the work of ``forte_ray.embed``."""
    model = StoredModel.open(locate(options.model)) if options.model else None
    specs = model.scorer.image_encoders() if model else describe(parse_encoders(options.encoders))
    out = locate(options.out)
    vectors = [
        column(spec.name)
        for spec in specs
        for column in (embedding_column, appearance_column, damaged_column, patches_column)
    ]
    passthrough = passthrough_columns(
        options.keep_columns, [*DECODED_COLUMNS, PIXEL_GRID, DAMAGE_KIND, ENCODER_RECORD, *vectors]
    )
    refuse_if_leased(out)
    images = open_source(
        options.source,
        prefer_images=True,
        passthrough=passthrough,
        slices=model.scorer.provenance.slices if model else options.slices,
        with_names=bool(passthrough),
        **options.shared_with(SourceOptions),
    )
    if not images.holds_images:
        raise InputError(f"{images} holds embeddings, not images. Give it to `fit` or `score` as it is.")
    images = replace(images, with_grids=options.pixel_grids, decoder=min(spec.decoder for spec in specs))
    resolved = {"model": model.fingerprint} if model else {}
    identity = run_identity(
        "embed", options, images, passthrough, encoders=encoders_identity(images, specs), **resolved
    )
    run = Run(
        RunFolder(out, identity),
        images,
        specs,
        options,
        model.manifest_file if model else None,
        bit_depth=options.bit_depth,
        defects=options.defects,
    )
    run.carry_out(functools.partial(_embed, run))
    counts = run.folder.counts()
    counts = {
        name: count for name, count in counts.items() if name not in ("flagged", "ruled_out", "partly_read")
    }
    return EmbedSummary(
        out=str(out),
        encoders=[spec.name for spec in specs],
        embedded=counts["read"] - counts["failed"],
        limit=run.limit,
        **counts,
    )


def _embed(run: Run) -> None:
    stats = _embedding(run, run.rows.with_sealed_patients()).write(run.folder.location)
    require_some_success(run.folder, stats, run.folder.location)
    run.check_ids()
    note_partly_read(stats.partly_read)
    run.finish(asdict(stats) | {"skipped": run.rows.skipped})


def embeddings_of(run: Run, secret: str, folder: Location | None = None) -> Rows:
    """Return the source's rows as embeddings, with their patients named by this secret.

    Those of images are made first, and lie in ``folder``, or else where the run keeps them.
    """
    if not run.specs:
        return run.rows.with_pseudonyms(secret)
    stage = _embedding(
        run, run.rows.with_pseudonyms(secret), folder.name.capitalize() if folder else "Embedding"
    )
    embeddings = open_source(
        stage.store(folder or run.folder.embeddings).address, passthrough=run.rows.passthrough
    )
    return plan_reads(replace(embeddings, with_grids=run.source.with_grids))


def remove_grids(run: Run) -> None:
    """Take the tiny pictures out of the embeddings that a run keeps."""
    parts = parts_in(run.folder.embeddings)
    run.run_jobs(
        "Removing", [Job(number, functools.partial(_without_grid, file)) for number, file in parts.items()]
    )


def _without_grid(part: File) -> None:
    table = read_part(part.location)
    if PIXEL_GRID in table.column_names:
        with open_parquet(part) as parquet:
            footer = {FOOTER_KEY: parquet.metadata.metadata[FOOTER_KEY.encode()].decode()}
        part.location.write(as_parquet(table.drop_columns(PIXEL_GRID), footer))


def _embedding(run: Run, rows: Rows, label: str = "Embedding") -> Stage:
    plan = run.plan()  # this settles the encoders' precision and bit depth
    made = [name for spec in run.specs for name in (*spec.columns, *spec.damage_columns)]
    if rows.of_slices:
        made.append(GEOMETRY)
    source = run.source
    if source.with_grids:
        made.append(PIXEL_GRID)
    specs = {spec.name: spec for spec in run.specs}
    record = EmbeddingRecord(
        specs, rows.of_slices, source.slices, chosen_by_score(source), source.origin, source.class_names
    )
    step = Declared(
        functools.partial(
            _recorded, record=replace(record, images=None), made=made, passthrough=rows.passthrough
        ),
        reads=[*made, *DECODED_COLUMNS, *rows.passthrough],
        adds=[*PROPERTY_COLUMNS, ENCODER_RECORD],
    )
    return Stage(run, label, rows, step, plan=plan, metadata=record.as_metadata(), numbered=False, alone=True)


def _recorded(table: pa.Table, record: EmbeddingRecord, made: list[str], passthrough: list[str]) -> pa.Table:
    """Return the rows as files of embeddings have them."""
    return pa.table(
        {
            **{name: table[name] for name in (ID, *made, *DECODED_COLUMNS)},
            **property_columns(table, taken=passthrough),
            ENCODER_RECORD: record.as_column(len(table)),
            **{name: table[name] for name in (ERROR, *passthrough, ROW)},
        }
    )
