"""Fitting, scoring and auditing in one process, with no cluster."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa
from numpy.typing import ArrayLike

from forte_ray.columns import ID, PATIENT, ROW, SLICE_COLUMNS, VOLUME, regrouped
from forte_ray.drift.auditing import Settings, examine
from forte_ray.drift.in_memory import BatchInMemory
from forte_ray.drift.scans import scan_counts
from forte_ray.drift.series import alone
from forte_ray.drift.verdict import Verdict, now
from forte_ray.encoders.catalogue import PRECISIONS, parse_encoders
from forte_ray.encoders.embedding import Embedder, to_pixels
from forte_ray.encoders.kinds import describe
from forte_ray.errors import EmptySource, InputError, MachineFault, note, require_choice, require_count
from forte_ray.hardware import gpu_memory, has_gpu
from forte_ray.index.sharded import LocalIndex
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.inputs.memory import ImageLike, embedding_rows, image_rows
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import ModelReader
from forte_ray.storage.paths import PathLike, accessing
from forte_ray.storage.run_folder import holds_other_work, visible_files
from forte_ray.typicality.fitting import FitConfig, Fitted, fit_rows
from forte_ray.typicality.in_memory import RowsInMemory, batches
from forte_ray.typicality.scorer import Scorer
from forte_ray.typicality.two_sample import pool_with, refitted, require_exact

Data = Mapping[str, ArrayLike] | Sequence[ImageLike]

_GROUP = "groups"


@dataclass(frozen=True)
class _Compute:
    """Where and how a model's encoders and searches run."""

    gpu: bool
    card: int | None
    precision: str
    batch_size: int | None

    @classmethod
    def checked(cls, device: object, precision: str, batch_size: int | None) -> Self:
        require_choice("precision", precision, PRECISIONS)
        require_count("batch size", batch_size)
        if not (match := re.fullmatch(r"auto|cpu|(cuda)(?::(\d+))?", str(device))):
            raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}.")
        gpu = bool(match[1]) or (device == "auto" and has_gpu())
        compute = cls(gpu, int(match[2]) if match[2] else None, precision, batch_size)
        try:
            if gpu:
                gpu_memory()
                with compute.selected():
                    gpu_memory()
        except (MachineFault, RuntimeError) as error:
            raise InputError(f"Can't use the device {device}. {str(error).partition('. ')[0]}.") from None
        return compute

    def selected(self) -> AbstractContextManager[Any]:
        if self.card is None:
            return nullcontext()
        import torch

        return torch.cuda.device(self.card)

    def embedder(self, specs: Sequence[EncoderSpec]) -> Embedder:
        return Embedder(specs, gpu=self.gpu, precision=self.precision, batch_size=self.batch_size)


@dataclass(frozen=True, kw_only=True)
class AuditResult(Verdict):
    """The keys of ``audit.json``, and the rows that an audit writes to ``scores/``."""

    scores: pa.Table = field(repr=False)

    def __str__(self) -> str:
        return f"{self.verdict}\n{self.explanation}".rstrip()


