"""Find the rows of a batch whose pictures an earlier audit of its history has had.

Hashes decide what is left out of the evidence. A repeat is dropped by the rule of ``dedup.dropping``, with a kept row
of an earlier batch as its stand-in, and only while that can be read or has been exported.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from forte_ray.annotations.originals import Asked, Original, Originals
from forte_ray.auditing.memory import BATCH, Batch, Memory
from forte_ray.cleaning.fates import DropRule
from forte_ray.cleaning.phases import phase
from forte_ray.cleaning.shortlist import FILED_AS
from forte_ray.cleaning.units import EARLIER_ID, IS_SEEN, firsts
from forte_ray.columns import ID, ROW, are_parts, usable
from forte_ray.dedup.clusters import COPY, PERCEPTUAL_HASH, QUALITY, alike_pairs
from forte_ray.dedup.dropping import Entry, Identicals, fates_among
from forte_ray.errors import InputError, Unreadable
from forte_ray.executor import BlobStore, Blocks, Executor
from forte_ray.pages import Pages
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.sources.runs.scored_runs import ScoredRun
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, thread_map

_KEYS = [ROW, ID, COPY, PERCEPTUAL_HASH, FILED_AS]
_RESULTS = pa.schema({ROW: pa.int64(), EARLIER_ID: pa.string(), IS_SEEN: pa.bool_()})
_ROWS_AT_ONCE = 1 << 15  # of the batch, that a task looks for in a part of the memory
_PROVED_AT_ONCE = 2000
Match = dict[str, Any]  # a row of the batch, with the earlier row's values under "earlier"


def remembered(table: pa.Table) -> np.ndarray:
    """Return a mask of the rows that a history remembers. Those are the whole pictures."""
    return usable(table) & ~are_parts(table)


def key_of_contents(rows: pa.Table) -> str:
    """Return a key that is equal for two audits of the same pictures under the same ids."""
    rows = rows.sort_by([(ID, "ascending"), (COPY, "ascending")])
    names = "\0".join(rows[ID].to_pylist()).encode()
    return xxhash.xxh3_64_hexdigest(names + rows[COPY].to_numpy().tobytes())


@dataclass(frozen=True)
class Stream:
    """An audit's place in a history."""

    memory: Memory
    run: Location

    def repeats(
        self, executor: Executor, filed: Blocks, near: bool, rule: DropRule
    ) -> tuple[Pages, Batch | None]:
        """Return _RESULTS for the repeats among scored rows, and where those rows are to be remembered, if anywhere."""
        rows = pa.concat_tables(
            filed.map_reduce(lambda table: [table.select(_KEYS).filter(remembered(table))])
        )
        earlier, own = self.memory.before(key_of_contents(rows), self.run)

        def decided() -> Blocks | None:
            if not len(rows) or not (readers := self.memory.readers(earlier)):
                return None
            store = executor.blob_store("Asked")
            starts = range(0, len(rows), _ROWS_AT_ONCE)
            for start in starts:
                store[start] = rows[start : start + _ROWS_AT_ONCE]
            jobs = [
                functools.partial(_matches, store, start, read, near) for start in starts for read in readers
            ]
            matches = _best(pa.concat_tables(executor.made_by(jobs).map_reduce(lambda table: [table])))
            if not len(matches):
                return None
            batches = {batch.folder.name: batch for batch in earlier}
            deciding = functools.partial(_decided, self.memory, batches, rule.ignore_labels)
            return executor.made_by(
                [functools.partial(deciding, *share) for share in _shares(matches, rows, rule)]
            )

        return phase(executor, "Seen", decided, in_order=True), own


def _matches(store: BlobStore, start: int, read: Callable[[], pa.Table], near: bool) -> pa.Table:
    rows, earlier = store[start], read()
    here, there = alike_pairs(rows, earlier, near)
    earlier = earlier.drop_columns(PERCEPTUAL_HASH).take(there)
    return _best(
        rows.drop_columns(PERCEPTUAL_HASH).take(here).append_column("earlier", earlier.to_struct_array())
    )


def _best(matches: pa.Table) -> pa.Table:
    """Leave one match for each row: a kept row before others, and then an exact copy, the best file, and the latest."""
    earlier = functools.partial(pc.struct_field, matches["earlier"])
    merits = {"kept": earlier("kept"), "exact": pc.equal(earlier(COPY), matches[COPY])}
    merits |= {name: earlier(name) for name in (QUALITY, BATCH, ROW)}
    order = pc.sort_indices(pa.table(merits), [(name, "descending") for name in merits]).to_numpy()
    is_best = firsts(np.ones(len(order), bool), np.argsort(order), matches[ROW].to_numpy())
    return matches.filter(is_best).sort_by(ROW)


