"""The HTTP face of a gateway."""

from typing import Annotated, Any, Protocol

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from forte_ray.errors import LEAST_SHARE, InputError, TooLarge
from forte_ray.serving.guards import RETRY_AFTER, BodyLimit, require_token
from forte_ray.serving.metrics import Measured, Metrics
from forte_ray.serving.replicas import Unavailable
from forte_ray.serving.schemas import SCORE_BODY, Description, Health, Results, problems
from forte_ray.serving.settings import ServerSettings
from forte_ray.version import __version__

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_NO_TOKEN = {401: "The token is missing or wrong."}
_UNAVAILABLE = {503: "Encoders or shards are not answering. See Retry-After."}
_REFUSALS = {
    408: "The body came too slowly.",
    413: "The request is past a limit. `GET /model` gives them.",
    422: "The request can't be used.",
    429: "The server is at its limit. See Retry-After.",
}


class Answerer(Protocol):
    """What the routes need of whoever answers them."""

    token: bytes | None
    settings: ServerSettings
    metrics: Metrics

    async def score(
        self, request: Request, name: str | None, group: str | None, alpha: float | None
    ) -> dict[str, Any]: ...

    async def check(self) -> None: ...

    async def describe(self) -> Description: ...

    async def all_metrics(self) -> bytes: ...


def build_routes(gateway: Answerer) -> FastAPI:
    app = FastAPI(title="forte-ray", version=__version__, redoc_url=None, redirect_slashes=False)

    async def authorised(credentials: Credentials) -> None:
        require_token(credentials.credentials if credentials else None, gateway.token)

    guarded = [Depends(authorised)] if gateway.token else []

    @app.post(
        "/score",
        dependencies=guarded,
        response_model=Results,
        responses=problems(_NO_TOKEN | _REFUSALS | _UNAVAILABLE),
        openapi_extra={"requestBody": SCORE_BODY},
    )
    async def score(
        request: Request,
        id: Annotated[str | None, Query(description="A name for an image that is sent as the body.")] = None,
        group: Annotated[
            str | None, Query(max_length=1024, description="For the log, such as a site.")
        ] = None,
        alpha: Annotated[
            float | None, Query(ge=LEAST_SHARE, lt=1, description="In place of the server's.")
        ] = None,
    ) -> Response:
        """Score images, scans or embeddings. One that can't be scored has an `error`, and the others go on."""
        return JSONResponse(await gateway.score(request, id, group, alpha))

    @app.get("/model", dependencies=guarded, responses=problems(_NO_TOKEN))
    async def model() -> Description:
        """Describe the model that is served, and the server's limits."""
        return await gateway.describe()

    @app.get("/healthz", responses=problems(_UNAVAILABLE))
    async def healthz() -> Health:
        """Check that the model can answer."""
        await gateway.check()
        return Health(status="ok")

    @app.get(
        "/metrics", dependencies=guarded, response_class=PlainTextResponse, responses=problems(_NO_TOKEN)
    )
    async def metrics() -> Response:
        """Prometheus metrics, of all gateways."""
        return Response(await gateway.all_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    for kind in (InputError, Unavailable, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    app.add_middleware(BodyLimit, megabytes=gateway.settings.max_body_mb)
    app.add_middleware(Measured, metrics=gateway.metrics, routes=("/score", "/model", "/healthz", "/metrics"))
    return app


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, Unavailable):
        return JSONResponse({"detail": str(error)}, 503, RETRY_AFTER)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return JSONResponse({"detail": f"{first['loc'][-1]}: {first['msg']}."}, 422)
    return JSONResponse({"detail": str(error)}, 413 if isinstance(error, TooLarge) else 422)
