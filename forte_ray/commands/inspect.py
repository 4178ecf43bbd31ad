"""``forte-ray inspect``."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from forte_ray.annotations.originals import Originals
from forte_ray.cleaning.fates import DropRule
from forte_ray.cleaning.mri.volumes import slices_of, write_inspected_volumes
from forte_ray.cleaning.row_counts import example_failure
from forte_ray.columns import CLASS_COLUMNS, SPLIT, passthrough_columns
from forte_ray.commands.common.embedding import embeddings_of, remove_grids
from forte_ray.commands.common.filing import filing_of, label_column_of, originals_of
from forte_ray.commands.common.opening import (
    encoders_identity,
    open_without_model,
)
from forte_ray.commands.common.other_set import (
    AGAINST,
    comparable_with,
    embed_other,
    encoders_of,
    open_other,
    require_comparable_patients,
    shared_encoder,
)
from forte_ray.commands.common.summaries import InspectSummary, require_some_success
from forte_ray.detection.appearance import first_appearance
from forte_ray.detection.space import Space
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.engine.runs import Run, run_identity
from forte_ray.engine.stage_executor import StageExecutor
from forte_ray.inspection.steps import INSPECT_COLUMNS, Inspection, InspectSettings, OtherSet, inspect_rows
from forte_ray.notes import with_warnings
from forte_ray.options.commands import InspectOptions
from forte_ray.options.signatures import takes
from forte_ray.report.likeness import likeness_of
from forte_ray.report.page import inspection_page
from forte_ray.report.rendering import render
from forte_ray.report.thumbnail_source import ThumbnailSource
from forte_ray.report.units import OWN, Labels, image_units, scan_units
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.requirements import columns_for, requirements_in
from forte_ray.sources.runs.fair_samples import FROM_CHOSEN_ROWS, chosen_by_score
from forte_ray.sources.source import Source
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import WriteStats
from forte_ray.storage.run_folder import RunFolder, refuse_if_leased


@takes(InspectOptions)
@with_warnings
@retry_storage
def inspect(options: InspectOptions) -> InspectSummary:
    """With no trusted images, find the failed files, copies, leaks, wrong labels and oddest images in ``source``.

    ``out`` gets ``scores/`` and ``report.html``. No error rate is claimed.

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
    out = locate(options.out)
    passthrough = passthrough_columns(options.keep_columns, [*INSPECT_COLUMNS, "is_outlier"])
    refuse_if_leased(out)
    source, specs, other = _open(options, passthrough)
    thumbnail_source = ThumbnailSource.of_batch(source, options.images) if options.thumbnails else None
    resolved = {
        "encoders": encoders_identity(source, specs),
        "thumbnails": thumbnail_source and thumbnail_source.origins,
        "against": other and other.identity(),
        FROM_CHOSEN_ROWS: chosen_by_score(source),
    }
    run = Run(
        RunFolder(out, run_identity("inspect", options, source, passthrough, **resolved)),
        source,
        specs,
        options,
        defects=options.defects,
    )
    run.carry_out(functools.partial(_inspect, run, options, passthrough, thumbnail_source, other))
    counts = run.folder.counts()
    counts.update(out=str(out), report=str(out / "report.html"))
    return InspectSummary(**counts, limit=run.limit)


def _open(
    options: InspectOptions, passthrough: Sequence[str]
) -> tuple[Source, list[EncoderSpec], Source | None]:
    """Return the source, the encoders that it must go through, and the set to compare it with."""
    other = None if options.against is None else open_other(options)
    requirements = requirements_in(options.require)
    needed = list(
        dict.fromkeys([*passthrough, *filter(None, [options.label_column]), *columns_for(requirements)])
    )
    guess = [SPLIT] if options.label_column else [*CLASS_COLUMNS, SPLIT]
    source, specs = open_without_model(
        options.source,
        options,
        needed,
        guess=guess,
        usual_encoders=encoders_of(other) if other else "default",
    )
    if other:
        specs = comparable_with(other, specs)
        known = {spec.name: spec for spec in specs} or source.record.specs
        if other.same_rows_as and known and not known.keys() & other.widths.keys():
            other = open_other(options, next(iter(known)))
        shared_encoder(source, known, other)
    return replace(source, with_grids=True, requirements=requirements), specs, other


