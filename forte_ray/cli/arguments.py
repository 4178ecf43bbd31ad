"""The command line's grammar."""

import argparse
from importlib.metadata import version

from forte_ray.encoders.catalogue import CHECKPOINTS, PRECISIONS, PRESETS

_ENCODERS = (
    f"a preset ({', '.join(PRESETS)}), or a comma list of names ({', '.join(CHECKPOINTS)}), "
    "checkpoint ids and folders"
)


def build_parser() -> argparse.ArgumentParser:
    """An option that is left out is not passed on, so the functions' defaults are the only ones."""
    parser = argparse.ArgumentParser(
        prog="forte-ray", description="Find the images that don't belong, with a false alarm rate that holds."
    )
    parser.add_argument("--version", action="version", version=f"forte-ray {version('forte-ray')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, does: str) -> argparse.ArgumentParser:
        # No abbreviations: one that works today would break when a later flag starts the same way.
        sub = commands.add_parser(
            name, help=does, description=does, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        _add_run_options(sub)
        return sub

    embed = command("embed", "Turn images into embeddings, for reuse by the other commands.")
    _add_source(embed, "images", "DIR")
    embed.add_argument("--encoders", help=f"{_ENCODERS} (default: default)")
    _add_keep_columns(embed)
    _add_slices(embed)

    fit = command("fit", "Fit a model on images or embeddings that you trust.")
    _add_source(fit, "trusted images or embeddings", "MODEL")
    fit.add_argument("--from", dest="from_model", metavar="MODEL", help="add these images to that model's")
    fit.add_argument(
        "--fair-sample", action="store_true", help="with --from: they are a random sample of their source"
    )
    fit.add_argument("--encoders", help=f"{_ENCODERS} (default: default, or every embedding column)")
    fit.add_argument("--detector", choices=["margin", "gmm", "kde", "ocsvm"], help="(default: margin)")
    fit.add_argument("--k", type=int, help="which neighbour sets a radius (default: 5)")
    fit.add_argument("--shards", type=int, help="actors that hold the index (default: by its size)")
    fit.add_argument("--index", choices=["exact", "approximate"], help="how shards search (default: exact)")
    fit.add_argument(
        "--group-by",
        metavar="COLUMN",
        help="keep rows that share a value together; image files have `folder` (default: `patient`, for MRI)",
    )
    _add_copies(fit, "which count once, here and in audits")
    fit.add_argument("--no-appearance", dest="appearance", action="store_false", help="judge content alone")
    _add_slices(fit)
    fit.add_argument("--seed", type=int, help="decides the split (default: 0)")

    score = command("score", "Give each image or embedding a score and a p-value.")
    _add_scoring(score)
    score.add_argument(
        "--two-sample", action="store_true", help="take radii from the whole input, as the paper does"
    )

    audit = command("audit", "Find at least what share of a batch is novel, and which images.")
    _add_scoring(audit)
    _add_audit_options(audit)

    monitor = command("monitor", "Audit what has arrived since the last run, and add it to a history.")
    _add_scoring(monitor, series=True)
    _add_audit_options(monitor, series=True)

    inspect = command("inspect", "With nothing trusted, find failed files, copies and the oddest images.")
    _add_source(inspect, "images or embeddings", "DIR")
    inspect.add_argument("--encoders", help=f"{_ENCODERS} (default: default, or every embedding column)")
    inspect.add_argument(
        "--oddest", type=float, metavar="SHARE", help="of the images, not to keep (default: 0.05)"
    )
    _add_copies(inspect, "which to find")
    _add_keep_columns(inspect)
    _add_slices(inspect)
    _add_thumbnails(inspect)

    _add_export_options(command("export", "Write the rows that a run keeps, as a list or as the images."))

    _add_serve_options(command("serve", "Score images over HTTP."))

    _add_evaluate_options(
        command("evaluate", "Measure detectors and baselines on images that you have sorted.")
    )

    compare = command("compare", "Give distances and tests between two sets.")
    compare.add_argument("a", metavar="A", help="the real set: images or embeddings")
    compare.add_argument("b", metavar="B", help="the other set")
    compare.add_argument("--seed", type=int, help="for the random parts of the measures (default: 0)")
    _add_set_options(compare, "forte-ray-comparison")

    command("doctor", "Check that each machine gives right results, and how fast.")

    demo = command("demo", "Fit, score and audit on handwritten digits.")
    demo.add_argument("--out", metavar="DIR", help="(default: forte-ray-demo)")
    return parser


def _add_source(parser: argparse.ArgumentParser, holds: str, out: str, series: bool = False) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", nargs="+", help=f"{holds}: files, folders or patterns, local or s3://"
    )
    folder = (
        "for each audit's folder (default: in the history)"
        if series
        else "a new or empty folder, local or s3://"
    )
    parser.add_argument("--out", metavar=out, required=not series, help=folder)
    parser.add_argument(
        "--patient-pattern", metavar="REGEX", help="its first group, in a scan's path, is the patient"
    )
    _add_image_options(parser)


def _add_image_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--image-column",
        metavar="COLUMN",
        help="the column with the images or their paths; in tars, their suffix",
    )
    parser.add_argument(
        "--image-root", metavar="DIR", help="where a table's relative paths start (default: beside it)"
    )


