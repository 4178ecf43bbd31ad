"""Each arrival is audited once. The audits themselves are tested elsewhere, so most here only note their rows."""

import json
from dataclasses import dataclass

import pytest
from helpers.samples import embeddings, picture, write_embeddings, write_pictures
from helpers.scans import phantom, save_nifti
from helpers.sources import put, read

import forte_ray
from forte_ray import InputError, Model
from forte_ray.cli import main
from forte_ray.commands import monitor as module
from forte_ray.monitoring.arrivals import Claim
from forte_ray.storage.addresses import locate

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    Model.fit(embeddings(300)).save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def check(root, model, monkeypatch):
    """Runs the monitor, with its history inside the watched place. Returns the files of each audit."""

    @dataclass
    class Audited:
        warnings: list
        names: list
        webhook_error = None

    def audit(options, batch):
        return Audited([], [name.rpartition("/")[2] for name in read(batch)["id"].to_pylist()])

    monkeypatch.setattr(module, "run_audit", audit)
    return lambda source=root: [
        summary.names for summary in forte_ray.monitor(source, model, f"{root}/history").audits
    ]


@pytest.mark.may_warn("files_skipped", "no_files_yet")
def test_only_what_is_new(root, check):
    assert check() == []
    put(root, "b.png", "day/c.png")
    assert check() == [["b.png", "c.png"]]
    assert check() == []
    put(root, "notes.log")
    assert check() == []
    put(root, "a.png")
    locate(f"{root}/b.png").write(b"another picture")
    assert check() == [["a.png", "b.png"]]
    put(root, "more/d.png")
    assert check([f"{root}/day", f"{root}/more", f"{root}/none"]) == [["d.png"]]
    assert check() == []


def test_a_late_batch_reads_only_the_latest_claim_and_misses_no_file(root, check, monkeypatch):
    for day in range(1, 6):
        put(root, f"{day}.png")
        check()
    claims, plain = [], Claim.read
    monkeypatch.setattr(Claim, "read", lambda file: claims.append(file.name) or plain(file))
    put(root, "0.png")
    assert check() == [["0.png"]] and claims == ["000005.parquet"]
    locate(f"{root}/history/cache/arrivals").remove()
    assert check() == []


def test_a_batch_that_was_cut_off_keeps_its_files(root, check, monkeypatch):
    put(root, "a.png", "b.png")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(module, "run_audit", lambda *_, **__: 1 / 0)
        check()
    put(root, "c.png")
    locate(f"{root}/b.png").remove()
    assert check() == [["a.png"], ["c.png"]]
    assert check() == []


def test_a_bad_file_blocks_nothing(root, check):
    put(root, "a.parquet")
    with pytest.raises(InputError, match="damaged"):
        check()
    put(root, "b.png")
    assert check() == [["a.parquet", "b.png"]]


def test_a_monitor_cut_off_after_its_audit_counts_it_once(model, tmp_path, monkeypatch, capsys):
    command = [
        "monitor",
        tmp_path / "new",
        "--model",
        model,
        "--history",
        tmp_path / "history",
        "--gate",
    ]
    command = list(map(str, command))
    write_embeddings(tmp_path / "new/1.parquet", embeddings(30, 1))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Claim, "close", lambda _: 1 / 0)
        main(command)
    write_embeddings(tmp_path / "new/0.parquet", embeddings(40, 2, novel=True))
    assert main(command) == 3
    monkeypatch.setattr("forte_ray.engine.session.cluster", None)
    assert main(command) == 0
    assert capsys.readouterr().out.endswith("so nothing was done.\n")
    audits = [
        json.loads(path.read_text())["audit"] for path in sorted((tmp_path / "history/audits").iterdir())
    ]
    assert [(audit["scored"], audit["drift"]) for audit in audits] == [(30, False), (40, True)]
    assert len(list(tmp_path.glob("history/reports/*/report.html"))) == 2


@pytest.mark.may_warn("embed_again", "needs_new_fit")
def test_a_scan_among_photographs_does_not_stop_the_series(tmp_path):
    Model.fit([picture(seed) for seed in range(90)], encoders="numpy:net").save(tmp_path / "model")
    write_pictures(tmp_path / "log", range(100, 120))
    arguments = tmp_path / "log", tmp_path / "model", tmp_path / "history"
    forte_ray.monitor(*arguments, thumbnails=False)
    write_pictures(tmp_path / "log", range(120, 140))
    save_nifti(tmp_path / "log/scan.nii.gz", phantom())
    (summary,) = forte_ray.monitor(*arguments, thumbnails=False).audits
    assert (summary.history["number"], summary.group_by, summary.scans["scans"]) == (2, None, 1)
