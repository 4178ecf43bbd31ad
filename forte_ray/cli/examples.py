"""How each command is usually given. `--help` and the page of options start with this."""

from typing import NamedTuple


class Usual(NamedTuple):
    arguments: str
    options: tuple[str, ...] = ()  # the common ones that may be left out, by their names in Python


USUAL = {
    "fit": Usual(
        "trusted/ --out model", ("encoders", "group_by", "from_model", "choices", "minus", "reject")
    ),
    "score": Usual("new/ --model model --out scores", ("alpha", "keep_columns")),
    "audit": Usual(
        "new/ --model model --out audit --gate", ("gate", "alpha", "tolerance", "by", "sample", "history")
    ),
    "monitor": Usual(
        "incoming/ --model model --history history --gate", ("gate", "tolerance", "webhook", "metrics")
    ),
    "inspect": Usual("photos/ --out inspected", ("encoders", "label_column", "against")),
    "export": Usual("audit --out clean --choices choices.csv", ("choices", "dropped", "diverse")),
    "similar": Usual("audit --to bad.jpg --out similar.csv", ("count", "out")),
    "embed": Usual("photos/ --out embeddings", ("encoders", "keep_columns")),
    "serve": Usual("--model model --log traffic", ("host", "port", "alpha", "log")),
    "evaluate": Usual("ordinary/ blurred/ cartoons/ --out evaluation", ("out", "encoders", "reference")),
    "compare": Usual("real/ generated/ --out comparison", ("out", "encoders")),
    "doctor": Usual("--address auto"),
    "demo": Usual("--out forte-ray-demo", ("out",)),
}

# These are for reproducing the papers and for comparing methods. The defaults do better.
FOR_RESEARCH = ("detector", "k", "seed", "two_sample", "rule", "protocol")


def example_of(command: str) -> str:
    return f"forte-ray {command} {USUAL[command].arguments}"
