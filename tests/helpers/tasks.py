"""The evaluation tasks, read from the folder that FORTE_RAY_DATA names."""

import io
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

ENCODERS = ("dinov2_base", "siglip")
# Fit on, ordinary test rows, novel test rows.
TASKS = {
    "cifar": ("cifar10-reference", "cifar10-fresh", "cifar100"),
    "cifake": ("cifake-reference", "cifake-fresh", "cifake-generated"),
}
MRI_PROTOCOLS = ("FLAIR", "T1W", "T2W")
MRI_TRUSTED = ("patient01", "patient03", "patient04", "patient09")
# Settings were chosen on the generated rows from here on, so no figure uses them.
GENERATED_FOR_TUNING = 600

Views = Mapping[str, np.ndarray]


def _views(table: pa.Table) -> Views:
    return {name: np.stack(table[f"embedding_{name}"].to_numpy()) for name in ENCODERS}


def pictures(data: Path, name: str) -> list[bytes]:
    table = pq.read_table(data / "images" / f"{name}.parquet")
    cells = table["image" if "image" in table.column_names else "img"].to_pylist()
    return [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells]


def load_task(data: Path, task: str) -> list[Views]:
    return [_views(pq.read_table(data / "embeddings" / f"{name}.parquet")) for name in TASKS[task]]


def load_mri(data: Path, protocol: str) -> list[tuple[Views, np.ndarray]]:
    """Slices with their patients: to fit on, other patients' of this protocol, and theirs of the others."""
    table = pq.read_table(data / "embeddings" / "mri.parquet")
    patients = table["patient"].to_numpy()
    trusted, same = np.isin(patients, MRI_TRUSTED), table["label"].to_numpy() == protocol
    masks = trusted & same, ~trusted & same, ~trusted & ~same
    return [(_views(table.filter(mask)), patients[mask]) for mask in masks]


def load_flowers(data: Path) -> list[list[Views]]:
    """With each class as the novel one in turn."""
    table = pq.read_table(data / "embeddings" / "flowers.parquet")
    views, labels, early = _views(table), table["label"].to_numpy(), np.arange(len(table)) < 1000
    left_out = (labels == label for label in np.unique(labels))
    return [[rows_of(views, mask) for mask in (early & ~novel, ~early & ~novel, novel)] for novel in left_out]


def rows_of(views: Views, which: np.ndarray | slice) -> Views:
    return {name: view[which] for name, view in views.items()}


def joined(*parts: Views) -> Views:
    return {name: np.vstack([part[name] for part in parts]) for name in parts[0]}


def drawn(views: Views, rows: int, random: np.random.Generator) -> Views:
    return rows_of(views, random.permutation(len(next(iter(views.values()))))[:rows])


def auroc(ordinary: np.ndarray, novel: np.ndarray) -> float:
    """In percent, for scores that are higher when more atypical."""
    labels = np.repeat([0, 1], [len(ordinary), len(novel)])
    return 100 * roc_auc_score(labels, np.concatenate([ordinary, novel]))


def shards_of(photos: Sequence[Path], each: int) -> dict[str, bytes]:
    """WebDataset shards by name, with a folder's name as each sample's `txt`."""
    shards = {}
    for start in range(0, len(photos), each):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
            for number, photo in enumerate(photos[start : start + each], start):
                for suffix, data in (
                    (photo.suffix, photo.read_bytes()),
                    (".txt", photo.parent.name.encode()),
                ):
                    header = tarfile.TarInfo(f"{number:09d}{suffix}")
                    header.size = len(data)
                    archive.addfile(header, io.BytesIO(data))
        shards[f"{start // each:05d}.tar"] = buffer.getvalue()
    return shards
