"""The product's steps on rows in memory, so that a simulation needs no cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray import Model
from forte_ray.annotations.classes import Classes
from forte_ray.annotations.originals import Originals
from forte_ray.auditing.evidence.series import alone
from forte_ray.auditing.findings import Findings
from forte_ray.auditing.steps import audit_rows
from forte_ray.auditing.verdict import Verdict
from forte_ray.cleaning.fates import DropRule
from forte_ray.columns import (
    APPEARANCE_PREFIX,
    CLASS_COLUMNS,
    COPY_COLUMNS,
    EMBEDDING_PREFIX,
    ID,
    IMAGE,
    NEAR_HASH,
    ROW,
    SPLIT,
)
from forte_ray.dedup.clusters import COPY, best_first, propose
from forte_ray.dedup.confirmation import confirmed_places
from forte_ray.dedup.dropping import Entry, Identicals, fates_among
from forte_ray.detection.appearance import first_appearance
from forte_ray.detection.fitting.steps import TrustedSet, fit_rows
from forte_ray.detection.row_keys import row_keys
from forte_ray.detection.space import Space
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.compute import Compute
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.feeding import embed_images
from forte_ray.encoders.kinds import describe
from forte_ray.executor import LocalExecutor
from forte_ray.images.formats import DECODER_VERSION
from forte_ray.images.measuring import Wanted
from forte_ray.images.shaping import Request, shape_batch
from forte_ray.inspection.steps import Inspection, InspectSettings, OtherSet, inspect_rows
from forte_ray.options.python import ModelLoadOptions
from forte_ray.options.shared import AuditSettings, FitSettings
from forte_ray.schema.encoder_spec import AppearanceParts
from forte_ray.sources.in_memory.rows import embedding_rows
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import write_part
from forte_ray.storage.run_folder import RunFolder

ABOUT = {
    "source": "batch",
    "model": "model",
    "model_fingerprint": "0" * 64,
    "created": "2026-01-01T00:00:00+00:00",
}


class Audited(NamedTuple):
    verdict: Verdict
    scores: pa.Table
    findings: Findings
    executor: LocalExecutor


def _forms(table: pa.Table, parts: AppearanceParts | None) -> tuple[dict[str, int], dict[str, Any]]:
    names = table.column_names
    widths = {
        n.removeprefix(EMBEDDING_PREFIX): len(table[n][0]) for n in names if n.startswith(EMBEDDING_PREFIX)
    }
    return widths, {
        n.removeprefix(APPEARANCE_PREFIX): parts for n in names if n.startswith(APPEARANCE_PREFIX)
    }


def inspected(
    table: pa.Table,
    parts: AppearanceParts | None,
    oddest: float = 0.05,
    other: OtherSet | None = None,
    **settings: Any,
) -> tuple[pa.Table, Inspection]:
    widths, appearances = _forms(table, parts)
    appearance_spec = first_appearance(appearances)
    executor = LocalExecutor(numbered(table))
    inspection = inspect_rows(
        executor,
        InspectSettings(
            space=Space(widths, unit_length=True), appearance_spec=appearance_spec, oddest=oddest, **settings
        ),
        other,
    )
    return pa.concat_tables(executor.written), inspection


def fitted(table: pa.Table, parts: AppearanceParts | None, seed: int = 0, **options: Any) -> Model:
    """Fit as ``fit`` would on these stored embeddings. ``parts`` is the form of their one appearance."""
    widths, appearances = _forms(table, parts)
    trusted, settings = (
        TrustedSet(widths, appearances=appearances),
        FitSettings(shards=1, seed=seed, **options),
    )
    on_cpu = Compute.checked(ModelLoadOptions("", device="cpu"))
    return Model(fit_rows(LocalExecutor(numbered(table)), trusted, settings), on_cpu)


def numbered(table: pa.Table) -> pa.Table:
    table = table.drop_columns([name for name in (ROW, ID) if name in table.column_names])
    rows = pa.array(np.arange(len(table)))
    return table.append_column(ROW, rows).append_column(ID, rows.cast(pa.string()))


def scored(model: Model, table: pa.Table, alpha: float = 0.05) -> pa.Table:
    return model._scorer.score(numbered(table), model._index, alpha)


def audit(
    model: Model,
    views: Mapping[str, np.ndarray] | pa.Table,
    columns: Mapping[str, Sequence[Any]] | None = None,
    parts: int = 1,
    learn: bool = True,
    **options: Any,
) -> Audited:
    table = numbered(views) if isinstance(views, pa.Table) else embedding_rows(views)[0]
    settings = AuditSettings(**options)
    for name, values in (columns or {}).items():
        table = (table.drop_columns(name) if name in table.column_names else table).append_column(
            name, [values]
        )
    executor = LocalExecutor(table, parts=parts)
    scorer = model._scorer if learn else replace(model._scorer.content_only(), learns_ranking=False)
    findings = audit_rows(executor, scorer, model._index, settings)
    verdict = Verdict.reach(findings, settings, alone(findings.exceedances, settings.risk), None, **ABOUT)
    return Audited(verdict, executor.output(), findings, executor)


def _proposed(texts: Mapping[str, Sequence[str]]) -> tuple[pa.Table, pa.Table]:
    """Rows with these values of some of `COPY_COLUMNS`, and their proposed clusters."""
    count = len(texts[NEAR_HASH])
    table = embedding_rows({"a": np.arange(count)[:, None]})[0]
    for name, values in texts.items():
        table = table.append_column(name, pa.array(values, pa.string()))
    keys = row_keys(table, Space({"a": 1}, unit_length=False), None)
    return table, propose(keys, near=True)


def representatives(texts: Mapping[str, Sequence[str]]) -> np.ndarray:
    """The place of each row's representative."""
    table, proposed = _proposed(texts)
    return confirmed_places(LocalExecutor(table), proposed)


