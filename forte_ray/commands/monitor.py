"""``forte-ray monitor``."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Unpack

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.options import RunOptions
from forte_ray.commands.audit import audit
from forte_ray.commands.summaries import AuditSummary
from forte_ray.drift.verdict import STATUSES
from forte_ray.errors import EmptySource, FolderInUse, InputError, note, require_count
from forte_ray.forms import typed
from forte_ray.inputs.files import Files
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

    @property
    def status(self) -> str | None:
        """The worst of its audits', or None if nothing has arrived."""
        return next((status for status in STATUSES if any(a.status == status for a in self.audits)), None)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.audits)) or "No new image has arrived, so nothing was done."


@typed
@retry_storage
def monitor(
    source: Sources,
    model: PathLike,
    history: PathLike,
    *,
    out: PathLike | None = None,
    confidence: float = 0.95,
    tolerance: float = 0,
    max_failed: float = 0.5,
    sample: int | None = None,
    fdr: float = 0.1,
    alpha: float = 0.05,
    rule: str = "strict",
    group_by: str | None = None,
    by: str | None = None,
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
) -> MonitorSummary:
    """Audit the files in ``source`` that no earlier call with this ``history`` has.

    Parameters
    ----------
    source : str, path or list of them
        Files, folders or patterns, local or on S3.
    model : str or path
        The folder that ``fit`` wrote.
    history : str or path
        The folder that holds a series of audits.
    out : str or path, optional
        Each audit gets a folder of its own here. By default, ``reports`` in the history.
    confidence : float, default=0.95
        With which the bound holds.
    tolerance : float, default=0
        The novel share above which a batch has drifted.
    max_failed : float, default=0.5
        Over this share of rows that failed or repeat a single image, the batch's ``status`` is broken.
    sample : int, optional
        Audit only so many rows, or scans, drawn at random. The bound is then on the whole of what has arrived.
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
    MonitorSummary
        The audits that were made: none, if nothing has arrived.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    ModelReader.open(locate(model))  # a wrong path shouldn't go unseen until something arrives
    require_count("sample", sample)
    kept_in = locate(history)
    reports, arrivals = kept_in / "reports" if out is None else locate(out), Arrivals(kept_in)
    listings = [_listed(place, (kept_in, reports)) for place in addresses(source)]

    def examine(claim: Claim) -> list[AuditSummary]:
        batch = [listing.only(lambda file: key_of_file(file) in claim.keys) for listing in listings]
        # Files that have gone since an earlier try make another run of it, so that needs another folder.
        name = digest([key_of_file(file) for listing in batch for file in listing.files])[:8]
        try:
            summary = audit(
                batch,
                model,
                (reports / f"{claim.name}-{name}").address,
                history=history,
                confidence=confidence,
                tolerance=tolerance,
                max_failed=max_failed,
                sample=sample,
                fdr=fdr,
                alpha=alpha,
                rule=rule,
                group_by=group_by,
                by=by,
                webhook=webhook,
                webhook_format=webhook_format,
                thumbnails=thumbnails,
                images=images,
                reference_images=reference_images,
                image_column=image_column,
                image_root=image_root,
                patient_pattern=patient_pattern,
                keep_columns=keep_columns,
                **run_options,
            )
        except FolderInUse:  # another monitor is at these files
            raise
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
    return Listing(place, Files.of(place, []), set())
