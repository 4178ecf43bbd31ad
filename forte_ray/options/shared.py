"""The options that several operations have, in groups."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from forte_ray.errors import InputError
from forte_ray.options.base import (
    Count,
    Expected,
    Help,
    Names,
    Options,
    PathLike,
    Seconds,
    Seed,
    Share,
    ShareOrZero,
    Sources,
)

USUAL_ALPHA = 0.05

Alpha = Annotated[Share, Help("The share of ordinary images that may be flagged.")]
Source = Annotated[
    Sources,
    Help("Files, folders or patterns, local or in a bucket.", "SOURCE", positional=True, in_identity=False),
]
ModelFolder = Annotated[PathLike, Help("The folder that `fit` wrote.", "MODEL", in_identity=False)]
OutFolder = Annotated[
    PathLike,
    Help(
        "A new or empty folder, local or in a bucket, or one that holds this same run.",
        "DIR",
        in_identity=False,
    ),
]
_ENCODERS = "A preset (`default`, `large`, `paper`, `fast`, `fastest`), or a list of names, checkpoint ids and folders."
Encoders = Annotated[Names, Help(_ENCODERS)]
EncodersOrColumns = Annotated[
    Names | None, Help(f"{_ENCODERS} Without it, `default`, or every column of embeddings.")
]
Neighbours = Annotated[Count, Help("Which neighbour sets a radius.")]
Copies = Annotated[
    Literal["auto", "near", "exact"],
    Help("Which copies count as one image. `auto` is `near`, unless the images are too much alike."),
]
BitDepth = Annotated[
    Annotated[int, Interval(ge=1, le=64), Expected("a whole number from 1 to 64")] | None,
    Help(
        "What images of more than 8 bits are scaled from. Without it, the least that holds a sample of them.",
        "N",
    ),
]
# A source's own identity has these, so a run with other values may still reuse some of the work.
Slices = Annotated[
    Count | None, Help("Read at most so many evenly spaced slices of each scan.", "N", in_identity=False)
]
PatientPattern = Annotated[
    str | None,
    Help(
        "A regular expression whose first group, in a scan's path, is the patient.",
        "REGEX",
        in_identity=False,
    ),
]
ImageColumn = Annotated[
    str | None,
    Help(
        "The column with the images or their paths. In tars, their suffix. Without it, it is found by its type.",
        "COLUMN",
        in_identity=False,
    ),
]
IgnoreLabels = Annotated[
    bool,
    Help(
        "Drop a copy even if its class, its labels or its companions differ from those of the file that is kept."
    ),
]
KeepColumns = Annotated[
    Names,
    Help("The source's columns to copy to the output, with commas between.", "COLUMNS", in_identity=False),
]
FairSample = Annotated[
    bool,
    Help("The images that are added are a random sample of their source, so p-values may rest on them too."),
]
Defects = Annotated[
    bool,
    Help("Embed damaged copies of up to 1,500 images, from which a model learns to find and name defects."),
]
KeepEmbeddings = Annotated[
    bool, Help("Keep `embeddings/` in the run's folder. With them, later commands decode nothing.")
]
Minus = Annotated[PathLike | None, Help("A list of ids to leave out.", "LIST", in_identity=False)]
RandomSeed = Annotated[Seed, Help("Decides every random choice.")]
TwoSample = Annotated[bool, Help("Take radii from the whole input, as the paper does.")]
GpuShare = Annotated[
    Annotated[float, Interval(ge=0, le=1), Expected("0, or from 0.01 to 1")] | None,
    Help(
        "The share of a GPU that each actor reserves. 0 keeps to CPUs. "
        "Without it, up to three actors share a GPU.",
        "SHARE",
        in_identity=False,
    ),
]


@dataclass(frozen=True, kw_only=True)
class EncoderOptions(Options):
    batch_size: Annotated[
        Count | None,
        Help("Images in each forward pass. Without it, 4 on a CPU and 128 on a GPU.", "N", in_identity=False),
    ] = None
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "float16", "int8"],
        Help("That of new embeddings. `auto` is the fastest. A model keeps its own."),
    ] = "auto"


@dataclass(frozen=True, kw_only=True)
class ActorOptions(EncoderOptions):
    gpus_per_actor: GpuShare = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gpus_per_actor and self.gpus_per_actor < 0.01:
            raise InputError(f"gpus_per_actor must be 0, or from 0.01 to 1, not {self.gpus_per_actor}.")


@dataclass(frozen=True, kw_only=True)
class RunOptions(ActorOptions):
    """How a command runs, as opposed to what it computes. Every command has these."""

    address: Annotated[
        str | None,
        Help(
            "`HOST:PORT` of a Ray head, or `auto`. `local` starts a cluster here. "
            "Without it, `RAY_ADDRESS`, or else a cluster of its own unless the job is small.",
            in_identity=False,
        ),
    ] = None
    encoder_plan: Annotated[
        Literal["auto", "pools", "shared"],
        Help(
            "`pools` insists on a pool of actors for each encoder, and `shared` puts all in each actor.",
            in_identity=False,
        ),
    ] = "auto"
    progress: Annotated[bool, Help("Show progress bars.", in_identity=False)] = True
    verbose: Annotated[
        bool,
        Help(
            "Show Ray's own messages, and keep the logs of a cluster that the command started.",
            in_identity=False,
        ),
    ] = False


@dataclass(frozen=True, kw_only=True)
class ImageOptions(Options):
    image_column: ImageColumn = None
    image_root: Annotated[
        PathLike | None,
        Help(
            "Where the relative paths in a table start. Without it, at the table's folder.",
            "DIR",
            in_identity=False,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class SourceOptions(ImageOptions):
    patient_pattern: PatientPattern = None


Require = Annotated[
    Names,
    Help(
        "Keep only rows that meet this, such as `'width >= 200'`. It may name columns, and be repeated.",
        "CONDITION",
        repeated=True,
    ),
]
Oddest = Annotated[ShareOrZero, Help("The share of distinct images to drop as the oddest.", "SHARE")]
DropCrops = Annotated[bool, Help("Also drop mirror images and crops. Without it, they are named and kept.")]
ClassLevel = Annotated[
    Count | None, Help("Which of several nested folders is an image's class. 1 is the outermost.", "N")
]


@dataclass(frozen=True, kw_only=True)
class ThumbnailOptions(Options):
    thumbnails: Annotated[bool, Help("Show pictures in the report.")] = True
    images: Annotated[
        PathLike | None,
        Help(
            "Where the source's images are, for thumbnails, if the source holds embeddings.",
            "SOURCE",
            in_identity=False,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class AlphaOptions(Options):
    alpha: Alpha = USUAL_ALPHA


@dataclass(frozen=True, kw_only=True)
class VerdictOptions(AlphaOptions):
    """What an audit computes, wherever it runs."""

    confidence: Annotated[Share, Help("The chance that the bound is at most the true novel share.")] = 0.95
    tolerance: Annotated[
        ShareOrZero, Help("The novel share that the bound must be over to count as drift.")
    ] = 0
    max_failed: Annotated[
        ShareOrZero, Help("Over this share of failures and repeats, a batch is `broken`.", "SHARE")
    ] = 0.1
    drop: Annotated[
        Literal["likely", "flagged"],
        Help("Which flagged images are not kept: those that are likely to be novel, or all."),
    ] = "likely"
    alarm_on: Annotated[
        Literal["novelty", "mix", "any"],
        Help("What counts as drift: novelty alone, also a change of mix, or also a change of any property."),
    ] = "novelty"
    fdr: Annotated[Share, Help("The share of suspects that may be ordinary, on average.")] = 0.1
    rule: Annotated[Literal["strict", "slack"], Help("How `is_learned_outlier` keeps to alpha.")] = "strict"

    @property
    def risk(self) -> float:
        """The chance that a bound is over the true share."""
        return 1 - self.confidence

    ignore_labels: IgnoreLabels = False


@dataclass(frozen=True, kw_only=True)
class AuditSettings(VerdictOptions):
    group_by: Annotated[
        str | None,
        Help(
            "The column whose rows depend on each other, or `id` for none. Without it, the model's.", "COLUMN"
        ),
    ] = None
    by: Annotated[
        str | None,
        Help("A column to break the result down by, such as a site. Without it, the groups.", "COLUMN"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class DetectorOptions(Options):
    """What a fit computes, wherever it runs."""

    detector: Annotated[
        Literal["margin", "gmm", "kde", "ocsvm"], Help("What turns the statistics into a score.")
    ] = "margin"
    k: Neighbours = 5
    shards: Annotated[
        Count | None,
        Help(
            "How many parts the index has. Exact results don't depend on it. "
            "Without it, one for each 512 MiB.",
            "N",
        ),
    ] = None
    seed: RandomSeed = 0
    index: Annotated[
        Literal["exact", "approximate"],
        Help("The kind of search. `approximate` is for references of millions."),
    ] = "exact"
    copies: Copies = "auto"
    appearance: Annotated[bool, Help("Judge appearance as well as content.")] = True
    patches: Annotated[
        bool,
        Help("Judge small parts of each picture, for which `fit` encodes many images a second time."),
    ] = True
    defects: Defects = True
    bit_depth: BitDepth = None
    slices: Slices = None


@dataclass(frozen=True, kw_only=True)
class FitSettings(DetectorOptions):
    group_by: Annotated[
        str | None,
        Help(
            "The column whose rows depend on each other, or `id` for none. "
            "Image files have `folder`. Without it, `patient` for scans.",
            "COLUMN",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ServerOptions(AlphaOptions):
    """What `serve` and the application for `serve deploy` both take."""

    log: Annotated[
        PathLike | None,
        Help("A folder for the embeddings of what is scored, which `monitor` can audit.", "DIR"),
    ] = None
    log_seconds: Annotated[Seconds, Help("The longest that a row waits to be logged.", "SECONDS")] = 30
    max_body_mb: Annotated[Count, Help("The most MiB in a request.", "N")] = 64
    max_files: Annotated[Count, Help("The most files or embeddings in a request.", "N")] = 256
    max_pixels: Annotated[Count, Help("The most pixels or voxels in a file.", "N")] = 64_000_000
    max_requests: Annotated[
        Count | None,
        Help(
            "The most requests at once in each gateway. "
            "Without it, two batches for each encoder replica, and at least 8.",
            "N",
        ),
    ] = None
    allow_no_token: Annotated[bool, Help("Listen beyond loopback although `FORTE_RAY_TOKEN` is not set.")] = (
        False
    )
