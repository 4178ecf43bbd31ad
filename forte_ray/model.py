"""Fitting, scoring and auditing in one process, with no cluster."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from forte_ray.annotations.originals import GivenOriginals
from forte_ray.auditing.evidence.series import alone
from forte_ray.auditing.steps import audit_rows
from forte_ray.auditing.verdict import Verdict, now
from forte_ray.columns import DECODED_COLUMNS, ERROR, ID, NEAR_HASH, PROPERTIES, ROW, SLICE_COLUMNS, VOLUME
from forte_ray.detection.fitting.extending import EarlierModel, rows_of
from forte_ray.detection.fitting.review import Review
from forte_ray.detection.fitting.sides import EARLIER_SIDES
from forte_ray.detection.fitting.steps import Fitted, TrustedSet, fit_rows
from forte_ray.detection.model_files import StoredModel, save_model
from forte_ray.detection.mri.scan_model import with_verdicts
from forte_ray.detection.scoring import judge_scans, score_rows
from forte_ray.detection.two_sample import require_exact
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.compute import Compute
from forte_ray.encoders.embedding import Embedder, learning_defects
from forte_ray.encoders.feeding import embed_images
from forte_ray.encoders.kinds import describe
from forte_ray.errors import EmptySource, InputError, Unreadable
from forte_ray.executor import LocalExecutor
from forte_ray.index.sharded import LocalIndex
from forte_ray.model_inspection import inspect_here
from forte_ray.notes import WarningRecord, collecting, with_warnings
from forte_ray.options.base import PathLike
from forte_ray.options.python import (
    DataOptions,
    ModelAuditOptions,
    ModelExtendOptions,
    ModelFitOptions,
    ModelHeatOptions,
    ModelInspectOptions,
    ModelLoadOptions,
    ModelScoreOptions,
    ModelWithoutOptions,
)
from forte_ray.options.shared import AuditSettings, FitSettings
from forte_ray.options.signatures import method_takes
from forte_ray.report.notebook import audit_in_short
from forte_ray.report.thumbnail import SMALL, thumbnail_of
from forte_ray.rereading import GivenImages, ModelImages
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.formats.base import conformed
from forte_ray.sources.in_memory.model_input import Labels, ModelInput
from forte_ray.sources.in_memory.rows import ImageRows, image_rows
from forte_ray.sources.mri.pseudonyms import Pseudonyms, new_secret
from forte_ray.sources.runs.fair_samples import lie_in_chosen_export, require_fair_sample
from forte_ray.sources.runs.id_lists import comparable
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import ModelReader
from forte_ray.storage.paths import accessing
from forte_ray.storage.run_folder import holds_other_work, visible_files


@dataclass(frozen=True, kw_only=True)
class AuditResult(Verdict):
    """The keys of ``audit.json``, and the rows that an audit writes to ``scores/``."""

    scores: pa.Table = field(repr=False)
    _pictures: Mapping[int, str] = field(default_factory=dict, repr=False, compare=False)  # by row

    def __str__(self) -> str:
        return self.in_words

    def _repr_html_(self) -> str:
        return audit_in_short(self, self.scores, self._pictures)


class Model:
    """A fitted detector. Make one with ``Model.fit`` or ``Model.load``.

    ``data`` is an Arrow table, a pandas frame or a Hugging Face Dataset, with a column of images or with
    ``embedding_NAME`` columns; or an (n, d) array for each encoder, by name; or a list of images: Pillow
    images, uint8 arrays, tensors, the bytes of image files, or their paths; or any source that the commands read.
    Scans give a row for each slice, with its scan's verdict in ``scan_p_value``, ``scan_is_outlier``,
    ``scan_keep`` and ``scan_reason``.
    """

    def __init__(
        self,
        fitted: Fitted,
        compute: Compute,
        embedder: Embedder | None = None,
        images: Sequence[GivenImages] = (),
    ) -> None:
        self._fitted = fitted
        self._scorer = fitted.scorer
        self._index = cast(LocalIndex, fitted.shards)
        self._compute = compute
        self._embedder = embedder and embedder.for_specs(self._scorer.image_encoders())
        self._images = images if self._scorer.patches else ()  # for a later bank of patches
        self._fingerprint: str | None = None  # of its folder

    def __repr__(self) -> str:
        scorer = self._scorer
        encoders, views = ", ".join(scorer.space.widths), ", ".join(scorer.views)
        views += "" if scorer.patches else ", but no patches"
        return f"<Model of {scorer.trusted_rows:,} trusted images, by {encoders}; judges {views}>"

    @property
    def warnings(self) -> list[WarningRecord]:
        """The ``code`` and the ``message`` of each warning from fitting it."""
        return list(self._scorer.warnings)

    @property
    def oddest(self) -> pa.Table:
        """The 15% of the trusted images that are least like the others, the oddest first.

        Look at them, and give those that are junk to ``without``. Raises ``InputError`` for a model that an earlier
        release has fitted.
        """
        if self._fitted.oddest is None:
            raise InputError(
                "This model is from an earlier release, and has no list of its oddest. Fit it again."
            )
        return self._fitted.oddest

    @classmethod
    @method_takes(ModelFitOptions)
    def fit(cls, options: ModelFitOptions) -> "Model":
        """Fit on rows that you trust.

        Returns
        -------
        Model
            The fitted model.

        Raises
        ------
        InputError
            If an argument or the device can't be used, or there are fewer than 3k + 2 distinct rows.
        """
        compute = Compute.checked(options)
        secret = new_secret()
        embedder = images = None
        encoders = None if options.encoders == "default" else parse_encoders(options.encoders)
        given = ModelInput.of(options.data, options.image_column, encoders)
        require_fair_sample(given.record.chosen_by_score, extending=False)
        with compute.selected(), collecting():
            if given.embeddings is None:
                images = image_rows(given.images, options.slices, options.patient_pattern)
                table, embedder = _embed_trusted(images, options, compute)
                trusted = _embedded_by(embedder.specs)
                slices = options.slices
            else:
                table, slices = given.embeddings, given.record.most_slices
                trusted = TrustedSet(given.widths, given.record.specs, given.appearances)
            table, group_by, kept = _labelled(given, images, table, options, options.groups, secret)
            if embedder:
                trusted = replace(trusted, read_again=ModelImages(lambda: embedder, kept))
            settings = FitSettings(**options.shared_with(FitSettings), group_by=group_by)
            settings = replace(settings, slices=slices if VOLUME in table.column_names else None)
            fitted = fit_rows(LocalExecutor(table, compute.gpu), replace(trusted, secret=secret), settings)
        return cls(fitted, compute, embedder, kept)

    @classmethod
    @method_takes(ModelInspectOptions)
    def inspect(cls, options: ModelInspectOptions) -> pa.Table:
        """With nothing trusted, find the copies, the wrong labels and the oddest rows, as ``forte-ray inspect`` does.

        Returns
        -------
        pyarrow.Table
            A row for each input, in order, with ``keep``, ``copy_of``, ``suggested_label`` and the other columns of
            that command. Near copies are dropped only if their files are given, as paths or as bytes.

        Raises
        ------
        InputError
            If an argument or the device can't be used, or ``data`` is empty.
        """
        return inspect_here(options)

    @method_takes(ModelExtendOptions)
    def extend(self, options: ModelExtendOptions) -> "Model":
        """Return a new model of this one's images and these, as ``forte-ray fit --from`` makes.

        Returns
        -------
        Model
            The new model. This one stays as it is.

        Raises
        ------
        InputError
            If an argument can't be used, or ``data`` doesn't match the model's encoders or has nothing new.
        """
        scorer = self._scorer
        secret = scorer.secret_or(new_secret)
        with self._compute.selected(), collecting():
            given, new, group_by, images = self._read(
                options, options.groups, secret, must_be_fair=options.fair_sample
            )
            scorer.bind(given.described(_not_empty(new), group_by), "extend")
            return self._refit(
                new,
                group_by,
                TrustedSet({}, given.record.specs, secret=secret),
                options.fair_sample,
                options.seed,
                images,
            )

    @method_takes(DataOptions)
    def reject(self, options: DataOptions) -> "Model":
        """Return a new model that also flags images like these, as ``forte-ray fit --reject`` makes.

        Returns
        -------
        Model
            The new model, whose error rate holds as this one's does.

        Raises
        ------
        InputError
            If an argument can't be used, or ``data`` doesn't match the model's encoders.
        """
        scorer = self._scorer
        secret = scorer.secret_or(new_secret)
        with self._compute.selected(), collecting():
            given, new, *_ = self._read(options, None, secret)
            scorer.bind(given.described(_not_empty(new), None), "reject")
            review = Review(rejected=comparable(new[ID]))
            trusted = TrustedSet({}, given.record.specs, secret=secret, review=review)
            return self._refit(new, scorer.provenance.group_by, trusted)

    @method_takes(ModelWithoutOptions)
    def without(self, options: ModelWithoutOptions) -> "Model":
        """Return a new model that lacks some trusted images, as ``forte-ray fit --minus`` makes.

        Leave out only what you know to be junk. If ordinary images go for being odd, the error rate no longer holds.

        Returns
        -------
        Model
            The new model. This one stays as it is.

        Raises
        ------
        InputError
            If none of the ids is a trusted image's, or too few images would be left.
        """
        scorer = self._scorer
        review = Review.leaving_out(options.ids)
        no_rows = pa.schema({ID: pa.string(), ERROR: pa.string()}).empty_table()
        with self._compute.selected(), collecting():
            return self._refit(
                no_rows, scorer.provenance.group_by, TrustedSet({}, secret=scorer.secret, review=review)
            )

    def _refit(
        self,
        new: pa.Table,
        group_by: str | None,
        trusted: TrustedSet,
        fair: bool = False,
        seed: int = 0,
        images: Sequence[GivenImages] = (),
    ) -> "Model":
        scorer = self._scorer
        earlier = EarlierModel(scorer, self._fingerprint, fair, self._fitted.examples)
        executor = LocalExecutor(self._after_own_rows(new, group_by), self._compute.gpu)
        settings = earlier.inherited(FitSettings(shards=scorer.shards, group_by=group_by, seed=seed))
        images = [*self._images, *images]
        read_again = ModelImages(
            self._loaded_embedder, images, scorer.provenance.origins, scorer.provenance.slices
        )
        fitted = fit_rows(executor, replace(trusted.like(scorer), read_again=read_again), settings, earlier)
        return type(self)(fitted, self._compute, self._embedder, images)

    def _loaded_embedder(self) -> Embedder:
        self._embedder = self._embedder or self._compute.embedder(
            self._scorer.image_encoders(), follows_model=True
        )
        return self._embedder

    def _after_own_rows(self, new: pa.Table, group_by: str | None) -> pa.Table:
        """Return the model's own rows and then the new ones, numbered afresh."""
        types = dict.fromkeys(filter(None, [group_by, NEAR_HASH, PROPERTIES]), pa.string())
        types |= {column.name: column.type for column in new.schema if column.name != ROW}
        types |= dict.fromkeys(self._scorer.vector_columns, pa.list_(pa.float32()))
        schema = pa.schema([*types.items(), *EARLIER_SIDES])
        tables = [
            table
            for of_shard in self._index.call(rows_of, schema, self._scorer.appearance_spec)
            for table in of_shard
        ]
        for batch in new.to_batches():
            tables.append(conformed(dict(zip(batch.schema.names, batch.columns, strict=True)), schema))
        table = pa.concat_tables(tables)
        return table.append_column(ROW, [np.arange(len(table))])

    @method_takes(ModelScoreOptions)
    def score(self, options: ModelScoreOptions) -> pa.Table:
        """Give each row a score and a p-value.

        Returns
        -------
        pyarrow.Table
            A row for each input, in order, with the columns of ``forte-ray score``. A higher ``score`` and a
            lower ``p_value`` are more atypical. A row that can't be scored has nulls and an ``error``.

        Raises
        ------
        InputError
            If an argument can't be used, or ``data`` doesn't match the model's encoders.
        """
        scorer, alpha = self._scorer, options.alpha
        if options.two_sample:
            require_exact(scorer)
            scorer = scorer.content_only()
        with self._compute.selected(), collecting():
            given, table, group_by, _ = self._read(
                options, None, scorer.secret_or(new_secret), columns=scorer.reads
            )
            scorer = scorer.bind(given.described(table, group_by), "score", alpha)
            executor = LocalExecutor(table, self._compute.gpu)
            score_rows(
                executor, scorer, self._index.as_shard_set(), alpha, _slice_columns(table), options.two_sample
            )
        if VOLUME not in table.column_names:
            return executor.output()
        return with_verdicts(executor.output(), table[VOLUME], judge_scans(executor, scorer, alpha))

    @method_takes(ModelHeatOptions)
    def heat_maps(self, options: ModelHeatOptions) -> list[np.ndarray | None]:
        """Show where each image is unlike the trusted ones.

        Returns
        -------
        list of numpy.ndarray
            For each row that ``score`` would give, a float32 array with the height and width of the upright picture,
            or None if it has failed. Higher is odder, and most ordinary pictures stay under 0 everywhere.

        Raises
        ------
        InputError
            If the model has no view of patches, or these are embeddings whose patches it has not measured.
        """
        if not (view := self._scorer.patches):
            raise InputError(
                "This model has no view of patches, so it can't show where. For that, fit it afresh on the images, "
                "with a vision transformer such as the default."
            )
        data = DataOptions(options.images, image_column=options.image_column)
        with self._compute.selected(), collecting():
            given, table, *_ = self._read(data, None, new_secret(), columns=[PROPERTIES])
        if given.embeddings is not None and not self._scorer.has_measured(given.record):
            raise InputError("These embeddings have no heat maps by this model. Give the images.")
        return view.at_full_size(table)

    @method_takes(ModelAuditOptions)
    @with_warnings
    def audit(self, options: ModelAuditOptions) -> AuditResult:
        """Find at least what share of ``data`` is unlike the reference, and which rows.

        Returns
        -------
        AuditResult
            The keys of ``audit.json``, such as ``status``, and a row of ``scores`` for each input.

        Raises
        ------
        InputError
            If an argument can't be used, ``data`` is empty or doesn't match the model's encoders, or the
            model was fitted with groups and none are given.
        """
        with self._compute.selected():
            given, table, group_by, _ = self._read(
                options, options.groups, self._scorer.secret_or(new_secret)
            )
            scorer = self._scorer.bind(given.described(_not_empty(table), group_by), "audit", options.alpha)
            settings = AuditSettings(**options.shared_with(AuditSettings), group_by=group_by)
            executor = LocalExecutor(table, self._compute.gpu)
            of_slices = VOLUME in table.column_names
            has_row_each = isinstance(given.images, Sequence) and len(given.images) == len(table)
            originals = GivenOriginals(given.images) if has_row_each and not of_slices else None
            findings = audit_rows(
                executor, scorer, self._index, settings, _slice_columns(table), of_slices, originals=originals
            )
        scores = executor.output()
        pictures = {}
        if findings.judged_scans is not None:
            scores = with_verdicts(scores, table[VOLUME], findings.judged_scans)
        elif isinstance(given.images, Sequence | np.ndarray):
            pictures = _pictures(
                given.images, [row["row"] for group in findings.groups for row in group["typical"]]
            )
        about: dict[str, Any] = {"source": "", "model": "", "model_fingerprint": "", "created": now()}
        verdict = Verdict.reach(findings, settings, alone(findings.exceedances, settings.risk), None, **about)
        return AuditResult(**vars(verdict), scores=scores, _pictures=pictures)

    def _read(
        self,
        options: DataOptions,
        groups: Labels,
        secret: str,
        must_be_fair: bool = False,
        columns: Collection[str] = DECODED_COLUMNS,
    ) -> tuple[ModelInput, pa.Table, str | None, list[GivenImages]]:
        """Return the input, and then what ``_labelled`` does."""
        scorer = self._scorer
        given = ModelInput.of(options.data, options.image_column, scorer.space.widths)
        require_fair_sample(must_be_fair and given.record.chosen_by_score, extending=True)
        table, images = given.embeddings, None
        if table is None:
            images = image_rows(
                given.images, scorer.provenance.slices, options.patient_pattern, scorer.decoder
            )
            require_fair_sample(must_be_fair and lie_in_chosen_export(images.paths), extending=True)
            embedder = self._loaded_embedder()
            embedder.expect(images.count)
            table = embed_images(images, embedder, columns)
        return given, *_labelled(given, images, table, options, groups, secret)

    def save(self, path: PathLike) -> None:
        """Write the model as the folder that the commands take.

        Parameters
        ----------
        path : str or path-like
            A new or empty folder, on local disk or in a bucket.

        Raises
        ------
        InputError
            If the folder holds other files, or can't be written to.
        """
        location = locate(path)
        with accessing(location):
            if any(visible_files(location)):
                raise holds_other_work(location)
            save_model(location, self._fitted)
        self._fingerprint = ModelReader.open(location).manifest["fingerprint"]

    @classmethod
    @method_takes(ModelLoadOptions)
    def load(cls, options: ModelLoadOptions) -> "Model":
        """Read what ``save`` or ``forte-ray fit`` wrote, checking every file.

        Returns
        -------
        Model
            The model, with its whole index in memory.

        Raises
        ------
        InputError
            If the folder is not a model or is damaged, or the device can't be used.
        """
        compute = Compute.checked(options)
        stored = StoredModel.open(locate(options.path))
        index = LocalIndex(load(gpu=compute.gpu) for load in stored.shards(whole=True).makers)
        failures = stored.reader.read_json("failed.json")
        model = cls(Fitted(stored.scorer, index, failures, stored.examples(), stored.oddest()), compute)
        model._fingerprint = stored.fingerprint
        return model


