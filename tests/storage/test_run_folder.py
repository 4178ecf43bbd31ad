import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from forte_ray import InputError
from forte_ray.columns import ROW
from forte_ray.errors import DeadEnd
from forte_ray.storage import run_folder
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import parts_in, write_part
from forte_ray.storage.run_folder import RunFolder, visible_files


def rows(*numbers):
    return pa.table({ROW: numbers, "n": numbers})


def test_parts_read_back_once_and_in_order(tmp_path):
    folder = RunFolder(locate(tmp_path), {})
    with folder.writing():
        for table in (rows(10, 11), rows(0, 1), rows(*range(2, 10)), rows(0, 1)):
            write_part(table, folder.location)
        folder.finish({})
    assert pq.read_table(tmp_path).to_pydict() == {"n": list(range(12))}


def test_the_life_of_a_folder(root):
    location = locate(root) / "out"
    run, other = RunFolder(location, {"alpha": 0.1}), RunFolder(location, {"alpha": 0.2})
    (location / ".DS_Store").write(b"")
    assert not run.finished()
    with pytest.raises(KeyboardInterrupt), run.writing():
        write_part(rows(5), location)
        raise KeyboardInterrupt
    assert not run.finished()
    with pytest.raises(InputError, match="already holds a run that differs in its alpha"):
        other.finished()

    (location / "notes.txt").write(b"mine")
    with run.writing():
        write_part(rows(0), location)
        write_part(rows(0), run.work / "stage")
        run.finish({"read": 1})
    assert dict(visible_files(location)).keys() == {
        "_run.json",
        "_SUCCESS",
        "notes.txt",
        "part-000000000000.parquet",
        "part-000000000005.parquet",
    }
    assert run.finished()
    assert run.counts() == {"read": 1}

    (location / "part-000000000000.parquet").remove()
    with pytest.raises(InputError, match="has changed since it was written"):
        run.counts()


@pytest.mark.parametrize(
    ("error", "parts", "kept"), [(InputError, 0, False), (InputError, 1, True), (DeadEnd, 1, False)]
)
def test_bad_input_leaves_only_work_that_can_go_on(tmp_path, error, parts, kept):
    run = RunFolder(locate(tmp_path / "out"), {})
    with pytest.raises(InputError, match="too small"), run.leased(), run.writing():
        for row in range(parts):
            write_part(rows(row), run.work / "stage")
        raise error("too small")
    assert (tmp_path / "out").exists() == kept


def test_drafts_go_and_work_of_another_release_starts_over(tmp_path, monkeypatch):
    run, draft = RunFolder(locate(tmp_path), {}), tmp_path / f".part-000000000001.parquet.{'a' * 32}"
    with run.writing():
        write_part(rows(0), run.location)
        draft.write_bytes(b"PAR1")
    with run.writing():
        assert (list(parts_in(run.location)), draft.exists()) == ([0], False)
    monkeypatch.setattr(run_folder, "WORK_VERSION", run_folder.WORK_VERSION + 1)
    with run.writing():
        assert not parts_in(run.location)


@pytest.mark.parametrize(("name", "message"), [("out/part-0.parquet", "other files"), ("out", "is a file")])
def test_other_files_are_refused(root, name, message):
    (locate(root) / name).write(b"mine")
    with pytest.raises(InputError, match=message):
        RunFolder(locate(root) / "out", {}).finished()
