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
from forte_ray.inputs.opening import open_source
from forte_ray.inputs.source import Source
from forte_ray.pipeline.embed import describe_encoders, write_embeddings
from forte_ray.pipeline.options import Options, RunOptions
from forte_ray.pipeline.plan import default_shards, make_plan
from forte_ray.pipeline.reading import embedding_reads
from forte_ray.pipeline.runs import already_done, running
from forte_ray.pipeline.shards import actor_index
from forte_ray.pipeline.stages import Step, gather
from forte_ray.pipeline.summaries import FitSummary
from forte_ray.storage.model_folder import MANIFEST, ModelReader
from forte_ray.storage.paths import Location, PathLike, locate
from forte_ray.storage.run_folder import WORK, RunFolder
from forte_ray.typicality.fitting import Reader, Settings, fit_rows
from forte_ray.typicality.splits import require_enough


def fit(
    source: PathLike,
    out: PathLike,
    *,
    encoders: str | Sequence[str] | None = None,
    detector: str = "margin",
    k: int = 5,
    shards: int | None = None,
    group_by: str | None = None,
    seed: int = 0,
    image_column: str | None = None,
    **run_options: Unpack[RunOptions],
) -> FitSummary:
    """Fit a model on the trusted images or embeddings in ``source``, and write it to the folder ``out``.

    Without ``encoders``, images go through the default ones, and of embeddings every column is used.
    """
    options, settings = Options(**run_options), Settings(detector, k, shards, group_by, seed)
    chosen = parse_encoders("default" if encoders is None else encoders)
    trusted = open_source(
        locate(source),
        encoders=None if encoders is None else list(chosen),
        image_column=image_column,
        kept=[group_by] if group_by else [],
    )
    require_enough(trusted.rows, k)
    specs = describe_encoders(chosen) if trusted.holds_images else []
    widths = trusted.widths or {spec.name: spec.width for spec in specs}
    settings = replace(settings, shards=shards or default_shards(trusted.rows, sum(widths.values())))
    run = {
        "command": "fit",
        "source": trusted.identity(),
        "encoders": [spec.identity() for spec in specs] or list(widths),
        "precision": options.precision,
        **asdict(settings),
    }
    folder = RunFolder(locate(out), run)
    if already_done(folder, MANIFEST):
        return _summary(folder.location)

    with running(folder, trusted, specs, options) as hardware, ExitStack() as actors:
        # Encoders are gone by the time that shards come, so each has a plan of its own.
        plan = make_plan(hardware, [], settings.shards or 1, options)
        embeddings = trusted
        if specs:
            write_embeddings(trusted, specs, folder.location / WORK, hardware, options)
            embeddings = open_source(folder.location / WORK, kept=trusted.kept)
        rows = _RowsOnRay(embeddings, options, lambda makers: actors.enter_context(actor_index(makers, plan)))
        scorer, index, failures = fit_rows(
            rows, widths, embeddings.specs, settings, str(trusted.location), trusted.origin
        )
        folder.clear(WORK)
        scorer.save(folder.location, index, failures)
    return _summary(folder.location)


@dataclass(frozen=True)
class _RowsOnRay:
    source: Source
    options: Options
    start_actors: Callable[[list[ShardMaker]], ShardedIndex]

    def gather(self, step: Step, rows: np.ndarray | None, label: str) -> pa.Table:
        return gather(self.source, step, rows, label, self.options)

    def reader(self, rows: np.ndarray) -> Reader:
        return functools.partial(_one_after_another, embedding_reads(self.source, rows))

    def hold(self, makers: list[ShardMaker]) -> ShardedIndex:
        return self.start_actors(makers)


def _one_after_another(reads: Iterable[Reader]) -> Iterator[pa.Table]:
    for read in reads:
        yield from read()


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