def _labelled(
    given: ModelInput,
    images: ImageRows | None,
    table: pa.Table,
    options: DataOptions,
    groups: Labels,
    secret: str,
) -> tuple[pa.Table, str | None, list[GivenImages]]:
    """Return embeddings with their ids and pseudonyms, the column of their groups if any, and their images if any."""
    named, group_by = given.labelled(Pseudonyms(secret)(table), options.ids, groups)
    return named, group_by, [GivenImages.of(images, table, named)] if images else []


def _embed_trusted(
    images: ImageRows, options: ModelFitOptions, compute: Compute
) -> tuple[pa.Table, Embedder]:
    """Settle the bit depth and the precision for these images, and embed them."""
    require_fair_sample(lie_in_chosen_export(images.paths), extending=False)
    bit_depth = options.bit_depth or images.bit_depth()
    specs = [
        replace(spec, bit_depth=bit_depth)
        for spec in describe(parse_encoders(options.encoders), options.appearance)
    ]
    if options.defects and not images.of_slices:
        specs = learning_defects(specs, images.count)
    embedder = compute.embedder(specs, follows_model=False, of_slices=images.of_slices)
    embedder.expect(images.count)
    return embed_images(images, embedder, DECODED_COLUMNS), embedder


def _embedded_by(specs: Sequence[EncoderSpec]) -> TrustedSet:
    return TrustedSet(
        widths={spec.name: spec.width for spec in specs},
        specs={spec.name: spec for spec in specs},
        appearances={spec.name: spec.appearance for spec in specs if spec.appearance},
    )


def _slice_columns(table: pa.Table) -> list[str]:
    return [name for name in SLICE_COLUMNS if name in table.column_names]


def _not_empty(table: pa.Table) -> pa.Table:
    if not len(table):
        raise EmptySource("data is empty. Give at least one row.")
    return table


def _pictures(images: Any, rows: Sequence[int]) -> dict[int, str]:
    """Return a thumbnail for each of these rows that can be decoded."""
    pictures = {}
    with warnings.catch_warnings(action="ignore"):
        contents = (image for _, batch in image_rows([images[row] for row in rows]) for image in batch)
        for row, image in zip(rows, contents, strict=False):
            with suppress(Unreadable):
                pictures[row] = thumbnail_of(image, SMALL).src
    return pictures
