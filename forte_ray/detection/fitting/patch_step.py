"""The step of ``fit`` that gives a model its view of patches.

Patches are too large to store, so this reads images again: a sample of the training images for the bank, and then the
images that are compared with it. No calibration image is in the sample, and a copy is on the side of its original.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import (
    COPY_COLUMNS,
    DAMAGE_KIND,
    ID,
    ROW,
    damaged_column,
    list_array,
    patches_column,
    to_matrix,
    usable,
)
from forte_ray.dedup.clusters import COPY
from forte_ray.detection.fitting.patch_learning import PatchSample, learn_bank
from forte_ray.detection.fitting.trusted_rows import SplitRows
from forte_ray.detection.patches import PatchView, measures_in, tails_of
from forte_ray.detection.row_keys import row_keys
from forte_ray.detection.space import Space
from forte_ray.executor import Arrays, Declared, Executor, selecting
from forte_ray.index.shard import Shard, Side
from forte_ray.notes import note
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.patch_bank import MEASURES, PatchBank

# Embeds the trusted images that have some ids by one encoder, and returns what a step makes of them. The last argument
# names the stage. An image that is gone gives no row, and if all are gone, there may be no table.
ReadAgain = Callable[[Collection[str], EncoderSpec, Declared, str], pa.Table | None]

_SAMPLED = 128
_FEWEST = 12  # training images


class Measured(NamedTuple):
    """A bank, and the measures by it of some trusted rows."""

    bank: PatchBank
    rows: np.ndarray  # ascending
    measures: np.ndarray  # (n, MEASURES)

    def of(self, rows: np.ndarray) -> np.ndarray:
        """Return the measures of any rows, with NaN for those that have none."""
        measures = np.full((len(rows), len(MEASURES)), np.nan)
        _, here, there = np.intersect1d(rows, self.rows, return_indices=True)
        measures[here] = self.measures[there]
        return measures


def keep_measures(shard: Shard, measured: Measured) -> None:
    shard.extras["patches"] = measured.of(shard.members.rows).astype(np.float32)


@dataclass(frozen=True)
class PatchStep:
    executor: Executor
    rows: SplitRows
    spec: EncoderSpec  # with the bank of the model that is being extended, if there is one
    read_again: ReadAgain | None
    new_rows_measured: bool  # by that bank

    def fit(self) -> tuple[PatchView, Measured] | None:
        """Return the view and its measures, or None if the model can have none."""
        earlier = self.spec.bank
        sample = self._sample()
        is_same = earlier and np.array_equal(earlier.arrays["images"], np.sort(self.rows.copy_keys(sample)))
        measured = self._as_before() if is_same else None
        can_learn = self.read_again and len(sample) >= _FEWEST
        if not measured and can_learn:
            measured = self._anew(sample)
        if not measured and earlier and (measured := self._as_before()):
            note(
                "trusted_images_gone",
                "Some trusted images can't be read again, so the model keeps its bank of patches. It lacks those of "
                "added images, and still has those of images that were left out. For a new bank, fit afresh.",
            )
        if not measured:
            if earlier or can_learn:
                note(
                    "trusted_images_gone",
                    "Some trusted images can't be read again, so the model has no view of patches, and small defects "
                    "will mostly go unseen. For that view, fit afresh on the images.",
                )
            return None
        tails = tails_of(self._of_training(measured))
        return PatchView.of(replace(self.spec, bank=measured.bank), tails), measured

    def _sample(self) -> np.ndarray:
        """Return the rows for the bank. A row's lot is its hash, so the same images give the same sample."""
        members = self.rows.members
        training = members.rows[members.sides != Side.CALIBRATION]
        in_line = training[np.argsort(self.rows.copy_keys(training), kind="stable")]
        is_picked = np.isin(in_line, self.rows.picked)
        picked_first = np.append(in_line[is_picked][: _SAMPLED // 2], in_line[~is_picked])
        return np.sort(picked_first[:_SAMPLED])

    def _of_training(self, measured: Measured) -> np.ndarray:
        measures = measured.of(np.setdiff1d(measured.rows, self.rows.on(Side.CALIBRATION)))
        return measures[~np.isnan(measures[:, 0])]

    def _if_whole(self, measured: Measured) -> Measured | None:
        """A calibration row without measures would score too low, and make ordinary images look odd."""
        lacks_some = np.isnan(measured.of(self.rows.on(Side.CALIBRATION))).any()
        return None if lacks_some or not len(self._of_training(measured)) else measured

    def _as_before(self) -> Measured | None:
        assert self.spec.bank
        rows = self.rows.members.rows
        if not self.new_rows_measured:
            rows = np.setdiff1d(rows, self.rows.added)
        step = Declared(
            functools.partial(_stored, self.spec.name), [patches_column(self.spec.name)], ["measures"]
        )
        table = self.executor.gather(step, "Patches", rows)
        return self._if_whole(Measured(self.spec.bank, rows, to_matrix(table["measures"], len(MEASURES))))

    def _anew(self, sample: np.ndarray) -> Measured | None:
        compared = np.union1d(self.rows.on(Side.CALIBRATION), self.rows.head_rows)
        named = self.executor.gather(selecting([ID]), "Naming", np.union1d(sample, compared))
        arrays = self.executor.once(functools.partial(self._learned, _among(named, sample)), "Bank")
        if not arrays:
            return None
        sampled, held_out = arrays.pop("rows"), arrays.pop("held-out")
        bank = PatchBank.of(arrays | {"images": np.sort(self.rows.copy_keys(sample))})
        wanted = _among(named, np.setdiff1d(compared, sampled))
        found, table = self._found(wanted, replace(self.spec, bank=bank), _measures_of, "Comparing")
        if not len(found):
            return None
        rows = np.append(sampled, found)
        measures = np.vstack([held_out, to_matrix(table["measures"], len(MEASURES))])
        return self._if_whole(Measured(bank, np.sort(rows), measures[np.argsort(rows)].astype(np.float32)))

    def _learned(self, sample: pa.Table) -> Arrays:
        """Return a bank's arrays, with the ``rows`` that it has come from and their ``held-out`` measures."""
        found, table = self._found(sample, self.spec.giving_patches(), _patches_of, "Marking")
        if len(found) < _FEWEST:
            return {}
        shape = len(found), np.prod(self.spec.patch_grid or 0), -1
        plain, marked = (
            np.frombuffer(b"".join(table[name].to_pylist()), np.float16).reshape(shape)
            for name in ("plain", "marked")
        )
        members = self.rows.members
        groups = members.groups[np.searchsorted(members.rows, found)]
        groups = groups if len(np.unique(groups)) > 1 else found
        arrays, held_out = learn_bank(PatchSample(plain, marked, np.array(table["kind"].to_pylist()), groups))
        return arrays | {"rows": found, "held-out": held_out}

    def _found(
        self, named: pa.Table, spec: EncoderSpec, make: Callable[..., dict[str, pa.Array]], label: str
    ) -> tuple[np.ndarray, pa.Table]:
        """Read some rows' images again. Return those that are still the same, and the columns that ``make`` gives."""
        assert self.read_again
        rows = named[ROW].to_numpy()
        step = Declared(
            functools.partial(_keyed, spec, make),
            reads=[*spec.columns, *spec.damage_columns, *COPY_COLUMNS],
            adds=[COPY, "measures", "plain", "marked", "kind"],
        )
        table = self.read_again(set(named[ID].to_pylist()), spec, step, label)
        if table is None:
            return rows[:0], pa.table({})
        table = table.filter(usable(table))
        places = {key: place for place, key in enumerate(table[COPY].to_pylist())}
        where = np.array([places.get(key, -1) for key in self.rows.copy_keys(rows).tolist()], np.int64)
        return rows[where >= 0], table.take(where[where >= 0])


def _among(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return table.filter(np.isin(table[ROW].to_numpy(), rows))


def _stored(encoder: str, table: pa.Table) -> pa.Table:
    return pa.table({ROW: table[ROW], **_measures_of(table, encoder)})


def _keyed(spec: EncoderSpec, make: Callable[..., dict[str, pa.Array]], table: pa.Table) -> pa.Table:
    keys = row_keys(table, Space({spec.name: spec.width}, unit_length=False), None)
    return pa.table({name: keys[name] for name in keys.column_names} | make(table, spec.name))


def _measures_of(table: pa.Table, encoder: str) -> dict[str, pa.Array]:
    return {"measures": list_array(measures_in(table, encoder))}


def _patches_of(table: pa.Table, encoder: str) -> dict[str, pa.Array]:
    """Return the patches of each image and of its marked copy, as the bytes of float16 values."""
    plain, marked = (table[column(encoder)].to_numpy() for column in (patches_column, damaged_column))

    def as_bytes(cells: list[np.ndarray | None]) -> pa.Array:
        return pa.array(
            [None if cell is None else cell.astype(np.float16).tobytes() for cell in cells], pa.large_binary()
        )

    # A copy's column has its embedding first.
    copies = [None if own is None else copy[-len(own) :] for own, copy in zip(plain, marked, strict=True)]
    return {"plain": as_bytes(list(plain)), "marked": as_bytes(copies), "kind": table[DAMAGE_KIND]}
