"""Fitting, scoring and auditing in one process, with no cluster."""

import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import NEAR_HASH, PATIENT, ROW, SLICE_COLUMNS, VOLUME, appearance_column, regrouped
from forte_ray.drift.auditing import Settings, examine
from forte_ray.drift.in_memory import BatchInMemory
from forte_ray.drift.scans import scan_counts
from forte_ray.drift.series import alone
from forte_ray.drift.verdict import Verdict, now
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.compute import Compute
from forte_ray.encoders.embedding import Embedder, to_pixels
from forte_ray.encoders.kinds import describe
from forte_ray.errors import EmptySource, InputError, Unreadable, note
from forte_ray.forms import typed
from forte_ray.index.sharded import LocalIndex
from forte_ray.inputs.given import Given, Labels
from forte_ray.inputs.memory import image_rows
from forte_ray.inputs.readers.base import conformed
from forte_ray.report.miniature import SMALL, miniature
from forte_ray.report.notebook import audit_in_short
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import ModelReader
from forte_ray.storage.paths import PathLike, accessing
from forte_ray.storage.run_folder import holds_other_work, visible_files
from forte_ray.typicality.extending import Earlier, rows_of
from forte_ray.typicality.fitting import FitConfig, Fitted, fit_rows
from forte_ray.typicality.in_memory import RowsInMemory, batches
from forte_ray.typicality.scorer import Scorer
from forte_ray.typicality.splits import SETTLED
from forte_ray.typicality.two_sample import pool_with, refitted, require_exact

Data = Any  # see Model


@dataclass(frozen=True, kw_only=True)
class AuditResult(Verdict):
    """The keys of ``audit.json``, and the rows that an audit writes to ``scores/``."""

    scores: pa.Table = field(repr=False)
    _pictures: Mapping[int, str] = field(default_factory=dict, repr=False, compare=False)  # by row

    def __str__(self) -> str:
        return f"{self.verdict}\n{self.explanation}".rstrip()

    def _repr_html_(self) -> str:
        return audit_in_short(self, self.scores, self._pictures)


