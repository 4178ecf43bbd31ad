"""``forte-ray fit``."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from forte_ray.annotations.classes import Classes
from forte_ray.auditing.evidence.bounds import Exceedances, orders
from forte_ray.columns import ERROR, ID
from forte_ray.commands.common.embedding import embeddings_of
from forte_ray.commands.common.filing import label_column_of
from forte_ray.commands.common.opening import (
    asking_for_groups,
    encoders_identity,
    open_batch,
    open_without_model,
)
from forte_ray.commands.common.refitting import FitInputs, after_stored, as_source, with_choices_spelled_out
from forte_ray.commands.common.rereading import TrustedImages
from forte_ray.commands.common.summaries import USUAL_BATCH, FitSummary
from forte_ray.detection.fitting.extending import EarlierModel
from forte_ray.detection.fitting.sides import require_enough
from forte_ray.detection.fitting.steps import TrustedSet, fit_rows
from forte_ray.detection.model_files import StoredModel, save_model
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.engine.runs import Run, run_identity
from forte_ray.engine.stage_executor import StageExecutor
from forte_ray.notes import note, note_again, with_warnings
from forte_ray.options.commands import FitOptions
from forte_ray.options.shared import FitSettings, VerdictOptions
from forte_ray.options.signatures import takes
from forte_ray.report.page import fit_page
from forte_ray.report.rendering import render
from forte_ray.report.thumbnail_source import ThumbnailSource
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.runs.fair_samples import chosen_by_score, chosen_exports_in, require_fair_sample
from forte_ray.sources.source import Source
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import MANIFEST
from forte_ray.storage.paths import Location
from forte_ray.storage.run_folder import RunFolder, refuse_if_leased


@takes(FitOptions)
@with_warnings
@retry_storage
def fit(options: FitOptions) -> FitSummary:
    """Fit a model on the trusted images or embeddings in ``source``, and write it to the folder ``out``.

    ``out`` also gets ``report.html``, which shows the oddest of the trusted images.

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
    options = with_choices_spelled_out(options)
    out = locate(options.out)
    settings = FitSettings(**options.shared_with(FitSettings))
    refuse_if_leased(out)
    inputs = FitInputs.of(options)
    model = inputs.model
    earlier = (
        EarlierModel(model.scorer, model.fingerprint, options.fair_sample, model.examples())
        if model
        else None
    )
    if earlier:
        settings = earlier.inherited(settings, options.encoders)
        settings = replace(settings, group_by=options.group_by or earlier.scorer.provenance.group_by)
    passthrough = list(dict.fromkeys(filter(None, [settings.group_by, options.label_column])))
    with asking_for_groups(None if options.group_by else settings.group_by):
        source, specs = _open(inputs, options, passthrough)
        pictures = ThumbnailSource.of_trusted(source, options.images) if options.thumbnails else None
        resolved = {
            "encoders": encoders_identity(source, specs),
            "thumbnails": pictures and pictures.origins,
            **inputs.identity(),
        }
        folder = RunFolder(out, run_identity("fit", options, source, passthrough, **resolved))
        manifest = model.manifest_file if model else None
        run = Run(
            folder, source, specs, options, manifest, bit_depth=options.bit_depth, defects=options.defects
        )
        run.carry_out(functools.partial(_fit, run, settings, inputs, earlier, pictures, options), MANIFEST)
    return replace(_summary(out), limit=run.limit)


def _open(inputs: FitInputs, options: FitOptions, passthrough: list[str]) -> tuple[Source, list[EncoderSpec]]:
    """Open the new rows, and return the encoders that they must go through."""
    model = inputs.model
    if model and not inputs.has_new_rows:
        return as_source(model, passthrough), []
    if model:
        source, specs = open_batch(
            model.scorer, inputs.sources, options, passthrough, only_kept=True, lists=inputs.lists
        )
    else:
        source, specs = open_without_model(
            inputs.sources, options, passthrough, options.appearance, only_kept=True
        )
    if options.fair_sample or not model:
        require_fair_sample(chosen_by_score(source, further_down=bool(model)), extending=bool(model))
    return replace(source, raw_patients=False), specs


