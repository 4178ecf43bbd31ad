"""``forte-ray audit``."""

import functools
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Unpack

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.options import Options, RunOptions, kept_columns
from forte_ray.commands.embed import embeddings_of
from forte_ray.commands.score import asking_for_groups, open_batch
from forte_ray.commands.summaries import AuditSummary, require_some_success
from forte_ray.commands.volumes import judged, slices_of, volume_summary, write_volumes
from forte_ray.drift.auditing import COLUMNS, MAX_FAILED, Findings, Settings, examine
from forte_ray.drift.scans import scan_counts, with_scans
from forte_ray.drift.series import alone
from forte_ray.drift.verdict import Verdict, now
from forte_ray.errors import AllFailed, note, require_count
from forte_ray.forms import stored, typed
from forte_ray.inputs.listing import Listing
from forte_ray.inputs.opening import Sources
from forte_ray.inputs.sampling import Sample
from forte_ray.monitoring import webhook as webhooks
from forte_ray.monitoring.history import History, grouping_of
from forte_ray.pipeline.runs import Run
from forte_ray.pipeline.tables import BatchOnRay
from forte_ray.report.cards import Card, cards_of
from forte_ray.report.exhibits import Exhibits
from forte_ray.report.page import audit_page
from forte_ray.report.thumbnails import Album
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import MANIFEST, ModelReader
from forte_ray.storage.parts import WriteStats, write_part
from forte_ray.storage.paths import Location, PathLike
from forte_ray.storage.run_folder import RunFolder, refuse_if_claimed
from forte_ray.typicality.scorer import Scorer


