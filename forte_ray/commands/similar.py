"""``forte-ray similar``."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ERROR, ID
from forte_ray.commands.common.streams import runs_at
from forte_ray.encoders.compute import Compute
from forte_ray.encoders.feeding import embed_images
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.engine.jobs import run_jobs
from forte_ray.engine.session import Session
from forte_ray.errors import InputError
from forte_ray.exporting.lists import write_lists
from forte_ray.exporting.picking import directions_in, directions_of, embeddings_of_run, nearest_rows
from forte_ray.notes import Warned, note, with_warnings
from forte_ray.options.commands import SimilarOptions
from forte_ray.options.signatures import takes
from forte_ray.sources.in_memory.rows import image_rows
from forte_ray.sources.open_source import addresses
from forte_ray.sources.plan_reads import Job
from forte_ray.sources.rows import Rows
from forte_ray.sources.runs.id_lists import PICKED, ROW_NUMBER, RUN
from forte_ray.sources.runs.scored_runs import ScoredRun
from forte_ray.storage.addresses import locate

_PARTITION_ROWS, _PARTITIONS_IN_A_JOB = 16_384, 16
_ROWS_LIKE_AN_IMAGE = 1000  # comparing so many takes about as long as scoring one


@dataclass(frozen=True)
class SimilarSummary(Warned):
    """What `similar` has listed."""

    out: str
    of: int  # rows that were compared
    rows: pa.Table  # of the list, the nearest first

    def __str__(self) -> str:
        nearest = "".join(f"\n{row['distance']:.3f}  {row[ID]}" for row in self.rows[:10].to_pylist())
        return f"{self.out} has the {len(self.rows):,} nearest of {self.of:,} rows, by cosine distance:\n{nearest}"


@takes(SimilarOptions)
@with_warnings
@retry_storage
def similar(options: SimilarOptions) -> SimilarSummary:
    """List the images of ``run`` that are most like those in ``to``.

    Returns
    -------
    SimilarSummary
        The listed rows, with their distances.

    Raises
    ------
    InputError
        If a run has no embeddings, or an image is neither among its ids nor a file that can be embedded.
    """
    names = list(map(str, options.to if isinstance(options.to, list) else [options.to]))
    runs = _searchable(options)
    queries = np.vstack([_query(name, runs, options) for name in names])
    jobs, owners = list[Job](), list[int]()
    for place, (_, rows) in enumerate(runs):
        partitions = rows.partitions(_PARTITION_ROWS)
        for start in range(0, len(partitions), _PARTITIONS_IN_A_JOB):
            some = partitions[start : start + _PARTITIONS_IN_A_JOB]
            search = functools.partial(nearest_rows, some, rows.source.widths, queries, options.count)
            jobs.append(Job(len(jobs), search))
            owners.append(place)
    total = sum(len(scores) for scores, _ in runs)
    session, done = Session(options, [runs[0][0].parts[0]]), set[int]()

    def attempt() -> list[list[list[float]]]:
        session.expect(total // _ROWS_LIKE_AN_IMAGE)
        return run_jobs("Comparing", jobs, None, session.start(), options, done)

    with session.held:
        results = session.carry_out(attempt, done.__len__)
    found = sorted(
        (distance, owner, row, query)
        for owner, rows in zip(owners, results, strict=True)
        for distance, row, query in rows
    )
    table = _described(found[: options.count], [scores for scores, _ in runs], names)
    write_lists([table], locate(options.out))
    return SimilarSummary(str(locate(options.out)), total, table)


def _searchable(options: SimilarOptions) -> list[tuple[ScoredRun, Rows]]:
    """Return each run with its embeddings. A history's audits that have lost theirs are passed over."""
    runs, problems = [], []
    for folder, batch in runs_at(addresses(options.run)):
        try:
            if not folder:
                raise InputError("The folder of an audit of this history has gone.")
            runs.append((scores := ScoredRun.open(folder), embeddings_of_run(scores)))
        except InputError as error:
            if not batch:
                raise
            problems.append(error)
    if not runs:
        raise problems[0]
    if problems:
        note(
            "memory_incomplete",
            f"{len(problems):,} audit(s) have no embeddings any more, and are not searched.",
        )
    first = runs[0][1].source
    for scores, rows in runs:
        specs = rows.source.record.specs
        differs = any(spec.difference(specs.get(name, spec)) for name, spec in first.record.specs.items())
        if differs or list(rows.source.widths.items()) != list(first.widths.items()):
            raise InputError(
                f"{scores.run} is embedded otherwise than {runs[0][0].run}. Search each by itself."
            )
    return runs


def _query(name: str, runs: Sequence[tuple[ScoredRun, Rows]], options: SimilarOptions) -> np.ndarray:
    """Return the direction of the first row with this id, or else of the file at this address."""
    ids = pa.array([name, str(locate(name))])
    for scores, rows in runs:
        for table, start in zip(scores.tables(), scores.starts, strict=False):
            is_named = pc.and_(pc.is_in(table[ID], ids), table[ERROR].is_null())
            if len(places := np.flatnonzero(is_named)) and len(
                found := directions_of(rows, start + places[:1])[1]
            ):
                return found
    source = runs[0][1].source
    if not locate(name).file():
        raise InputError(
            f"{name} is no file, and no scored row has that id. Give an id as the scores have it."
        )
    if source.record.specs.keys() != source.widths.keys():
        raise InputError(
            f"{name} can't be embedded like this run's rows, which don't record how they were. Give an id."
        )
    specs = [spec.content_only() for spec in source.record.specs.values()]
    embedder = Compute(False, None, options.precision, None).embedder(specs, follows_model=True)
    table = embed_images(image_rows([name], decoder=specs[0].decoder), embedder, ())
    if not len(found := directions_in(table, source.widths)[1]):
        raise InputError(f"Can't use {name}: {table[ERROR][0]}.")
    return found[len(found) // 2 :][:1]  # of a scan, the middle slice


def _described(
    found: Sequence[tuple[float, int, float, float]], runs: Sequence[ScoredRun], names: Sequence[str]
) -> pa.Table:
    @functools.cache
    def part(owner: int, first: int) -> pa.Table:
        return next(runs[owner].between(first, first + 1).tables(["reason"]))

    rows = []
    for distance, owner, number, query in found:
        scores, row = runs[owner], int(number)
        first = int(scores.between(row, row + 1).starts[0])
        (about,) = part(owner, first)[row - first :][:1].to_pylist()
        rows.append(
            {
                ID: about[ID],
                "distance": round(distance, 6),
                "similar_to": names[int(query)],
                **{name: about.get(name) for name in ("keep", "reason")},
                PICKED: True,
                ROW_NUMBER: row,
                RUN: str(scores.run),
            }
        )
    return pa.Table.from_pylist(rows)
