"""The deployment that takes requests: it decodes, asks the encoders and shards, and answers."""

import asyncio
import math
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from fastapi import FastAPI, Request
from prometheus_client import Metric
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from forte_ray.columns import (
    DECODED_COLUMNS,
    IMAGE,
    ROW,
    SLICE_COLUMNS,
    VOLUME,
    contrasts_of,
    rebatch,
    with_columns,
)
from forte_ray.detection.mri.scan_model import with_verdicts
from forte_ray.detection.scoring import judge_scans
from forte_ray.encoders.feeding import decoded
from forte_ray.engine.cluster.internals import keep_to_loopback, own_deployment
from forte_ray.errors import Unreadable, listed
from forte_ray.executor import LocalExecutor
from forte_ray.images.decoding import stated_pixels
from forte_ray.images.formats import HEAD_BYTES, VOLUME_KINDS, Limits
from forte_ray.images.isolation import isolated
from forte_ray.images.shaping import Request as ShapingRequest
from forte_ray.images.shaping import shape_batch
from forte_ray.notes import collecting, note
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.input_schema import InputSchema
from forte_ray.schema.properties import property_columns
from forte_ray.serving.backends import Backend, Encoders, Shards
from forte_ray.serving.bodies import media_type, read_embeddings, read_uploads
from forte_ray.serving.engine import SCORED_AT_ONCE, Engine, Served
from forte_ray.serving.guards import Admission
from forte_ray.serving.listener import Listener
from forte_ray.serving.metrics import Metrics, exposition
from forte_ray.serving.queues import Backlog, Busy, RequestQueue
from forte_ray.serving.replicas import Unavailable
from forte_ray.serving.routes import build_routes
from forte_ray.serving.schemas import Description, WarningBody
from forte_ray.serving.settings import ServerSettings
from forte_ray.serving.traffic import TrafficLog
from forte_ray.sources.file_contents import kind_in
from forte_ray.sources.in_memory.uploads import Upload, uploaded_rows
from forte_ray.sources.mri.pseudonyms import Pseudonyms, new_secret
from forte_ray.sources.rows import Rows
from forte_ray.storage.paths import Location

MAX_SLICES = 2048  # in one request
SCANS_AT_ONCE = 4  # of the largest size, in one request
_SMALL_PIXELS = 16_000_000
_DECODING_SECONDS = 30
_DECODER_BYTES = 1 << 30, 32  # and for each pixel of the limit
_DECODERS_PER_REQUEST = 4  # of several files, beside a GPU
_METRICS_SECONDS = 5
_ANSWER_SECONDS = 3.5  # for a request of one batch. If others would make it later, it is refused.
_BULK_SECONDS = 1  # for each step of a larger one


def _is_small(data: bytes) -> bool:
    if kind_in(data[: 4 * HEAD_BYTES]) not in VOLUME_KINDS:
        with suppress(Unreadable):
            return isolated(stated_pixels, data) <= _SMALL_PIXELS
    return False


