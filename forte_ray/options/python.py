"""The options of ``Model`` and of the functions for Ray Datasets."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from forte_ray.options import shared
from forte_ray.options.base import Help, Options, PathLike

_Groups = Annotated[
    Any,
    Help(
        "A label for each row, or a column's name. Rows with one label depend on each other. "
        "Without it, scans are grouped by patient."
    ),
]


@dataclass(frozen=True)
class DataOptions(Options):
    data: Annotated[Any, Help("Images or embeddings, in any form that `Model` describes.")]
    _: KW_ONLY
    image_column: shared.ImageColumn = None
    ids: Annotated[
        Any, Help("A name for each row, or a column's name. Without it, a row's path or its position.")
    ] = None
    patient_pattern: shared.PatientPattern = None


@dataclass(frozen=True)
class ModelHeatOptions(Options):
    images: Annotated[
        Any, Help("Images in any form that `Model` describes, or what `embed --model` has made of them.")
    ]
    _: KW_ONLY
    image_column: shared.ImageColumn = None


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(shared.EncoderOptions):
    device: Annotated[
        Any,
        Help(
            "`cpu`, `cuda` or `cuda:N`, for the encoders and the search. `auto` takes a GPU if torch can use one."
        ),
    ] = "auto"


@dataclass(frozen=True, kw_only=True)
class ModelFitOptions(DeviceOptions, shared.DetectorOptions, DataOptions):
    encoders: shared.Encoders = "default"
    groups: _Groups = None


@dataclass(frozen=True, kw_only=True)
class ModelInspectOptions(DeviceOptions, DataOptions):
    labels: Annotated[
        Any, Help("A class for each row, or a column's name. With it, wrong labels are found too.")
    ] = None
    encoders: shared.Encoders = "default"
    oddest: shared.Oddest = 0
    copies: shared.Copies = "auto"
    drop_crops: shared.DropCrops = False
    ignore_labels: shared.IgnoreLabels = False
    defects: shared.Defects = True


@dataclass(frozen=True, kw_only=True)
class ModelExtendOptions(DataOptions):
    fair_sample: shared.FairSample = False
    groups: _Groups = None
    seed: shared.RandomSeed = 0


@dataclass(frozen=True)
class ModelWithoutOptions(Options):
    ids: Annotated[Any, Help("The ids of trusted images or scans, such as some of those in `oddest`.")]


@dataclass(frozen=True, kw_only=True)
class ModelScoreOptions(shared.AlphaOptions, DataOptions):
    two_sample: shared.TwoSample = False


@dataclass(frozen=True, kw_only=True)
class ModelAuditOptions(shared.VerdictOptions, DataOptions):
    groups: _Groups = None


@dataclass(frozen=True)
class ModelLoadOptions(DeviceOptions):
    path: Annotated[PathLike, Help("The model's folder, on local disk or in a bucket.")]


_DatasetImages = Annotated[
    str, Help("The column of encoded bytes, uint8 arrays, or Hugging Face's struct of bytes and path.")
]


@dataclass(frozen=True)
class EmbedDatasetOptions(shared.ActorOptions):
    dataset: Annotated[Any, Help("A `ray.data.Dataset` with a column of images.")]
    encoders: shared.Encoders = "default"
    image_column: _DatasetImages = "bytes"
    _: KW_ONLY
    bit_depth: Annotated[
        shared.BitDepth,
        Help("What images of more than 8 bits are scaled from. Without it, each from its own."),
    ] = None


@dataclass(frozen=True)
class ScoreDatasetOptions(shared.ActorOptions):
    dataset: Annotated[
        Any,
        Help(
            "A `ray.data.Dataset` with a column of images, or with `embedding_NAME` for each of the model's encoders."
        ),
    ]
    model: Annotated[PathLike, Help("The folder that `fit` wrote, where every machine can read it.")] = (
        "model"
    )
    image_column: _DatasetImages = "bytes"
    alpha: shared.Alpha = shared.USUAL_ALPHA
