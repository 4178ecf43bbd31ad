"""``forte-ray fit``."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Unpack

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.index_actors import actor_index
from forte_ray.cluster.options import Options, RunOptions
from forte_ray.cluster.plan import default_shards
from forte_ray.columns import ERROR, ID
from forte_ray.commands.embed import describe_encoders, embeddings_of
from forte_ray.commands.summaries import FitSummary
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.inputs.opening import Sources, open_source
from forte_ray.pipeline.indexing import RowsOnRay
from forte_ray.pipeline.runs import Run, already_done
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import MANIFEST, ModelReader
from forte_ray.storage.paths import Location, PathLike
from forte_ray.storage.run_folder import RunFolder
from forte_ray.typicality.fitting import FitConfig, fit_rows
from forte_ray.typicality.splits import require_enough


@retry_storage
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
    index: str = "exact",
    image_column: str | None = None,
    image_root: PathLike | None = None,
    **run_options: Unpack[RunOptions],
) -> FitSummary:
    """Fit a model on the trusted images or embeddings in ``source``, and write it to the folder ``out``.

    Without ``encoders``, images go through the default ones, and of embeddings every column is used.
    """
    options, config = Options(**run_options), FitConfig(detector, k, shards, group_by, seed, index)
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
        **asdict(config),
    }
    folder = RunFolder(locate(out), identity)
    if not already_done(folder, MANIFEST):
        run = Run(folder, trusted, specs, options)
        run.carry_out(functools.partial(_fit, run, config))
        folder.clear_work()
    return _summary(folder.location)


def _fit(run: Run, config: FitConfig) -> None:
    rows, widths = run.rows, run.source.widths or {spec.name: spec.width for spec in run.specs}
    require_enough(rows.count, config.k)
    shards = config.shards or default_shards(rows.count, sum(widths.values()))
    config = replace(config, shards=shards, group_by=rows.grouping(config.group_by))
    plan = run.plan(shards=shards)  # encoders are gone by the time that shards come
    embeddings = embeddings_of(run)
    with ExitStack() as actors:
        trusted = RowsOnRay(run, embeddings, lambda makers: actors.enter_context(actor_index(makers, plan)))
        scorer, index, failures = fit_rows(
            trusted, widths, embeddings.source.specs, config, str(run.source), run.source.origin
        )
        replace(scorer, rows=scorer.rows | {"skipped": rows.skipped}).save(
            run.folder.location, index, failures
        )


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