class Gateway:
    async def __init__(  # type: ignore[misc]
        self,
        path: Location,
        log: Location | None,
        settings: ServerSettings,
        token: bytes | None,
        secret: str,
        address: tuple[str, int] | None,
        pools: Sequence[DeploymentHandle],
        shards: Sequence[DeploymentHandle],
    ) -> None:
        keep_to_loopback()
        self.settings, self.token, self._secret = settings, token, secret
        self._spare_secret = new_secret()  # for scans that are sent to a model without groups
        self.metrics = Metrics(uuid.uuid4().hex[:8])
        self._admission = Admission(settings.admitted, settings.max_body_mb << 20)
        self._log = log and TrafficLog(log, self.metrics.log_dropped.inc)
        most = settings.max_pixels
        (base, each) = _DECODER_BYTES
        rows = max(MAX_SLICES, settings.max_files)
        admitted = settings.admitted
        self._limits = Limits(
            most, most, most, SCANS_AT_ONCE * most, rows, _DECODING_SECONDS, base + each * most
        )
        self._single = RequestQueue(self._limits, admitted, decoders=4, batches=admitted, timeout=2)
        self._backlog = Backlog()
        batches = settings.bulk_batches
        decoders = 4 if settings.gpus_per_actor else 2
        self._bulk = RequestQueue(self._limits, -(-admitted // 2), decoders, batches, timeout=1.5)
        self._own: list[Backend] = []
        if settings.together:
            encoders, index = (
                Encoders.here(path, settings, 0),
                Shards.here(path, 0, 1, settings.gpus_per_actor),
            )
            self._own = list(await asyncio.gather(encoders, index))
        self.engine = Engine(path, settings.alpha, pools or self._own[:1], shards or self._own[1:])
        await self.engine.start()
        # This starts a decoding process.
        await self._single.decode(isolated, shape_batch, [], ShapingRequest([]))
        if self._log:
            self._logging = asyncio.create_task(self._log.keep_writing(settings.log_seconds))
        self._listener = address and Listener(build_routes(self), *address)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_routes(self)

    async def check_health(self) -> None:
        for backend in self._own:
            await backend.check_health()

    async def __del__(self) -> None:
        """Serve awaits this once the replica's last request is answered."""
        if listener := getattr(self, "_listener", None):
            await listener.close()
        if getattr(self, "_log", None):
            await self._log.flush()  # type: ignore[union-attr]

    async def score(
        self, request: Request, name: str | None, group: str | None, alpha: float | None
    ) -> dict[str, Any]:
        alpha = alpha or self.settings.alpha
        served = self.engine.served
        with collecting(silent=True) as warnings:
            if unknown := sorted(request.query_params.keys() - {"id", "group", "alpha"}):
                note(
                    "unknown_parameters",
                    f"These parameters are unknown, and had no effect: {listed(unknown)}.",
                )
            with self._admission.of(request.headers):
                embeddings, schema, skipped = await self._read(request, served, name)
                scorer = served.scorer.bind(schema, "score", alpha)
                blocks = rebatch([embeddings], SCORED_AT_ONCE)
                scores = pa.concat_tables([await self.engine.score(served, block, alpha) for block in blocks])
        self.metrics.count(scores)
        if self._log:
            self._log.add(served, embeddings, scores, group)
        results = scores.drop_columns(ROW).to_pylist()
        if contrasts_of(embeddings):
            judged = await self._bulk.decode(judge_scans, LocalExecutor(embeddings), scorer, alpha)
            of_slices = with_columns(embeddings.select(SLICE_COLUMNS), property_columns(embeddings))
            places = with_verdicts(of_slices, embeddings[VOLUME], judged).to_pylist()
            results = [
                row | place if place[VOLUME] else row for row, place in zip(results, places, strict=True)
            ]
        return {
            "results": results,
            "skipped": skipped,
            "model": served.version.fingerprint,
            "warnings": warnings,
        }

    async def _read(
        self, request: Request, served: Served, name: str | None
    ) -> tuple[pa.Table, InputSchema, int]:
        """Return a request's embeddings, what a model must know of them, and how many objects held no image."""
        scorer, most = served.scorer, self.settings.max_files
        if media_type(request) == "application/json":
            return *await read_embeddings(request, scorer, most), 0
        specs = scorer.image_encoders()
        embeddings, skipped = await self._embed(served, await read_uploads(request, name, most), specs)
        contrasts = contrasts_of(embeddings)
        if contrasts:
            embeddings = Pseudonyms(scorer.secret_or(lambda: self._spare_secret))(embeddings)
        schema = InputSchema(of_slices=bool(contrasts), contrasts=contrasts, grouped=bool(contrasts))
        return embeddings, schema, skipped

    async def _embed(
        self, served: Served, uploads: Sequence[Upload], specs: Sequence[EncoderSpec]
    ) -> tuple[pa.Table, int]:
        """Embed uploads a batch at a time, so that a large request neither fills the memory nor holds up the others."""

        def begin() -> tuple[Rows, Iterator[pa.Table], pa.Table]:
            rows = uploaded_rows(
                uploads, self._secret, served.scorer.provenance.slices, served.scorer.decoder
            )
            images = ((table.drop_columns(IMAGE), table[IMAGE].to_pylist()) for table in rows.take())
            columns = DECODED_COLUMNS if self._log else served.scorer.reads
            decoders = _DECODERS_PER_REQUEST if self.settings.gpus_per_actor and len(uploads) > 1 else 0
            batches = rebatch(decoded(images, specs, decoders, columns), self.settings.forward_rows)
            return rows, batches, next(batches)

        arrived = time.monotonic()
        is_single = len(uploads) == 1 and await self._single.decode(
            _is_small, uploads[0].data, interactive=True
        )
        queue = self._single if is_single else self._bulk
        done = list[pa.Table]()
        with queue.entered():
            rows, batches, pixels = await queue.decode(begin, interactive=True)
            deadline = arrived + _ANSWER_SECONDS if len(pixels) == rows.count else None
            while True:
                step = math.ceil(_BULK_SECONDS / self._backlog.pace) if self._backlog.pace else 1
                step = len(pixels) if deadline else max(step, self.settings.threads)
                async with queue.at_the_encoders(interactive=bool(deadline)):
                    with self._backlog.holding(len(pixels[:step]), deadline):
                        done.append(await self.engine.embed(served, pixels[:step]))
                if sum(map(len, done)) >= rows.count:
                    return pa.concat_tables(done), rows.skipped
                pixels = pixels[step:] if step < len(pixels) else await queue.decode(next, batches)

    async def check(self) -> None:
        """Raise ``Unavailable`` unless an image could be answered now."""
        try:
            await asyncio.gather(self.engine.check(), self._single.decode(int, interactive=True))
        except Busy:
            raise Unavailable("The decoders are all held up. Try again shortly.") from None

    async def describe(self) -> Description:
        served, settings = self.engine.served, self.settings
        scorer = served.scorer
        limits = {
            "body_bytes": settings.max_body_mb << 20,
            "files": settings.max_files,
            "pixels": settings.max_pixels,
        }
        return Description(
            fingerprint=served.version.fingerprint,
            encoders=scorer.space.widths,
            takes_images=scorer.takes_images,
            views=scorer.views,
            detector=scorer.detector.name,
            k=scorer.k,
            shards=scorer.shards,
            rows=scorer.rows,
            alpha=settings.alpha,
            limits=limits | {"slices": int(self._limits.rows), "voxels": int(self._limits.upload_voxels)},
            warnings=[WarningBody(**warning) for warning in scorer.warnings],
            rollout_error=self.engine.problem,
        )

    async def own_metrics(self) -> list[Metric]:
        self.metrics.model.info({"fingerprint": self.engine.served.version.fingerprint})
        self.metrics.rollout_failed.set(bool(self.engine.problem))
        self.metrics.log_waiting.set(self._log.rows if self._log else 0)
        return self.metrics.families()

    async def all_metrics(self) -> bytes:
        if not hasattr(self, "_gateways"):
            self._gateways = own_deployment()
        try:
            asked = self._gateways.broadcast("own_metrics")
            answers = await asyncio.wait_for(asked.results_async(return_exceptions=True), _METRICS_SECONDS)
        except (TimeoutError, DeploymentUnavailableError):
            answers = [await self.own_metrics()]
        return exposition(answer for answer in answers if not isinstance(answer, BaseException))
