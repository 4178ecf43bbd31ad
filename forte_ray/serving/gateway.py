"""The deployment that takes requests: it decodes, asks the encoders and shards, and answers."""

import asyncio
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from fastapi import FastAPI, Request
from prometheus_client import Metric
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from forte_ray.cluster.internals import keep_to_loopback, own_deployment
from forte_ray.columns import ROW, SLICE_COLUMNS, VOLUME, regrouped
from forte_ray.images.formats import LIMITS, Limits
from forte_ray.images.isolation import isolated
from forte_ray.images.shaping import shaped
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.uploads import uploaded_rows
from forte_ray.pipeline.reading import decoded
from forte_ray.serving.bodies import media_type, read_embeddings, read_uploads
from forte_ray.serving.engine import SCORED_AT_ONCE, Engine, Served
from forte_ray.serving.guards import Admission
from forte_ray.serving.metrics import Metrics, exposition
from forte_ray.serving.routes import build_routes
from forte_ray.serving.schemas import Description
from forte_ray.serving.settings import Settings
from forte_ray.serving.traffic import TrafficLog
from forte_ray.storage.paths import Location

MAX_SLICES = 2048  # in one request
_DECODERS = 4
_DECODING_SECONDS = 30
_DECODER_BYTES = 1 << 30, 32  # and for each pixel of the limit
_METRICS_SECONDS = 5


class Gateway:
    async def __init__(  # type: ignore[misc]
        self,
        path: Location,
        log: Location | None,
        settings: Settings,
        token: bytes | None,
        secret: str,
        pools: Sequence[DeploymentHandle],
        shards: Sequence[DeploymentHandle],
    ) -> None:
        keep_to_loopback()
        self.settings, self.token, self._secret = settings, token, secret
        self.metrics = Metrics(uuid.uuid4().hex[:8])
        self._admission = Admission(settings.admitted, settings.max_body_mb << 20)
        self._log = log and TrafficLog(log, self.metrics.log_dropped.inc)
        most, (base, each) = settings.max_pixels, _DECODER_BYTES
        limits = Limits(
            most, most, most, max(MAX_SLICES, settings.max_files), _DECODING_SECONDS, base + each * most
        )
        self._limits, self._decoders = (
            limits,
            ThreadPoolExecutor(_DECODERS, initializer=LIMITS.set, initargs=(limits,)),
        )
        self.engine = Engine(path, settings.alpha, pools, shards)
        await self.engine.start()
        await self._decoding(
            isolated, shaped, np.zeros((1, 1), np.uint8), []
        )  # the first request needn't start it
        if self._log:
            self._logging = asyncio.create_task(self._log.keep_writing(settings.log_seconds))

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_routes(self)

    async def __del__(self) -> None:
        """Serve awaits this once the replica's last request is answered."""
        if getattr(self, "_log", None):
            await self._log.flush()  # type: ignore[union-attr]

    async def score(self, request: Request, name: str | None, group: str | None) -> dict[str, Any]:
        served, most, skipped = self.engine.served, self.settings.max_files, 0
        with self._admission.of(request.headers):
            if media_type(request) == "application/json":
                embeddings = await read_embeddings(request, served.scorer, most)
            else:
                specs = served.scorer.image_encoders()
                rows = await self._decoding(
                    uploaded_rows, await read_uploads(request, name, most), self._secret, served.scorer.slices
                )
                embeddings, skipped = await self._embed(served, rows, specs), rows.skipped
            blocks = (
                embeddings[start : start + SCORED_AT_ONCE]
                for start in range(0, len(embeddings), SCORED_AT_ONCE)
            )
            scores = pa.concat_tables([await self.engine.score(served, block) for block in blocks])
        self.metrics.count(scores)
        if self._log:
            self._log.add(served, embeddings, scores, group)
        results = scores.drop_columns(ROW).to_pylist()
        notes = [served.scorer.without_appearance(embeddings.column_names)]
        if VOLUME in embeddings.column_names and embeddings[VOLUME].null_count < len(embeddings):
            scans = (
                served.scorer.with_verdicts,
                embeddings.select(SLICE_COLUMNS),
                embeddings,
                self.settings.alpha,
            )
            places = (await self._decoding(*scans)).to_pylist()
            notes.append(served.scorer.scans_out_of_reach(self.settings.alpha))
            results = [
                row | place if place[VOLUME] else row for row, place in zip(results, places, strict=True)
            ]
        return {
            "results": results,
            "skipped": skipped,
            "model": served.version.fingerprint,
            "notes": list(filter(None, notes)),
        }

    async def _embed(self, served: Served, rows: Rows, specs: Sequence[EncoderSpec]) -> pa.Table:
        """A batch at a time, so that a large request neither fills the memory nor holds up the others."""
        batches, done = _pixels(rows, specs, self.settings.forward_rows), list[pa.Table]()
        while sum(map(len, done)) < rows.count:
            done.append(await self.engine.embed(served, await self._decoding(next, batches)))
        return pa.concat_tables(done)

    async def _decoding(self, function: Callable[..., Any], *args: Any) -> Any:
        return await asyncio.wrap_future(self._decoders.submit(function, *args))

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
            limits=limits | {"slices": int(self._limits.rows)},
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


def _pixels(rows: Rows, specs: Sequence[EncoderSpec], size: int) -> Iterator[pa.Table]:
    return regrouped((decoded(table, specs) for table in rows.take()), size)
