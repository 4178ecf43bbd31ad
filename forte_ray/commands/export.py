"""``forte-ray export``."""

import functools
import hashlib
import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Unpack

import numpy as np
import pyarrow.compute as pc

from forte_ray.cluster.faults import retry, retry_storage
from forte_ray.cluster.options import Options, RunOptions
from forte_ray.cluster.session import Session
from forte_ray.columns import VOLUME
from forte_ray.commands.summaries import ExportSummary
from forte_ray.errors import InputError, Unreadable, note
from forte_ray.forms import typed
from forte_ray.images.formats import IMAGE_SUFFIXES, PARQUET_SUFFIXES, TAR_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.inputs.copying import Copying, changes, placed
from forte_ray.inputs.files import Files, addresses_of
from forte_ray.inputs.gathering import METADATA
from forte_ray.inputs.id_lists import IdList, write_list
from forte_ray.inputs.ledger import Ledger
from forte_ray.inputs.listing import list_files
from forte_ray.inputs.readers.base import key_of
from forte_ray.inputs.readers.sidecars import SIDECAR_SUFFIXES
from forte_ray.inputs.repacking import copy_metadata
from forte_ray.inputs.scanning import Job
from forte_ray.inputs.scored import Choice, Scores
from forte_ray.inputs.sorting import ABOUT_A_DATASET, ABOUT_BIDS
from forte_ray.pipeline.jobs import run_jobs
from forte_ray.pipeline.progress import progress_bar
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, PathLike, accessing, drafted, printable
from forte_ray.storage.run_folder import FINISHED, STARTED, RunFolder, refuse_if_claimed

_JOB_FILES, _JOB_ROWS, _JOB_BYTES = 2048, 100_000, 256 << 20
_SIDE_SUFFIXES = 8  # the commonest in the source
_DATA = (*IMAGE_SUFFIXES, *VOLUME_SUFFIXES, *TAR_SUFFIXES, *PARQUET_SUFFIXES, ".zip", ".arrow")
_METADATA = rf"/{METADATA.pattern}$"


@typed
@retry_storage
def export(
    run: PathLike,
    out: PathLike,
    *,
    dropped: bool = False,
    only: PathLike | None = None,
    plus: PathLike | None = None,
    skip_changed: bool = False,
    **run_options: Unpack[RunOptions],
) -> ExportSummary:
    """Write the rows that ``run`` keeps, as a list or as the images themselves.

    Parameters
    ----------
    run : str or path
        The folder that ``score``, ``audit`` or ``inspect`` wrote, or a list from its report.
    out : str or path
        A new file that ends in ``.csv``, for a list. Otherwise a new or empty folder, or one with this same export.
    dropped : bool, default=False
        Write all the other rows.
    only : str or path, optional
        A list of ids, to take in place of the rows with ``keep``.
    plus : str or path, optional
        A list of ids, to take as well.
    skip_changed : bool, default=False
        Leave out the files that have changed or gone since they were scored, where otherwise nothing is written.
    **run_options
        ``address``, ``batch_size``, ``precision``, ``encoder_plan``, ``gpus_per_actor``, ``progress`` and
        ``verbose``. docs/commands.md describes them.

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
    options, origin, target = Options(**run_options), locate(run), locate(out)
    lists = [IdList.read(locate(path)) for path in (only, plus) if path is not None]
    with accessing(origin):
        if is_list := origin.name.lower().endswith(".csv") and origin.file():
            lists.append(IdList.read(origin))
    scores = Scores.open(lists[-1].run if is_list else origin)
    choice = Choice.of(scores, only is None and not is_list, lists, dropped)
    counts = (
        _list(choice, target)
        if target.name.lower().endswith(".csv")
        else _images(choice, target, skip_changed, options)
    )
    return ExportSummary(
        out=str(target), of=len(scores), **{"rows": 0, "scans": 0, "changed": 0, "lost": 0} | counts
    )


def _list(choice: Choice, out: Location) -> dict[str, int]:
    """A scan is one row. The list is made on this machine's disk, a part at a time."""
    scans = [choice.among_scans()] if choice.scores.volumes else []
    rows = (
        table.filter(mask & table[VOLUME].is_null().to_numpy() if scans else mask)
        for table, mask in choice.tables(None)
    )
    with tempfile.TemporaryFile() as draft:
        count = write_list(itertools.chain(scans, rows), choice.scores.run, draft)
        with accessing(out):
            if not (there := out.file()):
                out.write(draft)
            elif there.size != draft.tell() or draft.seek(0) or out.read() != draft.read():
                raise InputError(
                    f"{out} is there already, and holds something else. Give a new name, or delete it."
                )
    return {"rows": count - sum(map(len, scans)), "scans": sum(map(len, scans))}


def _stretches(ledger: Ledger) -> Iterator[tuple[Ledger, int, int]]:
    """Each with the numbers of its first row and of the one after its last."""
    load = 1 / _JOB_FILES + ledger.counts / _JOB_ROWS + ledger.table["size"].to_numpy() / _JOB_BYTES
    cuts = np.flatnonzero(np.diff(np.floor(np.cumsum(load) - load), prepend=-1))
    starts = np.append(0, np.cumsum(ledger.counts))
    for first, last in itertools.pairwise([*cuts, len(ledger)]):
        if starts[first] < starts[last]:
            yield ledger[first:last], int(starts[first]), int(starts[last])


