"""A small job starts no cluster, and writes the very bytes that Ray writes."""

import shutil
from contextlib import contextmanager
from unittest import mock

import pytest
from helpers.killing import written
from helpers.own_damage import saved, scaled
from helpers.samples import encoded, photograph, picture
from helpers.sources import tar_of

import forte_ray
from forte_ray import Model
from forte_ray.engine import session, stages

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("cluster"),
    pytest.mark.may_warn("unconfirmed_copies"),
]
NET = {"encoders": "numpy:net"}


@contextmanager
def with_no_cluster_at_hand(may_start=False):
    """Commands are told that they would start a cluster. If they may, they get the tests' own."""
    with (
        mock.patch.object(session.Session, "would_start_cluster", lambda self: True),
        mock.patch.object(
            session, "cluster", mock.Mock(wraps=session.cluster) if may_start else None
        ) as start,
    ):
        yield start


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("small")
    members = {f"{seed}.jpg": saved(photograph(seed, (96, 72))) for seed in range(150)}
    members |= {"copy.jpg": saved(scaled(photograph(0, (96, 72)), 0.8)), "broken.jpg": b"\xff\xd8"}
    (work / "new.tar").write_bytes(tar_of(members))
    (work / "other.tar").write_bytes(tar_of({"a.jpg": members["1.jpg"], "b.png": encoded(picture(0))}))
    Model.fit([photograph(seed, (96, 72)) for seed in range(200, 290)], **NET).save(work / "model")
    with with_no_cluster_at_hand():
        forte_ray.audit(work / "new.tar", work / "model", work / "audit")
    return work


COMMANDS = {
    "embed": lambda work, out: forte_ray.embed(work / "new.tar", out, **NET),
    "fit": lambda work, out: forte_ray.fit(work / "new.tar", out, **NET),
    "score": lambda work, out: forte_ray.score(work / "new.tar", work / "model", out),
    "audit": lambda work, out: forte_ray.audit(work / "new.tar", work / "model", out),
    "inspect": lambda work, out: forte_ray.inspect(work / "new.tar", out, against=work / "other.tar", **NET),
    "export": lambda work, out: forte_ray.export(work / "audit", out),
    "compare": lambda work, out: forte_ray.compare(work / "new.tar", work / "audit", out, **NET),
}


def bytes_of(name, work, out):
    """Run a command to its end, and take its output away."""
    COMMANDS[name](work, out)
    files = written(out)
    shutil.rmtree(out)
    return files


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_bytes_come_out(name, work, tmp_path):
    with with_no_cluster_at_hand():
        here = bytes_of(name, work, tmp_path / "out")
    assert here and here == bytes_of(name, work, tmp_path / "out")


def test_each_goes_on_from_the_others_chunks(work, tmp_path, capsys):
    out = tmp_path / "out"
    with with_no_cluster_at_hand():
        whole = bytes_of("score", work, out)

    def cut_off():
        with (
            mock.patch.object(stages.Progress, "advance", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            COMMANDS["score"](work, out)

    with with_no_cluster_at_hand():
        cut_off()
    assert bytes_of("score", work, out) == whole
    cut_off()
    with with_no_cluster_at_hand():
        assert bytes_of("score", work, out) == whole
    assert capsys.readouterr().err.count("rows are done already") == 2


@pytest.mark.parametrize(
    ("limit", "value", "begins_here"),
    [("MOST_ROWS", 50, True), ("_MOST_SOURCE_BYTES", 1000, False), ("_MOST_INDEX_BYTES", 1000, False)],
)
def test_a_job_that_proves_larger_moves_to_ray(
    limit, value, begins_here, work, tmp_path, monkeypatch, capsys
):
    with with_no_cluster_at_hand(may_start=True) as start:
        whole = bytes_of("score", work, tmp_path / "out")
        assert not start.called
        monkeypatch.setattr(session, limit, value)
        assert bytes_of("score", work, tmp_path / "out") == whole
    assert start.call_count == 1 and ("rows are done already" in capsys.readouterr().err) == begins_here
