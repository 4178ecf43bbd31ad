"""One client's small images, while another sends the worst uploads that the server's limits allow."""

import gzip
import io
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
from helpers.server import Server, load, serving
from limits import nifti
from PIL import Image
from timing import hardware

from forte_ray import Model

SECONDS = 20


def uploads() -> dict[str, list[bytes]]:
    Image.new("RGBA", (8000, 8000)).save(png := io.BytesIO(), "PNG")
    Image.new("RGBA", (4000, 4000)).save(middle := io.BytesIO(), "PNG")
    Image.new("RGB", (32, 32)).save(small := io.BytesIO(), "PNG")
    empty = gzip.compress(nibabel.Nifti1Image(np.zeros((2, 2, 4096), np.uint8), None).to_bytes())
    return {
        "256 small images": [small.getvalue()] * 256,
        "One image of 16 million pixels": [middle.getvalue()],
        "One image of 64 million pixels": [png.getvalue()],
        "200 such images": [png.getvalue()] * 200,
        "4 scans of 64 million voxels": [nifti(400, 400, 400)] * 4,
        "256 scans of 4,096 empty slices": [empty] * 256,
    }


def withstand(server: Server, photo: bytes, files: list[bytes], at_once: int) -> str:
    def send() -> None:
        while not ending.is_set():
            server.post(files=[("files", (str(place), data)) for place, data in enumerate(files)])
            ending.wait(0.5)

    ending, health, pool = threading.Event(), Counter[int](), ThreadPoolExecutor(at_once)
    for _ in range(at_once):
        pool.submit(send)
    with load(server, [photo], clients=1, pause=0.5) as answers:
        until = time.monotonic() + SECONDS
        while time.monotonic() < until:
            health[server.get("/healthz").status_code] += 1
            time.sleep(2)
        memory = server.megabytes()
    ending.set()
    statuses = dict(Counter(answer.status for answer in answers))
    return f"{statuses} | {max(answer.seconds for answer in answers):.1f} | {dict(health)} | {memory:,.0f}"


def main(encoders: str = "large", at_once: str = "12") -> None:
    photos = sorted(Path(os.environ["FORTE_RAY_DATA"], "images/flowers").rglob("*.jpg"))
    print(
        hardware(),
        "| Each upload | Small images | Longest wait, s | `/healthz` | MB |",
        "|---" * 5 + "|",
        sep="\n",
    )
    with tempfile.TemporaryDirectory() as folder:
        Model.fit(photos[:60], encoders=encoders).save(folder)
        for name, files in uploads().items():
            with serving("--model", folder) as server:
                print(
                    f"| {name} | {withstand(server, photos[0].read_bytes(), files, int(at_once))} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
