"""Fill a shard with trusted rows, in the process where it will live."""

from collections.abc import Sequence

import numpy as np

from forte_ray.columns import ID
from forte_ray.detection.appearance import AppearanceSpec
from forte_ray.detection.fitting.extending import LabelReader, extras_of
from forte_ray.detection.row_keys import row_keys
from forte_ray.detection.space import Space
from forte_ray.errors import SourceChanged
from forte_ray.executor import TableReader
from forte_ray.index.shard import Shard, Side, TrustedRows


def build_shard(
    number: int,
    members: TrustedRows,
    read: TableReader,
    space: Space,
    group_by: str | None = None,
    appearance_spec: AppearanceSpec | None = None,
    appearance_rows: Sequence[int] | np.ndarray = (),
    labels_of: LabelReader | None = None,
    gpu: bool = False,
) -> Shard:
    """Return a shard of the rows that ``read`` yields.

    It keeps the appearance of the calibration rows, and of the rows that are named.
    """
    ids = np.empty(len(members.rows), object)
    vectors = {encoder: np.empty((len(ids), width), np.float32) for encoder, width in space.widths.items()}
    with_appearance = np.append(appearance_rows, members.rows[members.sides == Side.CALIBRATION])
    filled = 0
    extras = []
    for table in read():
        place = slice(filled, filled + len(table))
        ids[place] = table[ID].to_pylist()
        for encoder, matrix in space.vectors(table)[1].items():
            vectors[encoder][place] = matrix
        filled += len(table)
        extras.append(
            extras_of(row_keys(table, space, group_by), table, appearance_spec, with_appearance, labels_of)
        )
    if filled != len(ids):
        raise SourceChanged("The source")
    shard = Shard(number, members, ids, gpu)
    shard.extras = {name: np.concatenate([part.pop(name) for part in extras]) for name in list(extras[0])}
    for encoder in space.widths:
        matrix = vectors.pop(encoder)
        for side in Side:
            shard.add(side, encoder, matrix[members.sides == side])
    return shard
