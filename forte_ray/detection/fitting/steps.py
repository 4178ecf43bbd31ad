"""The steps of ``fit``, on any executor.

Vectors stay with whoever reads them. What comes back here is a few numbers for each row.
"""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import ROW, VOLUME, list_array, to_matrix
from forte_ray.detection.appearance import first_appearance
from forte_ray.detection.calibration import Calibration
from forte_ray.detection.covariance import ShrunkCovariance
from forte_ray.detection.detectors import DETECTORS, Detector
from forte_ray.detection.features import Features
from forte_ray.detection.fitting.examples import Examples
from forte_ray.detection.fitting.extending import EarlierModel, LabelReader, mark_picked, require_unseen
from forte_ray.detection.fitting.index_building import build_shard
from forte_ray.detection.fitting.oddest import oddest_rows
from forte_ray.detection.fitting.patch_step import Measured, PatchStep, ReadAgain, keep_measures
from forte_ray.detection.fitting.review import Review, is_named
from forte_ray.detection.fitting.trusted_rows import SplitRows, split_rows
from forte_ray.detection.fitting.view_learning import LearnedViews, learn_views
from forte_ray.detection.mri.scan_model import TrustedScans
from forte_ray.detection.mri.scan_summaries import Summariser
from forte_ray.detection.patches import PatchView
from forte_ray.detection.prdc import reference_radii
from forte_ray.detection.provenance import Provenance
from forte_ray.detection.rarity import ENOUGH_ROWS, RaritySample
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.space import Space
from forte_ray.detection.views import PATCHES, Combined, Views
from forte_ray.executor import Executor
from forte_ray.index.shard import Shard, Side
from forte_ray.index.sharded import ShardedIndex, ShardSet, default_shards
from forte_ray.notes import note, warnings_to_store
from forte_ray.options.shared import USUAL_ALPHA, FitSettings
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.encoder_spec import AppearanceParts, EncoderSpec
from forte_ray.schema.origin import Origin

_FEATURES, _RARITY, _NEAREST = "features", "rarity", "nearest"
_REVIEWED_REFERENCE_ROWS = 20_000  # the most that are scored, only to find the oddest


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
    review: Review = field(default_factory=Review)
    same_hashes: bool = True  # its exact hashes can be compared with those of a model that it extends
    read_again: ReadAgain | None = None  # if its images, or an extended model's, may still be there
    labels_of: LabelReader | None = None
    has_patches: bool = False  # that were compared with the bank of the model that it extends

    def like(self, scorer: Scorer) -> "TrustedSet":
        """Return it with the encoders and the appearance of the model that it extends."""
        return replace(
            self,
            widths=scorer.space.widths,
            specs=scorer.specs,
            has_patches=scorer.has_measured(EmbeddingRecord(self.specs)),
            same_hashes=all(
                spec.hashes_like(self.specs.get(name, spec)) for name, spec in scorer.specs.items()
            ),
            appearances=dict([scorer.appearance_spec] if scorer.appearance_spec else []),
        )


class Fitted(NamedTuple):
    scorer: Scorer
    shards: ShardedIndex
    failures: list[dict[str, str]]
    examples: Examples
    oddest: pa.Table | None  # None for a model of an earlier release


