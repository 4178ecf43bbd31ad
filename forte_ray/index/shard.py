"""One slice of the trusted rows, for every encoder, and its files in a model folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Self

import faiss
import numpy as np
import pyarrow as pa

from forte_ray.index.hits import Hits
from forte_ray.index.ivf import IVFIndex
from forte_ray.index.vector_index import VectorIndex
from forte_ray.storage.model_folder import Checksums, ModelReader, ModelWriter
from forte_ray.storage.paths import Location

Vectors = Mapping[str, np.ndarray]  # (n, width) for each encoder


class Side(IntEnum):
    """The three sides that the trusted rows are dealt to."""

    REFERENCE = 0  # centres of the balls
    ANCHORS = 1  # give each query its radius, and train the detector
    CALIBRATION = 2  # turn scores into p-values


class TrustedRows(NamedTuple):
    """Some trusted rows in ascending order, each with its side and its group."""

    rows: np.ndarray
    sides: np.ndarray
    groups: np.ndarray  # rows that depend on each other share a number

    def select(self, which: np.ndarray) -> Self:
        return type(self)(*(column[which] for column in self))


@dataclass
class Shard:
    number: int
    members: TrustedRows
    ids: np.ndarray
    gpu: bool = False
    parts: dict[tuple[Side, str], VectorIndex] = field(default_factory=dict)
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # further values for each member

    def add(self, side: Side, encoder: str, vectors: np.ndarray) -> None:
        """Index the vectors of this side's members."""
        on_side = self.members.sides == side
        self.parts[side, encoder] = VectorIndex(
            vectors, self.members.rows[on_side], self.ids[on_side], self.gpu
        )

    def approximate(self) -> None:
        """Search with an inverted file index from now on."""
        for part in self.parts.values():
            part.cells = IVFIndex.fit(part.points.vectors)

    def set_radii(self, rows: np.ndarray, radii: Mapping[str, np.ndarray]) -> None:
        """Take this shard's radii from those of all reference ``rows``, which ascend."""
        for encoder, values in radii.items():
            part = self.parts[Side.REFERENCE, encoder]
            part.set_radii(values[np.searchsorted(rows, part.points.rows)])

    def search(
        self, side: Side, queries: Vectors, k: int, radii: Vectors, own_rows: np.ndarray | None
    ) -> dict[str, Hits]:
        """Search one split, for each encoder. See ``VectorIndex.search``."""
        return {
            encoder: self.parts[side, encoder].search(vectors, k, radii.get(encoder), own_rows)
            for encoder, vectors in queries.items()
        }

    def vectors(self, rows: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return those of ``rows`` that this shard holds, in ascending order, and their vectors for each encoder."""
        shard_rows = np.intersect1d(rows, self.members.rows)
        vectors: dict[str, np.ndarray] = {}
        for (_, encoder), part in self.parts.items():
            points = part.points
            matrix = vectors.setdefault(
                encoder, np.empty((len(shard_rows), points.vectors.shape[1]), np.float32)
            )
            here = np.isin(shard_rows, points.rows)
            matrix[here] = points.vectors[np.searchsorted(points.rows, shard_rows[here])]
        return shard_rows, vectors

    def picked_rows(self) -> np.ndarray:
        """Return the members that a user accepted with `fit --from`."""
        return self.members.rows[self.extras.get("picked", slice(0))]

    def texts(self, name: str, which: np.ndarray | slice) -> pa.Array:
        """Return some members' values of an extra that holds text. A model of an earlier release has only nulls."""
        values = self.extras.get(name, np.zeros(len(self.ids), "S1"))[which]
        return pa.array([value.decode() or None for value in values.tolist()], pa.string())

    def names(self, rows: np.ndarray) -> dict[int, str]:
        """Return the ids of those of ``rows`` that this shard holds."""
        wanted = np.isin(self.members.rows, rows)
        return dict(zip(self.members.rows[wanted].tolist(), self.ids[wanted], strict=True))

    def save(self, location: Location, encoders: Sequence[str]) -> Checksums:
        """Write the shard's files into a model's folder, and return their checksums."""
        writer = ModelWriter(location)
        folder = _folder(self.number)
        writer.write_array(f"{folder}/members.npy", np.stack(self.members).astype(np.int64))
        writer.write_json(f"{folder}/ids.json", self.ids.tolist())
        for name, array in self.extras.items():
            writer.write_array(f"{folder}/members-{name}.npy", array)
        # Files go by an encoder's position: its name is the user's text.
        for position, encoder in enumerate(encoders):
            for side in Side:
                part = self.parts[side, encoder]
                name = f"{folder}/{side.name.lower()}-{position}"
                writer.write(f"{name}.faiss", faiss.serialize_index(part.flat.index).tobytes())
                if part.cells:
                    writer.write(f"{name}-cells.faiss", faiss.serialize_index(part.cells.index).tobytes())
                if part.points.radii is not None:
                    writer.write_array(f"{folder}/radii-{position}.npy", part.points.radii)
        return writer.files

    @classmethod
    def load(
        cls, reader: ModelReader, number: int, encoders: Sequence[str], gpu: bool = False, whole: bool = False
    ) -> Self:
        """Read a shard from a model. The extras that only `fit` needs are read if ``whole`` is set."""
        folder = _folder(number)
        members = TrustedRows(*reader.read_array(f"{folder}/members.npy"))
        shard = cls(number, members, np.array(reader.read_json(f"{folder}/ids.json"), object), gpu)
        for position, encoder in enumerate(encoders):
            for side in Side:
                name = f"{folder}/{side.name.lower()}-{position}"
                shard.add(side, encoder, _read_index(reader, f"{name}.faiss").reconstruct_n())
                if f"{name}-cells.faiss" in reader.manifest["files"]:
                    shard.parts[side, encoder].cells = IVFIndex(_read_index(reader, f"{name}-cells.faiss"))
            shard.parts[Side.REFERENCE, encoder].set_radii(
                reader.read_array(f"{folder}/radii-{position}.npy")
            )
        for file in reader.manifest["files"]:
            name = file.removeprefix(f"{folder}/members-")
            if name != file and (whole or name in ("picked.npy", "properties.npy", "labels.npy")):
                shard.extras[name.removesuffix(".npy")] = reader.read_array(file)
        return shard

    @staticmethod
    def size(reader: ModelReader, number: int) -> int:
        """Return the number of rows of a stored shard."""
        return reader.read_array(f"{_folder(number)}/members.npy").shape[1]


def _read_index(reader: ModelReader, name: str) -> Any:
    return faiss.deserialize_index(np.frombuffer(reader.read(name), np.uint8))


def _folder(number: int) -> str:
    return f"shards/{number:04d}"
