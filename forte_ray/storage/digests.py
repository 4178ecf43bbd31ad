"""One file that holds what is needed of many, so that a long series takes no more requests than a short one."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import pyarrow as pa

from forte_ray.storage.parts import as_parquet, read_part
from forte_ray.storage.paths import File, Location, thread_map
from forte_ray.version import __version__

_SCHEMA = pa.schema({"file": pa.string(), "digest": pa.large_binary()})


def digests_of(files: Sequence[File], digest: Callable[[Location], bytes], cache: Location) -> list[bytes]:
    """Return the digest of each file. Only those that are new or have changed since the last call are read.

    The cache may be lost, damaged or overwritten by another process at any time. That costs only time.
    """
    known: dict[str, bytes] = {}
    with suppress(OSError, pa.ArrowException):
        known = dict(zip(*read_part(cache, _SCHEMA.names).to_pydict().values(), strict=True))
    names = [f"{__version__} {file.location.name} {file.size} {file.etag}" for file in files]
    new = {name: file.location for name, file in zip(names, files, strict=True) if name not in known}
    known |= zip(new, thread_map(digest, new.values()), strict=True)
    digests = [known[name] for name in names]
    if new:
        with suppress(OSError):
            cache.write(as_parquet(pa.table([names, digests], _SCHEMA)))
    return digests
