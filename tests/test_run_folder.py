import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from forte_ray import InputError
from forte_ray.columns import ROW
from forte_ray.storage.paths import locate
from forte_ray.storage.run_folder import RunFolder, visible_files, write_parts


def rows(*numbers):
    return pa.table({ROW: numbers, "n": numbers})


def test_parts_read_back_once_and_in_order(tmp_path):
    folder = RunFolder(locate(tmp_path), {})
    with folder.writing():
        for table in (rows(10, 11, 2, 3), rows(0, 1), rows(*range(4, 10)), rows(0, 1)):
            write_parts(table, folder.location, {})
        folder.finish({})
    assert pq.read_table(tmp_path).to_pydict() == {"n": list(range(12))}


def test_the_life_of_a_folder(root):
    location = locate(root) / "out"
    run, other = RunFolder(location, {"alpha": 0.1}), RunFolder(location, {"alpha": 0.2})
    (location / ".DS_Store").write(b"")
    assert not run.finished()
    with pytest.raises(KeyboardInterrupt), run.writing():
        write_parts(rows(5), location, {})
        raise KeyboardInterrupt
    assert not run.finished()
    with pytest.raises(InputError, match="already holds a run that differs in its alpha"):
        other.finished()

    (location / "notes.txt").write(b"mine")
    with run.writing():
        write_parts(rows(0), location, {})
        run.finish({"read": 1})
    assert dict(visible_files(location)).keys() == {
        "_run.json",
        "_SUCCESS",
        "notes.txt",
        "part-000000000000.parquet",
    }
    assert run.finished()
    assert run.counts() == {"read": 1}

    (location / "part-000000000000.parquet").remove()
    with pytest.raises(InputError, match="has changed since it was written"):
        run.counts()


def test_bad_input_leaves_nothing_behind(tmp_path):
    run = RunFolder(locate(tmp_path / "out"), {})
    with pytest.raises(InputError, match="too small"), run.writing():
        write_parts(rows(0), run.location / "_work", {})
        raise InputError("too small")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("name", "message"), [("out/part-0.parquet", "other files"), ("out", "is a file")])
def test_other_files_are_refused(root, name, message):
    (locate(root) / name).write(b"mine")
    with pytest.raises(InputError, match=message):
        RunFolder(locate(root) / "out", {}).finished()
