"""Failing storage, crashing decoders and resumed runs."""

import shutil
import subprocess
import sys
from collections import Counter

import nibabel
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.killing import written
from helpers.s3_server import BROKEN_OFF, proxy
from helpers.samples import contents, embeddings, encoded, picture, write_embeddings, write_pictures
from helpers.scans import phantom, save_nifti, save_series
from helpers.sources import put, put_table, read, tar_of

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.cli import main
from forte_ray.columns import IMAGE
from forte_ray.engine.cluster import faults
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import parts_in, read_part
from forte_ray.storage.paths import Denied, LocalPath, Outage

pytestmark = pytest.mark.slow

BATCH = embeddings(4096, 1)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    Model.fit(embeddings(300)).save(work / "model")
    write_embeddings(work / "batch.parquet", BATCH, 1024, id=np.arange(4096))
    return work


@pytest.fixture
def s3(bucket, s3_endpoint, monkeypatch):
    with proxy(s3_endpoint) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setattr(faults, "PAUSES", (0, 0))
        yield server


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


def scores_at(address):
    return pa.concat_tables(read_part(file.location) for file in parts_in(locate(address)).values())


@pytest.mark.parametrize("name", ["a.png", "a.tar", "a.parquet", "a.nii"])
@pytest.mark.parametrize(("fault", "error"), [(503, Outage), (BROKEN_OFF, Outage), (403, Denied)])
def test_trouble_with_storage_is_never_blamed_on_a_file(s3, bucket, no_waiting, name, fault, error):
    volume = nibabel.Nifti1Image(phantom(), np.eye(4))
    contents = {
        "a.png": encoded(picture(0)),
        "a.tar": tar_of({"a.png": b"picture"}),
        "a.nii": volume.to_bytes(),
    }
    if name in contents:
        locate(f"{bucket}/{name}").write(contents[name])
    else:
        put_table(f"{bucket}/{name}", {"jpg": [b"picture"]})
    (partition,) = plan_reads(open_source(bucket)).partitions(32)
    s3.fault = lambda method, path: fault if method == "GET" else None
    with pytest.raises(error):
        list(partition.read())


@pytest.mark.parametrize(
    ("kind", "most"), [("tar", 1.1), ("parquet", 1.1), ("png", 1.1), ("nii.gz", 1.1), ("dcm", 1.3)]
)
def test_each_byte_is_fetched_once(s3, bucket, tmp_path, kind, most):
    """benchmarks/fetching.py measures whole commands on real files."""
    random = np.random.default_rng(0)
    images = {f"{n}.png": random.bytes(50_000) for n in range(40)}
    voxels = random.integers(4000, size=(128, 128, 40)).astype(np.uint16)
    if kind == "parquet":
        put_table(tmp_path / "a.parquet", {"png": list(images.values())}, row_group_size=8)
    elif kind == "nii.gz":
        save_nifti(tmp_path / "a.nii.gz", voxels)
    elif kind == "dcm":
        save_series(tmp_path, voxels)
    files = {"tar": {"a.tar": tar_of(images)}, "png": images}.get(kind) or {
        p.name: data for p, data in contents(tmp_path).items()
    }
    for name, data in files.items():
        locate(f"{bucket}/{name}").write(data)
    tables = [
        table for partition in plan_reads(open_source(bucket)).partitions(8) for table in partition.read()
    ]
    assert pa.concat_tables(tables)["error"].to_pylist() == [None] * 40
    assert 0.99 < sum(s3.sent) / sum(map(len, files.values())) <= most


def test_one_denied_object_is_that_rows_error(s3, bucket):
    put(bucket, "a.png", "b.png", "c.png")
    s3.fault = lambda method, path: 403 if path.endswith("b.png") else None
    table = read(bucket)
    assert table[IMAGE].to_pylist() == [b"a.png", None, b"c.png"]
    assert "denied" in table["error"][1].as_py()


def test_an_endpoint_that_is_not_there_is_bad_input(work, tmp_path, no_waiting):
    with pytest.raises(InputError, match=r"Can't reach s3://bucket/x/_run\.json: .*127\.0\.0\.1:9"):
        forte_ray.score("s3://bucket/x", work / "model", tmp_path)


def test_tries_end_only_when_they_bring_nothing(monkeypatch):
    monkeypatch.setattr(faults, "PAUSES", (0, 0))
    tries = []

    def fail():
        tries.append(None)
        raise Outage("busy")

    with pytest.raises(OSError, match=r"Gave up after 3 tries with no progress. busy"):
        faults.retry(fail, lambda: min(len(tries), 10))
    assert len(tries) == 12


def test_s3_errors_that_outlast_a_requests_retries_cost_only_time(cluster, work, s3, bucket, no_waiting):
    locate(f"{bucket}/new.parquet").write((work / "batch.parquet").read_bytes())
    seen = Counter()

    def fault(method, path):
        seen[method, path] += 1
        if (method, path.rpartition("/")[2]) in [
            ("PUT", "part-000000002048.parquet"),
            ("HEAD", "new.parquet"),
        ]:
            return 503 if seen[method, path] <= 5 else None
        return BROKEN_OFF if path.endswith("new.parquet") and seen[method, path] == 4 else None

    s3.fault = fault
    with pytest.warns(Note, match="Going on from the finished work") as notes:
        forte_ray.score(f"{bucket}/new.parquet", work / "model", f"{bucket}/out")
    assert sum("Going on" in str(note.message) for note in notes) == 2
    assert scores_at(f"{bucket}/out").equals(Model.load(work / "model").score(BATCH))


