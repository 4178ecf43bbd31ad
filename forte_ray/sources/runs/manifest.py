"""A run's record of the files that its rows came from, in their order. It leads from a score back to its image."""

import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import deserialize, serialize
from forte_ray.errors import InputError
from forte_ray.sources.access import changed_among
from forte_ray.sources.files import Files, joined_addresses
from forte_ray.sources.formats.base import Failure, RowReader
from forte_ray.sources.formats.image_files import ImageFiles
from forte_ray.sources.formats.parquet import ParquetRows
from forte_ray.sources.formats.selected_rows import SelectedRows
from forte_ray.sources.mri.volumes import Volumes
from forte_ray.sources.rows import Partition, Rows
from forte_ray.storage.addresses import locate, scheme_of
from forte_ray.storage.parts import parts_in
from forte_ray.storage.paths import File, LocalPath, Location
from forte_ray.storage.run_folder import SOURCE_MANIFEST

FORMAT_VERSION = 1

_FILE = {"address": pa.large_binary(), "size": pa.int64(), "stamp": pa.large_binary()}
_SCHEMA = pa.schema(
    {
        **_FILE,
        "kind": pa.string(),
        "rows": pa.int64(),
        "offsets": pa.list_(pa.int64()),
        "series": pa.list_(pa.struct(_FILE)),
        "sidecars": pa.list_(pa.struct(_FILE)),
    }
)


class ManifestEntry(NamedTuple):
    """A file, or a DICOM series, with consecutive rows."""

    file: File
    kind: str  # image, archive, table, scan, failure if it couldn't be read, or skipped if it gave no row
    rows: int
    offsets: list[int] | None  # of those rows in the file, if they are not all
    series: list[File]  # a scan's further files
    sidecars: list[File]  # of a scan

    @property
    def files(self) -> list[File]:
        return [self.file, *self.series, *self.sidecars] if self.file.location.address else []


def _stored(file: File) -> dict[str, Any]:
    return {
        "address": file.location.address.encode(errors="surrogatepass"),
        "size": file.size,
        "stamp": file.etag,
    }


def _table(reader: RowReader, count: int) -> pa.Table:
    if isinstance(reader, ImageFiles) and isinstance(files := reader.files, Files):
        columns = [
            files.addresses(),
            *files.table.columns[1:],
            pa.repeat("image", count),
            pa.repeat(1, count),
        ]
        return pa.table([*columns, *(pa.nulls(count, kind) for kind in _SCHEMA.types[5:])], _SCHEMA)
    if isinstance(reader, ImageFiles):
        rows = [_stored(entry.file) | {"kind": "image", "rows": 1} for entry in reader.files]  # type: ignore[union-attr]
        return pa.Table.from_pylist(rows, _SCHEMA)
    row: dict[str, Any] = {"rows": count}
    if isinstance(reader, SelectedRows):
        row["offsets"], reader = reader.offsets, reader.whole
    if isinstance(reader, Volumes):
        first, *series = map(_stored, reader.files)
        sidecars = [_stored(file) for entry in reader.entries for file in entry.sidecars]
        row |= {**first, "kind": "scan", "series": series, "sidecars": sidecars}
    elif isinstance(reader, Failure):
        row |= _stored(reader.file or File(LocalPath(""), 0, "")) | {"kind": "failure"}
    else:
        row |= _stored(reader.file) | {"kind": "table" if isinstance(reader, ParquetRows) else "archive"}  # type: ignore[attr-defined]
    return pa.Table.from_pylist([row], _SCHEMA)


