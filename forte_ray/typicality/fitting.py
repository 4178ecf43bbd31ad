"""The steps of ``fit``, written once for rows in memory and for rows streamed by Ray.

Vectors stay with whoever reads them. What comes back here is a few numbers for each row.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import (
    CONTRAST,
    ERROR,
    GEOMETRY,
    ID,
    PATIENT,
    ROW,
    VOLUME,
    appearance_column,
    list_array,
    to_matrix,
    usable,
)
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.errors import DeadEnd, InputError, SourceChanged, note, require_choice, require_count
from forte_ray.index.shard import Members, Shard, Split
from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.inputs.encoder_spec import AppearanceParts, EncoderSpec
from forte_ray.inputs.origin import Origin
from forte_ray.inputs.readers.base import text_array
from forte_ray.typicality.appearance import TRAINING_ROWS, Appearance, Early, appearances
from forte_ray.typicality.calibration import Calibration
from forte_ray.typicality.centres import MOST_CLUSTERED
from forte_ray.typicality.copies import RULES as COPY_RULES
from forte_ray.typicality.detectors import DETECTORS, Detector
from forte_ray.typicality.ellipsoid import Ellipsoid
from forte_ray.typicality.extending import Earlier, extras_of, mark_picked, require_unseen
from forte_ray.typicality.features import Features
from forte_ray.typicality.scans import TrustedScans
from forte_ray.typicality.scorer import Scorer
from forte_ray.typicality.space import Space
from forte_ray.typicality.splits import GROUP, PICKED, SIDE, find_copies, row_keys, split, split_further
from forte_ray.typicality.statistics import reference_radii

Tables = Callable[[], Iterable[pa.Table]]

_USUAL_ALPHA = 0.05
_SEEN = "__has_appearance"


class TrustedRows(Protocol):
    """Rows of embeddings that can be read many times. ``rows`` are ascending row numbers."""

    def gather(self, step: Callable[[pa.Table], pa.Table], rows: np.ndarray | None, label: str) -> pa.Table:
        """Apply ``step`` to these rows, or to all, in batches. The result is in row order."""

    def reader(self, rows: np.ndarray) -> Tables:
        """Something that yields these rows in order, in whichever process calls it."""

    def hold(self, makers: list[ShardMaker], size: int) -> ShardedIndex:
        """Make the shards where they will live. ``size`` is the bytes of all their vectors."""


@dataclass(frozen=True)
class FitConfig:
    detector: str = "margin"
    k: int = 5
    shards: int | None = None  # None leaves it to whoever holds them
    group_by: str | None = None
    seed: int = 0
    index: str = "exact"
    copies: str = "auto"
    appearance: bool = True
    slices: int | None = None

    def __post_init__(self) -> None:
        require_choice("detector", self.detector, DETECTORS)
        require_choice("index", self.index, ("exact", "approximate"))
        require_choice("copies", self.copies, COPY_RULES)
        require_count("k", self.k)
        require_count("shards", self.shards)
        require_count("seed", self.seed, least=0)

    def inheriting(self, earlier: Earlier, encoders: str | Sequence[str] | None = None) -> Self:
        """With the settings of the model that is extended. One that is neither its nor the default is refused."""
        scorer = earlier.scorer
        own = {
            "detector": scorer.detector.name,
            "k": scorer.k,
            "index": scorer.provenance["index"],
            "copies": scorer.provenance.get("copies", "exact"),
            "appearance": bool(scorer.appearance),
            "slices": scorer.slices,
        }
        other = [
            name
            for name, value in own.items()
            if getattr(self, name) not in (value, getattr(FitConfig(), name))
        ]
        if encoders is not None and list(parse_encoders(encoders)) != list(scorer.space.widths):
            other.append("encoders")
        if other:
            raise InputError(
                f"A model that is extended keeps its {other[0]}. Leave that option out, or fit afresh."
            )
        return replace(self, **own)


class Fitted(NamedTuple):
    scorer: Scorer
    shards: ShardedIndex
    failures: list[dict[str, str]]


def fit_rows(
    trusted: TrustedRows,
    widths: Mapping[str, int],
    specs: Mapping[str, EncoderSpec],
    config: FitConfig,
    source: str | None = None,
    images: Origin | None = None,
    offered: Mapping[str, AppearanceParts] | None = None,
    earlier: Earlier | None = None,
) -> Fitted:
    """``offered`` names the encoders whose appearance the rows have. The first is used.

    With ``earlier``, the rows begin with that model's, which have SETTLED.
    """
    k, seed, kind = int(config.k), int(config.seed), DETECTORS[config.detector]
    space = Space(dict(widths), unit_length=kind.on_margins)

    early = next(iter(offered.items())) if offered and config.appearance else None
    checked = functools.partial(_checked, space=space, group_by=config.group_by, early=early)
    keys = trusted.gather(checked, None, "Checking")
    failures, good = keys.filter(~usable(keys)).select([ID, ERROR]).to_pylist(), keys.filter(usable(keys))
    heads, rule = find_copies(good, config.copies, k)
    members = (
        split_further(good, heads, earlier.fair, seed)
        if earlier
        else _split_usable(good, heads, failures, k, seed)
    )
    new = good.filter(good[SIDE].is_null()) if earlier else good
    added = np.intersect1d(new[ROW].to_numpy(), members.rows)
    if early and (lacking := np.count_nonzero(~new[_SEEN].to_numpy())):
        if earlier:
            raise DeadEnd(
                f"{lacking:,} row(s) have no {appearance_column(early[0])}, which the model needs. Give the images."
            )
        note(f"{lacking:,} row(s) have no {appearance_column(early[0])}, so the model judges content alone.")
        early = None
    able = members.rows[
        (members.sides != Split.CALIBRATION) & np.isin(members.rows, good[ROW].filter(good[_SEEN]))
    ]
    picked = able[:0]
    if earlier:
        picked = np.intersect1d(good[ROW].filter(good[PICKED].fill_null(not earlier.fair)), members.rows)
    able = np.random.default_rng(seed).permutation(able)
    accepted = able[np.isin(able, picked)][:MOST_CLUSTERED]
    shown = np.sort(np.append(accepted, able[~np.isin(able, accepted)])[:TRAINING_ROWS])  # to the appearance
    on = {side: members.rows[members.sides == side] for side in Split}
    reference_size = len(on[Split.REFERENCE])

    slices = np.array_split(np.arange(len(members.rows)), min(config.shards or 1, len(members.rows)))
    parts = [members.select(which) for which in slices]
    index = trusted.hold(
        [
            functools.partial(
                build_shard, i, part, trusted.reader(part.rows), space, config.group_by, early, shown
            )
            for i, part in enumerate(parts)
        ],
        space.bytes_of(len(members.rows)),
    )

    if earlier and "copies" not in earlier.scorer.provenance:
        require_unseen(index, map(space.vectors, trusted.reader(added)()))
    if earlier:
        index.update(mark_picked, picked)
    if config.index == "approximate":
        index.update(Shard.approximate)

    def find_radii(table: pa.Table) -> pa.Table:
        radii = reference_radii(index, space.vectors(table)[1], k, table[ROW].to_numpy())
        return pa.table({ROW: table[ROW], "radii": list_array(np.column_stack(list(radii.values())))})

    radii = to_matrix(trusted.gather(find_radii, on[Split.REFERENCE], "Radii")["radii"], len(widths))
    index.update(Shard.set_radii, on[Split.REFERENCE], dict(zip(widths, radii.T, strict=True)))

    ellipsoids = {encoder: Ellipsoid.fit(index, encoder, picked) for encoder in widths if kind.on_margins}
    describer = Features(k, reference_size, ellipsoids)
    training = np.random.default_rng(seed).permutation(on[Split.ANCHORS])[: kind.max_rows]
    looks = _fit_appearance(trusted, early, shown, accepted) if early else None

    def describe(table: pa.Table) -> pa.Table:
        rows = table[ROW].to_numpy()
        _, found = describer.of(index, space.vectors(table)[1], rows, np.isin(rows, training))
        surprises = looks.surprises(table) if looks else np.zeros(len(rows))
        return pa.table({ROW: rows, "features": list_array(found), "surprise": surprises})

    described = np.union1d(training, on[Split.CALIBRATION])
    gathered = trusted.gather(describe, described, "Calibrating")
    features = to_matrix(gathered["features"], describer.per_encoder * len(widths))
    trains = np.isin(described, training)
    detector = Detector.fit(config.detector, features[trains], seed)
    groups = len(np.unique(members.groups[members.sides == Split.CALIBRATION]))
    content = calibration = Calibration(detector.score(features[~trains]), groups)
    if looks:
        looks = looks.with_content(detector.score(features[trains]))
        calibration = Calibration(
            looks.join(content.by_row, gathered["surprise"].to_numpy()[~trains])[0], groups
        )

    counts = {
        "read": len(keys),
        "failed": len(failures),
        "skipped": 0,
        "copies": len(keys) - len(failures) - len(members.rows),
    }
    counts |= {side.name.lower(): len(rows) for side, rows in on.items()}
    provenance = {
        "source": source,
        "images": images,
        "seed": seed,
        "group_by": config.group_by,
        "index": config.index,
        "copies": rule,
        "slices": config.slices,
        **(earlier.lineage(len(added)) if earlier else {}),
    }
    used = {looks.encoder: looks.parts} if looks else {}
    known = {name: replace(specs[name], appearance=used.get(name)) for name in widths if name in specs}
    scorer = Scorer(
        space, known, describer, len(parts), detector, calibration, counts, provenance, content, looks
    )
    scans = earlier.scorer.scans if earlier else None
    if VOLUME in keys.column_names:
        own = TrustedScans.fit(scorer.summariser, keys, lambda rows: trusted.reader(rows)(), seed)
        if not earlier:
            scans = own
        elif scans and own:
            scans = scans.extended(own, earlier.fair)
        replace(scorer, scans=scans).check_scans(_USUAL_ALPHA)
    return Fitted(replace(scorer, scans=scans), index, failures)


def _checked(table: pa.Table, space: Space, group_by: str | None, early: Early | None) -> pa.Table:
    seen = appearances(table, early[0], sum(early[1]))[0] if early else np.zeros(len(table), bool)
    keys = row_keys(table, space, group_by).append_column(_SEEN, [seen])
    if {VOLUME, PATIENT, GEOMETRY} <= {*table.column_names}:  # they are slices, and not just named so
        unit = keys[GROUP] if group_by else table[PATIENT]
        texts = {name: text_array(table[name].combine_chunks()) for name in (VOLUME, CONTRAST)}
        for name, column in {PATIENT: unit, **texts}.items():
            keys = keys.append_column(name, column)
    return keys


def _fit_appearance(trusted: TrustedRows, early: Early, rows: np.ndarray, accepted: np.ndarray) -> Appearance:
    (encoder, parts), name = early, appearance_column(early[0])
    sample = trusted.gather(operator.methodcaller("select", [ROW, name]), rows, "Appearance")
    looks = Appearance.fit(encoder, parts, matrix := to_matrix(sample[name], sum(parts)))
    return looks.accepting(matrix[np.isin(rows, accepted)]) if len(accepted) else looks


def _split_usable(
    keys: pa.Table, heads: np.ndarray, failures: list[dict[str, str]], k: int, seed: int
) -> Members:
    try:
        return split(keys[ROW].to_numpy(), heads, keys[GROUP].to_numpy(), k, seed)
    except InputError as error:
        if not failures:
            raise
        first = failures[0]
        raise DeadEnd(
            f"{error} {len(failures):,} rows failed, such as {first[ID]}: {first[ERROR]}."
        ) from None


def build_shard(
    number: int,
    members: Members,
    read: Tables,
    space: Space,
    group_by: str | None = None,
    early: Early | None = None,
    shown: Sequence[int] | np.ndarray = (),
    gpu: bool = False,
) -> Shard:
    """The calibration rows keep their appearance, and so do those that it was ``shown``."""
    ids = np.empty(len(members.rows), object)
    vectors = {encoder: np.empty((len(ids), width), np.float32) for encoder, width in space.widths.items()}
    filled, extras, seen = 0, [], np.append(shown, members.rows[members.sides == Split.CALIBRATION])
    for table in read():
        place = slice(filled, filled + len(table))
        ids[place] = table[ID].to_pylist()
        for encoder, matrix in space.vectors(table)[1].items():
            vectors[encoder][place] = matrix
        filled += len(table)
        extras.append(extras_of(row_keys(table, space, group_by), table, early, seen))
    if filled != len(ids):
        raise SourceChanged("The source")
    shard = Shard(number, members, ids, gpu)
    shard.extras = {name: np.concatenate([own.pop(name) for own in extras]) for name in list(extras[0])}
    for encoder in space.widths:
        matrix = vectors.pop(encoder)
        for side in Split:
            shard.add(side, encoder, matrix[members.sides == side])
    return shard
