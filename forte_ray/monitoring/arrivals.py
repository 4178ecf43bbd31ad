"""Which files each of a monitor's audits has taken. The record lies in the history's folder.

A batch is claimed before it is audited and closed afterwards, so a monitor that is cut off goes on with the same files.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.errors import InputError
from forte_ray.storage.paths import File, Location

FORMAT_VERSION = b"1"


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


@dataclass(frozen=True)
class Arrivals:
    history: Location

    def _names(self) -> list[str]:
        return sorted(file.location.name for file in (self.history / "arrivals").files())

    def _claims(self, names: Sequence[str]) -> list[Location]:
        return [self.history / f"arrivals/{name}" for name in names if re.fullmatch(r"\d+\.parquet", name)]

    def unfinished(self) -> Claim | None:
        names = self._names()
        known = set(names)
        left = (file for file in self._claims(names) if file.name.replace(".parquet", ".done") not in known)
        return next(map(Claim.read, left), None)

    def claim(self, files: Iterable[File], audits_before: int) -> Claim | None:
        """Claim the files that no batch has had, if any. Of two monitors that try at once, one gets
        ``FileExistsError``.
        """
        earlier = self._claims(self._names())
        keys = set(map(key_of_file, files))
        for file in earlier:
            keys -= Claim.read(file).keys
        if not keys:
            return None
        number = int(earlier[-1].name.partition(".")[0]) + 1 if earlier else 1
        about = {"format_version": FORMAT_VERSION, "audits_before": str(audits_before)}
        buffer = pa.BufferOutputStream()
        file = self.history / f"arrivals/{number:06d}.parquet"
        table = pa.table({"file": sorted(keys)}, metadata=about)
        pq.write_table(table, buffer, compression="zstd", write_page_checksum=True)
        file.create(buffer.getvalue().to_pybytes())
        return Claim(file, frozenset(keys), audits_before)
