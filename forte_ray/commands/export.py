"""``forte-ray export``."""

import functools
import hashlib
import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from forte_ray.commands.common.summaries import ExportSummary
from forte_ray.engine.cluster.faults import retry, retry_storage
from forte_ray.engine.cluster.session import Session
from forte_ray.engine.jobs import run_jobs
from forte_ray.engine.progress import progress_bar
from forte_ray.errors import InputError
from forte_ray.exporting.copying import Copying, changes
from forte_ray.exporting.plan import (
    copy_descriptions,
    export_list,
    files_without_rows,
    side_suffixes,
    stretches_of,
    warn_of_unscored,
)
from forte_ray.notes import note, with_warnings
from forte_ray.options.commands import ExportOptions
from forte_ray.options.signatures import takes
from forte_ray.sources.fair_samples import FAIR_SAMPLE, chooses_by_score
from forte_ray.sources.formats.base import key_of
from forte_ray.sources.id_lists import IdList
from forte_ray.sources.manifest import SourceManifest
from forte_ray.sources.plan_reads import Job
from forte_ray.sources.scored_runs import ScoredRun, Selection
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, accessing, drafted, printable
from forte_ray.storage.run_folder import FINISHED, STARTED, RunFolder, refuse_if_leased


@takes(ExportOptions)
@with_warnings
@retry_storage
def export(options: ExportOptions) -> ExportSummary:
    """Write the rows that ``run`` keeps, as a list or as the images themselves.

    Returns
    -------
    ExportSummary
        How many rows and scans were written.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    origin, target = locate(options.run), locate(options.out)
    lists = [IdList.read(locate(path)) for path in (options.only, options.plus) if path is not None]
    with accessing(origin):
        is_list = origin.name.lower().endswith(".csv") and bool(origin.file())
    if is_list:
        lists.append(IdList.read(origin))
    scores = ScoredRun.open(lists[-1].run if is_list else origin)
    selection = Selection.of(scores, options.only is None and not is_list, lists, options.dropped)
    counts = (
        export_list(selection, target)
        if target.name.lower().endswith(".csv")
        else _export_images(selection, target, options)
    )
    return ExportSummary(
        out=str(target),
        of=len(scores),
        rows=counts.get("rows", 0),
        scans=counts.get("scans", 0),
        changed=counts.get("changed", 0),
        lost=counts.get("lost", 0),
    )


def _export_images(selection: Selection, out: Location, options: ExportOptions) -> dict[str, int]:
    scores = selection.scores
    refuse_if_leased(out)
    with accessing(scores.run):
        manifest = SourceManifest.read(scores.run).of_images()
        folder = RunFolder(out, _identity(selection))
    if manifest.counts.sum() != len(scores):
        raise InputError(
            f"The record of {scores.run}'s source doesn't fit its scores. Run that command again."
        )
    if folder.finished():
        note("already_done", f"{out} already holds this very export, so nothing was done again.")
        return folder.counts()

    stretches = list(stretches_of(manifest))
    root = manifest.root()
    others = list(files_without_rows(manifest))
    warn_of_unscored(others)
    with folder.leased(), ExitStack() as held:
        out = folder.location
        resumed = bool((folder.location / STARTED).file())
        session = Session(options, [scores.parts[0]], held, lambda hardware: None)
        checks = [
            Job(key_of("check", start), functools.partial(changes, stretch))
            for stretch, start, _ in stretches
        ]
        changed = frozenset(itertools.chain(*_run_with_retries(session, "Checking", checks, None)))
        _refuse_or_warn_of(changed, options.skip_changed)

        folder.begin()
        session.shared = [*session.shared, out / STARTED]
        suffixes = side_suffixes(others, manifest)
        jobs = [
            Job(
                key_of(start, stop),
                Copying(stretch, start, selection.between(start, stop), out, root, suffixes, changed),
            )
            for stretch, start, stop in stretches
        ]
        counts = sum(
            map(Counter, _run_with_retries(session, "Copying", jobs, folder.work / "copying")), Counter[str]()
        )
        for files in others:
            copy_descriptions(files, out, root, bool(counts["scans"]))
        if resumed:
            _remove_drafts(folder)
        folder.finish(counts)
    return dict(counts)


def _identity(selection: Selection) -> dict[str, Any]:
    run = selection.scores.run
    finished = (selection.scores.run / FINISHED).file()
    listed = None if selection.listed is None else hashlib.sha256(selection.listed.tobytes()).hexdigest()
    return {
        "command": "export",
        "run": [run.address, finished and finished.etag],
        "choice of rows": [selection.with_kept, listed, selection.others],
        FAIR_SAMPLE: None if chooses_by_score(run) else True,
    }


def _run_with_retries(session: Session, label: str, jobs: Sequence[Job], saved: Location | None) -> list[Any]:
    """Return the jobs' results in any order. After a transient fault they are run again, less those that are saved."""
    done: set[int] = set()

    def attempt() -> list[Any]:
        session.start_over()
        results = []
        cpus = session.hardware.cpus
        with progress_bar(label, len(jobs), "jobs", session.options) as bar:
            for number, result in run_jobs(jobs, saved, cpus):
                results.append(result)
                done.add(number)
                bar.update()
        return results

    return retry(attempt, done.__len__)


def _refuse_or_warn_of(changed: frozenset[str], skip: bool) -> None:
    if not changed:
        return
    news = f"{len(changed):,} file(s) have changed or gone since they were scored, such as {printable(min(changed))}."
    if not skip:
        raise InputError(f"{news} Score the source again, or leave them out with --skip-changed.")
    note("changed_files", f"{news} They are left out.")


def _remove_drafts(folder: RunFolder) -> None:
    """Remove the half-written files that killed writers have left under hidden names."""
    for file in list(folder.location.files()):
        if drafted(file.location.address) and not file.location.address.startswith(folder.work.address):
            file.location.remove()
