"""``forte-ray fit``."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Unpack

import pyarrow as pa

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.options import Options, RunOptions
from forte_ray.cluster.plan import default_shards
from forte_ray.columns import ERROR, ID
from forte_ray.commands.embed import embeddings_of
from forte_ray.commands.score import asking_for_groups, open_batch
from forte_ray.commands.summaries import USUAL_BATCH, FitSummary
from forte_ray.drift.bounds import Exceedances, orders
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.kinds import describe
from forte_ray.errors import InputError
from forte_ray.forms import typed
from forte_ray.index.shard import Shard
from forte_ray.inputs.opening import Sources, open_source
from forte_ray.inputs.rows import Rows
from forte_ray.pipeline.indexing import RowsOnRay
from forte_ray.pipeline.runs import Run
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import MANIFEST, ModelReader
from forte_ray.storage.paths import Location, PathLike
from forte_ray.storage.run_folder import RunFolder, refuse_if_claimed
from forte_ray.typicality.extending import Earlier, StoredRows
from forte_ray.typicality.fitting import FitConfig, fit_rows
from forte_ray.typicality.scorer import Scorer
from forte_ray.typicality.splits import SETTLED, require_enough


@typed
@retry_storage
def fit(
    source: Sources,
    out: PathLike,
    *,
    from_model: PathLike | None = None,
    fair_sample: bool = False,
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
    from_model : str or path, optional
        A model whose images the new one has too, and whose settings it keeps. They are not read or embedded again.
    fair_sample : bool, default=False
        With ``from_model``: these images are a random sample of their source, so p-values may rest on them too.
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
    refuse_if_claimed(locate(out))
    reader = earlier = None
    if from_model is None:
        if fair_sample:
            raise InputError("--fair-sample is about the images that --from adds. Give both, or neither.")
        chosen = parse_encoders("default" if encoders is None else encoders)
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
    else:
        reader = ModelReader.open(locate(from_model))
        earlier = Earlier(scorer := Scorer.load(reader), reader.manifest["fingerprint"], fair_sample)
        config = replace(
            replace(config, slices=slices).inheriting(earlier, encoders),
            group_by=group_by or scorer.provenance["group_by"],
        )
        with asking_for_groups(None if group_by else config.group_by):
            kept = [config.group_by] if config.group_by else []
            trusted = open_batch(scorer, source, image_column, image_root, kept, patient_pattern)
        scorer.require_its_rounding(trusted.specs)
        if fair_sample and trusted.of_picks:
            raise InputError(
                "Rows that were chosen by their scores are no fair sample. Leave --fair-sample out."
            )
        specs = scorer.image_encoders() if trusted.holds_images else []
    identity = {
        "command": "fit",
        "source": trusted.identity(),
        "encoders": [spec.identity() for spec in specs] or list(trusted.widths),
        "precision": options.precision,
        **asdict(config),
        # None for the defaults, as a run without these options recorded.
        "copies": None if copies == "auto" else copies,
        "appearance": None if appearance else False,
        "earlier model": earlier and [earlier.fingerprint, fair_sample],
    }
    folder = RunFolder(locate(out), identity)
    run = Run(folder, trusted, specs, options, reader.location / MANIFEST if reader else None)
    with asking_for_groups(None if group_by else config.group_by):
        run.carry_out(functools.partial(_fit, run, config, reader, earlier), MANIFEST)
    return _summary(folder.location)


def _after_stored(new: Rows, reader: ModelReader, scorer: Scorer) -> Rows:
    """The model's own rows, and then the new ones."""
    stored = [
        StoredRows(
            load, f"{reader.manifest['fingerprint']}/{number}", Shard.size(reader, number), scorer.early
        )
        for number, load in enumerate(scorer.shard_loaders(reader, whole=True))
    ]
    return replace(new, readers=[*stored, *new.readers], schema=pa.schema([*new.schema, *SETTLED]))


def _fit(run: Run, config: FitConfig, reader: ModelReader | None, earlier: Earlier | None) -> None:
    rows, widths = run.rows, run.source.widths or {spec.name: spec.width for spec in run.specs}
    if rows.counted and not earlier:
        require_enough(rows.count, config.k)
    embeddings = embeddings_of(run)
    specs, offered = embeddings.source.specs, embeddings.source.appearances
    if reader and earlier:
        scorer = earlier.scorer
        embeddings, specs, offered = (
            _after_stored(embeddings, reader, scorer),
            scorer.specs,
            dict(filter(None, [scorer.early])),
        )
    shards = config.shards or default_shards(embeddings.count, sum(widths.values()))
    config = replace(
        config,
        shards=shards,
        slices=embeddings.source.slices if rows.of_slices else config.slices,
        group_by=rows.grouping(config.group_by),
    )
    with ExitStack() as actors:
        trusted = RowsOnRay(run, embeddings, actors)
        scorer, index, failures = fit_rows(
            trusted, widths, specs, config, str(run.source), run.source.origin, offered, earlier
        )
        replace(scorer, rows=scorer.rows | {"skipped": rows.skipped}).save(
            run.folder.location, index, failures
        )
    run.folder.clear_work()


def _summary(location: Location) -> FitSummary:
    reader = ModelReader.open(location)
    manifest, failures = reader.manifest, reader.read_json("failed.json")
    scorer = Scorer.load(reader)
    scans, units = scorer.scans, scorer.calibration.groups
    # The learned ranking takes half the risk.
    provable = Exceedances(units, USUAL_BATCH, (0,) * len(orders(units))).detectable(0.025)
    return FitSummary(
        out=str(location),
        encoders=[encoder["name"] for encoder in manifest["encoders"]],
        detector=manifest["detector"]["name"],
        shards=manifest["shards"],
        first_failure=f"{failures[0][ID]}: {failures[0][ERROR]}" if failures else None,
        views=["content", "appearance"] if manifest.get("appearance") else ["content"],
        patients=scans.patients if scans else None,
        copy_rule=manifest["provenance"].get("copies", "exact"),
        smallest_alpha=1 / ((scans.patients if scans else len(scorer.calibration.by_row)) + 1),
        detectable_fraction=provable,
        added=manifest["provenance"].get("added"),
        picked=scorer.picked,
        **manifest["rows"],
    )