def _copy_columns(files: Sequence[bytes]) -> dict[str, Sequence[str]]:
    wanted = Wanted(exact_hash=True, near_hash=True, signature=True)
    return dict(zip(COPY_COLUMNS, shape_batch(files, Request([], wanted)).measures.values(), strict=True))


def measured(name: str, data: Any, decoder: int = DECODER_VERSION, bit_depth: int | None = None) -> Any:
    """One image's value of a field of `Wanted`."""
    return shape_batch([data], Request([], Wanted(**{name: True}), bit_depth, decoder)).measures[name][0]


def best_copies(files: Sequence[bytes]) -> np.ndarray:
    """The place of the file that stands for each one."""
    return representatives(_copy_columns(files))


def droppable(files: Sequence[bytes]) -> np.ndarray:
    """A mask of the files that are dropped as copies, if the same is said of them all."""
    table, proposed = _proposed(_copy_columns(files))
    clusters = confirmed_places(LocalExecutor(table), proposed)
    entries = [Entry(str(place), None, (), True) for place in range(len(files))]
    pictures: dict[int, Identicals] = {}
    for place in best_first(proposed):
        picture = Identicals(clusters[place], [], files[place])
        pictures.setdefault(proposed[COPY][place].as_py(), picture).entries.append(entries[place])
    fates = fates_among(list(pictures.values()), {}, drop_crops=False)
    return np.array([id(entry) in fates and fates[id(entry)].kind == "copy" for entry in entries])


def inspected_files(source: Path, run: Path, encoders: str = "numpy:net", **rule: bool) -> pa.Table:
    """Do as `inspect` does with a source of images, and leave a folder that `export` takes."""
    rows = plan_reads(opened := open_source(source, guess=[*CLASS_COLUMNS, SPLIT]), count=True)
    images = ((table.drop_columns(IMAGE), table[IMAGE].to_pylist()) for table in rows.take())
    embedder = Embedder(describe(parse_encoders(encoders)))
    executor = LocalExecutor(embed_images(images, embedder), parts=3)
    manifest, folder = (
        SourceManifest.of(rows, {}),
        RunFolder(locate(run), {"command": "score", "kept columns": []}),
    )
    settings = InspectSettings(
        space=Space({spec.name: spec.width for spec in embedder.specs}, unit_length=True),
        copy_rule="near",
        classes=Classes(opened.label_column, SPLIT if SPLIT in opened.guessed_columns else None).in_files(
            manifest
        ),
        drop_rule=DropRule(originals=Originals(manifest, folder.location, gives_files=True), **rule),
    )
    inspect_rows(executor, settings)
    with folder.writing():
        write_part(pa.concat_tables(executor.written), folder.location)
        manifest.write(folder.location)
        folder.finish({"read": executor.count})
    return executor.output()
