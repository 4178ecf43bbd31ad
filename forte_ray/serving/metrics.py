"""Prometheus metrics. Each gateway keeps its own, and any of them can answer for all."""

import re
import time
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import pyarrow as pa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, Metric, generate_latest
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forte_ray.serving.guards import REFUSED_HEADER

_RECENT = 1000
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self, replica: str) -> None:
        self._replica = replica
        self._registry = CollectorRegistry()
        shared: dict = {"namespace": "forte_ray", "registry": self._registry}
        self.requests = Counter("requests", "Requests that were answered.", ["route", "status"], **shared)
        self.seconds = Histogram("request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, **shared)
        self.model = Info("model", "The model that is served.", **shared)
        self.rollout_failed = Gauge("rollout_failed", "1 while a newer model can't be served.", **shared)
        self.log_waiting = Gauge("log_waiting_rows", "Rows that are not yet in the traffic log.", **shared)
        self.log_dropped = Counter(
            "log_dropped_rows", "Rows lost to a traffic log that can't be written.", **shared
        )
        images = Counter("images", "Images, slices and embeddings, by result.", ["result"], **shared)
        self._images = {
            flag: images.labels(name)
            for flag, name in [(False, "ordinary"), (True, "flagged"), (None, "failed")]
        }
        self._recent = deque[bool](maxlen=_RECENT)
        share = Gauge("flagged_share", f"Of the last {_RECENT} images that were scored.", **shared)
        share.set_function(lambda: sum(self._recent) / (len(self._recent) or 1))

    def count(self, scores: pa.Table) -> None:
        for flag in scores["is_outlier"].to_pylist():
            self._images[flag].inc()
            if flag is not None:
                self._recent.append(flag)

    def families(self) -> list[Metric]:
        families = list(self._registry.collect())
        for family in families:
            samples = (sample for sample in family.samples if not sample.name.endswith("_created"))
            family.samples = [
                sample._replace(labels=sample.labels | {"replica": self._replica}) for sample in samples
            ]
        return families


@dataclass
class _Joined:
    replicas: Iterable[list[Metric]]

    def collect(self) -> Iterable[Metric]:
        joined: dict[str, Metric] = {}
        for family in (family for families in self.replicas for family in families):
            joined.setdefault(
                family.name, Metric(family.name, family.documentation, family.type)
            ).samples += family.samples
        return joined.values()


def exposition(replicas: Iterable[list[Metric]]) -> bytes:
    return generate_latest(_Joined(replicas))


@dataclass
class Measured:
    """Middleware that counts and times requests. Paths outside ``routes`` share one label, since a client chooses
    them.
    """

    app: ASGIApp
    metrics: Metrics
    routes: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if re.fullmatch(r"[1-9]\d{0,8}", refused := Headers(scope=scope).get(REFUSED_HEADER, "")):
            self.metrics.requests.labels("/score", 429).inc(int(refused))
        started, status = time.perf_counter(), 499  # unless there is an answer before the client leaves

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self.app(scope, receive, noting)
        except Exception:
            status = 500
            raise
        finally:
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            route = path if path in self.routes else "other"
            self.metrics.requests.labels(route, status).inc()
            self.metrics.seconds.labels(route).observe(time.perf_counter() - started)