def _inspect(
    run: Run,
    options: InspectOptions,
    passthrough: Sequence[str],
    thumbnail_source: ThumbnailSource | None,
    other: Source | None,
) -> None:
    rows, out = run.rows, run.folder.location
    labels = label_column_of(run, options.label_column)
    run.session.start()
    embeddings = embeddings_of(run, run.secret())
    classes, originals = filing_of(run, options.label_column or run.source.label_column, options.class_level)
    settings = InspectSettings(
        space=Space(embeddings.source.widths, unit_length=True),
        appearance_spec=first_appearance(embeddings.source.appearances),
        oddest=options.oddest,
        copy_rule=options.copies,
        group_by=rows.grouping(None),
        passthrough=rows.carried(passthrough),
        classes=classes,
        labels=labels,
    )
    with ExitStack() as stack:
        executor = stack.enter_context(StageExecutor(run, embeddings, out / "scores"))
        other_set, held_out = _other_set(run, other, embeddings.source, stack) if other else (None, None)
        drop_rule = DropRule(options.ignore_labels, options.drop_crops, originals, held_out)
        inspection = inspect_rows(executor, replace(settings, drop_rule=drop_rule), other_set)
        likeness = likeness_of(inspection.shortlist, executor, settings.space)
    run.check_ids()
    shown = Labels.of(classes.column, run.source.class_names)
    units = image_units(inspection.shortlist, inspection.labels, shown, OWN)
    scans = None
    if rows.of_slices:
        volumes = write_inspected_volumes(out / "scores", options.oddest)
        scans = {"scans": len(volumes), "kept": volumes["keep"].to_pylist().count(True)}
        units = scan_units(volumes, functools.partial(slices_of, out / "scores")) + units
    page = inspection_page(
        inspection, units, likeness, shown, str(run.source), str(out), "scans" if scans else "images"
    )
    sources = [thumbnail_source.knowing(rows)] if thumbnail_source else []
    if sources and other:
        sources.append(ThumbnailSource.of_other(other))
    (out / "report.html").write(render(page, sources))
    counts = _counts(inspection, bool(other))
    counts.update(skipped=rows.skipped, scans=scans)
    require_some_success(
        run.folder, WriteStats(counts["read"], counts["failed"], 0, counts["first_failure"]), out / "scores"
    )
    if not options.thumbnails and options.embeddings and run.specs:
        remove_grids(run)
    run.finish(counts)


def _other_set(
    run: Run, other: Source, embedded: Source, stack: ExitStack
) -> tuple[OtherSet, Originals | None]:
    encoder = shared_encoder(embedded, embedded.record.specs, other)
    other_run, rows = embed_other(run, other, embedded, encoder, run.secret())
    for side in (run, other_run):
        require_comparable_patients(side)
    executor = stack.enter_context(StageExecutor(other_run, rows, run.folder.work))
    originals = originals_of(other_run, other_run.manifest(run.folder.work / AGAINST), gives_files=True)
    return OtherSet(executor, Space({encoder: embedded.widths[encoder]}, unit_length=True)), originals


def _counts(inspection: Inspection, has_other: bool) -> dict[str, Any]:
    """Return the summary's fields that the inspection gives."""
    counts = inspection.row_counts.counts
    failures = inspection.row_counts.causes()
    odd = {
        f"odd_{view}": counts[view] if inspection.drops_oddest else 0 for view in ("content", "appearance")
    }
    return {
        "read": counts["read"],
        "kept": counts["kept"],
        "failed": counts["failed"],
        "first_failure": example_failure(failures),
        "copies": counts["copy"],
        "conflicts": counts["conflict"],
        "leaks": counts["leak"] if has_other or counts["leak"] else None,
        "crops": counts["crop"],
        "layout": inspection.layout,
        "crossings": inspection.crossings,
        "suspect_labels": counts["suggested"] if inspection.label_findings else None,
        "confused": inspection.label_findings.confused() if inspection.label_findings else [],
        "alike": inspection.label_findings.alike() if inspection.label_findings else [],
        "ruled_out": counts["rule"],
        "defects": counts["defects"],
        "views": inspection.views,
        **odd,
    }
