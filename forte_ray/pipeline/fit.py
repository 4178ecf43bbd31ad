"""``forte-ray fit``."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Unpack

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.inputs.opening import Sources, open_source
from forte_ray.inputs.rows import Rows
from forte_ray.pipeline.embed import describe_encoders, embeddings_of
from forte_ray.pipeline.faults import patient
from forte_ray.pipeline.options import Options, RunOptions
from forte_ray.pipeline.plan import default_shards
from forte_ray.pipeline.reading import Read, reads_of
from forte_ray.pipeline.runs import Run, already_done
from forte_ray.pipeline.shards import actor_index
from forte_ray.pipeline.stages import Stage, Step
from forte_ray.pipeline.summaries import FitSummary
from forte_ray.storage.model_folder import MANIFEST, ModelReader
from forte_ray.storage.paths import Location, PathLike, locate
from forte_ray.storage.run_folder import RunFolder
from forte_ray.typicality.fitting import Reader, Settings, fit_rows
from forte_ray.typicality.splits import require_enough


@patient
def fit(
    source: Sources,
    out: PathLike,
    *,
    encoders: str | Sequence[str] | None = None,
    detector: str = "margin",
    k: int = 5,
    shards: int | None = None,
    group_by: str | None = None,
    seed: int = 0,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    **run_options: Unpack[RunOptions],
) -> FitSummary:
    """Fit a model on the trusted images or embeddings in ``source``, and write it to the folder ``out``.

    Without ``encoders``, images go through the default ones, and of embeddings every column is used.
    """
    options, settings = Options(**run_options), Settings(detector, k, shards, group_by, seed)
    chosen = parse_encoders("default" if encoders is None else encoders)
    trusted = open_source(
        source,
        encoders=None if encoders is None else list(chosen),
        image_column=image_column,
        image_root=image_root,
        kept=[group_by] if group_by else [],
    )
    specs = describe_encoders(chosen) if trusted.holds_images else []
    identity = {
        "command": "fit",
        "source": trusted.identity(),
        "encoders": [spec.identity() for spec in specs] or list(trusted.widths),
        "precision": options.precision,
        **asdict(settings),
    }
    folder = RunFolder(locate(out), identity)
    if not already_done(folder, MANIFEST):
        run = Run(folder, trusted, specs, options)
        run.carry_out(functools.partial(_fit, run, settings))
        folder.clear_work()
    return _summary(folder.location)


def _fit(run: Run, settings: Settings) -> None:
    rows, widths = run.rows, run.source.widths or {spec.name: spec.width for spec in run.specs}
    require_enough(rows.count, settings.k)
    shards = settings.shards or default_shards(rows.count, sum(widths.values()))
    settings = replace(settings, shards=shards, group_by=rows.grouping(settings.group_by))
    plan = run.plan(
        shards=shards
    )  # encoders are gone by the time that shards come, so each has a plan of its own
    embeddings = embeddings_of(run)
    with ExitStack() as actors:
        trusted = _RowsOnRay(run, embeddings, lambda makers: actors.enter_context(actor_index(makers, plan)))
        scorer, index, failures = fit_rows(
            trusted, widths, embeddings.source.specs, settings, str(run.source), run.source.origin
        )
        replace(scorer, rows=scorer.rows | {"skipped": rows.skipped}).save(
            run.folder.location, index, failures
        )


@dataclass(frozen=True)
class _RowsOnRay:
    run: Run
    rows: Rows
    start_actors: Callable[[list[ShardMaker]], ShardedIndex]

    def gather(self, step: Step, rows: np.ndarray | None, label: str) -> pa.Table:
        return Stage(self.run, label, self.rows, step, only=rows).gather()

    def reader(self, rows: np.ndarray) -> Reader:
        return functools.partial(_one_after_another, reads_of(self.rows, only=rows))

    def hold(self, makers: list[ShardMaker]) -> ShardedIndex:
        return self.start_actors(makers)


def _one_after_another(reads: Iterable[Read]) -> Iterator[pa.Table]:
    for read in reads:
        yield from read.tables()


def _summary(location: Location) -> FitSummary:
    reader = ModelReader.open(location)
    manifest, failures = reader.manifest, reader.read_json("failed.json")
    return FitSummary(
        out=str(location),
        encoders=[encoder["name"] for encoder in manifest["encoders"]],
        detector=manifest["detector"]["name"],
        shards=manifest["shards"],
        first_failure=f"{failures[0][ID]}: {failures[0][ERROR]}" if failures else None,
        **manifest["rows"],
    )
