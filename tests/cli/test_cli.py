"""Bad input, refused before any cluster starts."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import ray
from helpers.samples import contents, embeddings, write_embeddings, write_pictures

import forte_ray
from forte_ray import Model
from forte_ray.cli import main
from forte_ray.cli.arguments import build_parser
from forte_ray.cli.reference import reference_page
from forte_ray.detection.detectors import DETECTORS
from forte_ray.monitoring.history import History
from forte_ray.options.shared import AuditSettings
from forte_ray.storage.addresses import locate


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "init", lambda *args, **kwargs: pytest.fail("a cluster was started"))
    write_embeddings(tmp_path / "rows.parquet", embeddings(90))
    write_embeddings(tmp_path / "few.parquet", embeddings(8))
    write_embeddings(tmp_path / "half.parquet", {"a": embeddings(9)["a"]})
    write_embeddings(tmp_path / "wide.parquet", {"a": embeddings(9)["a"], "b": embeddings(9)["a"]})
    write_pictures(tmp_path / "photos", range(20))
    (tmp_path / "empty").mkdir()
    for name in ("model", "damaged"):
        Model.fit(embeddings(90)).save(tmp_path / name)
    Model.fit(embeddings(90), groups=list(range(90))).save(tmp_path / "grouped")
    History(locate(tmp_path / "theirs"), "another", AuditSettings()).claim()
    (tmp_path / "damaged/shards/0000/reference-0.faiss").write_bytes(b"cut")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit empty --out out", "no files at"),
        ("score nowhere --model model --out out", "no files at"),
        ("fit few.parquet --out out", "too small for k=5"),
        ("fit rows.parquet --k 50 --out out", "too small for k=50"),
        ("fit rows.parquet --group-by patient --out out", "no column patient"),
        ("fit rows.parquet --encoders default --out out", "no column embedding_dinov2_base_196"),
        ("fit rows.parquet --shards 0 --out out", "shards must be"),
        ("fit rows.parquet --out model", "already holds other files"),
        ("fit rows.parquet --out rows.parquet", "is a file"),
        ("fit photos --encoders nobody/nothing --out out", "Can't get the checkpoint"),
        ("fit rows.parquet --out out --address ray://127.0.0.1:9", "ray job submit"),
        ("fit rows.parquet --out out --address 127.0.0.1:9", "Can't join the Ray cluster.*refused"),
        ("embed rows.parquet --out out", "holds embeddings, not images"),
        ("score half.parquet --model model --out out", "don't match the model.*it needs embedding_b"),
        ("score wide.parquet --model model --out out", "don't match the model.*12 values"),
        ("score photos --model model --out out", "scores embeddings only"),
        ("score rows.parquet --model damaged --out out", "is damaged"),
        ("score rows.parquet --model photos --out out", "is not a model"),
        ("score rows.parquet --model model --out photos", "already holds other files"),
        ("score rows.parquet --model model --out out --alpha 5", "alpha must be between"),
        ("score rows.parquet --model model --out out --batch-size 0", "batch_size must be"),
        ("score rows.parquet --model model --out out --keep-columns score", "Can't keep the column score"),
        ("audit rows.parquet --model model --out out --confidence 95", "confidence must be between"),
        ("audit rows.parquet --model model --out out --tolerance 1", "tolerance must be"),
        ("audit rows.parquet --model model --out out --fdr 0", "fdr must be between"),
        ("audit rows.parquet --model model --out out --by site", "no column site"),
        ("audit rows.parquet --model grouped --out out", "fitted with groups.*--group-by id"),
        ("audit rows.parquet --model model --out out --webhook file:///etc/hosts", "must be an http"),
        ("audit rows.parquet --model model --out out --history rows.parquet", "is a file"),
        ("audit rows.parquet --model model --out out --history theirs", "another model"),
        ("audit rows.parquet --model model --out out --images rows.parquet", "and not their images"),
        ("audit rows.parquet --model model --out out --reference-images empty", "no files at"),
        ("audit rows.parquet --model model --out out --keep-columns is_discovery", "Can't keep"),
        ("demo --out photos", "already holds other files"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_changes_nothing(work, capfd, command, message):
    before = contents(work)
    assert main(command.split()) == 2
    printed = capfd.readouterr()
    assert printed.out == ""
    assert re.fullmatch(f"forte-ray: .*{message}.*\n", printed.err)
    assert contents(work) == before
    assert not (work / "out").exists()


def test_a_file_name_cannot_drive_the_terminal(work, capfd):
    assert main(["fit", "a\x1b[2J\nb", "--out", "out"]) == 2
    assert r"a\x1b[2J\nb" in capfd.readouterr().err


def test_the_page_of_options_is_up_to_date():
    assert (Path(__file__).parents[2] / "docs/options.md").read_text() == reference_page(), (
        "run `make reference`"
    )


def test_every_flag_is_an_argument_of_its_function_and_on_the_page():
    documented = set(re.findall(r"--[a-z-]+", reference_page()))
    choices = {}
    for name, parser in build_parser()._subparsers._group_actions[0].choices.items():
        actions = [action for action in parser._actions if action.dest != "help"]
        arguments = set(inspect.signature(getattr(forte_ray, name)).parameters)
        assert {action.dest for action in actions} - {
            "gate",
            "no_sign_request",
            "requester_pays",
        } == arguments
        assert {flag for action in actions for flag in action.option_strings} <= documented
        choices |= {action.dest: action.choices for action in actions}
    assert choices["detector"] == tuple(DETECTORS)
    assert choices["rule"] == ("strict", "slack")


def test_help_imports_nothing_heavy():
    program = "import sys, forte_ray.cli.arguments as c; c.build_parser()\n"
    program += "print({'numpy', 'ray', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_each_help_starts_with_an_example_that_parses_and_has_the_common_options_first():
    for name, parser in build_parser()._subparsers._group_actions[0].choices.items():
        text = parser.format_help()
        label, program, *words = text.splitlines()[0].split()
        assert (label, program, build_parser().parse_args(words).command) == ("example:", "forte-ray", name)
        if name == "fit":
            assert text.index("  --encoders") < text.index("further options") < text.index("  --detector")