def test_a_denied_bucket_stops_the_run_and_it_resumes(cluster, work, s3, bucket, capsys):
    command = ["score", str(work / "batch.parquet"), "--model", str(work / "model"), "--out", f"{bucket}/out"]
    s3.fault = lambda method, path: 403 if path.endswith("3072.parquet") else None
    assert main(command) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "AccessDenied" in message
    assert message.endswith("the same command goes on from there.")
    assert not locate(f"{bucket}/out/_SUCCESS").file()

    done, puts = parts_in(locate(f"{bucket}/out")), []
    s3.fault = lambda method, path: puts.append(path) if method == "PUT" else None
    assert main(command) == 0
    assert done
    assert not [path for path in puts for file in done.values() if path.endswith(file.location.name)]
    assert scores_at(f"{bucket}/out").equals(Model.load(work / "model").score(BATCH))


def test_only_missing_and_damaged_parts_are_made_again(work, tmp_path):
    arguments = work / "batch.parquet", work / "model", tmp_path
    summary, whole = forte_ray.score(*arguments), written(tmp_path)
    kept, missing, cut, _ = sorted(tmp_path.glob("part-*"))
    stamp = kept.stat().st_mtime_ns
    missing.unlink()
    cut.write_bytes(cut.read_bytes()[:-9])
    shutil.copy(kept, tmp_path / "part-000000000007.parquet")
    (tmp_path / "_SUCCESS").unlink()
    assert forte_ray.score(*arguments) == summary
    assert (written(tmp_path), kept.stat().st_mtime_ns) == (whole, stamp)


@pytest.mark.parametrize("changed", ["model", "alpha"])
def test_unfinished_work_is_never_mixed_with_other_work(work, tmp_path, changed):
    source, model = write_embeddings(tmp_path / "new.parquet", embeddings(9)), work / "model"
    forte_ray.score(source, model, out := tmp_path / "out")
    (out / "_SUCCESS").unlink()
    before = written(out)
    if changed == "model":
        Model.fit(embeddings(300), seed=1).save(model := tmp_path / "model")
    with pytest.raises(InputError, match=f"differs in its {changed}"):
        forte_ray.score(source, model, out, alpha=0.1 if changed == "alpha" else 0.05)
    assert written(out) == before


def test_an_image_that_crashes_its_decoder_gets_an_error(cluster, tmp_path):
    photos = write_pictures(tmp_path / "photos", range(9))
    picture(0, size=(13, 13)).save(photos / "plain-004.png")  # see stand_ins/sitecustomize.py
    forte_ray.embed(photos, tmp_path / "out", encoders="numpy:net")
    errors = pq.read_table(tmp_path / "out")["error"].to_pylist()
    assert errors == [*[None] * 4, "the image crashed its decoder", *[None] * 4]


def test_a_full_disk_stops_the_run_and_it_resumes(work, tmp_path):
    if not shutil.which("ip") or subprocess.run(["unshare", "-rmn", "true"], capture_output=True).returncode:
        pytest.skip("needs ip, and the right to make mount and network namespaces")
    (tmp_path / "disk").mkdir()
    batch = embeddings(4900, 1)
    write_embeddings(tmp_path / "batch.parquet", batch, 256)
    score = f"{sys.executable} -m forte_ray score batch.parquet --model {work}/model --out disk/out"
    script = f"""
        ip link set lo up
        mount -t tmpfs -o size=128k none disk
        {score}
        echo "status $?"
        mount -o remount,size=9m disk && {score} && cp -r disk/out .
    """
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 600}
    done = subprocess.run(["unshare", "-rmn", "sh", "-c", script], **options)
    assert done.stdout.startswith("status 1\n"), done.stderr
    assert "No space left on device" in done.stderr
    assert "rows are done already" in done.stderr
    assert "Traceback" not in done.stderr
    scores = pq.read_table(tmp_path / "out").drop_columns("id")
    assert scores.equals(Model.load(work / "model").score(batch).drop_columns("id"))


def test_a_model_cut_off_at_any_point_is_refused(tmp_path, monkeypatch):
    model, writes, write = Model.fit(embeddings(60), shards=2, detector="gmm"), [], LocalPath.write
    monkeypatch.setattr(
        LocalPath, "write", lambda file, data: (writes.append((file.address, data)), write(file, data))
    )
    model.save(tmp_path)
    shutil.rmtree(tmp_path)
    assert len(writes) > 20
    for address, data in writes:
        for size in (0, 1, len(data) // 2, len(data) - 1, len(data)):
            with pytest.raises(InputError, match=r"is not a model|is damaged"):
                Model.load(tmp_path)
            write(LocalPath(address), data[:size])
    assert Model.load(tmp_path).score(BATCH).equals(model.score(BATCH))
