"""The options of each command. A class's docstring is its command's line in `--help`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from forte_ray.errors import InputError
from forte_ray.options import shared
from forte_ray.options.base import Count, Expected, Help, PathLike, Share, Sources
from forte_ray.options.shared import RunOptions


@dataclass(frozen=True)
class EmbedOptions(RunOptions, shared.SourceOptions):
    """Turn images into embeddings, which the other commands take in place of images."""

    source: shared.Source
    out: shared.OutFolder
    _: KW_ONLY
    encoders: shared.Encoders = "default"
    model: Annotated[
        PathLike | None,
        Help(
            "A model. The images are embedded just as it embeds, so that it sees all in them.",
            "MODEL",
            in_identity=False,
        ),
    ] = None
    defects: shared.Defects = True
    pixel_grids: Annotated[
        bool,
        Help(
            "Store each picture at 48 by 48 pixels, by which `inspect` confirms mirrored and cropped copies."
        ),
    ] = True
    bit_depth: shared.BitDepth = None
    slices: shared.Slices = None
    keep_columns: shared.KeepColumns = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model and (self.encoders != "default" or self.bit_depth or self.slices):
            raise InputError(
                "The model decides --encoders, --bit-depth and --slices. Give those, or --model."
            )


@dataclass(frozen=True)
class FitOptions(RunOptions, shared.SourceOptions, shared.ThumbnailOptions, shared.FitSettings):
    """Fit a model on images or embeddings that you trust."""

    source: Annotated[
        Sources | None,
        Help(
            "Files, folders or patterns, local or in a bucket. With --minus, --reject or --choices it may be left out.",
            "SOURCE",
            positional=True,
            in_identity=False,
        ),
    ]
    out: shared.OutFolder
    _: KW_ONLY
    encoders: shared.EncodersOrColumns = None
    from_model: Annotated[
        PathLike | None,
        Help(
            "A model to add these images to. The new one keeps its images and its settings.",
            "MODEL",
            flag="--from",
        ),
    ] = None
    fair_sample: shared.FairSample = False
    choices: Annotated[
        PathLike | None,
        Help(
            "The list from a report. The model of --from takes in all its choices.", "LIST", in_identity=False
        ),
    ] = None
    label_column: Annotated[
        str | None,
        Help("The column of classes, or `folder`. Audits can then check new labels against these.", "COLUMN"),
    ] = None
    class_level: shared.ClassLevel = None
    minus: shared.Minus = None
    reject: Annotated[
        PathLike | None,
        Help(
            "A list or a folder of bad images. The new model also flags images like them.",
            "LIST",
            in_identity=False,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.source or self.minus or self.reject or self.choices):
            raise InputError("No source is given. Give a file, a folder or a pattern.")
        if self.choices and (self.from_model is None or self.minus or self.reject or self.fair_sample):
            raise InputError(
                "--choices takes --from, and stands for --minus and --reject. It gives no fair sample."
            )
        if self.fair_sample and self.from_model is None:
            raise InputError("--fair-sample is about the images that --from adds. Give both, or neither.")


@dataclass(frozen=True)
class ScoreOptions(RunOptions, shared.SourceOptions, shared.AlphaOptions):
    """Give each image or embedding a score and a p-value."""

    source: shared.Source
    model: shared.ModelFolder
    out: shared.OutFolder
    _: KW_ONLY
    two_sample: shared.TwoSample = False
    require: shared.Require = ()
    keep_columns: shared.KeepColumns = ()


@dataclass(frozen=True, kw_only=True)
class _Auditing(RunOptions, shared.SourceOptions, shared.ThumbnailOptions, shared.AuditSettings):
    sample: Annotated[
        Count | None,
        Help(
            "Audit only so many rows or scans, drawn at random. The bound is then on the whole source.", "N"
        ),
    ] = None
    webhook: Annotated[str | None, Help("An address to post the verdict to.", "URL", in_identity=False)] = (
        None
    )
    webhook_format: Annotated[
        Literal["auto", "json", "slack", "teams", "discord", "google-chat"],
        Help(
            "`auto` is `json`, unless the address is of a chat service that needs its own format.",
            in_identity=False,
        ),
    ] = "auto"
    reference_images: Annotated[
        PathLike | None,
        Help(
            "Where the trusted images are, for thumbnails, if they have moved.", "SOURCE", in_identity=False
        ),
    ] = None
    require: shared.Require = ()
    label_column: Annotated[
        str | None,
        Help("The column of classes, or `folder`. Its labels are checked against the model's.", "COLUMN"),
    ] = None
    class_level: shared.ClassLevel = None
    keep_columns: shared.KeepColumns = ()
    embeddings: shared.KeepEmbeddings = True


_HISTORY = Help("A folder that keeps every audit of a series, with one false alarm rate for them all.", "DIR")


@dataclass(frozen=True)
class AuditOptions(_Auditing):
    """Find at least what share of a batch is novel, and which images."""

    source: shared.Source
    model: shared.ModelFolder
    out: shared.OutFolder
    _: KW_ONLY
    history: Annotated[PathLike | None, _HISTORY] = None


@dataclass(frozen=True)
class MonitorOptions(_Auditing):
    """Audit what has arrived since the last run, and add it to a history."""

    source: shared.Source
    model: shared.ModelFolder
    history: Annotated[PathLike, _HISTORY]
    _: KW_ONLY
    out: Annotated[
        PathLike | None,
        Help("Each audit gets a folder here. Without it, in `reports` in the history.", "DIR"),
    ] = None
    metrics: Annotated[
        PathLike | None, Help("A file to write the latest verdict to, in Prometheus's text format.", "FILE")
    ] = None


@dataclass(frozen=True)
class InspectOptions(RunOptions, shared.SourceOptions, shared.ThumbnailOptions):
    """With nothing trusted, find the failed files, the copies, the oddest images, wrong labels and leaks."""

    source: shared.Source
    out: shared.OutFolder
    _: KW_ONLY
    encoders: shared.EncodersOrColumns = None
    oddest: shared.Oddest = 0
    require: shared.Require = ()
    label_column: Annotated[
        str | None, Help("The column of classes, or `folder`. With it, wrong labels are found too.", "COLUMN")
    ] = None
    class_level: shared.ClassLevel = None
    against: Annotated[
        Sources | None,
        Help(
            "Another set, such as test images. Copies of its images are not kept.", "OTHER", in_identity=False
        ),
    ] = None
    copies: shared.Copies = "auto"
    drop_crops: shared.DropCrops = False
    ignore_labels: shared.IgnoreLabels = False
    embeddings: shared.KeepEmbeddings = True
    defects: shared.Defects = True
    slices: shared.Slices = None
    keep_columns: shared.KeepColumns = ()


@dataclass(frozen=True)
class ExportOptions(RunOptions):
    """Write the rows that a run keeps, as a list or as the images."""

    run: Annotated[
        Sources,
        Help(
            "The folders of some `score`, `audit` or `inspect` runs, a history, or a list of their rows.",
            "RUN",
            positional=True,
        ),
    ]
    out: Annotated[PathLike, Help("A new `.csv` file for a list, or a new folder for the images.", "PATH")]
    _: KW_ONLY
    dropped: Annotated[bool, Help("Write all the other rows.")] = False
    only: Annotated[
        PathLike | None, Help("A list of ids to take in place of the rows with `keep`.", "LIST")
    ] = None
    plus: Annotated[PathLike | None, Help("A list of ids to take as well.", "LIST")] = None
    minus: shared.Minus = None
    choices: Annotated[
        PathLike | None,
        Help(
            "The list from the run's report, with images to take, images to leave out and corrected labels.",
            "LIST",
        ),
    ] = None
    diverse: Annotated[
        Count | None, Help("Write only so many images that cover the set, as for labelling.", "N")
    ] = None
    skip_changed: Annotated[
        bool, Help("Leave out the files that have changed, gone or become unreadable since they were scored.")
    ] = False
    sample: Annotated[
        bool, Help("Write the kept rows of an audit that read only a sample of its source.")
    ] = False


@dataclass(frozen=True)
class SimilarOptions(RunOptions):
    """List the images of a run or a history that are most like some others."""

    run: Annotated[
        Sources, Help("The folders of some `audit` or `inspect` runs, or a history.", "RUN", positional=True)
    ]
    to: Annotated[Sources, Help("Ids of the run's rows, or image files.", "IMAGE", repeated=True)]
    out: Annotated[PathLike, Help("A new `.csv` file for the list.", "LIST")] = "similar.csv"
    _: KW_ONLY
    count: Annotated[Count, Help("How many images to list.", "N")] = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.to and str(self.out).lower().endswith(".csv")):
            raise InputError("Give at least one image to --to, and a name that ends in .csv to --out.")


@dataclass(frozen=True)
class ServeOptions(RunOptions, shared.ServerOptions):
    """Score images over HTTP."""

    model: Annotated[
        PathLike, Help("A model's folder, or a link or text file that leads to one and may change.", "MODEL")
    ]
    _: KW_ONLY
    host: Annotated[str, Help("The address to listen on.")] = "127.0.0.1"
    port: Annotated[
        int, Interval(ge=1, le=65535), Expected("from 1 to 65535"), Help("The port to listen on.")
    ] = 8000
    replicas: Annotated[
        Count | None,
        Help("How many of each deployment. Without it, 1, and encoders to fill the cluster.", "N"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class SetOptions(RunOptions, shared.ImageOptions):
    """What `evaluate` and `compare` both take."""

    encoders: shared.EncodersOrColumns = None
    k: shared.Neighbours = 5
    max_rows: Annotated[Count, Help("The size of the random sample from each set.", "N")] = 10_000


_ResultFolder = Annotated[
    PathLike, Help("The folder for the results, and for the embeddings of images.", "DIR")
]


@dataclass(frozen=True)
class EvaluateOptions(SetOptions):
    """Measure detectors and baselines on images that you have sorted."""

    ordinary: Annotated[
        PathLike, Help("Images or embeddings that should not be flagged.", "ORDINARY", positional=True)
    ]
    novel: Annotated[
        Sources, Help("Sets that should be flagged. Each is measured by itself.", "NOVEL", positional=True)
    ]
    out: _ResultFolder = "forte-ray-evaluation"
    _: KW_ONLY
    reference: Annotated[
        PathLike | None, Help("A source to fit on. Without it, two thirds of the ordinary set.", "SOURCE")
    ] = None
    protocol: Annotated[Literal["per-image", "paper"], Help("How rows are scored.")] = "per-image"
    novel_share: Annotated[
        Share | None,
        Help("The novel share of the paper's test batch. Without it, all novel rows are in it.", "SHARE"),
    ] = None
    seeds: Annotated[Count, Help("How many splits to try.", "N")] = 10
    group_by: Annotated[
        str | None,
        Help("A column whose rows stay together in the splits. Without it, `patient` for scans.", "COLUMN"),
    ] = None
    label_column: Annotated[
        str | None,
        Help(
            "The trusted rows' classes. With them, MLS, ViM, NNGuide and RMDS join the baselines.", "COLUMN"
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.novel_share is not None and self.protocol != "paper":
            raise InputError("The novel share matters only with --protocol paper.")
        if not self.novel:
            raise InputError("No novel set is given. Give at least one.")


@dataclass(frozen=True)
class CompareOptions(SetOptions):
    """Give distances and tests between two sets."""

    a: Annotated[PathLike, Help("The real set, as images or embeddings.", "A", positional=True)]
    b: Annotated[PathLike, Help("The other set.", "B", positional=True)]
    out: _ResultFolder = "forte-ray-comparison"
    _: KW_ONLY
    seed: shared.RandomSeed = 0


@dataclass(frozen=True)
class DoctorOptions(RunOptions):
    """Check that each machine gives right results, and how fast."""


@dataclass(frozen=True)
class DemoOptions(RunOptions):
    """Fit, score and audit on handwritten digits."""

    out: Annotated[PathLike, Help("The folder for the images and all results.", "DIR")] = "forte-ray-demo"


COMMANDS: dict[str, type[RunOptions]] = {
    "fit": FitOptions,
    "score": ScoreOptions,
    "audit": AuditOptions,
    "monitor": MonitorOptions,
    "inspect": InspectOptions,
    "export": ExportOptions,
    "similar": SimilarOptions,
    "embed": EmbedOptions,
    "serve": ServeOptions,
    "evaluate": EvaluateOptions,
    "compare": CompareOptions,
    "doctor": DoctorOptions,
    "demo": DemoOptions,
}
