"""``forte-ray inspect``."""

import functools
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Unpack

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.options import Options, RunOptions, kept_columns
from forte_ray.commands.embed import embeddings_of
from forte_ray.commands.summaries import InspectSummary, require_some_success
from forte_ray.commands.volumes import write_inspected_volumes
from forte_ray.drift.inspection import COLUMNS, inspect_rows
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.kinds import describe
from forte_ray.errors import InputError, require_choice
from forte_ray.forms import typed
from forte_ray.inputs.opening import Sources, open_source
from forte_ray.pipeline.runs import Run
from forte_ray.pipeline.tables import BatchOnRay
from forte_ray.report.exhibits import Exhibits
from forte_ray.report.page import inspection_page
from forte_ray.report.thumbnails import Album
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import WriteStats, write_part
from forte_ray.storage.paths import PathLike
from forte_ray.storage.run_folder import RunFolder, refuse_if_claimed
from forte_ray.typicality.copies import RULES
from forte_ray.typicality.space import Space


@typed
@retry_storage
def inspect(
    source: Sources,
    out: PathLike,
    *,
    encoders: str | Sequence[str] | None = None,
    oddest: float = 0.05,
    copies: str = "auto",
    thumbnails: bool = True,
    images: PathLike | None = None,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    slices: int | None = None,
    patient_pattern: str | None = None,
    keep_columns: str | Sequence[str] = (),
    **run_options: Unpack[RunOptions],
) -> InspectSummary:
    """With no trusted images, find the failed files, the copies and the oddest images in ``source``.

    ``out`` gets ``scores/`` and ``report.html``. No error rate is claimed.

    Parameters
    ----------
    source : str, path or list of them
        Files, folders or patterns, local or on S3.
    out : str or path
        A new or empty folder, or one that holds this same run.
    encoders : str or list of str, optional
        Names, presets or checkpoints. By default the default ones, or every embedding column.
    oddest : float, default=0.05
        About this share of the distinct images is not kept.
    copies : {"auto", "near", "exact"}, default="auto"
        Which copies to find. ``auto`` is ``near``, unless the images are too much alike.
    thumbnails : bool, default=True
        Whether the report shows images.
    images : str or path, optional
        Where the images are, if the source holds embeddings.
    image_column : str, optional
        The column, or the suffix in a tar, that holds the images or their paths.
    image_root : str or path, optional
        Where a list's relative paths start. By default, at the list.
    slices : int, optional
        At most so many evenly spaced slices of each scan are read. By default, all.
    patient_pattern : str, optional
        A regular expression whose first group, in a scan's path, is the patient.
    keep_columns : str or list of str, optional
        The source's columns to carry to the output.
    **run_options
        ``address``, ``batch_size``, ``precision``, ``encoder_plan``, ``gpus_per_actor``, ``progress`` and
        ``verbose``. docs/commands.md describes them.

    Returns
    -------
    InspectSummary
        How many rows are kept, why the others are not, and where the report is.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    options, chosen = Options(**run_options), parse_encoders("default" if encoders is None else encoders)
    require_choice("copies", copies, RULES)
    if not 0 <= oddest < 1:
        raise InputError(f"oddest must be at least 0 and below 1, not {oddest}.")
    kept = kept_columns(keep_columns, [*COLUMNS, "is_outlier"])
    refuse_if_claimed(locate(out))
    opened = open_source(
        source,
        encoders=None if encoders is None else list(chosen),
        image_column=image_column,
        image_root=image_root,
        kept=kept,
        slices=slices,
        patient_pattern=patient_pattern,
    )
    specs = describe(chosen) if opened.holds_images else []
    album = Album.of_batch(opened, images) if thumbnails else None
    identity = {
        "command": "inspect",
        "source": opened.identity(),
        "encoders": [spec.identity() for spec in specs] or list(opened.widths),
        "oddest": oddest,
        "copies": copies,
        "thumbnails": album and album.origins,
        "precision": options.precision,
        "kept columns": kept,
    }
    run = Run(RunFolder(locate(out), identity), opened, specs, options)
    run.carry_out(functools.partial(_inspect, run, oddest, copies, album))
    return InspectSummary(**run.folder.counts() | _places(run))


def _places(run: Run) -> dict[str, Any]:
    return {"out": str(run.folder.location), "report": str(run.folder.location / "report.html")}


def _inspect(run: Run, oddest: float, copies: str, album: Album | None) -> None:
    rows, out = run.rows, run.folder.location
    run.session.start()
    batch = BatchOnRay(run, embeddings_of(run))
    made, write = batch.rows.source, functools.partial(write_part, folder=out / "scores")
    space, early = Space(made.widths, unit_length=True), next(iter(made.appearances.items()), None)
    found = inspect_rows(batch, space, early, oddest, copies, rows.grouping(None), write, rows.kept)

    counts, failures = found.totals.counts, found.totals.causes()
    summary = InspectSummary(
        read=counts["read"],
        kept=counts["read"] - sum(counts[reason] for reason in ("failed", "copy", "content", "appearance")),
        failed=counts["failed"],
        first_failure=f"{failures[0]['examples'][0]}: {failures[0]['cause']}" if failures else None,
        skipped=rows.skipped,
        copies=counts["copy"],
        odd_content=counts["content"],
        odd_appearance=counts["appearance"],
        views=found.views,
        scans=write_inspected_volumes(out / "scores", oddest, rows.kept) if rows.of_slices else None,
        **_places(run),
    )
    exhibits = Exhibits.gather(found.shortlist, found.labels, [], batch, space)
    page = inspection_page(
        found, exhibits, [album.knowing(rows)] if album else None, str(run.source), str(out), summary.scans
    )
    (out / "report.html").write(page)
    require_some_success(
        run.folder, WriteStats(summary.read, summary.failed, 0, summary.first_failure), out / "scores"
    )
    run.finish(asdict(summary))
