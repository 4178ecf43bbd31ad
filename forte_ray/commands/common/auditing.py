"""One audit from start to end, for `audit` and for `monitor`."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from forte_ray.auditing.evidence.series import alone
from forte_ray.auditing.findings import Findings
from forte_ray.auditing.repeats import Stream
from forte_ray.auditing.row_results import AUDIT_COLUMNS
from forte_ray.auditing.steps import Extras, audit_rows
from forte_ray.auditing.verdict import Verdict, now
from forte_ray.cleaning.label_check import LABEL_RESULTS
from forte_ray.cleaning.mri.volumes import slices_of, volume_summary, write_volumes
from forte_ray.columns import CLASS_COLUMNS, PATIENT, SPLIT, VOLUME, passthrough_columns
from forte_ray.commands.common.embedding import embeddings_of
from forte_ray.commands.common.filing import filing_of, label_column_of
from forte_ray.commands.common.opening import (
    asking_for_groups,
    open_batch,
)
from forte_ray.commands.common.summaries import AuditSummary, require_some_success
from forte_ray.detection.model_files import StoredModel
from forte_ray.detection.mri.scan_summaries import VALUE
from forte_ray.detection.scorer import Scorer
from forte_ray.engine.runs import Run, run_identity
from forte_ray.engine.stage_executor import StageExecutor
from forte_ray.errors import AllFailed, InputError
from forte_ray.monitoring import webhook as webhooks
from forte_ray.monitoring.history import History, grouping_of
from forte_ray.monitoring.recollection import recollect
from forte_ray.notes import note, warnings_to_store
from forte_ray.options.commands import AuditOptions
from forte_ray.options.shared import AuditSettings
from forte_ray.report.likeness import Likeness, likeness_of
from forte_ray.report.page import audit_page, audit_units
from forte_ray.report.rendering import render, render_history
from forte_ray.report.thumbnail_source import ThumbnailSource
from forte_ray.report.timeline import HISTORY_PAGE
from forte_ray.report.units import Labels, Units, scan_units
from forte_ray.sources.list_files import Listing
from forte_ray.sources.requirements import requirements_in
from forte_ray.sources.runs.scored_runs import LEAST_ALPHA, record_in
from forte_ray.sources.sampling import SampleRequest
from forte_ray.sources.source import Source, shared_folder_of
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import WriteStats
from forte_ray.storage.paths import Location
from forte_ray.storage.run_folder import RunFolder, refuse_if_leased
from forte_ray.validation import parsing_stored


def run_audit(options: AuditOptions, listings: Sequence[Listing] = ()) -> AuditSummary:
    """Do the work of ``forte_ray.audit``. ``listings``, if given, take the place of the options' source."""
    model = StoredModel.open(locate(options.model))
    out = locate(options.out)
    scorer = model.scorer
    webhook_format = options.webhook and webhooks.format_for(options.webhook, options.webhook_format)
    settings = AuditSettings(
        **options.shared_with(AuditSettings, group_by=options.group_by or scorer.provenance.group_by)
    )
    passthrough = passthrough_columns(
        options.keep_columns,
        [*scorer.columns, *AUDIT_COLUMNS, *(LABEL_RESULTS if options.label_column else ())],
    )
    needed = passthrough_columns(
        [name for name in (settings.group_by, settings.by, options.label_column, *passthrough) if name], []
    )
    if options.label_column and not scorer.provenance.has_labels:
        raise InputError(f"{options.model} has no labels to check these against. Fit it with --label-column.")
    refuse_if_leased(out)
    batch, specs = open_batch(
        scorer,
        listings or options.source,
        options,
        needed,
        guess=[*CLASS_COLUMNS, SPLIT],
        requirements=requirements_in(options.require),
    )
    batch = replace(batch, raw_patients=PATIENT in passthrough)
    thumbnail_sources = None
    if options.thumbnails:
        thumbnail_sources = (
            ThumbnailSource.of_batch(batch, options.images),
            ThumbnailSource.of_reference(scorer.provenance.origins, options.reference_images),
        )
    history = None if options.history is None else locate(options.history)
    identity = run_identity(
        "audit",
        options,
        batch,
        passthrough,
        model=model.fingerprint,
        group_by=settings.group_by,
        history=history and history.address,
        thumbnails=thumbnail_sources
        and [next(iter(thumbnail_source.origins), None) for thumbnail_source in thumbnail_sources],
    )
    sample = SampleRequest(options.sample, settings.group_by) if options.sample else None
    run = Run(RunFolder(out, identity), batch, specs, options, model.manifest_file, sample)
    try:
        with asking_for_groups(None if options.group_by else settings.group_by):
            run.carry_out(
                _Audit(
                    run,
                    model,
                    settings,
                    passthrough,
                    options.label_column,
                    options.class_level,
                    history,
                    thumbnail_sources,
                    bool(listings),
                )
            )
    except AllFailed:
        _announce(out, batch, options.webhook, webhook_format)
        raise
    counts = run.folder.counts()  # this checks that the output is whole, and raises its warnings again
    summary = _announce(out, batch, options.webhook, webhook_format)
    return replace(summary, limit=run.limit, kept=counts.get("kept", 0), layout=counts.get("layout"))


