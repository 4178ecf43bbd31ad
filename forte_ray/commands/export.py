"""``forte-ray export``."""

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.auditing.memory import Memory, key_of_run
from forte_ray.auditing.verdict import Verdict
from forte_ray.commands.common.streams import NamedRun, runs_at
from forte_ray.commands.common.summaries import ExportSummary
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.engine.jobs import run_jobs
from forte_ray.engine.session import Session
from forte_ray.errors import InputError
from forte_ray.exporting.corrections import Corrections
from forte_ray.exporting.lists import export_lists
from forte_ray.exporting.picking import diverse
from forte_ray.exporting.plan import ExportPlan, Survey
from forte_ray.monitoring.history import is_history
from forte_ray.notes import collecting, note, note_again, with_warnings
from forte_ray.options.base import PathLike
from forte_ray.options.commands import ExportOptions
from forte_ray.options.signatures import takes
from forte_ray.sources.files import Files, addresses_of, joined_addresses, texts_of
from forte_ray.sources.list_files import is_system
from forte_ray.sources.open_source import addresses
from forte_ray.sources.plan_reads import Job
from forte_ray.sources.runs.fair_samples import FAIR_SAMPLE, chooses_by_score
from forte_ray.sources.runs.id_lists import ACCEPT, CHOICE, DROP, KEEP, REJECT, IdList, read_list
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.sources.runs.scored_runs import ScoredRun, Selection, record_in
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import digest
from forte_ray.storage.paths import Location, accessing, drafted, printable
from forte_ray.storage.run_folder import (
    FINISHED,
    WORK,
    RunFolder,
    holds_other_work,
    refuse_if_leased,
    visible_files,
)
from forte_ray.validation import parsing_stored

_SEVERAL = "_runs"  # marks a folder that has an export of each of several runs


