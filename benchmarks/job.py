"""A whole `score` job against the plain loop, what appearance adds to it, and how fast small commands return."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from detection import table
from encoders import plain_loop
from engines import openvino_loop
from helpers.tasks import load_task
from timing import hardware, seconds

from forte_ray import Model
from forte_ray.encoders.catalogue import parse_encoders

DATA, PHOTOS = Path(os.environ["FORTE_RAY_DATA"]), 400


def command(*arguments: object) -> float:
    words = [sys.executable, "-m", "forte_ray", *map(str, arguments)]
    return seconds(lambda: subprocess.run(words, check=True, capture_output=True))


def steady_rate(scores: Path) -> float:
    """Images a second between a job's first file and its last, which leaves out its start-up."""
    first, *others = sorted(scores.glob("part-*"), key=os.path.getmtime)
    rows = sum(pq.read_metadata(part).num_rows for part in others)
    return rows / (others[-1].stat().st_mtime - first.stat().st_mtime)


def photographs(work: Path) -> None:
    flowers = sorted((DATA / "images/flowers").rglob("*.jpg"))
    files = [photo.read_bytes() for photo in itertools.islice(itertools.cycle(flowers), PHOTOS)]
    (work / "photos").mkdir()
    for number, file in enumerate(files):
        (work / f"photos/{number}.jpg").write_bytes(file)
    folders = list(parse_encoders("large").values())
    loops = {"The plain loop": plain_loop(folders)}
    if find_spec("openvino") and find_spec("nncf"):
        loops["The same on OpenVINO, in int8"] = openvino_loop(folders)
    for loop in loops.values():
        loop(files[:2])
    before = [seconds(functools.partial(loop, files[:32])) for loop in loops.values()]
    jobs = {}
    for preset in ("large", "default"):
        model = work / f"model-{preset}"
        scores = work / f"scores-{preset}"
        Model.fit(flowers[::4], encoders=preset, defects=False).save(model)
        took = command("score", work / "photos", "--model", model, "--out", scores)
        jobs[f"A job with `{preset}`, with its start-up"] = PHOTOS / took
        jobs[f"A job with `{preset}`, once started"] = steady_rate(scores)
    rates = {
        f"{name}, without its start-up": 64 / (took + seconds(functools.partial(loop, files[32:64])))
        for (name, loop), took in zip(loops.items(), before, strict=True)
    }
    rates |= jobs
    plain = next(iter(rates.values()))
    table(
        ["", "Images/s", "Times the loop"],
        {name: [f"{r:.2f}", f"{r / plain:.2f}"] for name, r in rates.items()},
    )


def appearance(work: Path) -> None:
    """The two kinds of model take turns, so that the machine's changes of pace fall on both."""
    flowers = sorted((DATA / "images/flowers").rglob("*.jpg"))
    for preset, turns in (("fast", 40), ("default", 12)):
        models = [Model.fit(flowers[::8], encoders=preset, appearance=both) for both in (False, True)]
        times = np.zeros(2)
        for turn in range(turns):
            for which in (0, 1) if turn % 2 else (1, 0):
                times[which] += seconds(functools.partial(models[which].score, flowers[5 * turn :][:32])) / (
                    32 * turns
                )
        print(f"{preset}: {1e3 * times[0]:.1f} ms an image. Appearance adds {times[1] / times[0] - 1:.1%}.")


def small(work: Path) -> None:
    trusted, ordinary, _ = load_task(DATA, "cifar")
    Model.fit(trusted).save(work / "cifar")
    columns = {f"embedding_{name}": list(view[:300].astype(np.float32)) for name, view in ordinary.items()}
    pq.write_table(pa.table(columns), work / "new.parquet")
    times = [
        command("score", work / "new.parquet", "--model", work / "cifar", "--out", work / str(n))
        for n in range(3)
    ]
    print(
        f"300 embeddings: {np.median(times):.1f} s. --help: {np.median([command('--help') for _ in range(5)]):.2f} s."
    )


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        parts = {"small": small, "photographs": photographs, "appearance": appearance}
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))
