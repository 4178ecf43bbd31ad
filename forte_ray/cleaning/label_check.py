"""Check labels: read them, fit the model, and add up what it suspects."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.annotations.classes import Classes, named_class
from forte_ray.cleaning.duplicates import Copies
from forte_ray.cleaning.label_model import FEWEST_IN_CLASS, ClassSums, LabelModel
from forte_ray.cleaning.units import DISTINCT
from forte_ray.columns import FOLDER, ID, ROW, VOLUME, spread
from forte_ray.detection.space import Space, features
from forte_ray.errors import DeadEnd, InputError
from forte_ray.executor import Executor
from forte_ray.index.hits import ranks
from forte_ray.notes import note
from forte_ray.sources.formats.base import text_array

LABEL_RESULTS = "given_label", "suggested_label", "label_score"
GIVEN_LABEL, SUGGESTED_LABEL, LABEL_SCORE = LABEL_RESULTS
LABEL_FIT = "__label_fit"
LABEL_COLUMNS = pa.schema(
    {
        GIVEN_LABEL: pa.string(),
        SUGGESTED_LABEL: pa.string(),
        LABEL_SCORE: pa.float64(),
        LABEL_FIT: pa.float64(),
    }
)
MOST_CLASSES = 50_000

_EXAMPLES = 3  # of each class
_ALIKE, _FEWEST_ALIKE = 0.25, 4  # a share of a class, and a number of its images
_UNDECIDED = 0.1  # a share of the rest of that class
_MOST_PAIRS, _TRACKED_PAIRS = 10, 10_000


def no_labels(rows: int) -> dict[str, pa.Array]:
    """Return LABEL_COLUMNS with only nulls."""
    return {column.name: pa.nulls(rows, column.type) for column in LABEL_COLUMNS}


class LabelColumn(NamedTuple):
    name: str
    class_names: Sequence[str] = ()  # if it holds their numbers
    classes: Classes = Classes()  # for FOLDER, whose labels are the classes of the set's layout
    known: frozenset[str] = frozenset()  # a lone folder is a class only if it has one of these names

    def laid_out(self, executor: Executor, classes: Classes) -> "LabelColumn":
        """Return it with the layout of the executor's rows, if its labels are folders."""
        if self.name != FOLDER:
            return self
        return self.filed_by(classes.knowing(executor.blocks([VOLUME]).map_reduce(classes.census_of)))

    def filed_by(self, classes: Classes) -> "LabelColumn":
        """Return it with a set's layout. It warns if that leaves open which folders are the labels."""
        if self.name == FOLDER and classes.layout.is_guessed:
            place = max(classes.layout.places.values(), key=lambda place: place.depth)
            note(
                "classes_guessed",
                f"The folders are nested, so the class of {'/'.join(place.classes)} was taken to be {place.label}. "
                f"If it is {place.classes[0]}, give --class-level 1.",
            )
        return self._replace(classes=classes)

    def require_single(self, kind: pa.DataType, of_slices: bool) -> None:
        """Refuse a column of this type unless it gives each image one class."""
        if of_slices:
            raise InputError(
                "--label-column checks the labels of images, and not those of scans. Leave it out."
            )
        if pa.types.is_nested(kind):
            raise InputError(
                f"The column {self.name} holds {kind}, so an image may have several labels. --label-column takes one "
                "class for each image: make a column of that, or check one label at a time as true or false."
            )

    def of(self, table: pa.Table) -> list[str | None]:
        """Return each row's label, or None if it has none."""
        texts = (
            self.classes.of(table) if self.name == FOLDER else text_array(table[self.name].combine_chunks())
        )
        labels = texts.to_pylist()
        if self.name == FOLDER and self.known:
            folders = (
                (folder or "").rstrip("/").rpartition("/")[2] for folder in self.classes.folders_of(table)
            )
            labels = [
                label or (name if name in self.known else None)
                for label, name in zip(labels, folders, strict=True)
            ]
        if self.class_names:
            labels = [label and named_class(label, self.class_names) for label in labels]
        if several := next(
            (label for label in labels if label and label.startswith("[") and "," in label), None
        ):
            raise DeadEnd(
                f"The column {self.name} gives an image several labels, such as {several[:60]}. --label-column takes "
                "one class for each image."
            )
        return [None if label in (None, "nan") else label.strip() or None for label in labels]


