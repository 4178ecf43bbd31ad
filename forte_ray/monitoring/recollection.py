"""Give a history that an earlier release began its memory, from what its audits have stored."""

import itertools
from collections.abc import Iterable

import pyarrow as pa

from forte_ray.auditing.memory import Memory, key_of_run
from forte_ray.auditing.repeats import key_of_contents, remembered
from forte_ray.cleaning.shortlist import FILED_AS
from forte_ray.cleaning.units import with_keys
from forte_ray.columns import ID, ROW, with_columns
from forte_ray.detection.space import Space
from forte_ray.notes import note
from forte_ray.sources.runs.embedded_rows import embedded_rows
from forte_ray.sources.runs.scored_runs import ScoredRun, record_in
from forte_ray.storage.paths import Location
from forte_ray.storage.run_folder import FINISHED


def recollect(history: Location, folders: Iterable[Location] = ()) -> Memory:
    """Return a history's memory. The first call looks for its audits, in its own `reports` and in these folders."""
    memory = Memory(history)
    if (done := memory.folder / "_recollected").file():
        return memory
    known = {batch.run_key for batch in memory.batches()}
    files = itertools.chain(*(folder.files() for folder in {history / "reports", *folders}))
    runs = {file.location.parent for file in files if file.location.name == "audit.json"}
    lacking = 0
    for run in sorted(runs, key=lambda run: run.name):
        is_ours = run.parent == history / "reports" or record_in(run).get("history") == history.address
        if is_ours and record_in(run) and (run / FINISHED).file() and key_of_run(run) not in known:
            lacking += not _remember(memory, ScoredRun.open(run))
    if lacking:
        note(
            "memory_incomplete",
            f"{lacking:,} earlier audit(s) have no embeddings any more, so their pictures are not remembered.",
        )
    done.write(b"")
    return memory


def _remember(memory: Memory, scores: ScoredRun) -> bool:
    """Return whether the run's pictures could be remembered. Its place in the stream is, in any case."""
    if not (rows := embedded_rows(scores)):
        _, batch = memory.before(key_of_run(scores.run), scores.run)
    else:
        space = Space(rows.source.widths, unit_length=False)
        keys = pa.concat_tables(
            with_keys(table, space, None, None).filter(remembered(table)) for table in rows.take()
        )
        scored = pa.concat_tables(table.select([ID, "keep"]) for table in scores.tables()).take(keys[ROW])
        keys = with_columns(keys, {ID: scored[ID], FILED_AS: pa.nulls(len(keys), pa.string())})
        _, batch = memory.before(key_of_contents(keys), scores.run)
        if batch:
            batch.write(keys, scored["keep"])
    if batch:
        batch.close(scores.run)
    return bool(rows)
