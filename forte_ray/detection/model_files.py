"""Save a model to its folder, and load it again. docs/outputs.md lists the files."""

import functools
from dataclasses import asdict, dataclass, fields, replace
from typing import Self

import pyarrow as pa

from forte_ray.detection.appearance import Appearance
from forte_ray.detection.calibration import Calibration
from forte_ray.detection.covariance import ShrunkCovariance
from forte_ray.detection.detectors import DETECTORS, Detector
from forte_ray.detection.features import Features
from forte_ray.detection.fitting import oddest
from forte_ray.detection.fitting.examples import Examples
from forte_ray.detection.fitting.steps import Fitted
from forte_ray.detection.heads import HeadInputs, Heads
from forte_ray.detection.mri.scan_model import TrustedScans
from forte_ray.detection.mri.scan_summaries import Summariser
from forte_ray.detection.patches import PatchView
from forte_ray.detection.provenance import Provenance
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.space import Space
from forte_ray.index.shard import Shard
from forte_ray.index.sharded import ShardSet
from forte_ray.schema.encoder_spec import AppearanceParts, EncoderSpec
from forte_ray.schema.patch_bank import PatchBank
from forte_ray.storage.migrations import upgrade_scan_summaries
from forte_ray.storage.model_folder import MANIFEST, ModelReader, ModelWriter
from forte_ray.storage.paths import Location

_SECRET = "patient-secret.json"
_WHOLE_CALIBRATION = "calibration-whole.npy"
_ODDEST = "oddest.json"
_REJECTED_SCANS = "scans/rejected.npy"


def save_model(location: Location, fitted: Fitted) -> None:
    """Write a model's folder. Each shard writes its own files, and the manifest comes last."""
    writer = ModelWriter(location)
    scorer = fitted.scorer
    appearance = scorer.appearance
    for files in fitted.shards.call(Shard.save, location, list(scorer.space.widths)):
        writer.files.update(files)
    _write_arrays(writer, scorer)
    if scorer.scans:
        writer.write_array("scans/summaries.npy", scorer.scans.summaries)
        writer.write_json(
            "scans/scans.json", {name: getattr(scorer.scans, name) for name in ("scans", "pools", "added")}
        )
        if scorer.scans.rejected is not None:
            writer.write_array(_REJECTED_SCANS, scorer.scans.rejected)
    for name, array in vars(fitted.examples).items():
        if len(array):
            writer.write_array(_examples_file(name), array)
    if fitted.oddest is not None:
        writer.write_json(_ODDEST, fitted.oddest.to_pylist())
    if scorer.secret:
        writer.write_json(_SECRET, scorer.secret)
    writer.write_json("failed.json", fitted.failures)
    encoders = [
        {"name": name, "width": width} | (scorer.specs[name].to_json() if name in scorer.specs else {})
        for name, width in scorer.space.widths.items()
    ]
    writer.finish(
        {
            "encoders": encoders,
            "unit_length": scorer.space.unit_length,
            "k": scorer.k,
            "shards": scorer.shards,
            "detector": {"name": scorer.detector.name, "arrays": list(scorer.detector.arrays)},
            "appearance": appearance
            and {"encoder": appearance.encoder, "parts": appearance.parts, "arrays": list(appearance.arrays)},
            "heads": {
                name: {**heads.inputs._asdict(), "names": heads.names, "arrays": list(heads.arrays)}
                for name, heads in scorer.heads.items()
            },
            "patches": scorer.patches
            and {"encoder": scorer.patches.encoder, "arrays": list(_bank_of(scorer).arrays)},
            "calibration_groups": scorer.calibration.groups,
            "rows": scorer.rows,
            "provenance": asdict(scorer.provenance),
            "warnings": scorer.warnings,
        }
    )


def _examples_file(name: str) -> str:
    return f"detector/examples-{name}.npy"


def _bank_of(scorer: Scorer) -> PatchBank:
    return next(spec.bank for spec in scorer.specs.values() if spec.bank)


def _write_arrays(writer: ModelWriter, scorer: Scorer) -> None:
    for view, heads in scorer.heads.items():
        for name, array in heads.arrays.items():
            writer.write_array(f"detector/{view}-heads-{name}.npy", array)
    for name, array in scorer.detector.arrays.items():
        writer.write_array(f"detector/{name}.npy", array)
    for position, covariance in enumerate(scorer.features.covariances.values()):
        for name, array in vars(covariance).items():
            if array is not None:
                writer.write_array(f"detector/{name}-{position}.npy", array)
    writer.write_array("calibration.npy", scorer.joint_calibration.by_row)
    if scorer.appearance:
        writer.write_array("calibration-content.npy", scorer.content_calibration.by_row)
        for name, array in scorer.appearance.arrays.items():
            writer.write_array(f"detector/appearance-{name}.npy", array)
    if scorer.patches and scorer.whole_calibration:
        writer.write_array(_WHOLE_CALIBRATION, scorer.whole_calibration.by_row)
        for name, array in {**_bank_of(scorer).arrays, "tails": scorer.patches.tails}.items():
            writer.write_array(f"detector/patches-{name}.npy", array)