def _fit(
    run: Run,
    settings: FitSettings,
    inputs: FitInputs,
    earlier: EarlierModel | None,
    pictures: ThumbnailSource | None,
    options: FitOptions,
) -> None:
    rows, model, out = run.rows, inputs.model, run.folder.location
    if earlier and inputs.has_new_rows:
        earlier.scorer.bind(rows.described(settings.group_by), "extend")
    elif not earlier and rows.counted:
        require_enough(rows.count, settings.k)
    labels = label_column_of(run, options.label_column) if inputs.has_new_rows else None
    secret = earlier.scorer.secret_or(run.secret) if earlier else run.secret()
    embeddings = embeddings_of(run, secret)
    embedded = embeddings.source
    trusted = TrustedSet(
        embedded.widths,
        embedded.record.specs,
        embedded.appearances,
        str(run.source),
        run.source.origin,
        secret,
        None if earlier else _chosen_rows(run),
        inputs.review,
    )
    if model:
        embeddings = after_stored(embeddings, model)
        trusted = trusted.like(model.scorer)
    settings = replace(
        settings,
        slices=embedded.record.most_slices if rows.of_slices else settings.slices,
        group_by=rows.grouping(settings.group_by),
    )
    trusted = replace(trusted, read_again=_trusted_images(run, inputs, settings.slices))
    with StageExecutor(run, embeddings, out) as executor:
        if labels:
            trusted = replace(
                trusted, labels_of=labels.laid_out(executor, Classes(level=options.class_level)).of
            )
        fitted = fit_rows(executor, trusted, settings, earlier)
        provenance = replace(fitted.scorer.provenance, files=rows.file_counts)
        scorer = replace(
            fitted.scorer, rows=fitted.scorer.rows | {"skipped": rows.skipped}, provenance=provenance
        )
        fitted = fitted._replace(scorer=scorer)
        pictures = pictures and pictures.also_in(provenance.earlier_images).knowing(rows)
        (out / "report.html").write(render(fit_page(fitted, str(out)), [pictures] if pictures else None))
        save_model(out, fitted)
    run.folder.clear_work()


def _trusted_images(run: Run, inputs: FitInputs, slices: int | None) -> TrustedImages | None:
    """Return where the images are, unless a new model is given only embeddings. Those of a run stand for its images."""
    source = run.source
    if not (source.holds_images or source.runs or inputs.model):
        return None
    origins = [None if source.holds_images else source.origin]
    origins += inputs.model.scorer.provenance.origins if inputs.model else []
    elsewhere = [origin for place, origin in enumerate(origins) if origin and origin not in origins[:place]]
    return TrustedImages(run, elsewhere, slices) if elsewhere or source.holds_images else None


def _chosen_rows(run: Run) -> np.ndarray | None:
    """Return the rows that lie in exports of kept rows. The source's other rows calibrate the model."""
    if not (folders := chosen_exports_in(run.source)):
        return None
    manifest = run.manifest()
    prefixes = tuple(f"{folder.address}/" for folder in folders)
    is_chosen = np.repeat(
        [entry.file.location.address.startswith(prefixes) for entry in manifest], manifest.counts
    )
    require_fair_sample(bool(is_chosen.all()), extending=False)
    note(
        "chosen_rows_not_calibrating",
        f"{is_chosen.sum():,} row(s) lie in an export of what a run kept, such as {folders[0]}. They lack their odd "
        f"end, so the model learns from them, and its p-values rest on the other {np.sum(~is_chosen):,}.",
    )
    return np.flatnonzero(is_chosen)


def _summary(location: Location) -> FitSummary:
    model = StoredModel.open(location)
    scorer = model.scorer
    failures = model.reader.read_json("failed.json")
    note_again(scorer.warnings)
    units = scorer.calibration.groups
    usual_batch = Exceedances(units, USUAL_BATCH, (0,) * len(orders(units)))
    risk = VerdictOptions().risk / 2  # the learned ranking takes the other half
    counts: dict[str, Any] = dict(scorer.rows)
    return FitSummary(
        out=str(location),
        encoders=list(scorer.space.widths),
        detector=scorer.detector.name,
        shards=scorer.shards,
        first_failure=f"{failures[0][ID]}: {failures[0][ERROR]}" if failures else None,
        views=scorer.views,
        patients=scorer.scans.patients if scorer.scans else None,
        copy_rule=scorer.provenance.copies,
        smallest_alpha=scorer.least_alpha(of_slices=bool(scorer.scans)),
        detectable_fraction=usual_batch.detectable(risk),
        added=scorer.provenance.added,
        picked=scorer.provenance.picked,
        left_out=scorer.provenance.left_out,
        rejected=scorer.provenance.rejected,
        defects=scorer.defects,
        report=str(location / "report.html"),
        **counts,
    )
