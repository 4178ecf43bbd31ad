"""The formats whose files each hold many images. To add one, write a ``Reader`` and list it here."""

from forte_ray.images.formats import IMAGE_SUFFIXES, PARQUET_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.sources.formats.base import Reader
from forte_ray.sources.formats.tables import TableReader
from forte_ray.sources.formats.tars import Tar
from forte_ray.sources.formats.zips import Zip

READERS: list[type[Reader]] = [Tar, Zip, TableReader]

CONTAINER_SUFFIXES = (*PARQUET_SUFFIXES, *(suffix for reader in READERS for suffix in reader.suffixes))
DATA_SUFFIXES = (*IMAGE_SUFFIXES, *VOLUME_SUFFIXES, *CONTAINER_SUFFIXES)  # of every file that gives rows


def reader_for(name: str) -> type[Reader] | None:
    """Return the reader for a file of this name, or None. Plain Parquet has none, since its footer counts its rows."""
    return next((reader for reader in READERS if name.lower().endswith(reader.suffixes)), None)
