"""Millions of files in one Arrow table, at well under a hundred bytes each."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from forte_ray.columns import deserialize, serialize
from forte_ray.storage.paths import File, Listed, Location

_SCHEMA = pa.schema({"name": pa.large_binary(), "size": pa.int64(), "etag": pa.large_binary()})
_AT_ONCE = 8192
POOL = pa.system_memory_pool()  # Arrow's own would keep what sorting and filtering have freed


def _encoded(text: str) -> bytes:
    """Return a name as bytes that sort as its text does. A name on disk may hold any bytes."""
    return text.encode(errors="surrogatepass")


def addresses_of(texts: Iterable[str]) -> pa.ChunkedArray:
    return pa.chunked_array([list(map(_encoded, texts))], pa.large_binary())


def joined_addresses(parts: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.large_binary())


def texts_of(addresses: pa.Array | pa.ChunkedArray) -> Iterator[str]:
    """Undo ``addresses_of``, a few at a time."""
    for start in range(0, len(addresses), _AT_ONCE):
        yield from (
            name.decode(errors="surrogatepass") for name in addresses[start : start + _AT_ONCE].to_pylist()
        )


def _batch(listing: Sequence[Listed], skip: int) -> pa.RecordBatch:
    names, sizes, etags = zip(*listing, strict=True)
    columns = [_encoded(name[skip:]) for name in names], sizes, list(map(str.encode, etags))
    arrays = [
        pa.array(column, kind, memory_pool=POOL) for column, kind in zip(columns, _SCHEMA.types, strict=True)
    ]
    return pa.record_batch(arrays, _SCHEMA)


@dataclass(frozen=True)
class Files:
    """Files in the order of their addresses, unless they come from ``in_order``."""

    root: Location  # every address starts with its address, and the table holds the rest
    table: pa.Table

    @classmethod
    def of(cls, root: Location, listing: Iterable[Listed]) -> Self:
        batches = []
        listing = iter(listing)
        skip = len(root.address)
        while listed := list(itertools.islice(listing, _AT_ONCE)):
            batches.append(_batch(listed, skip))
        unsorted = pa.Table.from_batches(batches, _SCHEMA).columns
        del batches
        order = pc.sort_indices(unsorted[0], memory_pool=POOL)
        arrays = []
        while unsorted:  # one copy of one column at a time
            column = unsorted.pop(0).combine_chunks(POOL)
            POOL.release_unused()
            arrays.append(pc.take(column, order, memory_pool=POOL))
        del column, order
        POOL.release_unused()
        return cls(root, pa.table(arrays, _SCHEMA))

    @classmethod
    def in_order(cls, files: Sequence[File]) -> Self:
        """Pack a few files of one storage as they come."""
        listing = [(file.location.address, file.size, file.etag) for file in files]
        shared = os.path.commonprefix([address for address, _, _ in listing])  # noqa: RUF071
        shared = shared[: shared.rfind("/") + 1]  # so that each file keeps its whole name
        return cls(files[0].location.at(shared), pa.Table.from_batches([_batch(listing, len(shared))]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Serialize only these rows. Pickled as it is, a slice would carry the whole table."""
        return _restored, (self.root, serialize(self.table, "zstd").to_pybytes())

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, part: slice) -> Self:
        return replace(self, table=self.table[part])

    def __iter__(self) -> Iterator[File]:
        return (File(self.root.at(address), size, etag) for address, size, etag in self.listing())

    def listing(self) -> Iterator[Listed]:
        for batch in self.table.to_batches(_AT_ONCE):
            for name, size, etag in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                yield self.root.address + name.decode(errors="surrogatepass"), size, etag.decode()

    def where(self, mask: np.ndarray) -> Self:
        return self if mask.all() else replace(self, table=pc.filter(self.table, mask, memory_pool=POOL))

    def matching(self, pattern: str, ignore_case: bool = False) -> np.ndarray:
        """Return a mask of the files whose address, after the root's, has a match for a regular expression."""
        matches = pc.match_substring_regex(self.table["name"], pattern, ignore_case=ignore_case)
        return matches.to_numpy(zero_copy_only=False).astype(bool)

    def ending_in(self, suffixes: Iterable[str]) -> np.ndarray:
        return self.matching(f"({'|'.join(suffixes)})$".replace(".", r"\."), ignore_case=True)

    def addresses(self, without: str | None = None) -> pa.ChunkedArray:
        """Return the addresses as bytes, less what the regular expression ``without`` matches."""
        root, nothing = (pa.scalar(_encoded(text), pa.large_binary()) for text in (self.root.address, ""))
        full = pc.binary_join_element_wise(root, self.table["name"], nothing)
        return pc.replace_substring_regex(full, without, "") if without else full

    def within(self, others: pa.ChunkedArray | Iterable[str], without: str | None = None) -> np.ndarray:
        """Return a mask of the files whose ``addresses`` are among ``others``."""
        if not isinstance(others, pa.ChunkedArray):
            others = addresses_of(others)
        if not len(others) or not len(self):
            return np.zeros(len(self), bool)
        return pc.is_in(self.addresses(without), others).to_numpy(zero_copy_only=False)

    def version(self) -> int:
        """Return a number that changes with any address, size or etag."""
        sizes = self.table["size"].cast(pa.large_string()).cast(pa.large_binary())
        nul = pa.scalar(b"\0", pa.large_binary())
        lines = pc.binary_join_element_wise(self.table["name"], sizes, self.table["etag"], nul)
        return xxhash.xxh3_64_intdigest(b"\0".join([_encoded(self.root.address), *lines.to_pylist()]))

    def place_of(self, address: str) -> int:
        """Return how many of the files come before this address."""
        low = 0
        high = len(self)
        while low < high:
            middle = (low + high) // 2
            before = next(self[middle : middle + 1].listing())[0] < address
            low, high = (middle + 1, high) if before else (low, middle)
        return low

    def below(self, folder: str) -> slice:
        """Return the places of the files in the folder with this address, at any depth."""
        return slice(self.place_of(f"{folder}/"), self.place_of(f"{folder}0"))  # 0 follows /


def _restored(root: Location, data: bytes) -> Files:
    return Files(root, deserialize(data))
