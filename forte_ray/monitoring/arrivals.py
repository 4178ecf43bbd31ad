"""Which files each of a monitor's audits has taken. The record lies in the history's folder.

A batch is claimed before it is audited and closed afterwards, so a monitor that is cut off goes on with the same files.
"""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from forte_ray.errors import InputError
from forte_ray.storage.digests import digests_of
from forte_ray.storage.paths import File, Location

FORMAT_VERSION = b"1"

_HASH = np.dtype("V16")  # of a file's key


def key_of_file(file: File) -> str:
    """Return what a file is known by. One that is written again is a new arrival."""
    return f"{file.location}\t{file.size}\t{file.etag}"


@dataclass(frozen=True)
class Claim:
    file: Location
    keys: frozenset[str]
    audits_before: int  # in the history

    @property
    def name(self) -> str:
        return self.file.name.removesuffix(".parquet")

    @property
    def marker(self) -> Location:
        return self.file.parent / f"{self.name}.done"

    def close(self) -> None:
        self.marker.write(b"")

    @classmethod
    def read(cls, file: Location) -> Self:
        data = file.read()
        try:
            table = pq.read_table(pa.BufferReader(data), page_checksum_verification=True)
            about = table.schema.metadata
            if about[b"format_version"] == FORMAT_VERSION:
                return cls(file, frozenset(table["file"].to_pylist()), int(about[b"audits_before"]))
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            raise InputError(f"{file} is damaged. Restore it from a copy, or start a new history.") from None
        raise InputError(f"{file} was written by a later release. Upgrade forte-ray.")


def _hashes(keys: Iterable[str]) -> np.ndarray:
    return np.fromiter((xxhash.xxh3_128_digest(key.encode()) for key in keys), _HASH)


def _digest(claim: Location) -> bytes:
    return _hashes(sorted(Claim.read(claim).keys)).tobytes()


def _as_arrow(hashes: bytes | np.ndarray) -> pa.Array:
    data = pa.py_buffer(hashes)
    return pa.Array.from_buffers(pa.binary(_HASH.itemsize), data.size // _HASH.itemsize, [None, data])


@dataclass(frozen=True)
class Arrivals:
    history: Location

    def _claims(self) -> tuple[list[File], set[str]]:
        """Return the claims in their order, and the names of the markers."""
        files = {file.location.name: file for file in (self.history / "arrivals").files()}
        claims = sorted(name for name in files if re.fullmatch(r"\d+\.parquet", name))
        return [files[name] for name in claims], files.keys() - claims

    def unfinished(self) -> Claim | None:
        claims, markers = self._claims()
        left = (file for file, _, _ in claims if file.name.replace(".parquet", ".done") not in markers)
        return next(map(Claim.read, left), None)

    def claim(self, files: Callable[[], Iterable[File]], audits_before: int) -> Claim | None:
        """Claim the files that no batch has had, if any. Of two monitors that try at once, one gets
        ``FileExistsError``.
        """
        earlier = self._claims()[0]
        taken = _as_arrow(b"".join(digests_of(earlier, _digest, self.history / "cache/arrivals")))
        listed = _as_arrow(_hashes(map(key_of_file, files())))
        still_there = taken.filter(pc.is_in(taken, listed))  # most taken files may be long gone
        is_taken = pc.is_in(listed, still_there)
        keys = set(map(key_of_file, itertools.compress(files(), ~is_taken.to_numpy(zero_copy_only=False))))
        if not keys:
            return None
        number = int(earlier[-1].location.name.partition(".")[0]) + 1 if earlier else 1
        about = {"format_version": FORMAT_VERSION, "audits_before": str(audits_before)}
        buffer = pa.BufferOutputStream()
        file = self.history / f"arrivals/{number:06d}.parquet"
        table = pa.table({"file": sorted(keys)}, metadata=about)
        pq.write_table(table, buffer, compression="zstd", write_page_checksum=True)
        file.create(buffer.getvalue().to_pybytes())
        return Claim(file, frozenset(keys), audits_before)
