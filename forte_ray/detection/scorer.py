"""All of a fitted model but its shards: small enough for the driver and for every task."""

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import (
    DEFECT,
    ERROR,
    HEAT,
    ID,
    KNOWN,
    PROPERTIES,
    REGION,
    ROW,
    VIEW,
    VOLUME,
    appearance_column,
    are_parts,
    final_errors,
    patches_column,
    ruled_out,
    spread,
    usable,
)
from forte_ray.detection.appearance import Appearance, AppearanceSpec
from forte_ray.detection.calibration import Calibration
from forte_ray.detection.detectors import Detector
from forte_ray.detection.features import Features
from forte_ray.detection.heads import Heads
from forte_ray.detection.input_checks import doubt_about_rounding, out_of_reach, require_same_embeddings
from forte_ray.detection.mri.scan_model import TrustedScans, unjudged
from forte_ray.detection.mri.scan_summaries import Summariser
from forte_ray.detection.patches import PatchView, region_of
from forte_ray.detection.prdc import COUNTS
from forte_ray.detection.provenance import Provenance
from forte_ray.detection.space import Space
from forte_ray.detection.views import APPEARANCE, DEFECTS, PATCHES, Combined, Views
from forte_ray.errors import DeadEnd, InputError, listed, require_share
from forte_ray.executor import Declared
from forte_ray.images.formats import DECODER_VERSION
from forte_ray.images.marks import MARKS
from forte_ray.index.hits import Hits
from forte_ray.index.shard import Side, Vectors
from forte_ray.index.sharded import ShardedIndex
from forte_ray.keeping import keep_and_reason
from forte_ray.notes import WarningRecord, note
from forte_ray.options.shared import USUAL_ALPHA
from forte_ray.precision import same_precision
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.input_schema import InputSchema
from forte_ray.schema.properties import PROPERTY_COLUMNS, property_columns
from forte_ray.sources.mri.pseudonyms import patient_secret

Purpose = Literal["score", "audit", "extend", "reject"]
_FITTING = ("extend", "reject")  # the purposes whose rows become part of a model

_SAME_IMAGE = 0.1  # of a query's radius: an encoder's rounding moves an image less than this