class Model:
    """A fitted detector. Make one with ``Model.fit`` or ``Model.load``.

    ``data`` is an Arrow table, a pandas frame or a Hugging Face Dataset, with a column of images or with
    ``embedding_NAME`` columns; or an (n, d) array for each encoder, by name; or a list of images: Pillow
    images, uint8 arrays, the bytes of image files, local paths or ``s3://`` addresses. Paths to
    scans give a row for each slice, with its scan's verdict in ``scan_p_value``, ``scan_is_outlier``,
    ``scan_keep`` and ``scan_reason``.
    """

    def __init__(self, fitted: Fitted, compute: Compute, embedder: Embedder | None = None) -> None:
        self._scorer, self._index, self._failures = fitted
        self._compute, self._embedder = compute, embedder
        self._fingerprint: str | None = None  # of its folder

    def __repr__(self) -> str:
        scorer = self._scorer
        trusted = sum(scorer.rows[side] for side in ("reference", "anchors", "calibration"))
        encoders, views = ", ".join(scorer.space.widths), " and ".join(scorer.views)
        return f"<Model of {trusted:,} trusted images, by {encoders}; judges {views}>"

    @classmethod
    @typed
    def fit(
        cls,
        data: Data,
        *,
        image_column: str | None = None,
        encoders: str | Sequence[str] = "default",
        detector: str = "margin",
        k: int = 5,
        shards: int = 1,
        groups: Labels = None,
        ids: Labels = None,
        seed: int = 0,
        index: str = "exact",
        copies: str = "auto",
        appearance: bool = True,
        slices: int | None = None,
        patient_pattern: str | None = None,
        device: str = "auto",
        precision: str = "auto",
        batch_size: int | None = None,
    ) -> Self:
        """Fit on rows that you trust.

        Parameters
        ----------
        data : table, mapping of str to array of shape (n, d), or sequence of images
            Embeddings or images.
        image_column : str, optional
            The column of a table that has the images or their paths. By default it is found by its type.
        encoders : str or sequence of str, default="default"
            What embeds ``data``, if it is images.
        detector : {"margin", "gmm", "kde", "ocsvm"}, default="margin"
            What turns the statistics into a score.
        k : int, default=5
            Which neighbour sets a radius.
        shards : int, default=1
            How many parts the index is kept in. An exact one's results don't depend on it.
        groups : sequence of length n, or a column's name, optional
            Rows that share a label stay in one split. By default, slices are grouped by patient.
        ids : sequence of length n, or a column's name, optional
            What ``nearest_id`` calls each row. By default its path, or else its position.
        seed : int, default=0
            Decides the split.
        index : {"exact", "approximate"}, default="exact"
            The approximate one is faster on a large reference.
        copies : {"auto", "near", "exact"}, default="auto"
            Which copies count once, here and in audits. ``auto`` is ``near``, unless the images are too much alike.
        appearance : bool, default=True
            Whether the model judges appearance as well as content, where the rows have one.
        slices : int, optional
            At most so many evenly spaced slices of each scan are read. By default, all.
        patient_pattern : str, optional
            A regular expression whose first group, in a scan's path, is the patient.
        device, precision, batch_size
            As for ``Model.load``.

        Returns
        -------
        Model
            The fitted model.

        Raises
        ------
        InputError
            If an argument or the device can't be used, or there are fewer than 3k + 2 distinct rows.
        """
        config = FitConfig(detector, k, shards, None, seed, index, copies, appearance)
        compute, embedder = Compute.checked(device, precision, batch_size), None
        given = Given.of(data, image_column, None if encoders == "default" else parse_encoders(encoders))
        table, widths, specs, offered = given.embeddings, given.widths, given.specs, given.appearances
        with compute.selected():
            if table is None:
                images = image_rows(given.images, slices, patient_pattern)
                specs = {
                    spec.name: spec
                    for spec in compute.settled(describe(parse_encoders(encoders), appearance))
                }
                embedder = compute.embedder(list(specs.values()))
                table, widths = _embed(images, embedder), {name: spec.width for name, spec in specs.items()}
                offered = {name: spec.appearance for name, spec in specs.items() if spec.appearance}
            table, group_by = given.labelled(table, ids, groups)
            config = replace(
                config, group_by=group_by, slices=slices if VOLUME in table.column_names else None
            )
            fitted = fit_rows(RowsInMemory(table, compute.gpu), widths, specs, config, offered=offered)
            return cls(fitted, compute, embedder)

    @typed
    def extend(
        self,
        data: Data,
        *,
        image_column: str | None = None,
        fair_sample: bool = False,
        groups: Labels = None,
        ids: Labels = None,
        seed: int = 0,
        patient_pattern: str | None = None,
    ) -> Self:
        """A new model of this one's images and these, as ``forte-ray fit --from`` makes.

        Parameters
        ----------
        data, image_column, groups, ids, seed, patient_pattern
            As for ``Model.fit``.
        fair_sample : bool, default=False
            Whether these images are a random sample of their source, so that p-values may rest on them too.

        Returns
        -------
        Model
            The new model. This one stays as it is.

        Raises
        ------
        InputError
            If an argument can't be used, or ``data`` doesn't match the model's encoders or has nothing new.
        """
        scorer, earlier = self._scorer, Earlier(self._scorer, self._fingerprint, fair_sample)
        with self._compute.selected():
            given = Given.of(data, image_column, scorer.space.widths)
            scorer.require_its_rounding(given.specs)
            new, group_by = self._grouped(given, ids, groups, patient_pattern)
            kinds = {f.name: f.type for f in new.schema if f.name != ROW} | {NEAR_HASH: pa.string()}
            schema = pa.schema(
                [*(kinds | dict.fromkeys(scorer.vector_columns, pa.list_(pa.float32()))).items(), *SETTLED]
            )
            old = [rows for own in self._index.call(rows_of, schema, scorer.early) for rows in own]
            table = pa.concat_tables(
                [
                    *old,
                    *(
                        conformed(dict(zip(b.schema.names, b.columns, strict=True)), schema)
                        for b in new.to_batches()
                    ),
                ]
            )
            rows = RowsInMemory(table.append_column(ROW, [np.arange(len(table))]), self._compute.gpu)
            config = FitConfig(shards=scorer.shards, group_by=group_by, seed=seed).inheriting(earlier)
            offered = dict(filter(None, [scorer.early]))
            fitted = fit_rows(
                rows, scorer.space.widths, scorer.specs, config, offered=offered, earlier=earlier
            )
        return type(self)(fitted, self._compute, self._embedder)

    @typed
    def score(
        self,
        data: Data,
        *,
        image_column: str | None = None,
        alpha: float = 0.05,
        ids: Labels = None,
        two_sample: bool = False,
    ) -> pa.Table:
        """Give each row a score and a p-value.

        Parameters
        ----------
        data : table, mapping of str to array of shape (n, d), or sequence of images
            Embeddings or images.
        image_column : str, optional
            The column of a table that has the images or their paths. By default it is found by its type.
        alpha : float, default=0.05
            The share of ordinary images that may be flagged.
        ids : sequence of length n, or a column's name, optional
            For the ``id`` column. By default a row's path, or else its position.
        two_sample : bool, default=False
            Take radii from all of ``data``, as the paper does.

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
        self._scorer.check_level(alpha)
        if two_sample:
            require_exact(self._scorer)
        with self._compute.selected():
            given = Given.of(data, image_column, self._scorer.space.widths)
            table, _ = given.labelled(self._embeddings(given), ids)
            if not (two_sample or self._scorer.other_rounding(given.specs)) and (
                lack := self._scorer.without_appearance(table.column_names)
            ):
                note(lack)
            kept = [name for name in SLICE_COLUMNS if name in table.column_names]
            step = functools.partial(self._scorer.score, index=self._index)
            if two_sample:
                pool = pool_with(RowsInMemory(table, self._compute.gpu), self._scorer, self._index, shards=1)
                step = functools.partial(pool.score, scorer=refitted(self._scorer, pool.refit(self._scorer)))
            scored = (step(batch, alpha=alpha, kept=kept) for batch in batches(table))
            return self._with_verdicts(pa.concat_tables(scored).drop_columns(ROW), table, alpha)

    @typed
    def audit(
        self,
        data: Data,
        *,
        image_column: str | None = None,
        confidence: float = 0.95,
        tolerance: float = 0,
        max_failed: float = 0.5,
        fdr: float = 0.1,
        alpha: float = 0.05,
        rule: str = "strict",
        groups: Labels = None,
        ids: Labels = None,
        patient_pattern: str | None = None,
    ) -> AuditResult:
        """Find at least what share of ``data`` is unlike the reference, and which rows.

        Parameters
        ----------
        data : table, mapping of str to array of shape (n, d), or sequence of images
            Embeddings or images.
        image_column : str, optional
            The column of a table that has the images or their paths. By default it is found by its type.
        confidence, tolerance, max_failed, fdr, alpha, rule
            As for ``forte_ray.audit``.
        groups : sequence of length n, or a column's name, optional
            Rows that share a label depend on each other. By default, slices are grouped by patient.
        ids : sequence of length n, or a column's name, optional
            For the ``id`` and ``copy_of`` columns. By default a row's path, or else its position.
        patient_pattern : str, optional
            A regular expression whose first group, in a scan's path, is the patient.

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
        settings = Settings(confidence, tolerance, fdr, alpha, rule, max_failed=max_failed)
        written: list[pa.Table] = []
        with self._compute.selected():
            given = Given.of(data, image_column, self._scorer.space.widths)
            table, group_by = self._grouped(given, ids, groups, patient_pattern)
            settings = replace(settings, group_by=group_by)
            kept = [name for name in SLICE_COLUMNS if name in table.column_names]
            learn = not self._scorer.other_rounding(given.specs)
            findings = examine(
                BatchInMemory(table), self._scorer, self._index, settings, written.append, kept, learn
            )
        scores = self._with_verdicts(pa.concat_tables(written).drop_columns(ROW), table, alpha)
        about: dict[str, Any] = {"source": "", "model": "", "model_fingerprint": "", "created": now()}
        if VOLUME in scores.column_names:
            names = {PATIENT: PATIENT, "scan_is_outlier": "is_outlier", "scan_reason": "reason"}
            volumes = scores.filter(scores[VOLUME].is_valid()).group_by([VOLUME, *names]).aggregate([])
            about["scans"] = scan_counts(volumes.rename_columns(names), self._scorer)
        verdict = Verdict.reach(findings, settings, alone(findings.exceedances, settings.risk), None, **about)
        typical = [own["row"] for group in findings.groups for own in group["typical"]]
        shown = isinstance(given.images, Sequence | np.ndarray) and VOLUME not in scores.column_names
        return AuditResult(
            **vars(verdict), scores=scores, _pictures=_pictures(given.images, typical) if shown else {}
        )

    def _grouped(
        self, given: Given, ids: Labels, groups: Labels, patient_pattern: str | None
    ) -> tuple[pa.Table, str | None]:
        table, group_by = given.labelled(self._embeddings(given, patient_pattern), ids, groups)
        if not len(table):
            raise EmptySource("data is empty. Give at least one row.")
        if self._scorer.provenance["group_by"] and not group_by:
            raise InputError(
                "The model was fitted with groups, so these rows need them too. Give groups, or "
                "range(n) if the rows are independent."
            )
        return table, group_by

    def _with_verdicts(self, scores: pa.Table, embeddings: pa.Table, alpha: float) -> pa.Table:
        if VOLUME not in embeddings.column_names:
            return scores
        self._scorer.check_scans(alpha)
        return self._scorer.with_verdicts(scores, embeddings, alpha)

    def _embeddings(self, given: Given, patient_pattern: str | None = None) -> pa.Table:
        if given.embeddings is not None:
            self._scorer.check_embeddings(given.widths, given.specs)
            if why := self._scorer.other_rounding(given.specs):
                note(why)
                return given.embeddings.drop_columns(list(map(appearance_column, given.appearances)))
            return given.embeddings
        images = image_rows(given.images, self._scorer.slices, patient_pattern)
        self._embedder = self._embedder or self._compute.embedder(self._scorer.image_encoders())
        return _embed(images, self._embedder)

    @typed
    def save(self, path: PathLike) -> None:
        """Write the model as the folder that the commands take.

        Parameters
        ----------
        path : str or path-like
            A new or empty folder, on local disk or S3.

        Raises
        ------
        InputError
            If the folder holds other files, or can't be written to.
        """
        location = locate(path)
        with accessing(location):
            if any(visible_files(location)):
                raise holds_other_work(location)
            self._scorer.save(location, self._index, self._failures)
        self._fingerprint = ModelReader.open(location).manifest["fingerprint"]

    @classmethod
    @typed
    def load(
        cls, path: PathLike, *, device: str = "auto", precision: str = "auto", batch_size: int | None = None
    ) -> Self:
        """Read what ``save`` or ``forte-ray fit`` wrote, checking every file.

        Parameters
        ----------
        path : str or path-like
            The model's folder, on local disk or S3.
        device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
            Where the encoders and the search run. ``auto`` takes a GPU if torch can use one.
        precision : {"auto", "float32", "bfloat16", "float16", "int8"}, default="auto"
            Of the encoders. ``auto`` takes the device's fastest.
        batch_size : int, optional
            Images in each forward pass. By default 4 on a CPU, and 128 on a GPU.

        Returns
        -------
        Model
            The model, with its whole index in memory.

        Raises
        ------
        InputError
            If the folder is not a model or is damaged, or the device can't be used.
        """
        compute, reader = Compute.checked(device, precision, batch_size), ModelReader.open(locate(path))
        scorer = Scorer.load(reader)
        index = LocalIndex(load(gpu=compute.gpu) for load in scorer.shard_loaders(reader, whole=True))
        model = cls(Fitted(scorer, index, reader.read_json("failed.json")), compute)
        model._fingerprint = reader.manifest["fingerprint"]
        return model


def _embed(images: Iterator[tuple[pa.Table, list[Any]]], embedder: Embedder) -> pa.Table:
    pixels = (to_pixels(table, own, embedder.specs) for table, own in images)
    return pa.concat_tables(map(embedder, regrouped(pixels, embedder.full_batch)))


def _pictures(images: Any, rows: Sequence[int]) -> dict[int, str]:
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for row, image in zip(
            rows, (one for _, own in image_rows([images[row] for row in rows]) for one in own), strict=False
        ):
            with suppress(Unreadable):
                found[row] = miniature(image, SMALL)
    return found
