"""Embeddings of a made-up crawl, with every column that real images give, and with copies, labels and junk planted.

The form, the properties and the grids come from photographs that the product has embedded. The rest is drawn.
"""

import base64
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from workloads import command, photographs, save_encoder, write_tars

from forte_ray.columns import list_array, with_columns
from forte_ray.dedup.alignment import place_in
from forte_ray.detection.space import unit_length
from forte_ray.images.pixel_grid import GRID
from forte_ray.images.signature import LAYOUT
from forte_ray.storage.parts import as_parquet

FILE_ROWS, WIDTH = 1000, 384  # as `embed` writes a million rows, and as wide as `fast`
CLASSES, KINDS = 200, 20_000
PLANTED = {"exact": 0.03, "resized": 0.02, "recut": 0.01}  # copies of rows in the file before
NOVEL, JUNK, MISLABELLED = 0.03, 0.02, 0.01
FLIPPED_BITS = 0.03  # of a resized copy's hash
SPECTRUM = np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.35


def directions(random: np.random.Generator, count: int) -> np.ndarray:
    return unit_length(random.standard_normal((count, WIDTH), np.float32) * SPECTRUM)


def texts(records: np.ndarray) -> list[str]:
    return [base64.b64encode(record.tobytes()).decode() for record in records]


def recut(grid: np.void, mirrored: bool) -> np.void:
    def cropped(plane: np.ndarray) -> np.ndarray:
        edge = len(plane)
        box = np.array([0.1, 0.1, 0.9, 0.9]) * edge
        return np.array(Image.fromarray(plane).resize((edge, edge), Image.Resampling.BICUBIC, tuple(box)))

    change, result = np.fliplr if mirrored else cropped, np.frombuffer(bytearray(grid.tobytes()), GRID)[0]
    result["brightness"], result["colour"] = change(grid["brightness"]), list(map(change, grid["colour"]))
    return result


class Crawl:
    def __init__(self, work: Path) -> None:
        encoder = save_encoder(work / "encoder", WIDTH, blocks=3)
        source = write_tars(work / "photographs", photographs(range(FILE_ROWS), [(250, 190)]))
        command("embed", source, "--encoders", f"net={encoder}", "--no-defects", "--out", work / "real")
        self.real = pq.read_table(work / "real")
        self.grids, self.signatures = (
            np.frombuffer(b"".join(map(base64.b64decode, self.real[name].to_pylist())), layout)
            for name, layout in (("pixel_grid", GRID), ("pixel_signature", LAYOUT))
        )
        random = np.random.default_rng(0)
        self.kinds = 0.6 * directions(random, CLASSES)[np.arange(KINDS) % CLASSES] + 0.5 * directions(
            random, KINDS
        )

    def _originals(self, random: np.random.Generator, clean: bool) -> dict[str, np.ndarray]:
        kinds = random.integers(KINDS, size=FILE_ROWS)
        vectors = self.kinds[kinds] + 0.6 * directions(random, FILE_ROWS)
        appearances = random.standard_normal((FILE_ROWS, len(self.real["appearance_net"][0])), np.float32)
        labels = kinds % CLASSES
        if not clean:
            vectors[random.random(FILE_ROWS) < NOVEL, -8:] += 0.5
            appearances[random.random(FILE_ROWS) < JUNK] += 1
            labels = (labels + (random.random(FILE_ROWS) < MISLABELLED)) % CLASSES
        grids, others = (self.grids[random.permutation(FILE_ROWS)] for _ in range(2))
        grids["brightness"] = grids["brightness"] // 2 + others["brightness"] // 2
        signatures = self.signatures.copy()
        signatures["sums"][:, :-256] = random.integers(256, size=signatures["sums"][:, :-256].shape)
        return {
            "vectors": unit_length(vectors),
            "appearances": appearances,
            "labels": labels,
            "grids": grids,
            "signatures": signatures,
            "bits": random.random((FILE_ROWS, 512)) < 0.5,
            "exact": random.integers(256, size=(FILE_ROWS, 16), dtype=np.uint8),
            "planted": np.full(FILE_ROWS, None),
        }

    def _plant(
        self, rows: dict[str, np.ndarray], earlier: dict[str, np.ndarray], random: np.random.Generator
    ) -> None:
        """Make some rows copies of the earlier rows in their places. A recut is one that an exact search would find."""
        kinds = random.choice([*PLANTED, None], FILE_ROWS, p=[*PLANTED.values(), 1 - sum(PLANTED.values())])
        for place in np.flatnonzero(kinds.astype(bool) & ~earlier["planted"].astype(bool)):
            kind, shared = kinds[place], ["vectors", "appearances", "labels", "grids"]
            grid = recut(earlier["grids"][place], mirrored=place % 2)
            if kind == "recut" and not place_in(earlier["grids"][place], grid):
                continue
            for name in shared + {
                "exact": ["signatures", "bits", "exact"],
                "resized": ["signatures", "bits"],
            }.get(kind, []):
                rows[name][place] = earlier[name][place]
            rows["planted"][place] = kind
            if kind != "exact":
                distance = random.uniform(0.02, 0.2) if kind == "recut" else 0.02
                rows["vectors"][place] += np.sqrt(2 * distance) * directions(random, 1)[0]
                rows["signatures"]["width"][place] -= 50
                rows["bits"][place] ^= random.random(512) < FLIPPED_BITS
            if kind == "recut":
                rows["grids"][place] = grid

    def tables(self, count: int, seed: int, clean: bool = False) -> Iterator[pa.Table]:
        random, earlier = np.random.default_rng(seed), None
        size = self.real["near_hash"][0].as_py()[-8:]
        for number in range(count):
            rows = self._originals(random, clean)
            if earlier and not clean:
                self._plant(rows, earlier, random)
            earlier = rows
            columns = {
                "id": [
                    f"s3://crawl/{number // 10:05d}.tar#{number:05d}{row:04d}.jpg" for row in range(FILE_ROWS)
                ],
                "embedding_net": list_array(rows["vectors"].astype(np.float32)),
                "appearance_net": list_array(rows["appearances"]),
                "pixel_hash": [row.tobytes().hex() for row in rows["exact"]],
                "near_hash": [np.packbits(row).tobytes().hex() + size for row in rows["bits"]],
                "pixel_signature": texts(rows["signatures"]),
                "pixel_grid": texts(rows["grids"]),
                "label": rows["labels"],
                "planted": pa.array(rows["planted"], pa.string()),
            }
            yield with_columns(self.real, columns)

    def write(self, folder: Path, rows: int, seed: int, clean: bool = False) -> list[Path]:
        folder.mkdir()
        files = [folder / f"{number:05d}.parquet" for number in range(rows // FILE_ROWS)]
        for file, table in zip(files, self.tables(len(files), seed, clean), strict=True):
            file.write_bytes(as_parquet(table))
        return files
