"""The task `scans` as rows of embeddings, which are kept in a cache folder."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import nibabel
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.feeding import embed_images
from forte_ray.encoders.kinds import describe
from forte_ray.sources.in_memory.rows import image_rows

DATA = Path(os.environ["FORTE_RAY_DATA"])
FLAIR, T1 = (sorted((DATA / "mri/glioma").rglob(f"*_{contrast}.nii.gz")) for contrast in ("FLAIR", "T1w"))

Change = Callable[[np.ndarray], np.ndarray]


class Cache:
    def __init__(self, folder: Path, preset: str = "fast") -> None:
        self.folder, self.specs = folder / preset, describe(parse_encoders(preset))
        self.folder.mkdir(parents=True, exist_ok=True)

    def rows(
        self, name: str, files: list[Path], change: Change | None = None, slices: int | None = None
    ) -> pa.Table:
        if not (file := self.folder / f"scans-{name}.parquet").exists():
            with tempfile.TemporaryDirectory() as folder:
                if change:
                    files = [_changed(own, Path(folder), change) for own in files]
                pq.write_table(embed_images(image_rows(files, slices), Embedder(self.specs)), file)
        return pq.read_table(file)


def _changed(file: Path, folder: Path, change: Change) -> Path:
    image = nibabel.load(file)
    nibabel.save(nibabel.Nifti1Image(np.float32(change(image.get_fdata())), image.affine), folder / file.name)
    return folder / file.name