@dataclass(frozen=True)
class _Audit:
    """The work that is tried again after a fault."""

    run: Run
    model: StoredModel
    settings: AuditSettings  # as the user gave them
    passthrough: Sequence[str]
    label_column: str | None
    class_level: int | None
    history: Location | None
    # Of the batch, and of the trusted images.
    thumbnail_sources: tuple[ThumbnailSource, ThumbnailSource] | None
    is_monitored: bool  # then the history's other audits lie beside it

    def __call__(self) -> None:
        run, out = self.run, self.run.folder.location
        scorer = self.model.scorer.bind(
            run.rows.described(self.settings.group_by), "audit", self.settings.alpha
        )
        settings = self._with_grouping()
        series = None
        if self.history:
            series = History(self.history, self.model.fingerprint, settings, scorer.provenance.extends, out)
            series.check()
        labels = label_column_of(run, self.label_column)
        run.session.start()
        stream = None
        if series:
            series.claim()
            stream = Stream(recollect(series.location, [out.parent] if self.is_monitored else []), out)

        findings, likeness = self._examine(scorer, settings, Extras(run.source.requirements, labels, stream))
        scans = Units([], Counter())
        if (judged := findings.judged_scans) is not None:
            volumes = write_volumes(out / "scores", judged, with_copies=True)
            values = dict(zip(judged[VOLUME].to_pylist(), judged[VALUE].to_pylist(), strict=True))
            by = (settings.by, values) if settings.by else None
            scans = scan_units(volumes, functools.partial(slices_of, out / "scores"), scorer.scans, by)
        run.check_ids()
        out.require_lease()  # before the history is written to
        verdicts = self._judge(findings, settings, series)
        if series and (latest := series.latest()):
            (series.location / HISTORY_PAGE).write(render_history(latest, series.location.address))
        self._finish(verdicts, findings, scans, likeness)

    def _with_grouping(self) -> AuditSettings:
        """Return the settings with the columns that these rows are really grouped and broken down by."""
        named = self.settings.group_by
        grouping = self.run.rows.grouping(named)
        if self.history and not named and grouping_of(self.history, bool(self.model.scorer.scans)) is None:
            grouping = None  # a stray scan among photographs doesn't change the terms of a series
        return replace(self.settings, group_by=grouping, by=self.settings.by or grouping)

    def _examine(self, scorer: Scorer, settings: AuditSettings, extras: Extras) -> tuple[Findings, Likeness]:
        run, rows = self.run, self.run.rows
        embeddings = embeddings_of(run, scorer.secret_or(run.secret))
        with StageExecutor(run, embeddings, run.folder.location / "scores") as executor:
            index = executor.hold(self.model.shards())
            findings = audit_rows(
                executor,
                scorer,
                index,
                settings,
                rows.carried(self.passthrough),
                rows.of_slices,
                *filing_of(run, self.label_column or run.source.label_column, self.class_level),
                extras,
            )
            likeness = likeness_of(findings.shortlist, executor, scorer.space, index)
        findings = replace(
            findings,
            files=(record_in(run.source.same_rows_as) if run.source.same_rows_as else run.folder.run)[
                "source"
            ]["files"],
            drawn_from=rows.drawn_from,
            by_rows=bool(rows.drawn_from) and not settings.group_by,
        )
        return findings, likeness

    def _judge(self, findings: Findings, settings: AuditSettings, series: History | None) -> list[Verdict]:
        """Return the latest verdicts of the series, which end with this audit's."""
        about: dict[str, Any] = {
            "source": self.run.source.arrived_in() if self.is_monitored else str(self.run.source),
            "model": str(self.model.reader.location),
            "model_fingerprint": self.model.fingerprint,
            "skipped": self.run.rows.skipped,
            "created": now(),
        }
        if series and findings.units:
            return series.add(findings, **about)
        return [Verdict.reach(findings, settings, alone(findings.exceedances, settings.risk), None, **about)]

    def _finish(self, verdicts: list[Verdict], findings: Findings, scans: Units, likeness: Likeness) -> None:
        run = self.run
        out = self.run.folder.location
        verdict = verdicts[-1]
        thumbnail_sources = self.thumbnail_sources and (
            self.thumbnail_sources[0].knowing(run.rows),
            self.thumbnail_sources[1],
        )
        labels = Labels.of(self.label_column or run.source.label_column, run.source.class_names)
        units = scans + audit_units(verdict, findings, labels)
        page = audit_page(verdicts, findings, units, likeness, labels, str(out))
        (out / "report.html").write(render(page, thumbnail_sources))
        (out / "audit.json").write(replace(verdict, warnings=warnings_to_store()).to_json())
        stats = WriteStats(verdict.read, verdict.failed, verdict.flagged, verdict.first_failure)
        require_some_success(run.folder, stats, out / "scores")
        out_of_reach = {LEAST_ALPHA: findings.least_alpha} if verdict.alpha < findings.least_alpha else {}
        if findings.remembered_in:
            findings.remembered_in.close(out)
        run.finish({**findings.row_counts.counts, **out_of_reach, "layout": findings.layout})


def _verdict_in(out: Location) -> Verdict:
    with parsing_stored(out / "audit.json"):
        return Verdict.from_json(json.loads((out / "audit.json").read()))


def post_audit(out: Location, source: str, webhook: str, form: str) -> str | None:
    """Post a stored verdict. If that fails, warn of it and return why."""
    if problem := webhooks.post(
        webhook, form, replace(_verdict_in(out), source=source), str(out / "report.html")
    ):
        note(
            "webhook_failed",
            f"The webhook failed: {problem}. The audit is saved, and the same command will post it again.",
        )
    return problem


def _announce(out: Location, source: Source, webhook: str | None, form: str | None) -> AuditSummary:
    """Post the verdict, and return the summary. Everything is stored by now, so nothing here can lose a result."""
    verdict, report = _verdict_in(out), str(out / "report.html")
    volumes = volume_summary(out / "scores")
    problem = (
        post_audit(out, str(shared_folder_of(source.locations)), webhook, form) if webhook and form else None
    )
    return AuditSummary(**vars(verdict), out=str(out), report=report, volumes=volumes, webhook_error=problem)
