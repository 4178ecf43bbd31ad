"""``forte-ray monitor``."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from forte_ray.cluster.faults import retry_storage
from forte_ray.commands.audit import audit
from forte_ray.commands.summaries import AuditSummary
from forte_ray.errors import EmptySource, InputError, note
from forte_ray.inputs.listing import Listing, list_files
from forte_ray.inputs.opening import Sources, addresses
from forte_ray.monitoring.arrivals import Arrivals, Claim, key_of_file
from forte_ray.monitoring.history import audits_in
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import ModelReader, digest
from forte_ray.storage.paths import Location, PathLike, accessing


@dataclass(frozen=True)
class MonitorSummary:
    audits: list[AuditSummary]  # two, if one had been cut off

    @property
    def drift(self) -> bool:
        return any(summary.drift for summary in self.audits)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.audits)) or "No new image has arrived, so nothing was done."


@retry_storage
def monitor(
    source: Sources, model: PathLike, history: PathLike, *, out: PathLike | None = None, **options: Any
) -> MonitorSummary:
    """Audit the files in ``source`` that no earlier call with this ``history`` has. ``options`` are ``audit``'s.

    Each audit gets a folder of its own in ``out``, which by default is ``reports`` in the history.
    """
    ModelReader.open(locate(model))  # a wrong path shouldn't go unseen until something arrives
    kept_in = locate(history)
    reports, arrivals = kept_in / "reports" if out is None else locate(out), Arrivals(kept_in)
    listings = [_listed(place, (kept_in, reports)) for place in addresses(source)]

    def examine(claim: Claim) -> list[AuditSummary]:
        batch = [listing.only(lambda file: key_of_file(file) in claim.keys) for listing in listings]
        # Files that have gone since an earlier try make another run of it, so that needs another folder.
        name = digest([key_of_file(file) for listing in batch for file in listing.files])[:8]
        try:
            summary = audit(
                batch, model, (reports / f"{claim.name}-{name}").address, history=history, **options
            )
        except InputError as error:
            if audits_in(kept_in) == claim.audits_before:
                claim.file.remove()  # its files join the next batch, so one bad file blocks nothing
            elif isinstance(error, EmptySource):
                claim.close()
            if isinstance(error, EmptySource):
                return []
            raise
        claim.close()
        return [summary]

    with accessing(kept_in):
        unfinished = arrivals.unfinished()
    summaries = examine(unfinished) if unfinished else []
    with accessing(kept_in):
        try:
            claim = arrivals.claim(
                (file for listing in listings for file in listing.files), audits_in(kept_in)
            )
        except FileExistsError:
            claim = None
            note("Another monitor has just taken the new files.")
    return MonitorSummary(summaries + (examine(claim) if claim else []))


def _listed(place: Location, own: Sequence[Location]) -> Listing:
    inside = tuple(f"{folder.address}/" for folder in own)
    with suppress(EmptySource), accessing(place):
        return list_files(place).only(lambda file: not file.location.address.startswith(inside))
    note(f"There are no files at {place} yet.")
    return Listing(place, [], set())