def fit_rows(
    executor: Executor, trusted: TrustedSet, settings: FitSettings, earlier: EarlierModel | None = None
) -> Fitted:
    """Fit a model on the executor's rows. With ``earlier``, they begin with that model's own, with EARLIER_SIDES."""
    on_margins = DETECTORS[settings.detector].on_margins
    space = Space(dict(trusted.widths), unit_length=on_margins)
    appearance_spec = first_appearance(trusted.appearances) if settings.appearance else None

    if earlier and not trusted.same_hashes:
        earlier = earlier.without_hashes()
    rows = split_rows(
        executor, space, appearance_spec, settings, earlier, trusted.review, trusted.chosen_rows
    )
    # The patches come first. They need encoders, which would wait for ever for the GPUs that an index holds.
    patch_view, measured = (
        _fit_patches(executor, rows, trusted, bool(earlier)) if settings.patches else (None, None)
    )
    shards = _plan_shards(executor, rows, space, settings, trusted.labels_of)
    index = _build_index(executor, shards, rows, space, settings, earlier)
    if measured:
        index.update(keep_measures, measured)
    covariances = {
        encoder: ShrunkCovariance.fit(index, encoder, rows.picked) for encoder in space.widths if on_margins
    }
    features = Features(settings.k, len(rows.on(Side.REFERENCE)), covariances)
    learned = learn_views(
        executor, index, rows, space, earlier.examples if earlier else Examples(), settings.defects
    )
    learned = replace(learned, views=replace(learned.views, patches=patch_view))
    calibrated = _calibrate(executor, index, rows, space, features, learned, measured, settings)
    appearance = calibrated.views.appearance
    scans = _fit_scans(
        executor, rows, Summariser(space.widths, appearance), trusted.review, settings.seed, earlier
    )

    used = dict([rows.appearance_spec] if rows.appearance_spec else [])
    banks = {patch_view.encoder: measured.bank} if patch_view and measured else {}
    scorer = Scorer(
        space=space,
        specs={
            name: replace(
                trusted.specs[name], appearance=used.get(name), damaged_share=0, bank=banks.get(name)
            )
            for name in space.widths
            if name in trusted.specs
        },
        features=features,
        shards=len(shards.makers),
        detector=calibrated.detector,
        joint_calibration=calibrated.joint,
        content_calibration=calibrated.content,
        appearance=appearance,
        heads=calibrated.views.heads,
        patches=patch_view,
        whole_calibration=calibrated.whole if patch_view else None,
        scans=scans,
        rows=rows.counts(),
        provenance=_provenance(trusted, rows, settings, earlier),
    )
    _warn_of_limits(scorer, rows, earlier)
    scorer = replace(scorer, secret=trusted.secret if scorer.has_groups else "", warnings=warnings_to_store())
    return Fitted(
        scorer, index, rows.failures, learned.examples, scans.oddest() if scans else calibrated.oddest
    )


def _plan_shards(
    executor: Executor, rows: SplitRows, space: Space, settings: FitSettings, labels_of: LabelReader | None
) -> ShardSet:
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
                labels_of,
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

    reference = rows.on(Side.REFERENCE)
    radii = to_matrix(executor.gather(find_radii, "Radii", reference)["radii"], len(space.widths))
    index.update(Shard.set_radii, reference, dict(zip(space.widths, radii.T, strict=True)))
    return index


def _fit_patches(
    executor: Executor, rows: SplitRows, trusted: TrustedSet, extends: bool
) -> tuple[PatchView | None, Measured | None]:
    """Give the encoder of the appearance a view of patches, if it can have one."""
    spec = trusted.specs.get(rows.appearance_spec.encoder) if rows.appearance_spec else None
    if not (spec and spec.patch_grid):
        return None, None
    if not extends:  # another model's bank may have measured these embeddings
        spec = replace(spec, bank=None)
    step = PatchStep(executor, rows, replace(spec, damaged_share=0), trusted.read_again, trusted.has_patches)
    return step.fit() or (None, None)


class _Calibrated(NamedTuple):
    detector: Detector
    views: Views  # now ready to be combined with the detector's scores
    content: Calibration
    whole: Calibration
    joint: Calibration
    oddest: pa.Table


