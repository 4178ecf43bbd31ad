"""``forte-ray audit``."""

import functools
import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Unpack

from forte_ray.columns import ID
from forte_ray.drift import webhook as webhooks
from forte_ray.drift.auditing import COLUMNS, Findings, Settings, examine
from forte_ray.drift.history import History
from forte_ray.drift.series import alone
from forte_ray.drift.verdict import Verdict
from forte_ray.encoders.files import fetch
from forte_ray.errors import InputError, note
from forte_ray.inputs.opening import MissingColumn, open_source
from forte_ray.inputs.source import Source
from forte_ray.pipeline.embed import write_embeddings
from forte_ray.pipeline.options import Options, RunOptions, kept_columns
from forte_ray.pipeline.plan import make_plan
from forte_ray.pipeline.runs import already_done, running
from forte_ray.pipeline.score import open_batch
from forte_ray.pipeline.shards import actor_index
from forte_ray.pipeline.summaries import AuditSummary, require_some_success
from forte_ray.pipeline.tables import BatchOnRay
from forte_ray.report.exhibits import Exhibits
from forte_ray.report.page import render, shown_suspects
from forte_ray.report.thumbnails import Album, Pictures
from forte_ray.storage.model_folder import MANIFEST, ModelReader
from forte_ray.storage.paths import Location, PathLike, locate
from forte_ray.storage.run_folder import WORK, RunFolder, write_parts
from forte_ray.typicality.scorer import Scorer


def audit(
    source: PathLike,
    model: PathLike,
    out: PathLike,
    *,
    confidence: float = 0.95,
    tolerance: float = 0,
    fdr: float = 0.1,
    alpha: float = 0.05,
    rule: str = "strict",
    group_by: str | None = None,
    by: str | None = None,
    history: PathLike | None = None,
    webhook: str | None = None,
    thumbnails: bool = True,
    images: PathLike | None = None,
    reference_images: PathLike | None = None,
    image_column: str | None = None,
    keep_columns: str | Sequence[str] = (),
    **run_options: Unpack[RunOptions],
) -> AuditSummary:
    """Find at least what share of ``source`` is unlike ``model``'s reference, and which images.

    ``out`` gets ``scores/``, ``audit.json`` and ``report.html``.
    """
    options, reader = Options(**run_options), ModelReader.open(locate(model))
    scorer = Scorer.load(reader)
    grouping = group_by or scorer.provenance["group_by"]
    grouping = None if grouping == ID else grouping
    settings = Settings(confidence, tolerance, fdr, alpha, rule, grouping, by or grouping)
    if webhook is not None:
        webhooks.check_address(webhook)
    kept = kept_columns(keep_columns, [*scorer.columns, *COLUMNS])
    batch = _open(scorer, locate(source), image_column, kept, settings, inherited=not group_by)
    specs = scorer.image_encoders() if batch.holds_images else []
    albums = None
    if thumbnails:
        albums = (
            Album.of_batch(batch, images),
            Album.of_reference(scorer.provenance["images"], reference_images),
        )
    fingerprint = reader.manifest["fingerprint"]
    series = None if history is None else History(locate(history), fingerprint, settings)
    if series:
        series.check()
    run = {
        "command": "audit",
        "source": batch.identity(),
        "model": fingerprint,
        **asdict(settings),
        "history": series and series.location.address,
        "thumbnails": albums and [album.origin for album in albums],
        "precision": options.precision,
        "kept columns": kept,
    }
    folder = RunFolder(locate(out), run)
    if already_done(folder):
        folder.counts()
        return _announce(folder.location, webhook)

    for spec in specs:
        fetch(spec.checkpoint, spec.revision)
    with running(folder, batch, specs, options, reader.location / MANIFEST) as hardware:
        plan, work, embeddings = (
            make_plan(hardware, [], scorer.shards, options),
            folder.location / WORK,
            batch,
        )
        if series:
            series.claim()
        if specs:
            write_embeddings(batch, specs, work / "embeddings", hardware, options)
            embeddings = open_source(work / "embeddings", kept=batch.kept)
        rows = BatchOnRay(embeddings, work, options)
        write = functools.partial(write_parts, folder=folder.location / "scores", metadata={})
        with actor_index(scorer.shard_loaders(reader), plan) as index:
            findings = examine(rows, scorer, index, settings, write, kept)
            exhibits = Exhibits.gather(rows, findings, scorer, index)

    about = {"source": str(batch.location), "model": str(reader.location), "model_fingerprint": fingerprint}
    verdicts = _judge(findings, settings, series, about)
    (folder.location / "audit.json").write(verdicts[-1].to_json())
    pictures = Pictures.find(shown_suspects(verdicts[-1], exhibits), albums)
    page = render(verdicts, findings, exhibits, pictures, scorer.calibration.scores)
    (folder.location / "report.html").write(page)
    folder.clear(WORK)
    folder.finish(findings.totals.counts)
    return _announce(folder.location, webhook)


def _open(
    scorer: Scorer,
    location: Location,
    image_column: str | None,
    kept: list[str],
    settings: Settings,
    inherited: bool,
) -> Source:
    labels = kept_columns([name for name in (settings.group_by, settings.by) if name], [])
    try:
        batch = open_batch(scorer, location, image_column, list(dict.fromkeys([*labels, *kept])))
    except MissingColumn as error:
        if not inherited or error.column != settings.group_by:
            raise
        raise InputError(
            f"{error} The model was fitted with groups, so the audit needs them too. Name their column with "
            "--group-by, or give --group-by id if the rows are independent."
        ) from None
    if settings.group_by and not scorer.provenance["group_by"]:
        note(
            "The model was fitted without groups. If its trusted images came in groups too, ordinary batches "
            "will look like drift: fit it again with --group-by."
        )
    return batch


def _judge(
    findings: Findings, settings: Settings, series: History | None, about: dict[str, str]
) -> list[Verdict]:
    about = about | {"created": datetime.now(UTC).isoformat(timespec="seconds")}
    if series and findings.census.units:
        return series.add(findings, **about)
    return [Verdict.reach(findings, settings, alone(findings.exceedances, settings.risk), None, **about)]


def _announce(out: Location, webhook: str | None) -> AuditSummary:
    """Everything is on disk by now, so nothing here can lose a result."""
    content, report = json.loads((out / "audit.json").read()), str(out / "report.html")
    problem = webhooks.post(webhook, Verdict(**content), report) if webhook else None
    if problem:
        note(f"The webhook failed: {problem}. The audit is saved, and the same command will post it again.")
    summary = AuditSummary(**content, out=str(out), report=report, webhook_error=problem)
    require_some_success(summary.read, summary.failed, summary.first_failure, str(out / "scores"))
    return summary