class Model:
    """A fitted detector. Make one with ``Model.fit`` or ``Model.load``.

    ``data`` is either an (n, d) array for each encoder, by name, or a list of images: Pillow
    images, uint8 arrays, the bytes of image files, local paths or ``s3://`` addresses. Paths to
    scans give a row for each slice, with its scan's verdict in ``scan_p_value``, ``scan_is_outlier``,
    ``scan_keep`` and ``scan_reason``.
    """

    def __init__(self, fitted: Fitted, compute: _Compute, embedder: Embedder | None = None) -> None:
        self._scorer, self._index, self._failures = fitted
        self._compute, self._embedder = compute, embedder

    @classmethod
    def fit(
        cls,
        data: Data,
        *,
        encoders: str | Sequence[str] = "default",
        detector: str = "margin",
        k: int = 5,
        shards: int = 1,
        groups: Sequence[Any] | None = None,
        ids: Sequence[Any] | None = None,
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
        data : mapping of str to array of shape (n, d), or sequence of images
            Embeddings or images.
        encoders : str or sequence of str, default="default"
            What embeds ``data``, if it is images.
        detector : {"margin", "gmm", "kde", "ocsvm"}, default="margin"
            What turns the statistics into a score.
        k : int, default=5
            Which neighbour sets a radius.
        shards : int, default=1
            How many parts the index is kept in. An exact one's results don't depend on it.
        groups : sequence of length n, optional
            Rows that share a label stay in one split. By default, slices are grouped by patient.
        ids : sequence of length n, optional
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
        compute, embedder, specs = _Compute.checked(device, precision, batch_size), None, list[EncoderSpec]()
        with compute.selected():
            if isinstance(data, Mapping):
                table, widths = embedding_rows(data)
            else:
                images, specs = (
                    image_rows(data, slices, patient_pattern),
                    describe(parse_encoders(encoders), appearance),
                )
                embedder = compute.embedder(specs)
                table, widths = _embed(images, embedder), {spec.name: spec.width for spec in specs}
            table, group_by = _grouped(_with_ids(table, ids), groups)
            config = replace(
                config, group_by=group_by, slices=slices if VOLUME in table.column_names else None
            )
            by_name = {spec.name: spec for spec in specs}
            offered = {spec.name: spec.appearance for spec in specs if spec.appearance}
            fitted = fit_rows(RowsInMemory(table, compute.gpu), widths, by_name, config, offered=offered)
            return cls(fitted, compute, embedder)

    def score(
        self, data: Data, *, alpha: float = 0.05, ids: Sequence[Any] | None = None, two_sample: bool = False
    ) -> pa.Table:
        """Give each row a score and a p-value.

        Parameters
        ----------
        data : mapping of str to array of shape (n, d), or sequence of images
            Embeddings or images.
        alpha : float, default=0.05
            The share of ordinary images that may be flagged.
        ids : sequence of length n, optional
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
            table = self._embeddings(data)
            if not two_sample and (lack := self._scorer.without_appearance(table.column_names)):
                note(lack)
            kept = [name for name in SLICE_COLUMNS if name in table.column_names]
            step = functools.partial(self._scorer.score, index=self._index)
            if two_sample:
                pool = pool_with(RowsInMemory(table, self._compute.gpu), self._scorer, self._index, shards=1)
                step = functools.partial(pool.score, scorer=refitted(self._scorer, pool.refit(self._scorer)))
            scored = (step(batch, alpha=alpha, kept=kept) for batch in batches(_with_ids(table, ids)))
            return self._with_verdicts(pa.concat_tables(scored).drop_columns(ROW), table, alpha)

    def audit(
        self,
        data: Data,
        *,
        confidence: float = 0.95,
        tolerance: float = 0,
        max_failed: float = 0.5,
        fdr: float = 0.1,
        alpha: float = 0.05,
        rule: str = "strict",
        groups: Sequence[Any] | None = None,
        ids: Sequence[Any] | None = None,
        patient_pattern: str | None = None,
    ) -> AuditResult:
        """Find at least what share of ``data`` is unlike the reference, and which rows.

        Parameters
        ----------
        data : mapping of str to array of shape (n, d), or sequence of images
            Embeddings or images.
        confidence, tolerance, max_failed, fdr, alpha, rule
            As for ``forte_ray.audit``.
        groups : sequence of length n, optional
            Rows that share a label depend on each other. By default, slices are grouped by patient.
        ids : sequence of length n, optional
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
            table, group_by = _grouped(_with_ids(self._embeddings(data, patient_pattern), ids), groups)
            if not len(table):
                raise EmptySource("There is nothing to audit. Give at least one row.")
            if self._scorer.provenance["group_by"] and not group_by:
                raise InputError(
                    "The model was fitted with groups, so the audit needs them too. Give groups, or "
                    "range(n) if the rows are independent."
                )
            settings = replace(settings, group_by=group_by)
            kept = [name for name in SLICE_COLUMNS if name in table.column_names]
            findings = examine(
                BatchInMemory(table), self._scorer, self._index, settings, written.append, kept
            )
        scores = self._with_verdicts(pa.concat_tables(written).drop_columns(ROW), table, alpha)
        about: dict[str, Any] = {"source": "", "model": "", "model_fingerprint": "", "created": now()}
        if VOLUME in scores.column_names:
            names = {PATIENT: PATIENT, "scan_is_outlier": "is_outlier", "scan_reason": "reason"}
            volumes = scores.filter(scores[VOLUME].is_valid()).group_by([VOLUME, *names]).aggregate([])
            about["scans"] = scan_counts(volumes.rename_columns(names), self._scorer)
        verdict = Verdict.reach(findings, settings, alone(findings.exceedances, settings.risk), None, **about)
        return AuditResult(**vars(verdict), scores=scores)

    def _with_verdicts(self, scores: pa.Table, embeddings: pa.Table, alpha: float) -> pa.Table:
        if VOLUME not in embeddings.column_names:
            return scores
        self._scorer.check_scans(alpha)
        return self._scorer.with_verdicts(scores, embeddings, alpha)

    def _embeddings(self, data: Data, patient_pattern: str | None = None) -> pa.Table:
        if isinstance(data, Mapping):
            table, widths = embedding_rows(data)
            self._scorer.check_embeddings(widths, {})
            return table
        images = image_rows(data, self._scorer.slices, patient_pattern)
        self._embedder = self._embedder or self._compute.embedder(self._scorer.image_encoders())
        return _embed(images, self._embedder)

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

    @classmethod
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
        precision : {"auto", "float32", "bfloat16", "float16"}, default="auto"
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
        compute, reader = _Compute.checked(device, precision, batch_size), ModelReader.open(locate(path))
        scorer = Scorer.load(reader)
        index = LocalIndex(load(gpu=compute.gpu) for load in scorer.shard_loaders(reader))
        return cls(Fitted(scorer, index, reader.read_json("failed.json")), compute)


def _embed(images: Iterator[tuple[pa.Table, list[Any]]], embedder: Embedder) -> pa.Table:
    pixels = (to_pixels(table, own, embedder.specs) for table, own in images)
    return pa.concat_tables(map(embedder, regrouped(pixels, embedder.full_batch)))


def _text_column(name: str, values: Sequence[Any], rows: int) -> pa.Array:
    if len(values) != rows:
        raise InputError(f"{name} has {len(values):,} entries for {rows:,} rows. Give one for each row.")
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _grouped(table: pa.Table, groups: Sequence[Any] | None) -> tuple[pa.Table, str | None]:
    """The rows, and the column of their groups if they have any."""
    if groups is not None:
        return table.append_column(_GROUP, _text_column("groups", groups, len(table))), _GROUP
    return table, PATIENT if PATIENT in table.column_names else None


def _with_ids(table: pa.Table, ids: Sequence[Any] | None) -> pa.Table:
    if ids is None:
        return table
    return table.set_column(table.schema.get_field_index(ID), ID, _text_column("ids", ids, len(table)))
