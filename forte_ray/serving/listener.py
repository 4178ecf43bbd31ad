"""A gateway's own HTTP server. Serve's proxy costs a request more than decoding its image does."""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp

_IDLE_SECONDS = 90  # for a connection, as in Serve's proxy
_DRAINING_SECONDS = 15  # Serve kills a replica after 20


def listening_socket(host: str, port: int, shared: bool = False) -> socket.socket:
    """Listen on an address. If it is ``shared``, the system deals its connections out among those who do."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, reuse_port=shared)


class Listener:
    def __init__(self, app: ASGIApp, host: str, port: int) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_DRAINING_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._serving = asyncio.create_task(self._server.serve([listening_socket(host, port, shared=True)]))

    async def close(self) -> None:
        """Stop listening, and answer the requests in hand."""
        self._server.should_exit = True
        await self._serving