@dataclass(frozen=True)
class Scorer:
    """Scores rows against a model's index, and decides whether an input suits the model."""

    space: Space
    specs: dict[str, EncoderSpec]  # for the encoders whose making is on record
    features: Features
    shards: int
    detector: Detector
    joint_calibration: Calibration  # of all the model's views together
    rows: dict[str, int]  # how many were read, failed, were copies, and went to each side
    provenance: Provenance
    content_calibration: Calibration  # for rows that have no appearance
    appearance: Appearance | None
    heads: Mapping[str, Heads] = field(default_factory=dict)
    patches: PatchView | None = None
    whole_calibration: Calibration | None = None  # with patches: for rows whose own were not measured
    scans: TrustedScans | None = None
    secret: str = field(default="", repr=False)  # for pseudonyms, if the trusted rows came in groups
    warnings: Sequence[WarningRecord] = ()  # from fitting
    # ``bind`` turns these off for an input that doesn't allow them.
    uses_appearance: bool = True
    uses_patches: bool = True
    learns_ranking: bool = True

    @property
    def k(self) -> int:
        return self.features.k

    @property
    def index_bytes(self) -> int:
        """The bytes of the vectors in all its shards."""
        return self.space.bytes_of(sum(self.rows[split.name.lower()] for split in Side))

    @property
    def near_copies(self) -> bool:
        """Whether near copies counted once in the trusted set, as they then must in a batch."""
        return self.provenance.copies == "near"

    @property
    def views(self) -> list[str]:
        judged = {"content": True, "appearance": self.appearance_spec, "patches": self.patch_view}
        return [name for name, view in judged.items() if view]

    @property
    def trusted_rows(self) -> int:
        return sum(self.rows[side.name.lower()] for side in Side)

    @property
    def lacks_main_view(self) -> bool:
        """Whether it is bound to rows that lack a view by which it finds most of what it can."""
        lacks_patches = self.patches and self.patches.leads and not self.patch_view
        return bool(lacks_patches or (self.appearance and not self.uses_appearance))

    @property
    def patch_view(self) -> PatchView | None:
        """The view of patches, if that is judged."""
        return self.patches if self.uses_appearance and self.uses_patches else None

    @property
    def defects(self) -> list[str]:
        """The defects that it has learned to name."""
        names = self.heads[DEFECTS].names if DEFECTS in self.heads else []
        return list(dict.fromkeys([*names, *(MARKS if self.patches else ())]))

    @property
    def calibration(self) -> Calibration:
        if not self.appearance_spec:
            return self.content_calibration
        return self.joint_calibration if self.patch_view else self.whole_calibration or self.joint_calibration

    @property
    def appearance_spec(self) -> AppearanceSpec | None:
        """The encoder and the parts of the appearance, if that view is judged."""
        if self.appearance and self.uses_appearance:
            return AppearanceSpec(self.appearance.encoder, self.appearance.parts)
        return None

    def content_only(self) -> Self:
        return replace(self, uses_appearance=False)

    def calibrated_on(self, chosen: np.ndarray) -> Self:
        """Return the scorer that ranks rows among only a mask of the calibration rows."""
        return replace(
            self,
            joint_calibration=replace(self.joint_calibration, chosen=chosen),
            content_calibration=replace(self.content_calibration, chosen=chosen),
            whole_calibration=self.whole_calibration and replace(self.whole_calibration, chosen=chosen),
        )

    @property
    def vector_columns(self) -> list[str]:
        """The columns of vectors that ``score`` reads."""
        appearance = [appearance_column(self.appearance_spec.encoder)] if self.appearance_spec else []
        patches = [patches_column(self.patch_view.encoder)] if self.patch_view else []
        return [*self.space.columns, *appearance, *patches]

    @property
    def reads(self) -> list[str]:
        """All the columns that ``score`` reads."""
        return [*self.vector_columns, PROPERTIES, VOLUME]

    @property
    def columns(self) -> list[str]:
        """The columns that ``score`` adds to a row, in order."""
        counts = [f"{count}_{encoder}" for encoder in self.space.widths for count in COUNTS]
        return [
            "score",
            "p_value",
            "is_outlier",
            *counts,
            "nearest_id",
            "nearest_distance",
            "keep",
            "reason",
            DEFECT,
            REGION,
        ]

    def as_step(self, alpha: float, passthrough: Sequence[str] = ()) -> Declared:
        """Return ``score`` as a step, which has yet to be given its ``index``."""
        run = functools.partial(self.score, alpha=alpha, passthrough=passthrough)
        return Declared(run, reads=[*self.reads, *passthrough], adds=[*self.columns, *PROPERTY_COLUMNS])

    def score(
        self,
        table: pa.Table,
        index: ShardedIndex,
        alpha: float,
        passthrough: Sequence[str] = (),
        for_audit: bool = False,
        radii: Vectors | None = None,
    ) -> pa.Table:
        """Return a row of ``columns`` for each row of embeddings, with nulls where a row has failed.

        The images' properties follow, and the ``passthrough`` columns are copied. ``for_audit`` adds KNOWN,
        VIEW and HEAT. ``radii`` are for the two-sample form.
        """
        table, vectors = self.space.vectors(table)
        good = usable(table)
        statistics, features = self.features.of(index, vectors, radii=radii)
        scores, p_values, combined = self._by_all_views(
            table.filter(good), vectors, self.detector.score(features), for_audit
        )

        # The user trusts all three sides, so the closest image is looked for in all three.
        first = next(iter(vectors))
        held_out = index.search(Side.CALIBRATION, {first: vectors[first]}, 1)[first]
        nearest = Hits.merge([held_out, *statistics.neighbours])

        values = list(map(pa.array, [scores, p_values, p_values <= alpha, *statistics.counts.T]))
        values += [pa.array(nearest.ids, pa.string()), self._cosine_distances(vectors[first], nearest, index)]
        results = dict(zip(self.columns, (spread(column, good) for column in values), strict=False))
        view = spread(pa.array(combined.views, pa.string()), good).fill_null("failed")
        flagged = results["is_outlier"].fill_null(False).to_numpy(zero_copy_only=False)
        results |= keep_and_reason(failed=~good, rule=ruled_out(table), odd=flagged, how_odd=view)
        results[DEFECT] = spread(pa.array(combined.defects, pa.string(), mask=p_values > alpha), good)
        # A flagged scan's oddest slice may not be flagged itself, so every slice gets its region.
        is_placed = flagged | (are_parts(table) & good)
        maps = self.patch_view.heat_maps(table, is_placed) if self.patch_view else [None] * is_placed.sum()
        regions = [None if heat is None else region_of(heat) for heat in maps]
        results[REGION] = spread(pa.array(regions, pa.list_(pa.float64())), is_placed)
        results |= property_columns(table, taken=passthrough)
        if for_audit:
            radius = statistics.neighbours[0].values[:, -1]
            results[KNOWN] = spread(pa.array(nearest.values[:, 0] <= _SAME_IMAGE * radius), good)
            results[VIEW] = view
            grids = [None if heat is None else list(heat) for heat in maps]
            results[HEAT] = spread(pa.array(grids, pa.list_(pa.list_(pa.float32()))), is_placed)
        carried = {name: table[name] for name in (ERROR, *passthrough, ROW)}
        carried[ERROR] = table[ERROR] if for_audit else final_errors(table)
        return pa.table({ID: table[ID], **results, **carried})

    def _by_all_views(
        self, table: pa.Table, vectors: Vectors, distances: np.ndarray, for_audit: bool
    ) -> tuple[np.ndarray, np.ndarray, Combined]:
        """Return the scores and the p-values of rows that have not failed, and what each view makes of them."""
        views = Views(self.appearance, self.heads, self.patch_view)
        if not self.uses_appearance:
            views = views.content_only()
        measures = views.measure(table, vectors)
        combined = views.combine(distances, measures)
        scores, p_values = combined.joint, self.calibration.p_values(combined.joint)
        # A row that lacks a view is ranked by the others, among the calibration rows' scores by those.
        fallbacks = [(np.isnan(measures[APPEARANCE]), combined.content, self.content_calibration)]
        if self.patch_view and self.whole_calibration:
            fallbacks.insert(0, (np.isnan(measures[PATCHES][:, 0]), combined.whole, self.whole_calibration))
        for lacking, by_others, calibration in fallbacks:
            scores = np.where(lacking, by_others, scores)
            p_values = np.where(lacking, calibration.p_values(by_others), p_values)
        # An audit ranks all rows together, so it needs their scores on one scale.
        return combined.joint if for_audit else scores, p_values, combined

    def _cosine_distances(self, queries: np.ndarray, nearest: Hits, index: ShardedIndex) -> pa.Array:
        """Turn the Euclidean distances to the nearest rows into cosine distances. An embedding of zeros has none."""
        squares = np.square(nearest.values[:, 0])
        if self.space.unit_length:
            return pa.array(squares / 2)
        rows, places = np.unique(nearest.rows, return_inverse=True)
        points = next(iter(index.vectors(rows).values()))[places]
        a, b = (np.linalg.norm(side.astype(np.float64), axis=1) for side in (queries, points))
        distances = (squares - np.square(a - b)) / np.where(a * b > 0, 2 * a * b, 1)
        return pa.array(np.clip(distances, 0, 2), mask=a * b == 0)

    @property
    def summariser(self) -> Summariser:
        return Summariser(self.space.widths, self.appearance, self.uses_appearance)

    @property
    def decoder(self) -> int:
        """The version of the rules by which its images were decoded."""
        return min((spec.decoder for spec in self.specs.values()), default=DECODER_VERSION)

    @property
    def has_groups(self) -> bool:
        """Whether it can audit rows that come by patient, and so needs one secret for all their pseudonyms."""
        return bool(self.scans or self.provenance.group_by)

    def secret_or(self, make: Callable[[], str]) -> str:
        """Return the secret for a batch's pseudonyms. A model without groups keeps none, so any will do."""
        return self.secret if self.has_groups else make()

    def bind(self, schema: InputSchema, purpose: Purpose, alpha: float = USUAL_ALPHA) -> Self:
        """Check an input against the model, and choose how it is judged. Every entry point calls this.

        Returns a scorer that uses only the views and the evidence that are valid for this input, and warns of any
        that it leaves out. Raises ``InputError`` if the input, or scoring at ``alpha``, can give no valid result.
        """
        if schema.widths is None:
            self.image_encoders()
        else:
            require_same_embeddings(schema, self.space.widths, self.specs, self.provenance.slices)
        self._check_groups(schema, purpose)
        if self.takes_images and not self.provenance.measures_images:
            note(
                "needs_new_fit",
                "This model began with an earlier release, so it has learned no defects, and an audit can't name "
                "a change of size, format or other properties. For those, fit it afresh on the images.",
            )
        if purpose not in _FITTING:
            self.check_alpha(alpha, schema.of_slices, schema.contrasts, refuse=purpose == "score")
        return self if schema.widths is None else self._for_embeddings(schema, purpose)

    def _check_groups(self, schema: InputSchema, purpose: Purpose) -> None:
        if self.provenance.group_by and not schema.grouped and purpose in ("audit", "extend"):
            raise InputError(
                "The model was fitted with groups, so these rows need them too. Give groups, or range(n) if the "
                "rows are independent."
            )
        if (schema.grouped or schema.of_slices) and not (self.provenance.group_by or schema.independent):
            note(
                "needs_new_fit",
                "These rows come in groups, and the model was fitted without. If its trusted images came in groups "
                "too, its p-values are too small: fit it again with --group-by.",
            )
        if schema.of_slices and not self.scans:
            note(
                "needs_new_fit",
                "This model holds no trusted scans, so scans get no verdict. Fit it again, on whole scans.",
            )
        if schema.of_slices and self.has_groups and not (self.secret or patient_secret()):
            note(
                "needs_new_fit",
                "This model was fitted before models had a secret, so a guess at a patient's id can be checked "
                "against the pseudonyms. Fit it afresh, and start a new history.",
            )

    def _for_embeddings(self, schema: InputSchema, purpose: Purpose) -> Self:
        """Leave out the views and the evidence that these embeddings can't support.

        The appearance and a classifier would both notice other rounding. The distance of content hardly does.
        """
        if doubt := doubt_about_rounding(schema.record.specs, self.specs, list(self.space.widths)):
            if purpose in _FITTING:
                raise InputError(f"{doubt['message']} So they can't join it. Give the images.")
            note(
                doubt["code"],
                f"{doubt['message']} So they are judged by the distance of their content alone, and damage and subtle "
                "drift will mostly go unseen. Give the images, or use `embed --model`.",
            )
            return replace(self.content_only(), learns_ranking=False)
        if (
            self.appearance_spec
            and self.appearance_spec.encoder not in schema.appearances
            and purpose not in _FITTING
        ):
            note(
                "embed_again",
                f"These embeddings have no {appearance_column(self.appearance_spec.encoder)}, so they are judged by "
                "content alone. The p-values hold, and damage such as blur will mostly go unseen. Give the images.",
            )
            return self.content_only()
        if self.patches and not self.has_measured(schema.record) and purpose not in _FITTING:
            note(
                "embed_again",
                "The patches of these embeddings were not compared with this model's, so small defects will mostly go "
                "unseen, and no row gets a region. The p-values hold. Give the images, or use `embed --model`.",
            )
            return replace(self, uses_patches=False)
        return self

    def has_measured(self, record: EmbeddingRecord) -> bool:
        """Return whether embeddings with this record had their patches compared with its bank, if it has one."""
        banks = {name: spec.bank for name, spec in record.specs.items()}
        return all(spec.bank in (None, banks.get(name)) for name, spec in self.specs.items())

    def least_alpha(self, of_slices: bool, contrasts: Collection[str | None] = ()) -> float:
        """Return the least alpha at which every image, or every scan of these contrasts, could be flagged."""
        if of_slices and self.scans:
            return 1 / (1 + min(map(self.scans.patients_for, contrasts or [None])))
        return self.calibration.least_alpha

    def check_alpha(
        self, alpha: float, of_slices: bool, contrasts: Collection[str | None] = (), refuse: bool = True
    ) -> None:
        """Refuse an alpha at which nothing could be flagged, or only warn of it."""
        require_share("alpha", alpha)
        of_scans = of_slices and bool(self.scans)
        least_alpha = self.least_alpha(of_slices, contrasts)
        needed_groups = math.ceil(1 / alpha) - 1
        if alpha < least_alpha:
            rarest = min(contrasts, key=self.scans.patients_for, default=None) if self.scans else None
            message = out_of_reach(alpha, least_alpha, of_scans, rarest)
            if refuse:
                raise DeadEnd(message)
            note("fit_on_more", message)
        elif not of_scans and self.calibration.groups < needed_groups:
            note(
                "fit_on_more",
                f"The calibration rows come from only {self.calibration.groups:,} group(s), so the share of ordinary "
                f"rows flagged may be far from alpha {alpha:g}. Fit on at least {3 * needed_groups:,} groups.",
            )

    def judge(self, sums: pa.Table, alpha: float) -> pa.Table:
        """Return a verdict for each scan, from all of its ``Summariser.sums``."""
        about, summaries = self.summariser.summaries(sums)
        return self.scans.judge(about, summaries, alpha) if self.scans else unjudged(about)

    @property
    def takes_images(self) -> bool:
        return self.specs.keys() >= self.space.widths.keys()

    def would_make(self, record: EmbeddingRecord) -> bool:
        """Return whether embeddings with this record are those that the model would make of their images."""

        def is_same(ours: EncoderSpec, theirs: EncoderSpec | None) -> bool:
            return (
                theirs is not None
                and not theirs.difference(ours)
                and same_precision(ours.precision, theirs.precision)
                and theirs.decoder == ours.decoder
                and ours.appearance in (None, theirs.appearance)
            )

        return (
            self.takes_images
            and self.has_measured(record)
            and all(is_same(spec, record.specs.get(name)) for name, spec in self.specs.items())
            and (not record.of_slices or record.most_slices == self.provenance.slices)
        )

    def image_encoders(self) -> list[EncoderSpec]:
        """Return the specs to embed images with. Raises ``InputError`` if the model has no record of one."""
        if unknown := [encoder for encoder in self.space.widths if encoder not in self.specs]:
            raise InputError(
                "This model scores embeddings only, not images: the embeddings that it was fitted on don't "
                f"record how they were made ({listed(unknown)}). Score embeddings made the same way, or fit "
                "on images or on the output of `forte-ray embed`."
            )
        return [self.specs[encoder] for encoder in self.space.widths]