@typed
@retry_storage
def audit(
    source: Sources | Sequence[Listing],
    model: PathLike,
    out: PathLike,
    *,
    confidence: float = 0.95,
    tolerance: float = 0,
    max_failed: float = 0.5,
    sample: int | None = None,
    fdr: float = 0.1,
    alpha: float = 0.05,
    rule: str = "strict",
    group_by: str | None = None,
    by: str | None = None,
    history: PathLike | None = None,
    webhook: str | None = None,
    webhook_format: str = "auto",
    thumbnails: bool = True,
    images: PathLike | None = None,
    reference_images: PathLike | None = None,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    patient_pattern: str | None = None,
    keep_columns: str | Sequence[str] = (),
    **run_options: Unpack[RunOptions],
) -> AuditSummary:
    """Find at least what share of ``source`` is unlike ``model``'s reference, and which images.

    ``out`` gets ``scores/``, ``audit.json`` and ``report.html``.

    Parameters
    ----------
    source : str, path or list of them
        Files, folders or patterns, local or on S3.
    model : str or path
        The folder that ``fit`` wrote.
    out : str or path
        A new or empty folder, or one that holds this same run.
    confidence : float, default=0.95
        With which the bound holds.
    tolerance : float, default=0
        The novel share above which a batch has drifted.
    max_failed : float, default=0.5
        Over this share of rows that failed or repeat a single image, the batch's ``status`` is broken.
    sample : int, optional
        Audit only so many rows, or scans, drawn at random. The bound is then on the whole source.
    fdr : float, default=0.1
        The share of suspects that may be ordinary, on average.
    alpha : float, default=0.05
        The share of ordinary images that may be flagged.
    rule : str, default="strict"
        For ``is_learned_outlier``. See docs/audits.md.
    group_by : str, optional
        The column whose rows depend on each other, such as a patient.
    by : str, optional
        A column to break the result down by.
    history : str or path, optional
        The folder of a series of audits that this one joins.
    webhook : str, optional
        An address that the verdict is posted to.
    webhook_format : {"auto", "json", "slack", "teams", "discord", "google-chat"}, default="auto"
        ``auto`` is ``json``, unless the address is of a service that would refuse that.
    thumbnails : bool, default=True
        Whether the report shows images.
    images : str or path, optional
        Where the batch's images are, if the source holds embeddings.
    reference_images : str or path, optional
        Where the trusted images are, if they have moved.
    image_column : str, optional
        The column, or the suffix in a tar, that holds the images or their paths.
    image_root : str or path, optional
        Where a list's relative paths start. By default, at the list.
    patient_pattern : str, optional
        A regular expression whose first group, in a scan's path, is the patient.
    keep_columns : str or list of str, optional
        The source's columns to carry to the output.
    **run_options
        ``address``, ``batch_size``, ``precision``, ``encoder_plan``, ``gpus_per_actor``, ``progress`` and
        ``verbose``. docs/commands.md describes them.

    Returns
    -------
    AuditSummary
        The keys of ``audit.json``, and where the report is.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    options, reader = Options(**run_options), ModelReader.open(locate(model))
    scorer = Scorer.load(reader)
    settings = Settings(
        confidence, tolerance, fdr, alpha, rule, group_by or scorer.provenance["group_by"], by, max_failed
    )
    require_count("sample", sample)
    form = "json" if webhook is None else webhooks.format_for(webhook, webhook_format)
    kept = kept_columns(keep_columns, [*scorer.reserved, *COLUMNS])
    labels = kept_columns([name for name in (settings.group_by, by) if name], [])
    refuse_if_claimed(locate(out))
    batch = open_batch(
        scorer, source, image_column, image_root, list(dict.fromkeys([*labels, *kept])), patient_pattern
    )
    specs = scorer.image_encoders() if batch.holds_images else []
    albums = None
    if thumbnails:
        albums = (
            Album.of_batch(batch, images),
            Album.of_reference(scorer.origins, reference_images),
        )
    kept_in = None if history is None else locate(history)
    identity = {
        "command": "audit",
        "source": batch.identity(),
        "model": reader.manifest["fingerprint"],
        **asdict(settings),
        "max_failed": None if max_failed == MAX_FAILED else max_failed,  # as a run without it recorded
        "history": kept_in and kept_in.address,
        "thumbnails": albums and [next(iter(album.origins), None) for album in albums],
        "precision": options.precision,
        "kept columns": kept,
        "sample": sample,
    }
    folder = RunFolder(locate(out), identity)
    draw = Sample(sample, settings.group_by) if sample else None
    run = Run(folder, batch, specs, options, reader.location / MANIFEST, draw)
    try:
        with asking_for_groups(None if group_by else settings.group_by):
            run.carry_out(functools.partial(_audit, run, reader, scorer, settings, kept, kept_in, albums))
    except AllFailed:
        _announce(folder.location, webhook, form)
        raise
    folder.counts()
    return _announce(folder.location, webhook, form)


def _audit(
    run: Run,
    reader: ModelReader,
    scorer: Scorer,
    settings: Settings,
    kept: Sequence[str],
    history: Location | None,
    albums: tuple[Album, Album] | None,
) -> None:
    rows, out, fingerprint = run.rows, run.folder.location, reader.manifest["fingerprint"]
    grouping = rows.grouping(settings.group_by)
    if history and not settings.group_by and grouping_of(history, bool(scorer.scans)) is None:
        grouping = None  # a stray scan among photographs doesn't change the terms of a series
    settings = replace(settings, group_by=grouping, by=settings.by or grouping)
    if grouping and not scorer.provenance["group_by"]:
        note(
            "The model was fitted without groups. If its trusted images came in groups too, ordinary batches "
            "will look like drift: fit it again with --group-by."
        )
    series = History(history, fingerprint, settings, scorer.ancestors) if history else None
    if series:
        series.check()
    if rows.of_slices:
        scorer.check_scans(settings.alpha)
    run.session.start()
    if series:
        series.claim()
    batch, write = BatchOnRay(run, embeddings_of(run)), functools.partial(write_part, folder=out / "scores")
    with run.session.index(scorer.shard_loaders(reader), scorer.index_bytes, batch.rows.count) as index:
        learn = not scorer.other_rounding(run.source.specs)
        findings = examine(batch, scorer, index, settings, write, rows.carried(kept), learn)
        exhibits = Exhibits.gather(
            findings.shortlist, findings.labels, findings.groups, batch, scorer.space, index
        )

    findings = replace(findings, drawn_from=rows.drawn_from, by_rows=bool(rows.drawn_from) and not grouping)
    about: dict[str, Any] = {
        "source": str(run.source),
        "model": str(reader.location),
        "model_fingerprint": fingerprint,
    }
    cards: list[Card] = []
    if rows.of_slices:
        volumes = write_volumes(out / "scores", judged(run, batch.rows, scorer, settings.alpha, settings.by))
        about["scans"], cards = (
            scan_counts(volumes, scorer),
            cards_of(volumes, scorer, functools.partial(slices_of, out / "scores")),
        )
        findings = replace(findings, breakdown=findings.breakdown and with_scans(findings.breakdown, volumes))
    out.require_claim()  # before the history is written to
    verdicts = _judge(findings, settings, series, about | {"skipped": rows.skipped})
    verdict, albums = verdicts[-1], albums and (albums[0].knowing(rows), albums[1])
    (out / "audit.json").write(verdict.to_json())
    (out / "report.html").write(audit_page(verdicts, findings, exhibits, albums, str(out), cards))
    stats = WriteStats(verdict.read, verdict.failed, verdict.flagged, verdict.first_failure)
    require_some_success(run.folder, stats, out / "scores")
    run.finish(findings.totals.counts)


def _judge(
    findings: Findings, settings: Settings, series: History | None, about: dict[str, Any]
) -> list[Verdict]:
    about = about | {"created": now()}
    if series and findings.census.units:
        return series.add(findings, **about)
    return [Verdict.reach(findings, settings, alone(findings.exceedances, settings.risk), None, **about)]


def _announce(out: Location, webhook: str | None, form: str) -> AuditSummary:
    """Everything is on disk by now, so nothing here can lose a result."""
    with stored(out / "audit.json"):
        verdict, report = Verdict.from_json(json.loads((out / "audit.json").read())), str(out / "report.html")
    volumes = volume_summary(out / "scores")
    problem = webhooks.post(webhook, form, verdict, report) if webhook else None
    if problem:
        note(f"The webhook failed: {problem}. The audit is saved, and the same command will post it again.")
    return AuditSummary(**vars(verdict), out=str(out), report=report, volumes=volumes, webhook_error=problem)
