"""Input at its usual size, at ten times that, and past the limits: time, and the memory that it adds."""

import gzip
import io
import json
import multiprocessing
import resource
import struct
import tempfile
import time
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
from helpers.in_process import ABOUT, audit
from PIL import Image
from timing import hardware

from forte_ray import InputError, Model
from forte_ray.errors import Unreadable
from forte_ray.images.decoding import decode
from forte_ray.images.formats import LIMITS, Limits
from forte_ray.monitoring.history import History
from forte_ray.options.shared import AuditSettings
from forte_ray.sources.in_memory.uploads import Upload, uploaded_rows
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.storage.addresses import locate

Work = Callable[[], object]


def named(work: Path, count: int, name: str = "{}.jpg") -> Work:
    files = [work / name.format(number) for number in range(count)]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    return lambda: plan_reads(open_source([work / file.relative_to(work).parts[0] for file in files]))


def history(work: Path, count: int) -> Work:
    random = np.random.default_rng(0)
    model = Model.fit({"a": random.normal(size=(600, 8))})
    first, last = (audit(model, {"a": random.normal(size=(300, 8))}).findings for _ in "ab")
    (series := History(locate(work), "model", AuditSettings())).claim()
    series.add(first, **ABOUT)
    entry = json.loads((work / "audits/000001.json").read_text())
    for number in range(1, count + 1):
        entry["audit"]["history"]["number"], entry["sketch"] = (
            number,
            random.integers(2**63, size=256).tolist(),
        )
        (work / f"audits/{number:06d}.json").write_text(json.dumps(entry))
    return lambda: (
        series := History(locate(work), "model", AuditSettings()),
        series.claim(),
        series.add(last, **ABOUT),
    )


def nifti(*shape: int) -> bytes:
    voxels = np.broadcast_to((np.arange(shape[0], dtype=np.int16) % 99)[:, None, None], shape)
    return gzip.compress(nibabel.Nifti1Image(voxels, None).to_bytes(), 1)


def upload(work: Path, slices: int, scans: int = 1) -> Work:
    LIMITS.set(Limits(*[64_000_000] * 3, 256_000_000, 2048))
    uploads = [Upload("a", nifti(176, 176, slices))] * scans
    return lambda: sum(map(len, uploaded_rows(uploads, "").take()))


def volume(work: Path, slices: int) -> Work:
    (work / "a.nii.gz").write_bytes(nifti(1024, 1024, slices))
    return lambda: sum(map(len, plan_reads(open_source(work)).take()))


def huge_png(work: Path, edge: int) -> Work:
    Image.new("L", (9, 9)).save(file := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", edge, edge) + file.getvalue()[24:29]
    return lambda: decode(
        file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:]
    )


def _measure(label: str, work: Work) -> None:
    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000

    before, started, result = peak(), time.perf_counter(), "Refused"
    with suppress(InputError, Unreadable):
        result = "Read" if work() != 1 else "An error row"
    print(
        f"| {label} | {result} | {time.perf_counter() - started:.2f} | {peak() - before:,.0f} |", flush=True
    )


CASES: list[tuple[str, Callable[[Path, int], Work], tuple[int, ...]]] = [
    ("{:,} files, named one by one", named, (5000, 50_000)),
    ("{:,} folders, named one by one", lambda work, count: named(work, count, "{}/a.jpg"), (500, 5000)),
    ("An audit after {:,} in a history", history, (1000, 10_000)),
    ("An upload of {:,} slices of 176 × 176", upload, (200, 2000)),
    ("An upload of {} such scans", lambda work, count: upload(work, 2000, count), (256,)),
    ("A volume of {} slices of 1,024 × 1,024", volume, (51, 512, 513)),
    ("A PNG that claims {:,} pixels each way", huge_png, (90_000,)),
    (
        "Braces for {:,} names",
        lambda work, count: lambda: open_source(f"{work}/{{1..{count}}}.tar"),
        (10**10,),
    ),
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(hardware(), "| Input | Result | Seconds | Added MB |", "|---" * 4 + "|", sep="\n", flush=True)
    for label, make, sizes in CASES:
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                process = multiprocessing.get_context("fork").Process(
                    target=_measure, args=(label.format(size), make(Path(folder), size))
                )
                process.start()
                process.join()
                LIMITS.set(Limits())
