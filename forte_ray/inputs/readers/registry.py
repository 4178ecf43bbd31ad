"""The formats whose files are read each on its own. To add one, write a ``Reader`` and list it here."""

from forte_ray.inputs.readers.base import Reader
from forte_ray.inputs.readers.tables import Table
from forte_ray.inputs.readers.tars import Tar
from forte_ray.inputs.readers.zips import Zip

READERS: list[type[Reader]] = [Tar, Zip, Table]


def reader_for(name: str) -> type[Reader] | None:
    return next((reader for reader in READERS if name.lower().endswith(reader.suffixes)), None)
