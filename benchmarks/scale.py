"""The tables on scale in docs/speed.md: `scale.py FOLDER [PART ...]`. FOLDER keeps the rows, which take 17 GB.

Each command runs on Ray at three sizes. A step from one to the next gives the cost of a further row.
"""

import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq
from counting import counts_in
from crawl_rows import FILE_ROWS, PLANTED, Crawl
from crawls import show
from driver import link_files, write_photos
from helpers import stand_ins
from helpers.tasks import shards_of
from timing import hardware

import forte_ray

HERE = Path(__file__).parent
SIZES = [int(size) for size in os.environ.get("SIZES", "25000,100000,1000000").split(",")]
TAR_ROWS = 5000


def measured(work: Path, *arguments: object) -> Counter[str]:
    """Run a command into ``work / "out"``. Memory is sampled, as the sum of proportional set sizes."""
    shutil.rmtree(work / "out", ignore_errors=True)
    (log := work / "counts.log").write_text("")
    words = [sys.executable, HERE / "counting.py", log, *arguments, "--out", work / "out", "--no-progress"]
    paths = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    started, peaks = time.perf_counter(), Counter[str]()
    with psutil.Popen(
        map(str, words), stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": paths}
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                driver = psutil.Process(process.pid)
                sizes = [one.memory_full_info().pss for one in (driver, *driver.children(True))]
                peaks |= Counter(memory=sum(sizes), driver=sizes[0])
            time.sleep(1)
        assert process.returncode == 0
    return counts_in(log) + peaks + Counter(seconds=time.perf_counter() - started)


def table(run: Callable[[int], tuple[Counter[str], dict[str, str]]]) -> None:
    """Print a column for each size. ``run`` gives its counts, and further cells."""
    columns, before, fewer = {}, Counter[str](), 0
    for size in SIZES:
        counts, cells = run(size)
        further = {name: (counts[name] - before[name]) / (size - fewer) for name in counts | before}
        columns[f"{size:,}"] = cells | {
            "Seconds": f"{counts['seconds']:.0f}",
            "µs for a further row": f"{1e6 * further['seconds']:.0f}",
            "MB of all processes": f"{counts['memory'] / 1e6:,.0f}",
            "MB of the driver": f"{counts['driver'] / 1e6:,.0f}",
            "Tasks": f"{counts['tasks']:,}",
            "Shuffles": f"{counts['shuffles']}",
            "Bytes shuffled for each row": f"{counts['shuffled'] / size:,.0f}",
            "Bytes written for each row, with those": f"{(counts['written'] + counts['shuffled']) / size:,.0f}",
            "Bytes read back for each row": f"{counts['work read'] / size:,.0f}",
            "Distances for each row": f"{counts['distances'] / size:,.0f}",
        }
        print(size, dict(counts), file=sys.stderr, flush=True)
        before, fewer = counts, size
    show(columns)


def files_of(work: Path) -> list[Path]:
    if not (work / "model").exists():
        crawl = Crawl(work)
        crawl.write(work / "rows", SIZES[-1], seed=1)
        forte_ray.fit(
            crawl.write(work / "trusted", 3000, seed=2, clean=True),
            work / "model",
            thumbnails=False,
            progress=False,
        )
    return sorted((work / "rows").iterdir())


def found(work: Path, column: str, kinds: Sequence[str]) -> dict[str, str]:
    """Return the share of each kind of planted row that the column names, and of the other rows."""
    scores = pq.read_table(work / "out/scores", columns=["id", "planted", column])
    is_named = pc.or_(scores[column].is_valid(), pc.is_in(scores["id"], scores[column].drop_null().unique()))
    shares = {kind: pc.mean(is_named.filter(pc.equal(scores["planted"], kind))).as_py() for kind in kinds}
    return {f"Found: {kind}": f"{share:.2%}" for kind, share in shares.items()}


def on_rows(work: Path, name: str, kinds: Sequence[str], *options: object) -> None:
    def run(size: int) -> tuple[Counter[str], dict[str, str]]:
        files = files_of(work)[: size // FILE_ROWS]
        counts = measured(work, name, *files, *options, "--keep-columns", "planted")
        # An audit's own embeddings have no grids.
        unread = [] if name == "inspect" else ["pixel_grid"]
        columns = (group.column(n) for group in map(first_group, files) for n in range(group.num_columns))
        stored = sum(
            column.total_compressed_size for column in columns if column.path_in_schema not in unread
        )
        cells = {"Times that the rows are read": f"{counts['read rows'] / stored:.2f}"}
        return counts, cells | (found(work, "copy_of", kinds) if kinds else {})

    table(run)


def first_group(file: Path) -> pq.RowGroupMetaData:
    return pq.read_metadata(file).row_group(0)


def audit(work: Path) -> None:
    on_rows(work, "audit", ["exact", "resized"], "--model", work / "model", "--no-thumbnails")


def inspect(work: Path) -> None:
    on_rows(work, "inspect", list(PLANTED), "--label-column", "label", "--no-thumbnails")


def leaks(work: Path) -> None:
    """Each file has copies of the one before, so every second file is the other set."""
    files = files_of(work)[: SIZES[-2] // FILE_ROWS]
    shutil.rmtree(other := work / "other", ignore_errors=True)
    other.mkdir()
    for file in files[::2]:
        os.link(file, other / file.name)
    measured(
        work, "inspect", *files[1::2], "--against", other, "--keep-columns", "planted", "--no-thumbnails"
    )
    print(found(work, "leak_of", list(PLANTED)))


def tiny_pictures(work: Path) -> list[Path]:
    """Fill a new folder with 300 tiny pictures, and a model of them with a stand-in for the encoder."""
    stand_ins.install()
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    photos = write_photos(work / "photos", 300)
    forte_ray.Model.fit(photos, encoders="numpy:a").save(work / "model")
    return photos


def tars(work: Path) -> None:
    """`score` and `export` on tars of tiny pictures, with a stand-in for the encoder."""
    photos = tiny_pictures(work := work / "tars")
    (shard,) = shards_of([photos[row % len(photos)] for row in range(TAR_ROWS)], TAR_ROWS).values()
    (work / "shard").write_bytes(shard)

    def score(size: int) -> tuple[Counter[str], dict[str, str]]:
        (source := work / f"source-{size}").mkdir()
        for number in range(size // TAR_ROWS):
            os.link(work / "shard", source / f"{number:05d}.tar")
        counts = measured(work, "score", source, "--model", work / "model")
        (work / "out").rename(work / f"scores-{size}")
        return counts, {}

    table(score)
    table(lambda size: (measured(work, "export", work / f"scores-{size}"), {}))


def files(work: Path) -> None:
    """The driver's memory for each file. They are links to 300 tiny pictures, so nearly all are copies."""
    photos = tiny_pictures(work := work / "files")
    peaks = Counter[str]()
    for sign, size in zip((-1, 1), SIZES[-2:], strict=True):
        source = link_files(work / f"source-{size}", photos, size)
        for name, arguments in {
            "audit": (source, "--model", work / "model"),
            "inspect": (source, "--encoders", "numpy:a"),
            "score": (source, "--model", work / "model"),
            "export": (work / f"scores-{size}",),
        }.items():
            counts = measured(work, name, *arguments)
            peaks[name] += sign * counts["driver"]
            print(name, size, dict(counts), file=sys.stderr, flush=True)
            if name == "score":
                (work / "out").rename(work / f"scores-{size}")
    print({name: round(growth / (SIZES[-1] - SIZES[-2])) for name, growth in peaks.items()})


if __name__ == "__main__":
    print(hardware())
    parts = {part.__name__: part for part in (audit, inspect, leaks, tars, files)}
    (folder := Path(sys.argv[1]).resolve()).mkdir(exist_ok=True)
    for name in sys.argv[2:] or parts:
        print(f"\n{name}", flush=True)
        parts[name](folder)
