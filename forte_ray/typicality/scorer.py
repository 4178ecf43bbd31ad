"""All of a fitted model but its shards: small enough for the driver and for every task."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import (
    ERROR,
    ID,
    KNOWN,
    ROW,
    VIEW,
    VOLUME,
    appearance_column,
    beside,
    embedding_column,
    regrouped,
    spread,
    usable,
)
from forte_ray.errors import InputError, listed, note
from forte_ray.index.hits import Hits
from forte_ray.index.shard import Shard, Split, Vectors
from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.inputs.encoder_spec import AppearanceParts, EncoderSpec
from forte_ray.inputs.origin import Origin
from forte_ray.storage.model_folder import ModelReader, ModelWriter
from forte_ray.storage.paths import Location
from forte_ray.typicality.appearance import Appearance, Early
from forte_ray.typicality.calibration import Calibration
from forte_ray.typicality.detectors import DETECTORS, Detector
from forte_ray.typicality.ellipsoid import Ellipsoid
from forte_ray.typicality.features import Features
from forte_ray.typicality.scan_summaries import Summariser
from forte_ray.typicality.scans import VERDICT, TrustedScans, unjudged
from forte_ray.typicality.space import Space
from forte_ray.typicality.statistics import COUNTS

_SUMMED_AT_ONCE = 1024
_SAME_IMAGE = 0.1  # of a query's radius: an encoder's rounding moves an image less than this


@dataclass(frozen=True)
class Scorer:
    space: Space
    specs: dict[str, EncoderSpec]  # for the encoders whose making is on record
    features: Features
    shards: int
    detector: Detector
    calibration: Calibration
    rows: dict[str, int]  # how many were read, failed, were copies, and went to each side
    provenance: dict[
        str, Any
    ]  # the source, where its images are, the seed, the grouping, the index and copies
    content_calibration: Calibration  # for rows that have no appearance
    appearance: Appearance | None
    scans: TrustedScans | None = None

    @property
    def k(self) -> int:
        return self.features.k

    @property
    def index_bytes(self) -> int:
        """Of the vectors in all its shards."""
        return self.space.bytes_of(sum(self.rows[split.name.lower()] for split in Split))

    @property
    def near_copies(self) -> bool:
        """Whether they counted once in the trusted set, as they then must in a batch."""
        return self.provenance.get("copies") == "near"

    @property
    def views(self) -> list[str]:
        return ["content", "appearance"] if self.appearance else ["content"]

    @property
    def early(self) -> Early | None:
        return (self.appearance.encoder, self.appearance.parts) if self.appearance else None

    @property
    def picked(self) -> int:
        """How many of the trusted images were added by hand, so that no calibration row is like them."""
        return self.provenance.get("picked", 0)

    @property
    def ancestors(self) -> list[str]:
        """The fingerprints of the models that this one extends."""
        return self.provenance.get("extends", [])

    @property
    def origins(self) -> list[Origin]:
        """Where the trusted images were, as far as that is known."""
        return list(filter(None, [self.provenance["images"], *self.provenance.get("earlier_images", [])]))

    def content_only(self) -> Self:
        return replace(self, calibration=self.content_calibration, appearance=None)

    @property
    def vector_columns(self) -> list[str]:
        """What ``score`` reads."""
        early = [appearance_column(self.appearance.encoder)] if self.appearance else []
        return [*map(embedding_column, self.space.widths), *early]

    @property
    def reserved(self) -> list[str]:
        """The results whose names a kept column may not have."""
        counts = [f"{count}_{encoder}" for encoder in self.space.widths for count in COUNTS]
        return ["score", "p_value", "is_outlier", *counts, "nearest_id"]

    @property
    def columns(self) -> list[str]:
        """What ``score`` adds to a row, in order."""
        return [*self.reserved, "nearest_distance", "keep", "reason"]

    def score(
        self,
        table: pa.Table,
        index: ShardedIndex,
        alpha: float,
        kept: Sequence[str] = (),
        for_audit: bool = False,
        radii: Vectors | None = None,
    ) -> pa.Table:
        """One row out for each row of embeddings in, with nulls where a row has failed."""
        table, vectors = self.space.vectors(table)
        good = usable(table)
        statistics, features = self.features.of(index, vectors, radii=radii)
        scores = self.detector.score(features)
        p_values, views = self.content_calibration.p_values(scores), np.full(len(scores), "content", object)
        if self.appearance:
            surprises = self.appearance.surprises(table)[good]
            seen = np.flatnonzero(~np.isnan(surprises))
            scores[seen], odder = self.appearance.join(scores[seen], surprises[seen])
            p_values[seen], views[seen[odder]] = self.calibration.p_values(scores[seen]), "appearance"

        # The user trusts all three sides, so the closest image is looked for in all three.
        first = next(iter(vectors))
        held_out = index.search(Split.CALIBRATION, {first: vectors[first]}, 1)[first]
        nearest = Hits.merge([held_out, *statistics.neighbours])

        values = list(map(pa.array, [scores, p_values, p_values <= alpha, *statistics.counts.T]))
        values += [pa.array(nearest.ids, pa.string()), self._cosine_distances(vectors[first], nearest, index)]
        values = [spread(column, good) for column in values]
        view = spread(pa.array(views, pa.string()), good).fill_null("failed")
        keep = pc.invert(values[2].fill_null(True))
        values += [keep, pc.if_else(keep, pa.scalar(None, pa.string()), view)]
        results = {beside(kept, name): column for name, column in zip(self.columns, values, strict=True)}
        if for_audit:
            reach = statistics.neighbours[0].values[:, -1]
            results |= {
                KNOWN: spread(pa.array(nearest.values[:, 0] <= _SAME_IMAGE * reach), good),
                VIEW: view,
            }
        carried = {name: table[name] for name in (ERROR, *kept, ROW)}
        return pa.table({ID: table[ID], **results, **carried})

    def _cosine_distances(self, queries: np.ndarray, nearest: Hits, index: ShardedIndex) -> pa.Array:
        """From the Euclidean ones. An embedding of zeros has no direction, and so none."""
        squares = np.square(nearest.values[:, 0])
        if self.space.unit_length:
            return pa.array(squares / 2)
        rows, places = np.unique(nearest.rows, return_inverse=True)
        points = next(iter(index.vectors(rows).values()))[places]
        a, b = (np.linalg.norm(side.astype(np.float64), axis=1) for side in (queries, points))
        distances = (squares - np.square(a - b)) / np.where(a * b > 0, 2 * a * b, 1)
        return pa.array(np.clip(distances, 0, 2), mask=a * b == 0)

    @property
    def slices(self) -> int | None:
        """The most that each scan gives."""
        return self.provenance.get("slices")

    @property
    def summariser(self) -> Summariser:
        return Summariser(self.space.widths, self.appearance)

    def check_level(self, alpha: float) -> None:
        remark = " That is about single slices: the verdicts on whole scans don't rest on it."
        self.calibration.check_level(alpha, remark if self.scans else "")

    def scans_out_of_reach(self, alpha: float) -> str | None:
        """What to tell the user, if some scans can't be flagged."""
        if self.scans:
            return self.scans.out_of_reach(alpha)
        return "This model holds no trusted scans, so scans get no verdict. Fit it again, on whole scans."

    def check_scans(self, alpha: float) -> None:
        if why := self.scans_out_of_reach(alpha):
            note(why)

    def judge(self, sums: pa.Table, alpha: float) -> pa.Table:
        """A verdict for each scan, from all of its ``Summariser.sums``."""
        about, summaries = self.summariser.summaries(sums)
        return self.scans.judge(about, summaries, alpha) if self.scans else unjudged(about)

    def with_verdicts(self, scores: pa.Table, embeddings: pa.Table, alpha: float) -> pa.Table:
        """For whole scans in memory: each slice's scores, and its scan's verdict as ``scan_p_value`` and so on."""
        sums = pa.concat_tables(map(self.summariser.sums, regrouped([embeddings], _SUMMED_AT_ONCE)))
        judged = self.judge(sums, alpha)
        own = judged.take(pc.index_in(embeddings[VOLUME], judged[VOLUME].combine_chunks()))
        for name in VERDICT.names:
            scores = scores.append_column(f"scan_{name}", own[name])
        return scores

    def without_appearance(self, columns: Collection[str]) -> str | None:
        """What to tell the user, if embeddings with these columns can be judged by their content alone."""
        if not self.appearance or (name := appearance_column(self.appearance.encoder)) in columns:
            return None
        return (
            f"These embeddings have no {name}, so they are judged by content alone. The p-values hold, and "
            "damage such as blur will mostly go unseen. Give the images, or embed them again."
        )

    @property
    def takes_images(self) -> bool:
        return self.specs.keys() >= self.space.widths.keys()

    def image_encoders(self) -> list[EncoderSpec]:
        if unknown := [encoder for encoder in self.space.widths if encoder not in self.specs]:
            raise InputError(
                "This model scores embeddings only, not images: the embeddings that it was fitted on don't "
                f"record how they were made ({listed(unknown)}). Score embeddings made the same way, or fit "
                "on images or on the output of `forte-ray embed`."
            )
        return [self.specs[encoder] for encoder in self.space.widths]

    def check_embeddings(self, widths: Mapping[str, int], specs: Mapping[str, EncoderSpec]) -> None:
        """Refuse embeddings that are known to differ from those that the model was fitted on."""
        for encoder, width in self.space.widths.items():
            column = embedding_column(encoder)
            if encoder not in widths:
                cause = f"it needs {column}, and they have {listed(map(embedding_column, widths))}"
            elif widths[encoder] != width:
                cause = f"{column} has {widths[encoder]} values, and the model's has {width}"
            elif encoder in specs and encoder in self.specs:
                if not (difference := specs[encoder].difference(self.specs[encoder])):
                    continue
                cause = f"{column} was made with another {difference}"
            else:
                continue
            raise InputError(
                f"The embeddings don't match the model: {cause}. Make them as the reference's were made."
            )

    def _rounded_otherwise(self, specs: Mapping[str, EncoderSpec]) -> tuple[str, str] | None:
        """The precisions of embeddings with these records, and the model's, if they differ."""
        for name, own in self.specs.items():
            if not own.rounds_as(theirs := specs.get(name, own)):
                return theirs.precision or "floating point", own.precision or "floating point"
        return None

    def other_rounding(self, specs: Mapping[str, EncoderSpec]) -> str | None:
        """What to tell the user, if the appearance or a classifier would notice how these embeddings were rounded."""
        if not (both := self._rounded_otherwise(specs)):
            return None
        return (
            f"These embeddings' precision is {both[0]}, and the model's {both[1]}. So they are judged by the distance "
            "of their content alone, and damage and subtle drift will mostly go unseen. Give the images, or embed "
            "and fit with one --precision."
        )

    def require_its_rounding(self, specs: Mapping[str, EncoderSpec]) -> None:
        if specs and (both := self._rounded_otherwise(specs)):
            raise InputError(
                f"These embeddings' precision is {both[0]}, and the model's {both[1]}, so they can't join it. Give "
                "the images."
            )

    def save(self, location: Location, index: ShardedIndex, failures: list[dict[str, str]]) -> None:
        """Each shard writes its own files. The manifest comes last."""
        writer = ModelWriter(location)
        for files in index.call(Shard.save, location, list(self.space.widths)):
            writer.files.update(files)
        for name, array in self.detector.arrays.items():
            writer.write_array(f"detector/{name}.npy", array)
        for position, ellipsoid in enumerate(self.features.ellipsoids.values()):
            for name, array in vars(ellipsoid).items():
                if array is not None:
                    writer.write_array(f"detector/{name}-{position}.npy", array)
        writer.write_array("calibration.npy", self.calibration.by_row)
        looks = self.appearance
        if looks:
            writer.write_array("calibration-content.npy", self.content_calibration.by_row)
            for name, array in looks.arrays.items():
                writer.write_array(f"detector/appearance-{name}.npy", array)
        if self.scans:
            writer.write_array("scans/summaries.npy", self.scans.summaries)
            writer.write_json(
                "scans/scans.json", {name: getattr(self.scans, name) for name in ("scans", "pools", "added")}
            )
        writer.write_json("failed.json", failures)
        encoders = [
            {"name": name, "width": width} | (self.specs[name].to_json() if name in self.specs else {})
            for name, width in self.space.widths.items()
        ]
        writer.finish(
            {
                "encoders": encoders,
                "unit_length": self.space.unit_length,
                "k": self.k,
                "shards": self.shards,
                "detector": {"name": self.detector.name, "arrays": list(self.detector.arrays)},
                "appearance": looks
                and {"encoder": looks.encoder, "parts": looks.parts, "arrays": list(looks.arrays)},
                "calibration_groups": self.calibration.groups,
                "rows": self.rows,
                "provenance": self.provenance,
            }
        )

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        manifest = reader.manifest
        encoders, detector = manifest["encoders"], manifest["detector"]
        arrays = {name: reader.read_array(f"detector/{name}.npy") for name in detector["arrays"]}
        ellipsoids = {
            entry["name"]: Ellipsoid(
                **{
                    own.name: reader.read_array(file)
                    for own in fields(Ellipsoid)
                    if (file := f"detector/{own.name}-{position}.npy") in manifest["files"]
                }
            )
            for position, entry in enumerate(encoders)
            if DETECTORS[detector["name"]].on_margins
        }
        content = calibration = Calibration(
            reader.read_array("calibration.npy"), manifest["calibration_groups"]
        )
        if looks := manifest.get("appearance"):
            content = replace(content, by_row=reader.read_array("calibration-content.npy"))
            own = {name: reader.read_array(f"detector/appearance-{name}.npy") for name in looks["arrays"]}
            looks = Appearance(looks["encoder"], AppearanceParts(*looks["parts"]), own)
        widths, scans = {entry["name"]: entry["width"] for entry in encoders}, None
        if "scans/scans.json" in manifest["files"]:
            summaries = reader.read_array("scans/summaries.npy")
            scans = TrustedScans(Summariser(widths, looks), summaries, **reader.read_json("scans/scans.json"))
        reader.read("failed.json")  # scoring has no use for it, but damage anywhere is reported
        return cls(
            Space(widths, manifest["unit_length"]),
            {entry["name"]: EncoderSpec.from_json(entry) for entry in encoders if "checkpoint" in entry},
            Features(manifest["k"], manifest["rows"]["reference"], ellipsoids),
            manifest["shards"],
            Detector(detector["name"], arrays),
            calibration,
            manifest["rows"],
            manifest["provenance"],
            content,
            looks,
            scans,
        )

    def shard_loaders(self, reader: ModelReader, whole: bool = False) -> list[ShardMaker]:
        encoders = list(self.space.widths)
        return [
            functools.partial(Shard.load, reader, number, encoders, whole=whole)
            for number in range(self.shards)
        ]