def _shares(matches: pa.Table, rows: pa.Table, rule: DropRule) -> Iterator[tuple[pa.Table, Originals | None]]:
    """Yield the matches of each task, with the part of the batch's source that holds their files."""
    tasks = len(matches) // _PROVED_AT_ONCE + 1
    if not isinstance(rule.originals, Originals):
        yield matches, None
        return
    numbers = matches[ROW].to_numpy()
    originals = rule.originals.knowing_labels(
        lambda: dict(zip(numbers.tolist(), matches[ID].to_pylist(), strict=True)),
        lambda: _all_ids(rows, rule.originals.stop if rule.originals else 0),
    )
    for share in originals.shares(tasks):
        if len(own := matches.filter((share.start <= numbers) & (numbers < share.stop))):
            yield own.combine_chunks(), share


def _all_ids(rows: pa.Table, count: int) -> list[str]:
    ids = np.full(count, "", object)
    ids[rows[ROW].to_numpy()] = rows[ID].to_pylist()
    return ids.tolist()


def _decided(
    memory: Memory,
    batches: Mapping[str, Batch],
    ignore_labels: bool,
    table: pa.Table,
    originals: Originals | None,
) -> pa.Table:
    matches = table.to_pylist()
    candidates = [match for match in matches if match["earlier"]["kept"]]
    asked = [Asked(match[ROW], match[ID], match[COPY] != match["earlier"][COPY]) for match in candidates]
    for match, original in zip(
        candidates, originals.read(asked) if originals else itertools.repeat(Original()), strict=False
    ):
        match["original"] = Original(original.file) if ignore_labels else original

    def decide(name: str) -> None:
        of_batch = [match for match in candidates if match["earlier"][BATCH] == name]
        stand_ins = _stand_ins(batches[name], memory.export_of(batches[name]), of_batch)
        for match in of_batch:
            stand_in = stand_ins.get(match["earlier"][ROW])
            match[IS_SEEN] = stand_in is not None and _stands_in(stand_in, match, ignore_labels)

    thread_map(decide, {match["earlier"][BATCH] for match in candidates})
    results = [{IS_SEEN: False, **match, EARLIER_ID: match["earlier"][ID]} for match in matches]
    return pa.Table.from_pylist(results, _RESULTS)


def _stands_in(stand_in: Original, match: Match, ignore_labels: bool) -> bool:
    """A batch with only one folder has no classes, and nothing is lost with a file of which nothing is said."""
    earlier, own = match["earlier"], match["original"]
    compares_classes = earlier[FILED_AS] and match[FILED_AS] and not ignore_labels
    old, new = (
        Entry(
            row[ID],
            None,
            (compares_classes and row[FILED_AS], own.said.digests and original.said.digests),
            True,
        )
        for row, original in ((earlier, stand_in), (match, own))
    )
    if earlier[COPY] == match[COPY]:
        pictures = [Identicals(0, [old, new])]
    else:
        pictures = [Identicals(0, [old], stand_in.file), Identicals(0, [new], own.file)]
    fate = fates_among(pictures, {}, drop_crops=False).get(id(new))
    return bool(fate and fate.kind == "copy")


def _stand_ins(
    batch: Batch, export: Mapping[str, Any] | None, matches: Sequence[Match]
) -> dict[int, Original]:
    """Return, by their numbers, those of an earlier batch's rows that can still be read or have been exported."""
    with_files = {match["earlier"][ROW] for match in matches if match["original"].file}
    ids = dict(sorted((match["earlier"][ROW], match["earlier"][ID]) for match in matches))
    asked = [Asked(row, name, row in with_files) for row, name in ids.items()]
    found = {}
    if export:
        gone = set(export["gone"])
        found = {one.row: _exported(one, export) for one in asked if one.id not in gone}
    if run := batch.run():
        with suppress(InputError):
            found |= _still_there(run, asked, any(match["original"].said.digests for match in matches))
    return found


def _exported(one: Asked, export: Mapping[str, Any]) -> Original:
    if one.with_file and one.id.startswith(export["root"]):
        with suppress(Unreadable):
            (file,) = look_up([locate(export["folder"]) / one.id.removeprefix(export["root"])])
            return Original(read_file(file))
    return Original()


def _still_there(run: Location, asked: Sequence[Asked], with_statements: bool) -> dict[int, Original]:
    manifest = SourceManifest.read(run).of_images()
    asked = list(itertools.compress(asked, manifest.are_unchanged(np.array([one.row for one in asked]))))
    originals = Originals(manifest, run, gives_files=True, gives_statements=with_statements)
    if with_statements:
        originals = originals.knowing_labels(
            lambda: {one.row: one.id for one in asked},
            lambda: [name for table in ScoredRun.open(run).tables() for name in table[ID].to_pylist()],
        )
    return dict(zip((one.row for one in asked), originals.read(asked), strict=True))