@dataclass(frozen=True)
class LabelCheck:
    column: LabelColumn
    space: Space
    model: LabelModel | None
    sampled: np.ndarray  # the rows that its covariance is from

    @classmethod
    def fit(
        cls,
        executor: Executor,
        column: LabelColumn,
        space: Space,
        sample: pa.Table,
        copies: Copies,
    ) -> Self:
        """Fit on the distinct images. ``sample`` has the embeddings of some of them."""
        sums = executor.blocks([*space.columns, column.name, VOLUME]).map_reduce(
            functools.partial(_sums, column, space, copies)
        )
        if len(sums.by_label) > MOST_CLASSES:
            raise DeadEnd(
                f"The column {column.name} has {len(sums.by_label):,} different values, and the limit is "
                f"{MOST_CLASSES:,} classes. Name the column that holds the classes."
            )
        sample = _without_suspects(column, space, sums, sample)
        model = LabelModel.fit(sums, column.of(sample), features(space.vectors(sample)[1]))
        small = sum(row[-1] < FEWEST_IN_CLASS for row in sums.by_label.values())
        if not model:
            note(
                "too_few_images",
                f"No label is checked: that takes two classes of {FEWEST_IN_CLASS} images or more.",
            )
        elif small:
            note(
                "too_few_images",
                f"{small:,} class(es) have under {FEWEST_IN_CLASS} distinct images, so their labels are not checked.",
            )
        return cls(column, space, model, sample[ROW].to_numpy())

    def columns(self, table: pa.Table, good: np.ndarray, distinct: np.ndarray) -> dict[str, pa.Array]:
        """Return LABEL_COLUMNS. The arrays are masks of the rows."""
        given = pa.array(self.column.of(table), pa.string())
        if not self.model:
            return no_labels(len(table)) | {GIVEN_LABEL: given}
        rows = table.filter(good)
        judged = self.model.judge(
            given.filter(good).to_pylist(),
            features(self.space.vectors(rows)[1]),
            distinct[good],
            np.isin(rows[ROW].to_numpy(), self.sampled),
        )
        columns = {SUGGESTED_LABEL: judged.suggestions, LABEL_SCORE: judged.scores, LABEL_FIT: judged.fits}
        return {GIVEN_LABEL: given} | {
            name: spread(pa.array(values, LABEL_COLUMNS.field(name).type, from_pandas=True), good)
            for name, values in columns.items()
        }


def _sums(column: LabelColumn, space: Space, copies: Copies, table: pa.Table) -> ClassSums:
    labels = pa.array(column.of(table), pa.string())
    counted = copies.are_distinct(table) & labels.is_valid().to_numpy(zero_copy_only=False)
    return ClassSums.of(labels.filter(counted).to_pylist(), features(space.vectors(table.filter(counted))[1]))


def _without_suspects(column: LabelColumn, space: Space, sums: ClassSums, sample: pa.Table) -> pa.Table:
    """Return the sample's rows whose labels a first model believes.

    A wrong label adds to the covariance just the direction that tells its two classes apart.
    """
    labels = column.of(sample)
    rows = features(space.vectors(sample)[1])
    model = LabelModel.fit(sums, labels, rows)
    if not model:
        return sample
    everywhere = np.ones(len(sample), bool)
    suggestions = model.judge(labels, rows, everywhere, everywhere).suggestions
    return sample.filter(pa.array(suggestions, pa.string()).is_null())


@dataclass(frozen=True)
class LabelFindings:
    """What the check adds up to. Its size depends on the classes, and not on the rows."""

    pairs: Counter[tuple[str, str]]  # of the given and the suggested label
    sizes: Counter[str]  # of the classes, as they are given
    undecided: Counter[str]  # those of their rows that are not accused, though another class is likelier
    examples: pa.Table  # GIVEN_LABEL, ROW, ID and LABEL_FIT of the most typical images of each class

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        suspects = table.filter(table[SUGGESTED_LABEL].is_valid())
        pairs = zip(suspects[GIVEN_LABEL].to_pylist(), suspects[SUGGESTED_LABEL].to_pylist(), strict=True)
        sound = table.filter(pc.and_(pc.equal(table[LABEL_SCORE], 0), table[DISTINCT]))
        undecided = table.filter(pc.field(SUGGESTED_LABEL).is_null() & (pc.field(LABEL_SCORE) > 0))
        return cls(
            Counter(pairs),
            Counter(table[GIVEN_LABEL].drop_null().to_pylist()),
            Counter(undecided[GIVEN_LABEL].to_pylist()),
            _most_typical(sound.select([GIVEN_LABEL, ROW, ID, LABEL_FIT])),
        )

    def __add__(self, other: Self) -> Self:
        pairs = Counter(dict((self.pairs + other.pairs).most_common(_TRACKED_PAIRS)))
        examples = _most_typical(pa.concat_tables([self.examples, other.examples]))
        return type(self)(pairs, self.sizes + other.sizes, self.undecided + other.undecided, examples)

    def alike(self) -> list[list[str]]:
        """Return the pairs of classes where so much of one is taken for the other that the check can't be believed.

        A small class may also have many labels that are truly wrong. Then its other rows are beyond doubt.
        """

        def is_lost(name: str, accused: int) -> bool:
            is_much_accused = accused >= max(_FEWEST_ALIKE, _ALIKE * self.sizes[name])
            return is_much_accused and self.undecided[name] >= _UNDECIDED * (self.sizes[name] - accused)

        pairs = (pair for pair, count in self.pairs.most_common() if is_lost(pair[0], count))
        return list(map(list, dict.fromkeys(tuple(sorted(pair)) for pair in pairs)))[:_MOST_PAIRS]

    def confused(self) -> list[dict[str, Any]]:
        """Return the pairs of classes that are confused most, in either direction."""
        both_ways = Counter[tuple[str, ...]]()
        for pair, count in self.pairs.items():
            both_ways[tuple(sorted(pair))] += count
        ranked = sorted(both_ways, key=lambda pair: (-both_ways[pair], pair))[:_MOST_PAIRS]
        return [{"classes": list(pair), "count": both_ways[pair]} for pair in ranked]


def _most_typical(table: pa.Table) -> pa.Table:
    table = table.sort_by([(GIVEN_LABEL, "ascending"), (LABEL_FIT, "descending"), (ROW, "ascending")])
    classes = pc.rank(table[GIVEN_LABEL], tiebreaker="dense").to_numpy().astype(np.int64)
    return table.filter(ranks(classes) < _EXAMPLES)
