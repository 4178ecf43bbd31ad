"""``forte-ray monitor``."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from forte_ray.auditing.status import STATUSES
from forte_ray.commands.common.auditing import post_audit, run_audit
from forte_ray.commands.common.summaries import AuditSummary
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.errors import EmptySource, FolderInUse, InputError
from forte_ray.monitoring.arrivals import Arrivals, Claim, key_of_file
from forte_ray.monitoring.history import audits_in, latest_in
from forte_ray.monitoring.metrics import as_metrics
from forte_ray.monitoring.webhook import format_for
from forte_ray.notes import Warned, note, with_warnings
from forte_ray.options.commands import AuditOptions, MonitorOptions
from forte_ray.options.signatures import takes
from forte_ray.sources.files import Files
from forte_ray.sources.list_files import Listing, list_files
from forte_ray.sources.open_source import addresses
from forte_ray.sources.source import shared_folder_of
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import ModelReader, digest
from forte_ray.storage.paths import Location, accessing

_UNPOSTED = "unposted"  # in the history. Each file has the address of an audit whose webhook has failed.


@dataclass(frozen=True)
class MonitorSummary(Warned):
    """The audits that one call of `monitor` has made."""

    audits: list[AuditSummary]  # two, if one had been cut off

    @property
    def drift(self) -> bool:
        return any(summary.drift for summary in self.audits)

    @property
    def status(self) -> str | None:
        """The worst status of its audits, or None if nothing has arrived."""
        return next(
            (status for status in STATUSES if any(audit.status == status for audit in self.audits)), None
        )

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.audits)) or "No new image has arrived, so nothing was done."


@takes(MonitorOptions)
@with_warnings
@retry_storage
def monitor(options: MonitorOptions) -> MonitorSummary:
    """Audit the files in ``source`` that no earlier call with this ``history`` has.

    Returns
    -------
    MonitorSummary
        The audits that were made: none, if nothing has arrived.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    ModelReader.open(locate(options.model))  # a wrong path shouldn't go unseen until something arrives
    history = locate(options.history)
    reports = history / "reports" if options.out is None else locate(options.out)
    listings = [_listed(place, (history, reports)) for place in addresses(options.source)]
    arrivals = Arrivals(history)

    with accessing(history):
        unfinished = arrivals.unfinished()
        _post_again(history, options)
    summaries = _audit_claimed(unfinished, listings, reports, options) if unfinished else []
    with accessing(history):
        try:
            claim = arrivals.claim(
                lambda: (file for listing in listings for file in listing.files), audits_in(history)
            )
        except FileExistsError:
            claim = None
            note("monitor_overlap", "Another monitor has just taken the new files.")
    if claim:
        summaries += _audit_claimed(claim, listings, reports, options)
    summary = MonitorSummary(summaries)
    if options.metrics is not None:
        _write_metrics(summary, history, locate(options.metrics))
    return summary


def _write_metrics(summary: MonitorSummary, history: Location, file: Location) -> None:
    """Write the verdict that `--gate` goes by. If nothing has arrived, the one before still stands."""
    worst = next((audit for audit in summary.audits if audit.status == summary.status), None)
    with accessing(file):
        file.write(as_metrics(worst or latest_in(history), str(history)))


def _audit_claimed(
    claim: Claim, listings: Sequence[Listing], reports: Location, options: MonitorOptions
) -> list[AuditSummary]:
    """Return the audit of the files that were claimed, or nothing if they hold no image."""
    batch = [listing.only(lambda file: key_of_file(file) in claim.keys) for listing in listings]
    # Files that have gone since an earlier try make another run of it, so that needs another folder.
    name = digest([key_of_file(file) for listing in batch for file in listing.files])[:8]
    audit_options = AuditOptions(
        **options.shared_with(AuditOptions, out=(reports / f"{claim.name}-{name}").address)
    )
    try:
        summary = with_warnings(retry_storage(run_audit))(audit_options, batch)
    except FolderInUse:  # another monitor is at these files
        raise
    except InputError as error:
        if audits_in(locate(options.history)) == claim.audits_before:
            claim.file.remove()  # its files join the next batch, so one bad file blocks nothing
        elif isinstance(error, EmptySource):
            claim.close()
        if isinstance(error, EmptySource):
            return []
        raise
    if summary.webhook_error:
        (locate(options.history) / _UNPOSTED / claim.name).write(os.fsencode(audit_options.out))
    claim.close()
    return [summary]


def _post_again(history: Location, options: MonitorOptions) -> None:
    """Post the verdicts that earlier calls could not, the oldest first."""
    for file in (
        sorted((history / _UNPOSTED).files(), key=lambda file: file.location.name) if options.webhook else ()
    ):
        assert options.webhook
        out, form = (
            locate(os.fsdecode(file.location.read())),
            format_for(options.webhook, options.webhook_format),
        )
        source = str(shared_folder_of(addresses(options.source)))
        if (out / "audit.json").file() and post_audit(out, source, options.webhook, form):
            return
        file.location.remove()


def _listed(place: Location, outputs: Sequence[Location]) -> Listing:
    inside = tuple(f"{folder.address}/" for folder in outputs)
    with suppress(EmptySource), accessing(place):
        return list_files(place).only(lambda file: not file.location.address.startswith(inside))
    note("no_files_yet", f"There are no files at {place} yet.")
    return Listing(place, Files.of(place, []), set())
