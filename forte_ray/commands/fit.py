"""``forte-ray fit``."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Unpack

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.options import Options, RunOptions
from forte_ray.cluster.plan import default_shards
from forte_ray.columns import ERROR, ID
from forte_ray.commands.embed import embeddings_of
from forte_ray.commands.summaries import FitSummary
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.kinds import describe
from forte_ray.inputs.opening import Sources, open_source
from forte_ray.pipeline.indexing import RowsOnRay
from forte_ray.pipeline.runs import Run
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import MANIFEST, ModelReader
from forte_ray.storage.paths import Location, PathLike
from forte_ray.storage.run_folder import RunFolder, refuse_if_claimed
from forte_ray.typicality.fitting import FitConfig, fit_rows
from forte_ray.typicality.scorer import Scorer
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
    copies: str = "auto",
    appearance: bool = True,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    slices: int | None = None,
    patient_pattern: str | None = None,
    **run_options: Unpack[RunOptions],
) -> FitSummary:
    """Fit a model on the trusted images or embeddings in ``source``, and write it to the folder ``out``.

    Without ``encoders``, images go through the default ones, and of embeddings every column is used.

    Parameters
    ----------
    source : str, path or list of them
        Files, folders or patterns, local or on S3.
    out : str or path
        A new or empty folder, or one that holds this same run.
    encoders : str or list of str, optional
        Names, presets or checkpoints.
    detector : str, default="margin"
        What turns the statistics into a score. See docs/method.md.
    k : int, default=5
        The neighbour whose distance is a radius.
    shards : int, optional
        How many parts the index has. By default, one for each 512 MiB.
    group_by : str, optional
        The column whose rows depend on each other, such as a patient.
    seed : int, default=0
        Of every random choice.
    index : {"exact", "approximate"}, default="exact"
        The kind of search.
    copies : {"auto", "near", "exact"}, default="auto"
        Which copies count once, here and in audits. ``auto`` is ``near``, unless the images are too much alike.
    appearance : bool, default=True
        Whether the model judges appearance as well as content, where the rows have one.
    image_column : str, optional
        The column, or the suffix in a tar, that holds the images or their paths.
    image_root : str or path, optional
        Where a list's relative paths start. By default, at the list.
    slices : int, optional
        At most so many evenly spaced slices of each scan are read. By default, all.
    patient_pattern : str, optional
        A regular expression whose first group, in a scan's path, is the patient.
    **run_options
        ``address``, ``batch_size``, ``precision``, ``encoder_plan``, ``gpus_per_actor``, ``progress`` and
        ``verbose``. docs/commands.md describes them.

    Returns
    -------
    FitSummary
        How many rows were read, failed, and went to each split.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    options, config = (
        Options(**run_options),
        FitConfig(detector, k, shards, group_by, seed, index, copies, appearance),
    )
    chosen = parse_encoders("default" if encoders is None else encoders)
    refuse_if_claimed(locate(out))
    trusted = open_source(
        source,
        encoders=None if encoders is None else list(chosen),
        image_column=image_column,
        image_root=image_root,
        kept=[group_by] if group_by else [],
        slices=slices,
        patient_pattern=patient_pattern,
    )
    specs = describe(chosen, appearance) if trusted.holds_images else []
    identity = {
        "command": "fit",
        "source": trusted.identity(),
        "encoders": [spec.identity() for spec in specs] or list(trusted.widths),
        "precision": options.precision,
        **asdict(config),
        # None for the defaults, as a run without these options recorded.
        "copies": None if copies == "auto" else copies,
        "appearance": None if appearance else False,
    }
    folder = RunFolder(locate(out), identity)
    run = Run(folder, trusted, specs, options)
    run.carry_out(functools.partial(_fit, run, config), MANIFEST)
    return _summary(folder.location)


def _fit(run: Run, config: FitConfig) -> None:
    rows, widths = run.rows, run.source.widths or {spec.name: spec.width for spec in run.specs}
    if rows.counted:
        require_enough(rows.count, config.k)
    embeddings = embeddings_of(run)
    shards = config.shards or default_shards(embeddings.count, sum(widths.values()))
    config = replace(
        config,
        shards=shards,
        slices=embeddings.source.slices if rows.of_slices else None,
        group_by=rows.grouping(config.group_by),
    )
    with ExitStack() as actors:
        trusted = RowsOnRay(run, embeddings, actors)
        made = embeddings.source
        scorer, index, failures = fit_rows(
            trusted, widths, made.specs, config, str(run.source), run.source.origin, made.appearances
        )
        replace(scorer, rows=scorer.rows | {"skipped": rows.skipped}).save(
            run.folder.location, index, failures
        )
    run.folder.clear_work()


def _summary(location: Location) -> FitSummary:
    reader = ModelReader.open(location)
    manifest, failures = reader.manifest, reader.read_json("failed.json")
    scans = Scorer.load(reader).scans
    return FitSummary(
        out=str(location),
        encoders=[encoder["name"] for encoder in manifest["encoders"]],
        detector=manifest["detector"]["name"],
        shards=manifest["shards"],
        first_failure=f"{failures[0][ID]}: {failures[0][ERROR]}" if failures else None,
        views=["content", "appearance"] if manifest.get("appearance") else ["content"],
        patients=scans.patients if scans else None,
        copy_rule=manifest["provenance"].get("copies", "exact"),
        **manifest["rows"],
    )