def _calibrate(
    executor: Executor,
    index: ShardedIndex,
    rows: SplitRows,
    space: Space,
    features: Features,
    learned: LearnedViews,
    patches: Measured | None,
    settings: FitSettings,
) -> _Calibrated:
    """Fit the detector on a sample of the anchors, score the calibration rows with it, and find the oddest rows.

    One pass measures them all, each as if it had been left out.
    """
    random = np.random.default_rng(settings.seed)
    training = random.permutation(rows.on(Side.ANCHORS))[: DETECTORS[settings.detector].max_rows]
    fitted = np.union1d(training, random.permutation(rows.on(Side.REFERENCE))[:_REVIEWED_REFERENCE_ROWS])
    numbers = np.union1d(fitted, rows.on(Side.CALIBRATION))
    sampled = np.sort(random.permutation(rows.members.rows)[:ENOUGH_ROWS])
    sample = RaritySample.of(index.vectors(sampled), sampled, np.arange(len(sampled)))
    measure = functools.partial(
        _measure, index, space, features, learned.views, sample, fitted, rows.appearance_rows
    )
    measured = executor.gather(measure, "Calibrating", numbers)
    values = to_matrix(measured[_FEATURES], features.per_encoder * len(space.widths))

    is_training = np.isin(numbers, training)
    detector = Detector.fit(settings.detector, values[is_training], settings.seed)
    distances = detector.score(values)
    views = learned.views.with_content(distances[is_training])
    measures = learned.held_out_measures(measured) | ({PATCHES: patches.of(numbers)} if patches else {})
    combined = views.combine(distances, measures)

    sides = rows.members.sides[np.searchsorted(rows.members.rows, numbers)]
    calibrates = sides == Side.CALIBRATION
    groups = len(np.unique(rows.members.groups[rows.members.sides == Side.CALIBRATION]))
    rarities = [measured[_RARITY].to_numpy(), sample.kind_rarities()[measured[_NEAREST].to_numpy()]]
    unreviewed = ~np.isin(numbers, rows.picked)
    return _Calibrated(
        detector,
        views,
        Calibration(combined.content[calibrates], groups),
        Calibration(combined.whole[calibrates], groups),
        Calibration(combined.joint[calibrates], groups),
        oddest_rows(
            numbers[unreviewed],
            sides[unreviewed],
            Combined(*(column[unreviewed] for column in combined)),
            [values[unreviewed] for values in rarities],
            index,
        ),
    )


def _measure(
    index: ShardedIndex,
    space: Space,
    features: Features,
    views: Views,
    sample: RaritySample,
    fitted: np.ndarray,
    appearance_rows: np.ndarray,
    table: pa.Table,
) -> pa.Table:
    numbers = table[ROW].to_numpy()
    vectors = space.vectors(table)[1]
    _, values = features.of(index, vectors, numbers, np.isin(numbers, fitted))
    measures = views.measure(table, vectors, np.isin(numbers, appearance_rows))
    columns = {name: list_array(array) if array.ndim == 2 else array for name, array in measures.items()}
    rarity, _, nearest = sample.neighbours(vectors, numbers)
    columns |= {_RARITY: rarity.astype(np.float32), _NEAREST: nearest.astype(np.int64)}
    return pa.table({ROW: numbers, _FEATURES: list_array(values), **columns})


def _fit_scans(
    executor: Executor,
    rows: SplitRows,
    summariser: Summariser,
    review: Review,
    seed: int,
    earlier: EarlierModel | None,
) -> TrustedScans | None:
    def read(numbers: np.ndarray) -> Iterable[pa.Table]:
        return executor.reader(numbers)()

    has_scans = VOLUME in rows.keys.column_names
    new = (
        TrustedScans.fit(summariser, rows.keys.filter(~is_named(rows.keys)), read, seed)
        if has_scans
        else None
    )
    if not earlier:
        return new
    if not earlier.scorer.scans:
        return None
    scans = earlier.scorer.scans.without(review.left_out.to_pylist())
    if has_scans and len(rows.rejected):
        scans = scans.rejecting(summariser.of(read(rows.rejected))[1])
    return scans.extended(new, earlier.fair) if new else scans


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
        left_out=len(rows.removed) - len(rows.rejected),
        rejected=len(rows.rejected),
        has_labels=bool(trusted.labels_of),
    )
    return earlier.with_lineage(provenance, len(rows.added)) if earlier else provenance


def _warn_of_limits(scorer: Scorer, rows: SplitRows, earlier: EarlierModel | None) -> None:
    contrasts = list(scorer.scans.pools) if scorer.scans else []
    scorer.check_alpha(USUAL_ALPHA, bool(scorer.scans), contrasts, refuse=False)
    if earlier and not earlier.fair and len(rows.added):
        note(
            "accepted_images",
            f"{len(rows.added):,} image(s) are accepted as ordinary. For images like them, no error rate is promised, "
            "and an audit goes by distance alone. For all others, the model works as before.",
        )
