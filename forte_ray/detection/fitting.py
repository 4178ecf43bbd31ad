"""The steps of ``fit``, on any executor.

Vectors stay with whoever reads them. What comes back here is a few numbers for each row.
"""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import ROW, VOLUME, appearance_column, list_array, to_matrix
from forte_ray.detection.appearance import Appearance, first_appearance
from forte_ray.detection.calibration import Calibration
from forte_ray.detection.covariance import ShrunkCovariance
from forte_ray.detection.detectors import DETECTORS, Detector
from forte_ray.detection.extending import EarlierModel, mark_picked, require_unseen
from forte_ray.detection.features import Features
from forte_ray.detection.index_building import build_shard
from forte_ray.detection.mri.scan_model import TrustedScans
from forte_ray.detection.mri.scan_summaries import Summariser
from forte_ray.detection.prdc import reference_radii
from forte_ray.detection.provenance import Provenance
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.space import Space
from forte_ray.detection.trusted_rows import SplitRows, split_rows
from forte_ray.executor import Executor
from forte_ray.index.shard import Shard, Split
from forte_ray.index.sharded import ShardedIndex, ShardSet, default_shards
from forte_ray.notes import note, warnings_to_store
from forte_ray.options.shared import USUAL_ALPHA, FitSettings
from forte_ray.schema.encoder_spec import AppearanceParts, EncoderSpec
from forte_ray.schema.origin import Origin


@dataclass(frozen=True)
class TrustedSet:
    """What is known of the executor's rows, besides their values."""

    widths: Mapping[str, int]  # of each encoder's embeddings
    specs: Mapping[str, EncoderSpec] = field(default_factory=dict)
    appearances: Mapping[str, AppearanceParts] = field(default_factory=dict)  # of which the first is used
    source: str | None = None
    images: Origin | None = None
    secret: str = field(default="", repr=False)  # of the pseudonyms. A model with groups keeps it.
    chosen_rows: np.ndarray | None = None  # by their scores, so that they can't calibrate

    def like(self, scorer: Scorer) -> "TrustedSet":
        """Return it with the encoders and the appearance of the model that it extends."""
        return replace(
            self,
            widths=scorer.space.widths,
            specs=scorer.specs,
            appearances=dict([scorer.appearance_spec] if scorer.appearance_spec else []),
        )


class Fitted(NamedTuple):
    scorer: Scorer
    shards: ShardedIndex
    failures: list[dict[str, str]]


def fit_rows(
    executor: Executor, trusted: TrustedSet, settings: FitSettings, earlier: EarlierModel | None = None
) -> Fitted:
    """Fit a model on the executor's rows. With ``earlier``, those begin with that model's own, which have SETTLED."""
    on_margins = DETECTORS[settings.detector].on_margins
    space = Space(dict(trusted.widths), unit_length=on_margins)
    appearance_spec = first_appearance(trusted.appearances) if settings.appearance else None

    rows = split_rows(executor, space, appearance_spec, settings, earlier, trusted.chosen_rows)
    shards = _plan_shards(executor, rows, space, settings)
    index = _build_index(executor, shards, rows, space, settings, earlier)
    covariances = {
        encoder: ShrunkCovariance.fit(index, encoder, rows.picked) for encoder in space.widths if on_margins
    }
    features = Features(settings.k, len(rows.on(Split.REFERENCE)), covariances)
    appearance = _fit_appearance(executor, rows)
    calibrated = _calibrate(executor, index, rows, space, features, appearance, settings)

    used = dict([rows.appearance_spec] if rows.appearance_spec else [])
    scorer = Scorer(
        space=space,
        specs={
            name: replace(trusted.specs[name], appearance=used.get(name))
            for name in space.widths
            if name in trusted.specs
        },
        features=features,
        shards=len(shards.makers),
        detector=calibrated.detector,
        joint_calibration=calibrated.joint,
        content_calibration=calibrated.content,
        appearance=calibrated.appearance,
        scans=_fit_scans(
            executor, rows, Summariser(space.widths, calibrated.appearance), settings.seed, earlier
        ),
        rows=rows.counts(),
        provenance=_provenance(trusted, rows, settings, earlier),
    )
    _warn_of_limits(scorer, rows, earlier)
    scorer = replace(scorer, secret=trusted.secret if scorer.has_groups else "", warnings=warnings_to_store())
    return Fitted(scorer, index, rows.failures)


def _plan_shards(executor: Executor, rows: SplitRows, space: Space, settings: FitSettings) -> ShardSet:
    count = len(rows.members.rows)
    size = space.bytes_of(count)
    makers = []
    for number, places in enumerate(
        np.array_split(np.arange(count), min(settings.shards or default_shards(size), count))
    ):
        members = rows.members.select(places)
        read = executor.reader(members.rows)
        makers.append(
            functools.partial(
                build_shard,
                number,
                members,
                read,
                space,
                settings.group_by,
                rows.appearance_spec,
                rows.appearance_rows,
            )
        )
    return ShardSet(makers, size)