def _add_set_options(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument(
        "--out", metavar="DIR", help=f"for the results, and images' embeddings (default: {out})"
    )
    parser.add_argument("--encoders", help=f"{_ENCODERS} (default: default, or every embedding column)")
    parser.add_argument("--k", type=int, help="which neighbour sets a radius (default: 5)")
    parser.add_argument("--max-rows", type=int, metavar="N", help="to sample from each set (default: 10000)")
    _add_image_options(parser)


def _add_evaluate_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ordinary", metavar="ORDINARY", help="images or embeddings like those that you trust")
    add("novel", metavar="NOVEL", nargs="+", help="sets that should be flagged, each measured by itself")
    add("--reference", metavar="SOURCE", help="to fit on (default: two thirds of ORDINARY)")
    add("--protocol", choices=["per-image", "paper"], help="(default: per-image)")
    add(
        "--novel-share",
        type=float,
        metavar="SHARE",
        help="of the paper's test batch (default: all novel rows)",
    )
    add("--seeds", type=int, metavar="N", help="(default: 10)")
    add("--group-by", metavar="COLUMN", help="keep rows that share a value together in the splits")
    add(
        "--label-column", metavar="COLUMN", help="the trusted rows' classes, for the baselines that need them"
    )
    _add_set_options(parser, "forte-ray-evaluation")


def _add_scoring(parser: argparse.ArgumentParser, series: bool = False) -> None:
    _add_source(parser, "images or embeddings", "DIR", series)
    parser.add_argument("--model", required=True, help="the folder that `fit` wrote")
    parser.add_argument("--alpha", type=float, help="the share of ordinary images to flag (default: 0.05)")
    _add_keep_columns(parser)


def _add_audit_options(parser: argparse.ArgumentParser, series: bool = False) -> None:
    add = parser.add_argument
    add("--confidence", type=float, help="that the bound holds (default: 0.95)")
    add("--tolerance", type=float, help="the novel share that a bound must exceed to be drift (default: 0)")
    add("--fdr", type=float, help="the share of ordinary images among the suspects (default: 0.1)")
    add("--rule", choices=["strict", "slack"], help="for `is_learned_outlier` (default: strict)")
    add(
        "--group-by",
        metavar="COLUMN",
        help="rows that depend on each other; `id` for none (default: the model's)",
    )
    add("--by", metavar="COLUMN", help="break the result down, such as by site (default: by group)")
    add(
        "--history",
        metavar="DIR",
        required=series,
        help="keep every audit here, with one false alarm rate for them all",
    )
    add("--webhook", metavar="URL", help="post the verdict here")
    add(
        "--webhook-format",
        choices=["auto", "json", "slack", "teams", "discord", "google-chat"],
        help="(default: json, unless the address is of a service that would refuse that)",
    )
    add("--sample", type=int, metavar="N", help="audit only N rows or scans, drawn at random")
    add(
        "--max-failed",
        type=float,
        metavar="SHARE",
        help="of rows that fail or repeat one image, over which a batch is broken (default: 0.5)",
    )
    add("--gate", action="store_true", help="exit with status 3 on drift, and 4 if broken or inconclusive")
    add("--fail-on-drift", action="store_true", help="exit with status 3 on drift")
    _add_thumbnails(parser)
    add("--reference-images", metavar="SOURCE", help="the trusted images, for thumbnails, if they have moved")


def _add_thumbnails(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--no-thumbnails", dest="thumbnails", action="store_false", help="keep pixels out of the report")
    add("--images", metavar="SOURCE", help="the batch's images, for thumbnails, if SOURCE is embeddings")


def _add_copies(parser: argparse.ArgumentParser, which: str) -> None:
    parser.add_argument(
        "--copies",
        choices=["auto", "near", "exact"],
        help=f"{which} (default: near, unless the images are too much alike)",
    )


def _add_export_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="the folder of a score, audit or inspect, or a list from its report")
    add("--out", metavar="PATH", required=True, help="a .csv file for a list, or a new folder for the images")
    add("--dropped", action="store_true", help="write all the other rows")
    add("--only", metavar="LIST", help="take these ids in place of the rows with `keep`")
    add("--plus", metavar="LIST", help="take these ids as well")
    add(
        "--skip-changed", action="store_true", help="leave out files that have changed since they were scored"
    )


def _add_serve_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        required=True,
        help="a model's folder, or a link or text file that leads to one and may change",
    )
    add("--host", help="(default: 127.0.0.1)")
    add("--port", type=int, help="(default: 8000)")
    add("--alpha", type=float, help="the share of ordinary images to flag (default: 0.05)")
    add("--allow-no-token", action="store_true", help="listen beyond loopback without FORTE_RAY_TOKEN")
    add(
        "--replicas",
        type=int,
        metavar="N",
        help="of each deployment (default: 1, and encoders to fill the cluster)",
    )
    add("--log", metavar="DIR", help="keep the embeddings of what is scored, for `audit` and `monitor`")
    add("--log-seconds", type=float, metavar="SECONDS", help="between its files (default: 30)")
    add("--max-body-mb", type=int, metavar="N", help="in a request (default: 64)")
    add("--max-files", type=int, metavar="N", help="or embeddings, in a request (default: 256)")
    add("--max-pixels", type=int, metavar="N", help="or voxels, in a file (default: 64000000)")
    add(
        "--max-requests",
        type=int,
        metavar="N",
        help="at once, before the answer is 429 (default: two batches)",
    )


def _add_slices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--slices", type=int, metavar="N", help="read at most so many of each scan, evenly spaced"
    )


def _add_keep_columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep-columns", metavar="COLUMNS", help="a comma list to copy to the output")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how it runs")
    group.add_argument("--address", help="a Ray cluster to join (default: RAY_ADDRESS, or one of its own)")
    group.add_argument(
        "--batch-size", type=int, metavar="N", help="images per forward pass (default: by device)"
    )
    group.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="of new embeddings (default: the fastest). A model keeps its own",
    )
    group.add_argument(
        "--encoder-plan",
        choices=["auto", "pools", "shared"],
        help="a pool of actors for each encoder, or actors that hold all (default: pools where they fit)",
    )
    group.add_argument("--gpus-per-actor", type=float, metavar="SHARE", help="such as 0.5; 0 keeps to CPUs")
    group.add_argument(
        "--no-sign-request", action="store_true", help="read public buckets without credentials"
    )
    group.add_argument("--no-progress", dest="progress", action="store_false", help="hide progress bars")
    group.add_argument("--verbose", action="store_true", help="show Ray's own messages, and keep its logs")
