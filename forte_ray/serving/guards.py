"""What a request must get past before its body is held in memory."""

import hashlib
import hmac
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forte_ray.options.shared import ServerOptions

BODY_VARIABLE = "FORTE_RAY_MAX_BODY_MB"
TOKEN_VARIABLE = "FORTE_RAY_TOKEN"
RETRY_AFTER = {"Retry-After": "1"}
REFUSED_HEADER = "x-forte-ray-refused"  # from the proxy to a gateway, for its metrics
QUEUE_HEADER = "x-forte-ray-queue"  # on a 429 that says nothing of other kinds of request

BUSY = "The server is at its limit. Try again shortly."
_SHEDDING_SECONDS = 3
_BODIES_AT_ONCE = 8  # of the largest size


def token_digest() -> bytes | None:
    """Return a digest of the token in the environment. Only this travels to the replicas."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    return hashlib.sha256(os.fsencode(token)).digest() if token else None


def require_token(given: str | None, digest: bytes | None) -> None:
    if digest and not hmac.compare_digest(hashlib.sha256((given or "").encode("latin-1")).digest(), digest):
        raise HTTPException(
            401, "Send the server's token as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
        )


def declared_length(headers: Headers) -> int | None:
    length = headers.get("content-length", "")
    return int(length) if length.isdecimal() and "transfer-encoding" not in headers else None


@dataclass
class BodyLimit:
    app: ASGIApp
    megabytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        refusal = JSONResponse({"detail": f"The body is larger than the limit of {self.megabytes} MiB."}, 413)
        room = self.megabytes << 20
        answered = False
        refused = False
        if (declared_length(Headers(scope=scope)) or 0) > room:
            return await refusal(scope, receive, send)

        async def limited_receive() -> Message:
            nonlocal room, refused
            message = await receive()
            room -= len(message.get("body", b""))
            if room >= 0:
                return message
            if not (answered or refused):
                refused = True
                await refusal(scope, receive, send)
            return {"type": "http.disconnect"}

        async def send_unless_refused(message: Message) -> None:
            nonlocal answered
            if not refused:
                answered = True
                await send(message)

        return await self.app(scope, limited_receive, send_unless_refused)


@dataclass
class Shedding:
    """Once a gateway has answered 429, answers so itself while as many requests are in hand, which costs far less."""

    app: ASGIApp
    _in_hand: int = 0
    _full_at: int = 0
    _until: float = 0
    _refused: int = 0  # since a gateway was last told

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        scoring = scope["path"].endswith("/score")
        if scoring and self._in_hand >= self._full_at and time.monotonic() < self._until:
            self._refused += 1
            return await JSONResponse({"detail": BUSY}, 429, RETRY_AFTER)(scope, receive, send)
        MutableHeaders(scope=scope)[REFUSED_HEADER] = str(self._refused)
        self._refused = 0
        others = self._in_hand

        async def noting(message: Message) -> None:
            if (
                scoring
                and message.get("status") == 429
                and QUEUE_HEADER not in Headers(raw=message["headers"])
            ):
                was = self._full_at if time.monotonic() < self._until else others
                self._full_at = max(1, min(was, others))
                self._until = time.monotonic() + _SHEDDING_SECONDS
            await send(message)

        self._in_hand += scoring
        try:
            return await self.app(scope, receive, noting)
        finally:
            self._in_hand -= scoring


def proxy_middleware() -> list[Middleware]:
    """Return middleware for Serve's proxy, which would otherwise take in a body of any size.

    Returns
    -------
    list of starlette.middleware.Middleware
        For ``http_options`` of ``serve.start``. They shed load, and limit a body to ``FORTE_RAY_MAX_BODY_MB``.
    """
    return [
        Middleware(Shedding),
        Middleware(BodyLimit, megabytes=int(os.environ.get(BODY_VARIABLE, ServerOptions.max_body_mb))),
    ]


class Admission:
    """Bounds the requests that are being worked on, and the bytes of their bodies."""

    def __init__(self, requests: int, largest_body: int) -> None:
        self._largest = largest_body
        self._requests = requests
        self._bytes = _BODIES_AT_ONCE * largest_body

    @contextmanager
    def of(self, headers: Headers) -> Iterator[None]:
        size = self._largest if (length := declared_length(headers)) is None else length
        if not self._requests or size > self._bytes:
            raise HTTPException(429, BUSY, RETRY_AFTER)
        self._requests, self._bytes = self._requests - 1, self._bytes - size
        try:
            yield
        finally:
            self._requests, self._bytes = self._requests + 1, self._bytes + size