def _listed_now(ledger: Ledger) -> Iterator[Files]:
    """The files in the source that gave no row."""
    named = pc.is_in(addresses_of(own.address for own in ledger.locations), ledger.addresses()).to_numpy()
    for place in itertools.compress(ledger.locations, ~named):
        with suppress(InputError), accessing(place):
            files = list_files(place).files
            yield files.where(~files.within(ledger.addresses()))


def _side_suffixes(others: Sequence[Files], ledger: Ledger) -> list[str]:
    counts = Counter[str]()
    for files in others:
        found = pc.extract_regex(
            files.where(~files.ending_in(_DATA)).table["name"], r"\.(?P<suffix>[A-Za-z0-9]+)$"
        )
        for pair in pc.value_counts(pc.struct_field(found, "suffix").drop_null()).to_pylist():
            counts[pair["values"].decode()] += pair["counts"]
    # A file that was named by itself, by a pattern or by a list has a folder that wasn't listed.
    unlisted = ledger.root().rstrip("/") not in {place.address for place in ledger.locations}
    return sorted({*dict(counts.most_common(_SIDE_SUFFIXES)), *SIDECAR_SUFFIXES * unlisted})


def _copy_descriptions(files: Files, out: Location, root: str, of_scans: bool) -> None:
    """The files that speak of a whole set."""
    for file in files.where(files.matching(ABOUT_BIDS.pattern if of_scans else f"/{ABOUT_A_DATASET}$")):
        placed(out, root, file.location).write(file.location.read())
    for file in files.where(files.matching(_METADATA, ignore_case=True)):
        try:
            copy_metadata(file, placed(out, root, file.location))
        except (InputError, Unreadable) as error:
            note(f"{file.location} is not exported: {error}")


def _images(choice: Choice, out: Location, skip_changed: bool, options: Options) -> dict[str, int]:
    scores = choice.scores
    refuse_if_claimed(out)
    with accessing(scores.run):
        ledger, finished = Ledger.read(scores.run).of_images(), (scores.run / FINISHED).file()
    if ledger.counts.sum() != len(scores):
        raise InputError(
            f"The record of {scores.run}'s source doesn't fit its scores. Run that command again."
        )
    listed = None if choice.listed is None else hashlib.sha256(choice.listed.tobytes()).hexdigest()
    identity = {
        "command": "export",
        "run": [scores.run.address, finished and finished.stamp],
        "choice of rows": [choice.with_kept, listed, choice.others],
    }
    folder = RunFolder(out, identity)
    if folder.finished():
        note(f"{out} already holds this very export, so nothing was done again.")
        return folder.counts()

    stretches, root, done = list(_stretches(ledger)), ledger.root(), set[int]()
    others = list(_listed_now(ledger))
    if new := [
        file
        for files in others
        for file in files.where(files.ending_in(_DATA) & ~files.matching(_METADATA, True))[:1]
    ]:
        note(
            f"The source has files that the run didn't score, such as {new[0].location}. They are not exported."
        )
    with ExitStack() as held:
        held.enter_context(folder.claimed())
        out, resumed = folder.location, bool((folder.location / STARTED).file())
        session = Session(options, [scores.parts[0]], held.enter_context(ExitStack()), lambda hardware: None)

        def carry_out(label: str, jobs: Sequence[Job], saved: Location | None) -> list[Any]:
            session.start_over()
            results, cpus = [], session.hardware.cpus
            with progress_bar(label, len(jobs), "jobs", options) as bar:
                for number, result in run_jobs(jobs, saved, cpus):
                    results.append(result)
                    done.add(jobs[number].key)
                    bar.update()
            return results

        checks = [Job(key_of("check", start), functools.partial(changes, own)) for own, start, _ in stretches]
        changed = frozenset(
            itertools.chain(*retry(lambda: carry_out("Checking", checks, None), done.__len__))
        )
        if changed:
            first = printable(min(changed))
            news = f"{len(changed):,} file(s) have changed or gone since they were scored, such as {first}."
            if not skip_changed:
                raise InputError(f"{news} Score the source again, or leave them out with --skip-changed.")
            note(f"{news} They are left out.")

        folder.begin()
        session.shared = [*session.shared, out / STARTED]
        suffixes = _side_suffixes(others, ledger)
        jobs = [
            Job(
                key_of(start, stop),
                Copying(own, start, choice.between(start, stop), out, root, suffixes, changed),
            )
            for own, start, stop in stretches
        ]
        counts = sum(
            map(Counter, retry(lambda: carry_out("Copying", jobs, folder.work / "copying"), done.__len__)),
            Counter[str](),
        )
        for files in others:
            _copy_descriptions(files, out, root, bool(counts["scans"]))
        for file in list(out.files()) if resumed else ():
            if drafted(file.location.address) and not file.location.address.startswith(folder.work.address):
                file.location.remove()
        folder.finish(counts)
    return dict(counts)