@takes(ExportOptions)
@with_warnings
@retry_storage
def export(options: ExportOptions) -> ExportSummary:
    """Write the rows that ``run`` keeps, as a list or as the images themselves.

    Of several runs, or of a history, each gets a folder in ``out``, and a later call adds only the new ones.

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
    target = locate(options.out)
    runs, named_lists, is_single = _runs_and_lists(options)
    to_list = target.name.lower().endswith(".csv")
    if is_single or to_list or options.diverse:
        chosen = [_chosen(run.folder, named_lists, options, is_single) for run in runs if run.folder]
        if options.diverse:
            picked = diverse([selection for selection, _ in chosen], options.diverse)
            chosen = list(zip(picked, (corrections for _, corrections in chosen), strict=True))
        total = sum(len(selection.scores) for selection, _ in chosen)
        if to_list:
            return _summary(target, total, [export_lists(chosen, target)])
        if is_single:
            return _summary(target, total, [_export_images(*chosen[0], target, options)])
    _claim_for_several(target)
    if not options.diverse:
        return _summary(target, *_export_in_turn(runs, named_lists, target, options))
    results = [
        _export_images(selection, corrections, target / _folder_for(NamedRun(selection.scores.run)), options)
        for selection, corrections in chosen
        if selection.listed is not None and len(selection.listed)
    ]
    return _summary(target, total, results)


def _summary(out: Location, total: int, results: Sequence[dict[str, Any]]) -> ExportSummary:
    names = ("rows", "scans", "changed", "lost", "relabelled", "with_sample")
    totals: dict[str, Any] = {name: sum(counts.get(name, 0) for counts in results) for name in names}
    files = [counts["files"] for counts in results if "files" in counts]
    return ExportSummary(
        out=str(out),
        of=total,
        runs=len(results),
        replaced=sum(len(counts.get("replaced", ())) for counts in results),
        files={name: sum(counts[name] for counts in files) for name in files[0]} if files else None,
        emptied=[folder for counts in results for folder in counts.get("emptied", [])],
        **totals,
    )


def _runs_and_lists(options: ExportOptions) -> tuple[list[NamedRun], list[IdList], bool]:
    """Return the runs, the lists that were given in the place of runs, and whether just one run is meant."""
    places, lists = [], []
    for place in addresses(options.run):
        with accessing(place):
            is_list = place.name.lower().endswith(".csv") and bool(place.file())
        own = IdList.read_by_run(place, [ACCEPT, KEEP]) if is_list else []
        lists += own
        places += [id_list.run for id_list in own] or [place]
    runs = list(runs_at(list(dict.fromkeys(places))))
    return runs, lists, len(runs) == 1 and not runs[0].batch


def _chosen(
    run: Location, named: Sequence[IdList], options: ExportOptions, is_single: bool
) -> tuple[Selection, Corrections]:
    """Return what to write of one run. Among several, each takes the lines of a list that name it."""
    scores = ScoredRun.open(run)

    def lists(paths: Sequence[PathLike | None], choices: Sequence[str]) -> list[IdList]:
        found = []
        for path in filter(None, paths):
            parts = IdList.read_by_run(locate(path), choices)
            found += (
                parts if is_single and len(parts) == 1 else [part for part in parts if part.run == scores.run]
            )
        return found

    own = [id_list for id_list in named if id_list.run == run]
    taken = lists([options.only, options.plus, options.choices], [ACCEPT, KEEP]) + own
    selection = Selection.of(scores, options.only is None and not own, taken, options.dropped)
    selection = selection.less(lists([options.minus, options.choices], [REJECT, DROP]))
    if selection.with_kept and not options.dropped and not options.sample:
        _refuse_sample(scores.run)
    return selection, _corrections(options.choices if lists([options.choices], [ACCEPT]) else None, scores)


def _folder_for(run: NamedRun) -> str:
    """Each of several runs has a folder of its own, so that no two files or tables collide."""
    if run.batch:
        return f"batch-{run.batch.number:06d}-{run.batch.run_key[:6]}"
    assert run.folder
    return f"run-{key_of_run(run.folder)}"


def _claim_for_several(out: Location) -> None:
    """Refuse a folder that holds anything but an export of several runs."""
    with accessing(out):
        if not (out / _SEVERAL).file():
            if any(visible_files(out)):
                raise holds_other_work(out)
            (out / _SEVERAL).write(b"")


def _export_in_turn(
    runs: Sequence[NamedRun], named: Sequence[IdList], out: Location, options: ExportOptions
) -> tuple[int, list[dict[str, Any]]]:
    """Write the runs that are not there yet. Return the number of their rows, and the counts of each.

    A stream's files come and go. So a kept one that has gone is left out, and its first repeat is written instead.
    """
    total, results = 0, []
    gone = set[str]()
    with_choices = _runs_with_choices(options)
    for run in runs:
        folder = out / _folder_for(run)
        is_there = bool((folder / FINISHED).file())
        if run.folder and not (is_there and run.batch and run.folder not in with_choices):
            selection, corrections = _chosen(run.folder, named, options, is_single=False)
            selection, repeats = selection.with_repeats_of(gone)
            if is_there and not RunFolder(folder, _identity(selection, corrections)).is_recorded():
                raise InputError(
                    f"{folder} was exported with other choices, and an export is never changed. Take the lines about "
                    f"{run.folder} out of your lists, or export into a new folder while the originals are still there."
                )
            own = replace(options, skip_changed=options.skip_changed or bool(run.batch))
            counts = _export_images(selection, corrections, folder, own, repeats)
            if not is_there:
                total += len(selection.scores)
                results.append(counts)
        elif is_there:
            with collecting(silent=True):
                counts = RunFolder(folder, {}).counts()
        else:
            assert run.batch
            counts = {"gone": run.batch.kept_ids()}
            note(
                "files_not_exported",
                f"The folder of batch {run.batch.number:,} has gone, so it can't be exported.",
            )
        gone = (gone | set(counts.get("gone", ()))) - set(counts.get("replaced", ()))
    return total, results


def _runs_with_choices(options: ExportOptions) -> set[Location]:
    """Return the runs that the lists name. One that is exported already must have been with the same lists."""
    paths = filter(None, [options.only, options.plus, options.minus, options.choices])
    return {part.run for path in paths for part in IdList.read_by_run(locate(path))}


def _corrections(path: PathLike | None, scores: ScoredRun) -> Corrections:
    if path is None:
        return Corrections()
    if CHOICE not in read_list(locate(path)).column_names:
        raise InputError(
            f"{path} is no list of choices from a report. Give a plain list with --plus or --minus."
        )
    return Corrections.read(locate(path), scores)


def _refuse_sample(run: Location) -> None:
    if not (run / "audit.json").file():
        return
    with parsing_stored(run / "audit.json"):
        verdict = Verdict.from_json(json.loads((run / "audit.json").read()))
    if verdict.drawn_from:
        raise InputError(
            f"{run} is an audit of a sample from {verdict.drawn_from:,}, so its kept rows are not the cleaned source. "
            "Audit the source without --sample, or give --sample here to export only the sample."
        )


def _export_images(
    selection: Selection,
    corrections: Corrections,
    out: Location,
    options: ExportOptions,
    repeats: Mapping[str, str] = {},
) -> dict[str, Any]:
    """Write one run's images, and return the counts. ``repeats`` maps ids to the earlier ones that they replace."""
    scores = selection.scores
    refuse_if_leased(out)
    with accessing(scores.run):
        manifest = SourceManifest.read(scores.run).of_images()
        folder = RunFolder(out, _identity(selection, corrections))
    if manifest.counts.sum() != len(scores):
        raise InputError(
            f"The record of {scores.run}'s source doesn't fit its scores. Run that command again."
        )
    history = record_in(scores.run).get("history")
    if folder.finished():
        return _counts_of_finished(folder)
    session = Session(options, [scores.parts[0]])
    run_all = functools.partial(_run_with_retries, session, manifest)
    with folder.leased(), session.held:
        survey = Survey.of(run_all("Checking", Survey.jobs(manifest, selection), None))
        _refuse_or_warn_of(survey.changed, options.skip_changed)
        if survey.changed:
            selection = selection.with_copies_of(survey.changed)
            survey = Survey.of(run_all("Checking", Survey.jobs(manifest, selection), None))
        with accessing(manifest.locations[0]):
            plan = ExportPlan.of(
                manifest, selection, out, survey, options.skip_changed, corrections, bool(history)
            )
        folder.begin()
        session.shared = [*session.shared, folder.record]
        try:
            counts = _carry_out(plan, folder, run_all)
        except OSError as error:
            error.add_note(
                "The export is not whole. The source is untouched, and the same command goes on from here."
            )
            raise
        if history and selection.with_kept and not selection.others:
            gone = selection.ids_in(manifest, survey.changed)
            counts |= {
                "gone": gone,
                "replaced": [repeats[name] for name in sorted(repeats.keys() - set(gone))],
            }
            with suppress(OSError):  # the export is whole, even if the history can't be told
                if is_history(locate(history)):
                    export = {"folder": out.address, "root": plan.destination.root, "gone": gone}
                    Memory(locate(history)).record_export(scores.run, export)
        folder.finish(counts)
    return counts


