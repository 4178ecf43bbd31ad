"""What each image costs a machine besides the encoder, over a bare Pillow loop: `cpu_cost.py [PART ...]`.

The encoder is a ViT of width 64. Each figure is the slope between two sizes of job on Ray, so start-up is left out.
With EARLIER naming a checkout of another version, `server`, `start` and `small_job` time that too.
"""

import functools
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from helpers.own_damage import opened, saved, scaled
from helpers.scans import phantom, save_series
from timing import hardware, seconds
from workloads import Cost, bare_loop, command, cost_of, photographs, save_encoder, write_tars

from forte_ray import Model
from forte_ray.encoders.embedding import Embedder, _with_vectors, default_batch_size
from forte_ray.encoders.kinds import describe
from forte_ray.engine.chunks import Chunk
from forte_ray.images.plain_jpegs import plain_jpeg
from forte_ray.storage.parts import as_parquet

HERE = Path(__file__).parent
EARLIER = Path(os.environ["EARLIER"]) if "EARLIER" in os.environ else None
TRUSTED, FEW, MANY = 400, 2000, 8000


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


class Bench:
    def __init__(self, work: Path) -> None:
        self.work = work
        self.checkpoint = save_encoder(work / "encoder", width=64, blocks=3)
        self.encoders = "--encoders", f"net={self.checkpoint}"
        write_tars(work / "trusted", photographs(range(MANY, MANY + TRUSTED)))

    @functools.cache  # noqa: B019
    def model(self, checkout: Path | None = None) -> Path:
        out = self.work / ("earlier" if checkout else "model")
        command("fit", self.work / "trusted", "--out", out, *self.encoders, checkout=checkout)
        return out

    @functools.cached_property
    def files(self) -> list[bytes]:
        return photographs(range(MANY))

    @functools.cached_property
    def tars(self) -> list[Path]:
        return [write_tars(self.work / f"tars-{count}", self.files[:count]) for count in (FEW, MANY)]

    @functools.cached_property
    def forward_pass(self) -> float:
        """The CPU seconds of one image's pass, on one thread."""
        (encoder,) = Embedder(Model.load(self.model())._scorer.image_encoders()).encoders
        encoder.threads(1)
        images = list(map(bare_loop, self.files[:256]))
        run = functools.partial(encoder, images, default_batch_size(gpu=False))
        return min(cpu_seconds(run) for _ in range(4)) / len(images)

    def run(self, name: str, source: Path, checkout: Path | None = None) -> Cost:
        shutil.rmtree(out := self.work / "out", ignore_errors=True)
        options = self.encoders if name in ("inspect", "embed") else ("--model", self.model(checkout))
        return command(name, source, *options, "--out", out, "--address", "local", checkout=checkout)

    def report(self, label: str, name: str, sources: Sequence[Path], rows: int, bare: float) -> float:
        """Print a line for a command on two sources that differ by so many rows. Return its images a second."""
        few, many = (self.run(name, source) for source in sources)
        cpu, rate = (many.cpu - few.cpu) / rows - self.forward_pass, rows / (many.wall - few.wall)
        print(
            f"| {label} | {1e3 * cpu:.2f} | {1e3 * bare:.2f} | {cpu / bare:.2f} | {rate:,.0f} |", flush=True
        )
        return rate


def bare_cost(files: Sequence[bytes]) -> float:
    return min(cpu_seconds(lambda: list(map(bare_loop, files))) for _ in range(2)) / len(files)


def commands(bench: Bench) -> None:
    rates = {
        name: bench.report(f"`{name}`", name, bench.tars, MANY - FEW, bare_cost(bench.files[:300]))
        for name in ("score", "audit", "inspect")
    }
    few, many = (cost_of(HERE / "peers.py", "ray_data", bench.checkpoint, tars) for tars in bench.tars)
    peer = (MANY - FEW) / (many.wall - few.wall)
    print(
        f"Ray Data's pipeline does {peer:,.0f} images/s, and `score` {rates['score'] / peer:.2f} times that."
    )


def kinds(bench: Bench) -> None:
    """`score` on other files. Each kind has a few distinct ones, which repeat."""
    for label, kind, size, distinct, few, many in (
        ("12 megapixels", "JPEG", (4000, 3000), 10, 260, 900),
        ("PNG", "PNG", (500, 375), 100, 500, 2500),
        ("WebP", "WEBP", (500, 375), 100, 500, 2500),
    ):
        files = photographs(range(distinct), [size], kind)
        sources = [
            write_tars(bench.work / f"kind-{count}", (files * count)[:count], kind.lower(), rows=130)
            for count in (few, many)
        ]
        bench.report(label, "score", sources, many - few, bare_cost(files))
        for source in sources:
            shutil.rmtree(source)