@dataclass(frozen=True)
class StoredModel:
    """A model's folder, with everything but the shards loaded."""

    reader: ModelReader
    scorer: Scorer

    @classmethod
    def open(cls, location: Location) -> Self:
        """Load a model. Raises ``InputError`` if the folder is not a model, or is damaged."""
        return cls.of(ModelReader.open(location))

    @classmethod
    def of(cls, reader: ModelReader) -> Self:
        reader.read("failed.json")  # scoring has no use for it, but damage anywhere is reported
        return cls(reader, _with_patches(_read_scorer(reader), reader))

    @property
    def fingerprint(self) -> str:
        return self.reader.manifest["fingerprint"]

    @property
    def manifest_file(self) -> Location:
        return self.reader.location / MANIFEST

    def examples(self) -> Examples:
        files = {field.name: _examples_file(field.name) for field in fields(Examples)}
        stored = self.reader.manifest["files"]
        return Examples(
            **{name: self.reader.read_array(file) for name, file in files.items() if file in stored}
        )

    def oddest(self) -> pa.Table | None:
        if _ODDEST not in self.reader.manifest["files"]:
            return None
        return pa.Table.from_pylist(self.reader.read_json(_ODDEST), oddest.SCHEMA)

    def shards(self, whole: bool = False) -> ShardSet:
        """Return loaders for its shards. With ``whole``, they also read what only `fit --from` needs."""
        encoders = list(self.scorer.space.widths)
        loaders = [
            functools.partial(Shard.load, self.reader, number, encoders, whole=whole)
            for number in range(self.scorer.shards)
        ]
        return ShardSet(loaders, self.scorer.index_bytes)


def _read_scorer(reader: ModelReader) -> Scorer:
    manifest = reader.manifest
    encoders, detector = manifest["encoders"], manifest["detector"]
    widths = {entry["name"]: entry["width"] for entry in encoders}
    covariances = {}
    if DETECTORS[detector["name"]].on_margins:
        covariances = {name: _read_covariance(reader, position) for position, name in enumerate(widths)}
    joint = content = Calibration(reader.read_array("calibration.npy"), manifest["calibration_groups"])
    appearance = _read_appearance(reader)
    if appearance:
        content = replace(joint, by_row=reader.read_array("calibration-content.npy"))
    scans = None
    if "scans/scans.json" in manifest["files"]:
        summariser = Summariser(widths, appearance)
        summaries, rejected = (
            upgrade_scan_summaries(reader.read_array(file), summariser.width)
            if file in manifest["files"]
            else None
            for file in ("scans/summaries.npy", _REJECTED_SCANS)
        )
        assert summaries is not None
        scans = TrustedScans(
            summariser,
            summaries,
            **reader.read_json("scans/scans.json"),
            rejected=rejected,
        )
    return Scorer(
        space=Space(widths, manifest["unit_length"]),
        specs={entry["name"]: EncoderSpec.from_json(entry) for entry in encoders if "checkpoint" in entry},
        features=Features(manifest["k"], manifest["rows"]["reference"], covariances),
        shards=manifest["shards"],
        detector=Detector(
            detector["name"], {name: reader.read_array(f"detector/{name}.npy") for name in detector["arrays"]}
        ),
        joint_calibration=joint,
        content_calibration=content,
        appearance=appearance,
        heads={view: _read_heads(reader, view) for view in manifest["heads"]},
        scans=scans,
        rows=manifest["rows"],
        provenance=Provenance(**manifest["provenance"]),
        secret=reader.read_json(_SECRET) if _SECRET in manifest["files"] else "",
        warnings=manifest["warnings"],
    )


def _read_covariance(reader: ModelReader, position: int) -> ShrunkCovariance:
    files = {field.name: f"detector/{field.name}-{position}.npy" for field in fields(ShrunkCovariance)}
    return ShrunkCovariance(
        **{name: reader.read_array(file) for name, file in files.items() if file in reader.manifest["files"]}
    )


def _with_patches(scorer: Scorer, reader: ModelReader) -> Scorer:
    if not (entry := reader.manifest["patches"]):
        return scorer
    arrays = {name: reader.read_array(f"detector/patches-{name}.npy") for name in (*entry["arrays"], "tails")}
    tails = arrays.pop("tails")
    spec = replace(scorer.specs[entry["encoder"]], bank=PatchBank.of(arrays))
    return replace(
        scorer,
        specs=scorer.specs | {spec.name: spec},
        patches=PatchView.of(spec, tails),
        whole_calibration=replace(scorer.joint_calibration, by_row=reader.read_array(_WHOLE_CALIBRATION)),
    )


def _read_appearance(reader: ModelReader) -> Appearance | None:
    if not (entry := reader.manifest["appearance"]):
        return None
    arrays = {name: reader.read_array(f"detector/appearance-{name}.npy") for name in entry["arrays"]}
    return Appearance(entry["encoder"], AppearanceParts(*entry["parts"]), arrays)


def _read_heads(reader: ModelReader, view: str) -> Heads:
    entry = reader.manifest["heads"][view]
    arrays = {name: reader.read_array(f"detector/{view}-heads-{name}.npy") for name in entry["arrays"]}
    return Heads(HeadInputs(entry["encoders"], entry["appearance"]), entry["names"], arrays)
