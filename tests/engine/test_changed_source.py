"""An unfinished run whose source has gained, lost or changed files."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers.killing import written
from helpers.samples import embeddings, encoded, picture, write_embeddings, write_pictures
from helpers.sources import tar_of

import forte_ray
from forte_ray import InputError, Model
from forte_ray.storage.run_folder import RunFolder

pytestmark = pytest.mark.slow


def stopped_before_its_end(command, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunFolder, "finish", lambda *_: 1 / 0)
        command(*arguments, **options)


def write_tar(path, seeds):
    members = {f"{seed}.png": encoded(picture(seed)) for seed in seeds}
    path.write_bytes(tar_of(members))


def test_only_new_and_changed_images_are_embedded(tmp_path):
    crawl, log = write_pictures(tmp_path / "crawl", range(0, 200, 2)), tmp_path / "log"
    for number in range(3):
        write_tar(crawl / f"shard-{number}.tar", range(50 * number, 50 * number + 45))
    options = {"encoders": f"net=numpy:net@0@{log}", "defects": False}
    stopped_before_its_end(forte_ray.embed, crawl, tmp_path / "out", **options)

    write_pictures(crawl, [1, 99])
    picture(7, novel=True).save(crawl / "plain-100.png")
    write_tar(crawl / "shard-1.tar", range(9))
    write_tar(crawl / "a-first.tar", range(5))
    for gone in ("plain-020.png", "shard-2.tar"):
        (crawl / gone).unlink()
    log.unlink()
    assert forte_ray.embed(crawl, tmp_path / "out", **options).read == 101 + 45 + 9 + 5
    assert np.loadtxt(log, ndmin=2)[:, 3].sum() == 2 + 1 + 9 + 5

    forte_ray.embed(crawl, tmp_path / "calm", **options)
    assert written(tmp_path / "out") == written(tmp_path / "calm")
    write_pictures(crawl, [3])
    with pytest.raises(InputError, match="differs in its source"):  # a finished run stays as it is
        forte_ray.embed(crawl, tmp_path / "out", **options)


@pytest.mark.parametrize("command", ["score", "audit", "fit"])
def test_the_result_is_that_of_the_new_source(tmp_path, command, monkeypatch):
    Model.fit(embeddings(300)).save(tmp_path / "model")
    for number in range(3):
        write_embeddings(tmp_path / f"new/{number}.parquet", embeddings(700, number + 1), 300)
    arguments, run = (
        [tmp_path / "new", *[tmp_path / "model"] * (command != "fit")],
        getattr(forte_ray, command),
    )
    with monkeypatch.context() as patch:
        patch.setattr("forte_ray.storage.model_folder.ModelWriter.finish", lambda *_: 1 / 0)
        stopped_before_its_end(run, *arguments, tmp_path / "out")
    write_embeddings(tmp_path / "new/1.parquet", embeddings(700, 9, novel=True), 300)
    run(*arguments, tmp_path / "out")
    run(*arguments, tmp_path / "calm")
    assert written(tmp_path / "out") == written(tmp_path / "calm")


@pytest.mark.may_warn("retrying")
def test_a_kept_column_that_changes_its_type_further_on(tmp_path):
    for number, label in enumerate([b'{"kind": 1}', b'{"kind": "cat"}']):
        (tmp_path / f"{number}.tar").write_bytes(tar_of({"a.png": encoded(picture(number)), "a.json": label}))
    forte_ray.embed(tmp_path / "*.tar", tmp_path / "out", encoders="numpy:net", keep_columns="kind")
    assert pq.read_table(tmp_path / "out")["kind"].to_pylist() == ["1", "cat"]