def _carry_out(plan: ExportPlan, folder: RunFolder, run_all: Callable[..., list[Any]]) -> dict[str, Any]:
    """Write the export, and check it against the plan. If files of an earlier try have gone, it is all done again."""
    out = folder.location
    for _ in range(2):
        results = run_all("Copying", plan.jobs(out), folder.work / "copying")
        plan.write_tables(
            out, {name: count for result in results for name, count in result["samples"].items()}
        )
        _remove_drafts(folder)
        unreadable = sorted(address for result in results for address in result["missing"])
        expected = plan.paths()
        excused = plan.destination.paths_of(addresses_of(unreadable).chunk(0))
        written = _files_in(out)
        present = joined_addresses([written.table["name"], pa.chunked_array([excused])])
        if not len(absent := expected.filter(pc.invert(pc.is_in(expected, present)))):
            break
        folder.clear_work()
    else:
        raise OSError(f"{out / next(texts_of(absent))} was written, and is not there.")
    if unreadable:
        note(
            "files_not_exported",
            f"{len(unreadable):,} file(s) can't be read, such as {printable(unreadable[0])}.",
        )
    records = sorted(
        (record for result in results for record in result["warnings"]), key=lambda record: record["message"]
    )
    note_again({record["code"]: record for record in records}.values())
    counts = sum(
        (Counter(result["counts"]) for result in results),
        Counter(changed=plan.changed, relabelled=plan.relabelled),
    )
    wanted = plan.selection.count_among(list(plan.corrections.labels)) if plan.corrections.labels else 0
    if counts["relabelled"] < wanted:
        note(
            "labels_not_corrected",
            f"{wanted - counts['relabelled']:,} of the {wanted:,} corrected labels are not in the export. Their images "
            "had that label already, or no file that is exported holds it.",
        )
    return {
        **dict(sorted(counts.items())),
        "files": plan.file_counts,
        "emptied": list(plan.emptied),
        "written": _totals(written),
    }


def _files_in(out: Location) -> Files:
    """Return what an export's folder holds, by the paths within it."""
    skip = len(out.address) + 1
    listing = (listed for listed in out.listing() if not listed[0].startswith(f"{WORK}/", skip))
    return Files.of(
        out.at(f"{out.address}/"), (listed for listed in listing if not is_system(listed[0][skip:]))
    )


def _totals(files: Files) -> list[int]:
    return [len(files), int(files.table["size"].to_numpy().sum())]


def _counts_of_finished(folder: RunFolder) -> dict[str, Any]:
    """Return the counts of an export that is done, unless it has lost files since. Files may have been added."""
    counts = folder.counts()
    with accessing(folder.location):
        if np.less(_totals(_files_in(folder.location)), counts["written"]).any():
            raise InputError(
                f"{folder.location} holds this export, and has lost some of it since. Delete its {FINISHED}, and the "
                "same command writes it again."
            )
    note("already_done", f"{folder.location} already holds this very export, so nothing was done again.")
    return counts


def _identity(selection: Selection, corrections: Corrections) -> dict[str, Any]:
    run = selection.scores.run
    finished = (selection.scores.run / FINISHED).file()
    listed, minus = (
        None if part is None or part.listed is None else hashlib.sha256(part.listed.tobytes()).hexdigest()
        for part in (selection, selection.minus)
    )
    return {
        "command": "export",
        "run": [run.address, finished and finished.etag],
        "choice of files": 3,  # raised when other files would be written
        "choice of rows": [selection.with_kept, listed, selection.others],
        "rows left out": minus,
        "corrected labels": digest([corrections.column, corrections.labels]) if corrections.labels else None,
        FAIR_SAMPLE: None if chooses_by_score(run) or selection.is_picked else True,
    }


def _run_with_retries(
    session: Session, manifest: SourceManifest, label: str, jobs: Sequence[Job], saved: Location | None
) -> list[Any]:
    """Return the jobs' results in order. After a transient fault they are run again, less those that are saved."""
    done: set[int] = set()

    def attempt() -> list[Any]:
        session.expect(int(manifest.counts.sum()), pc.sum(manifest.table["size"]).as_py())
        return run_jobs(label, jobs, saved, session.start(), session.options, done)

    return session.carry_out(attempt, done.__len__)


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
