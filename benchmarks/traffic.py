"""The server's wait for one image, and its rates: `traffic.py MODEL TAR`. It prints them as JSON."""

import http.client
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import urllib3
from helpers.server import serving
from workloads import files_in

SECONDS = 8
Body = tuple[bytes, str]  # with its type


def waits(url: str, bodies: list[Body], seconds: float) -> list[float]:
    """Send one request after another on one connection, and return the wait for each that was answered."""
    answered = []
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        end = time.perf_counter() + seconds
        while (started := time.perf_counter()) < end:
            body, kind = bodies[len(answered) % len(bodies)]
            connection.request("POST", "/score", body, {"Content-Type": kind})
            response = connection.getresponse()
            response.read()
            if response.status == 200:
                answered.append(time.perf_counter() - started)
            else:
                time.sleep(0.05)
    return answered


def answers(url: str, bodies: list[Body], clients: int) -> int:
    with ThreadPoolExecutor(clients) as pool:
        return sum(map(len, pool.map(lambda _: waits(url, bodies, SECONDS), range(clients))))


def rate(url: str, bodies: list[Body], clients: int) -> float:
    """Return the requests a second. Each process has up to 16 clients, so that their Python is not the limit."""
    processes = -(-clients // 16)
    with ProcessPoolExecutor(processes) as pool:
        jobs = [pool.submit(answers, url, bodies, clients // processes) for _ in range(processes)]
        return sum(job.result() for job in jobs) / SECONDS


if __name__ == "__main__":
    model, tar, *many = sys.argv[1:]
    files = files_in(Path(tar))[:64]
    singles = [(data, "image/jpeg") for data in files]
    bulk = [
        urllib3.encode_multipart_formdata(
            [("files", (f"{n}.jpg", data)) for n, data in enumerate(files[:32])]
        )
    ]
    with serving("--model", model) as server:
        rate(server.url, singles, 4)  # every replica and decoder starts
        figures = {
            "One image's wait, in ms": 1000 * np.median(waits(server.url, singles, SECONDS / 2)),
            **{
                f"Images/s for {count} clients": rate(server.url, singles, int(count))
                for count in many or ["16"]
            },
            "Images/s for 8 clients with 32 at a time": 32 * rate(server.url, bulk, 8),
        }
    print(json.dumps(figures))
