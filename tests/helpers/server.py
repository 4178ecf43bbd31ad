"""A real ``forte-ray serve`` on loopback, and clients for it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import requests


class Answer(NamedTuple):
    image: int
    status: int
    body: Any
    seconds: float
    retry_after: str | None


@dataclass
class Server:
    url: str
    process: subprocess.Popen[bytes]
    headers: dict[str, str]
    log: Path

    def get(self, path: str) -> requests.Response:
        return requests.get(self.url + path, headers=self.headers, timeout=120)

    def post(self, headers: dict[str, str] | None = None, **request: Any) -> requests.Response:
        return requests.post(
            f"{self.url}/score", headers=self.headers | (headers or {}), timeout=120, **request
        )

    def processes(self, title: str = "") -> list[psutil.Process]:
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] if title in " ".join(process.cmdline()) else []
        return found

    def megabytes(self) -> float:
        """Of all its processes, with shared pages counted once."""
        total = 0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total / 2**20

    def stop(self) -> int:
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)


def wait_until(condition: Callable[[], object], seconds: float = 240) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.2)


@contextmanager
def serving(*arguments: object, token: str = "") -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "forte_ray", "serve", "--port", *map(str, [port, *arguments])]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            command, stdout=log, stderr=log, env=environment | {"FORTE_RAY_TOKEN": token}
        ) as process,
    ):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        server = Server(f"http://127.0.0.1:{port}", process, headers, Path(log.name))
        try:
            wait_until(lambda: process.poll() is not None or "Serving the model" in server.log.read_text())
            if process.returncode is not None:
                raise RuntimeError(server.log.read_text())
            yield server
        finally:
            server.stop()


@contextmanager
def load(server: Server, images: Sequence[bytes], clients: int, pause: float = 0) -> Iterator[list[Answer]]:
    """Each client sends one image after another, and pauses after a refusal. The list fills as they go."""
    answers, ending = list[Answer](), threading.Event()

    def client(image: int) -> None:
        while not ending.is_set():
            answers.append(answer := send(server, images, image % len(images)))
            image += clients
            ending.wait(0 if answer.status == 200 else pause)

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, number) for number in range(clients)]
        try:
            yield answers
        finally:
            ending.set()
    for future in running:
        future.result()


def send(server: Server, images: Sequence[bytes], image: int) -> Answer:
    started = time.perf_counter()
    response = server.post(data=images[image])
    body = response.json() if response.ok else response.text
    return Answer(
        image, response.status_code, body, time.perf_counter() - started, response.headers.get("Retry-After")
    )