@dataclass(frozen=True)
class SourceManifest:
    """The files that a run's rows came from, each with its number of rows."""

    table: pa.Table
    locations: Sequence[Location]  # as the user gave them
    image_column: str | None
    image_root: str | None

    @classmethod
    def of(cls, rows: Rows, ends: Mapping[int, int]) -> Self:
        """Record the files of these rows. ``ends`` has the counts that only reading could tell."""

        def count(reader: RowReader) -> int:
            if reader.count is not None:
                return reader.count
            return max(0, int(Partition(0, [reader], rows.schema).units(ends)[0, 1]))

        source = rows.source
        places = (
            list(map(locate, source.made_from["source"]))
            if source.holds_images and source.made_from
            else None
        )
        skipped = [_stored(file) | {"kind": "skipped", "rows": 0} for file in rows.without_rows]
        tables = [_table(reader, count(reader)) for reader in rows.readers]
        return cls(
            pa.concat_tables([*tables, pa.Table.from_pylist(skipped, _SCHEMA)]),
            places or source.locations,
            source.image_column,
            source.image_root.address if source.image_root else None,
        )

    def write(self, run: Location) -> None:
        about = {
            "format_version": FORMAT_VERSION,
            "locations": [place.address for place in self.locations],
            "image_column": self.image_column,
            "image_root": self.image_root,
        }
        table = self.table.combine_chunks().replace_schema_metadata({"forte_ray": json.dumps(about)})
        (run / SOURCE_MANIFEST).write(serialize(table, "zstd").to_pybytes())

    @classmethod
    def read(cls, run: Location) -> Self:
        if not (run / SOURCE_MANIFEST).file():
            raise InputError(
                f"{run} has no record of its source's files, since an earlier release wrote it. Run that command "
                "again into a new folder. `export` can still write its rows to a .csv list."
            )
        try:
            table = deserialize((run / SOURCE_MANIFEST).read())
            about = json.loads(table.schema.metadata[b"forte_ray"])
            if about["format_version"] == FORMAT_VERSION:
                places = list(map(locate, about["locations"]))
                return cls(
                    table.replace_schema_metadata().cast(_SCHEMA),
                    places,
                    about["image_column"],
                    about["image_root"],
                )
        except (pa.ArrowException, ValueError, KeyError, TypeError):
            raise InputError(f"{run / SOURCE_MANIFEST} is damaged. Restore it from a copy.") from None
        raise InputError(f"{run} was written by a later release. Upgrade forte-ray.")

    def __reduce__(self) -> tuple[Any, ...]:
        """Serialize only these rows. Pickled as it is, a slice would carry the whole table."""
        data = serialize(self.table, "zstd").to_pybytes()
        return _restored, (data, self.locations, self.image_column, self.image_root)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, which: slice | np.ndarray) -> Self:
        return replace(self, table=self.table[which] if isinstance(which, slice) else self.table.take(which))

    @functools.cached_property
    def _stores(self) -> dict[str, Location]:
        """A location in each store, by its scheme. The driver's endpoint travels with it."""
        return {scheme_of(place.address): place for place in self.locations}

    def location_of(self, address: str) -> Location:
        scheme = scheme_of(address)
        return (self._stores.get(scheme) or locate(address)).at(address) if scheme else LocalPath(address)

    def __iter__(self) -> Iterator[ManifestEntry]:
        def file(row: dict[str, Any]) -> File:
            address = row["address"].decode(errors="surrogatepass")
            return File(self.location_of(address), row["size"], row["stamp"].decode())

        for row in (row for batch in self.table.to_batches(4096) for row in batch.to_pylist()):
            series, sidecars = (list(map(file, row[name] or ())) for name in ("series", "sidecars"))
            yield ManifestEntry(file(row), row["kind"], row["rows"], row["offsets"], series, sidecars)

    @property
    def counts(self) -> np.ndarray:
        return self.table["rows"].to_numpy()

    def of_kind(self, kind: str) -> np.ndarray:
        return pc.equal(self.table["kind"], kind).to_numpy()

    def addresses(self) -> pa.ChunkedArray:
        """Return the addresses of all its files, as bytes."""
        further = (
            pc.struct_field(pc.list_flatten(self.table[name]), "address") for name in ("series", "sidecars")
        )
        first = self.table["address"].filter(pc.not_equal(self.table["address"], b""))
        return joined_addresses([first, *further])

    def count_among(self, rows: np.ndarray) -> np.ndarray:
        """Return for each entry how many of its rows are in a mask of all rows."""
        counts = np.zeros(len(self), np.int64)
        starts = np.cumsum(self.counts) - self.counts
        counts[self.counts > 0] = np.add.reduceat(rows, starts[self.counts > 0], dtype=np.int64)
        return counts

    def are_unchanged(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of those of some rows whose files are still as they were."""
        places, of_rows = np.unique(
            np.searchsorted(np.cumsum(self.counts), rows, "right"), return_inverse=True
        )
        entries = list(self[places])
        changed = set(changed_among([file for entry in entries for file in entry.files]))
        return np.array([changed.isdisjoint(entry.files) for entry in entries], bool)[of_rows]

    def root(self) -> str:
        """Return the folder that was read, or else one that holds all the files, with its last slash."""
        ends = pc.min_max(self.addresses()).as_py().values()
        shared = os.path.commonprefix([(end or b"").decode(errors="surrogatepass") for end in ends])  # noqa: RUF071
        folders = (f"{place.address}/" for place in self.locations)
        return next(
            (folder for folder in folders if shared.startswith(folder)), shared[: shared.rfind("/") + 1]
        )

    def of_images(self) -> Self:
        """Return the manifest of the images, if the rows are those of whole folders that `embed` wrote. Otherwise
        itself.
        """
        if not self.of_kind("table").all() or self.table["offsets"].null_count < len(self):
            return self
        folders = dict.fromkeys(entry.file.location.parent for entry in self)
        if not all((folder / SOURCE_MANIFEST).file() for folder in folders):
            return self
        if [entry.file for entry in self] != [
            file for folder in folders for file in parts_in(folder).values()
        ]:
            raise InputError(
                f"The run read only a part of {next(iter(folders))}, or that has changed since, so its images can't "
                "be traced. Write a .csv list, or run the command on the whole folder."
            )
        manifests = [self.read(folder) for folder in folders]
        table = pa.concat_tables(manifest.table for manifest in manifests)
        places = [place for manifest in manifests for place in manifest.locations]
        return replace(manifests[0], table=table, locations=places)


def _restored(data: bytes, *about: Any) -> SourceManifest:
    return SourceManifest(deserialize(data), *about)