def proof(bench: Bench) -> None:
    """`inspect` on tars of distinct images, and on the same with every twentieth a smaller copy of another."""
    files = list(bench.files)
    for place in range(0, MANY, 20):
        files[place] = saved(scaled(opened(files[place - MANY // 2 + 1]), 0.8))
    without, with_copies = (
        bench.run("inspect", source).wall
        for source in (bench.tars[1], write_tars(bench.work / "copies", files))
    )
    dropped = sum(pq.read_table(bench.work / "out/scores")["reason"].is_valid().to_pylist())
    print(
        f"`inspect` takes {without:.1f} s, and {with_copies:.1f} s with copies. It drops {dropped}.",
        flush=True,
    )


def single_files(bench: Bench) -> None:
    folders = [bench.work / f"files-{count}" for count in (FEW, MANY)]
    for folder, count in zip(folders, (FEW, MANY), strict=True):
        folder.mkdir()
        for number, data in enumerate(bench.files[:count]):
            (folder / f"{number}.jpg").write_bytes(data)
    checking = cpu_seconds(lambda: [plain_jpeg(path.read_bytes()) for path in folders[0].iterdir()])
    print(f"A core reads and checks {FEW / checking:,.0f} files a second for a GPU's decoder.")
    bench.report("Single files", "score", folders, MANY - FEW, bare_cost(bench.files[:300]))


def dicom(bench: Bench) -> None:
    """`embed` on series of 50 slices of 256 by 256. The bare loop reads with pydicom, scales and resizes."""
    import pydicom
    from PIL import Image

    def bare(path: Path) -> None:
        pixels = pydicom.dcmread(path).pixel_array
        image = Image.fromarray((pixels * (255 / max(pixels.max(), 1))).astype(np.uint8)).convert("RGB")
        np.array(image.resize((224, 224), Image.Resampling.BICUBIC))

    folders = [bench.work / f"dicom-{count}" for count in (10, 50)]
    voxels = np.kron(phantom(), np.ones((8, 8, 9)))[:256, :256, :50].astype(np.int16)
    for folder, count in zip(folders, (10, 50), strict=True):
        for number in range(count):
            save_series(folder / str(number), voxels, SeriesInstanceUID=f"2.25.{number + 1}")
    paths = [path for path in folders[0].rglob("*") if path.is_file()]
    bench.report(
        "DICOM", "embed", folders, 4 * len(paths), cpu_seconds(lambda: list(map(bare, paths))) / len(paths)
    )


def actor(bench: Bench) -> None:
    """What an actor does with a chunk's embeddings, at the default encoder's widths."""
    (spec,), rows = describe({"default": "facebook/dinov2-base"}), 2048
    texts = {"id": 60, "pixel_hash": 32, "near_hash": 136, "pixel_signature": 2400, "image_properties": 250}
    random = np.random.default_rng(0)
    columns = {name: [random.bytes(size // 2).hex() for _ in range(rows)] for name, size in texts.items()}
    table = pa.table(columns | {"error": pa.nulls(rows, pa.string())})
    matrix = random.standard_normal((rows, sum(spec.columns.values())), np.float32)

    def embedded() -> pa.Table:
        return _with_vectors(table, spec, matrix, np.ones(rows, bool))

    for label, work in (
        ("beside a GPU, where tasks write", lambda: Chunk(embedded()).as_block()),
        ("on CPUs, where it writes", lambda: as_parquet(embedded())),
    ):
        print(f"The actor's own time {label}: {1e6 * seconds(work, 5) / rows:.0f} µs a row.")


def start(bench: Bench) -> None:
    source = write_tars(bench.work / "few", bench.files[:32])
    for checkout in dict.fromkeys([None, EARLIER]):
        took = min(bench.run("score", source, checkout).wall for _ in range(2))
        print(f"{checkout or 'This version'} scores 32 images in {took:.1f} s.", flush=True)


def small_job(bench: Bench) -> None:
    """`fit` and then `audit`, as a new user runs them."""
    batch = write_tars(bench.work / "small", bench.files[:300])
    for number, checkout in enumerate(dict.fromkeys([None, EARLIER])):
        model, out = bench.work / f"small-model-{number}", bench.work / f"small-audit-{number}"
        took = command("fit", bench.work / "trusted", "--out", model, *bench.encoders, checkout=checkout).wall
        took += command("audit", batch, "--model", model, "--out", out, checkout=checkout).wall
        print(
            f"{checkout or 'This version'} fits on {TRUSTED} images and audits 300 in {took:.1f} s.",
            flush=True,
        )


def server(bench: Bench) -> None:
    for checkout in dict.fromkeys([None, EARLIER]):
        tar = bench.work / "trusted/00000.tar"
        figures = json.loads(
            cost_of(HERE / "traffic.py", bench.model(checkout), tar, checkout=checkout).output
        )
        print(
            checkout or "This version", {name: round(value, 1) for name, value in figures.items()}, flush=True
        )


if __name__ == "__main__":
    print(hardware())
    parts = {
        part.__name__: part
        for part in (commands, proof, kinds, single_files, dicom, actor, start, small_job, server)
    }
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        print(f"A forward pass takes {1e3 * bench.forward_pass:.2f} ms.")
        print("| | CPU ms an image, less that | The bare loop | Ratio | Images/s |\n|---|---|---|---|---|")
        for name in sys.argv[1:] or parts:
            parts[name](bench)