def _build_index(
    executor: Executor,
    shards: ShardSet,
    rows: SplitRows,
    space: Space,
    settings: FitSettings,
    earlier: EarlierModel | None,
) -> ShardedIndex:
    """Make the shards, and give each reference point its radius."""
    index = executor.hold(shards)
    if earlier:
        if not earlier.scorer.provenance.has_hashes:
            require_unseen(index, map(space.vectors, executor.reader(rows.added)()))
        index.update(mark_picked, rows.picked)
    if settings.index == "approximate":
        index.update(Shard.approximate)

    def find_radii(table: pa.Table) -> pa.Table:
        radii = reference_radii(index, space.vectors(table)[1], settings.k, table[ROW].to_numpy())
        return pa.table({ROW: table[ROW], "radii": list_array(np.column_stack(list(radii.values())))})

    reference = rows.on(Split.REFERENCE)
    radii = to_matrix(executor.gather(find_radii, "Radii", reference)["radii"], len(space.widths))
    index.update(Shard.set_radii, reference, dict(zip(space.widths, radii.T, strict=True)))
    return index


def _fit_appearance(executor: Executor, rows: SplitRows) -> Appearance | None:
    if not rows.appearance_spec:
        return None
    encoder, parts = rows.appearance_spec
    column = appearance_column(encoder)
    sample = executor.gather(
        operator.methodcaller("select", [ROW, column]), "Appearance", rows.appearance_rows
    )
    matrix = to_matrix(sample[column], sum(parts))
    appearance = Appearance.fit(encoder, parts, matrix)
    if not len(rows.accepted_appearances):
        return appearance
    return appearance.accepting(matrix[np.isin(rows.appearance_rows, rows.accepted_appearances)])


class _Calibrated(NamedTuple):
    detector: Detector
    appearance: Appearance | None  # now ready to be joined with the detector's scores
    content: Calibration
    joint: Calibration


def _calibrate(
    executor: Executor,
    index: ShardedIndex,
    rows: SplitRows,
    space: Space,
    features: Features,
    appearance: Appearance | None,
    settings: FitSettings,
) -> _Calibrated:
    """Fit the detector on a sample of the anchors, and score the calibration rows with it. One pass measures both."""
    anchors = np.random.default_rng(settings.seed).permutation(rows.on(Split.ANCHORS))
    training = anchors[: DETECTORS[settings.detector].max_rows]

    def measure(table: pa.Table) -> pa.Table:
        numbers = table[ROW].to_numpy()
        _, values = features.of(index, space.vectors(table)[1], numbers, np.isin(numbers, training))
        appearance_scores = appearance.scores(table) if appearance else np.zeros(len(numbers))
        return pa.table({ROW: numbers, "features": list_array(values), "appearance": appearance_scores})

    measured_rows = np.union1d(training, rows.on(Split.CALIBRATION))
    measured = executor.gather(measure, "Calibrating", measured_rows)
    values = to_matrix(measured["features"], features.per_encoder * len(space.widths))
    is_training = np.isin(measured_rows, training)

    detector = Detector.fit(settings.detector, values[is_training], settings.seed)
    groups = len(np.unique(rows.members.groups[rows.members.sides == Split.CALIBRATION]))
    content = Calibration(detector.score(values[~is_training]), groups)
    if not appearance:
        return _Calibrated(detector, None, content, content)
    joinable = appearance.with_content(detector.score(values[is_training]))
    joint_scores, _ = joinable.join(content.by_row, measured["appearance"].to_numpy()[~is_training])
    return _Calibrated(detector, joinable, content, Calibration(joint_scores, groups))


def _fit_scans(
    executor: Executor, rows: SplitRows, summariser: Summariser, seed: int, earlier: EarlierModel | None
) -> TrustedScans | None:
    new = None
    if VOLUME in rows.keys.column_names:
        new = TrustedScans.fit(summariser, rows.keys, lambda numbers: executor.reader(numbers)(), seed)
    if not earlier:
        return new
    old = earlier.scorer.scans
    return old.extended(new, earlier.fair) if old and new else old


def _provenance(
    trusted: TrustedSet, rows: SplitRows, settings: FitSettings, earlier: EarlierModel | None
) -> Provenance:
    provenance = Provenance(
        source=trusted.source,
        images=trusted.images,
        seed=settings.seed,
        group_by=settings.group_by,
        index=settings.index,
        copies=rows.copy_rule,
        slices=settings.slices,
    )
    return earlier.with_lineage(provenance, len(rows.added)) if earlier else provenance


def _warn_of_limits(scorer: Scorer, rows: SplitRows, earlier: EarlierModel | None) -> None:
    contrasts = list(scorer.scans.pools) if scorer.scans else []
    scorer.check_alpha(USUAL_ALPHA, bool(scorer.scans), contrasts, refuse=False)
    if earlier and not earlier.fair:
        note(
            "accepted_images",
            f"{len(rows.added):,} image(s) are accepted as ordinary. For images like them, no error rate is promised, "
            "and an audit goes by distance alone. For all others, the model works as before.",
        )
