"""The driver's peak memory in an audit, as the batch grows."""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import forte_ray

WIDTH, FILE_ROWS = 32, 100_000


def embeddings(rows: int, seed: int, novel: float = 0) -> np.ndarray:
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(rows, WIDTH)).astype(np.float32)
    vectors[np.arange(rows), (random.random(rows) < novel).astype(int)] += 8
    return vectors


def measure(work: Path, rows: int) -> tuple[float, float, float]:
    """Runs in a process of its own."""
    started = time.perf_counter()
    summary = forte_ray.audit(
        work / str(rows), work / "model", work / f"{rows}-audit", by="site", progress=False
    )
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return megabytes, time.perf_counter() - started, summary.novel_fraction_lower_bound


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        forte_ray.Model.fit({"a": embeddings(3000, 0)}).save(work / "model")
        print("| Rows | Driver's peak | Time | Bound, of 0.05 |\n|---|---|---|---|")
        for rows in (FILE_ROWS, 30 * FILE_ROWS):
            (work / str(rows)).mkdir()
            for part in range(rows // FILE_ROWS):
                vectors = pa.FixedSizeListArray.from_arrays(
                    embeddings(FILE_ROWS, 1 + part, 0.05).ravel(), WIDTH
                )
                table = pa.table({"embedding_a": vectors, "site": np.arange(FILE_ROWS) % 5000})
                pq.write_table(table, work / str(rows) / f"{part}.parquet", row_group_size=10_000)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                megabytes, seconds, bound = pool.apply(measure, (work, rows))
            print(f"| {rows:,} | {megabytes:.0f} MB | {seconds:.0f} s | {bound:.3f} |", flush=True)


if __name__ == "__main__":
    main()
