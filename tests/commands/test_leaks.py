"""No patient's id and no password reaches an output, and no copy is more readable than its original."""

import json
import os
import stat
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import ray
from helpers.samples import embeddings, write_embeddings, write_pictures
from helpers.scans import phantom, save_nifti, save_series

import forte_ray
from forte_ray import InputError, Model
from forte_ray.cli import main
from forte_ray.errors import without_credentials
from forte_ray.sources.mri.pseudonyms import pseudonym
from forte_ray.storage.addresses import locate

pytestmark = pytest.mark.slow


def everything_in(*folders):
    """As text, with Parquet unpacked."""
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    return "".join(
        str(pq.read_table(file).to_pydict())
        if file.suffix == ".parquet"
        else file.read_text(errors="replace")
        for file in files
    )


def series(folder, numbers):
    for number in numbers:
        save_series(folder / str(number), phantom(number), PatientID=f"MRN-{number}", series=f"1.{number}")
    return folder


@pytest.mark.may_warn("accepted_images")
def test_pseudonyms_have_the_models_secret_and_go_on_matching(tmp_path):
    forte_ray.fit(series(tmp_path / "trusted", range(19)), tmp_path / "model", encoders="numpy:net")
    new, secret = (
        series(tmp_path / "new", range(30, 34)),
        json.loads((tmp_path / "model/patient-secret.json").read_text()),
    )
    forte_ray.audit(new, tmp_path / "model", tmp_path / "audit", history=tmp_path / "history")
    written = everything_in(tmp_path / "audit", tmp_path / "history")
    assert not any(text in written for text in (secret, "MRN-", pseudonym("MRN-30", "")))

    patients = pd.read_parquet(tmp_path / "audit/scores").patient.tolist()
    files = sorted(new.glob("*/*"))
    Model.load(tmp_path / "model").extend(files).save(tmp_path / "extended")
    forte_ray.embed(new, tmp_path / "embedded", encoders="numpy:net")
    forte_ray.score(tmp_path / "embedded", tmp_path / "extended", tmp_path / "scores")
    assert pd.read_parquet(tmp_path / "scores").patient.tolist() == patients and len(set(patients)) == 4

    other = Model.fit(sorted((tmp_path / "trusted").glob("*/*")), encoders="numpy:net")
    assert set(patients).isdisjoint(other.score(files)["patient"].to_pylist())


@pytest.mark.may_warn("fit_on_more")
@pytest.mark.parametrize("of_scans", [True, False])
def test_a_column_of_patients_is_written_only_if_it_is_kept(tmp_path, of_scans):
    for name, numbers in (("trusted", range(60)), ("new", range(60, 66))):
        patients = [f"MRN-{number}" for number in numbers]
        if of_scans:
            paths = [str(save_nifti(tmp_path / f"{number}.nii", phantom(number))) for number in numbers]
            pd.DataFrame({"path": paths, "patient": patients}).to_parquet(tmp_path / f"{name}.parquet")
        else:
            write_embeddings(
                tmp_path / f"{name}.parquet", embeddings(len(numbers), len(name)), patient=patients
            )
    options = {"encoders": "numpy:net"} if of_scans else {}
    forte_ray.fit(tmp_path / "trusted.parquet", tmp_path / "model", group_by="patient", **options)
    for out, kept in (("hidden", ()), ("kept", "patient")):
        forte_ray.audit(
            tmp_path / "new.parquet", tmp_path / "model", tmp_path / out, keep_columns=kept, thumbnails=False
        )
    assert "MRN-" not in everything_in(tmp_path / "hidden", tmp_path / "model")
    assert pd.read_parquet(tmp_path / "kept/scores").patient[0] == "MRN-60"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/a", "s3://bucket/a"),
        ("at http://user:p@ss@host:9000/b.", "at http://host:9000/b."),
        ("https://token@host", "https://host"),
        ("s3://bucket/logo@2x.png", "s3://bucket/logo@2x.png"),
        ("http://host:9000/bucket/logo@2x.png", "http://host:9000/bucket/logo@2x.png"),
    ],
)
def test_credentials_are_taken_out_of_addresses(given, shown):
    assert without_credentials(given) == shown


@pytest.mark.parametrize(
    ("source", "endpoint"),
    [
        ("s3://someone:hunter2@bucket/a", "http://127.0.0.1:9"),
        ("s3://bucket/a", "http://someone:hunter2@127.0.0.1:9"),
        ("s3://bucket/a", "someone:hunter2@127.0.0.1:9"),
        ("https://someone:hunter2@127.0.0.1/a", ""),
        ("pipe:curl -u someone:hunter2 127.0.0.1", ""),
    ],
)
def test_no_error_shows_a_password(tmp_path, monkeypatch, source, endpoint):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    with pytest.raises(InputError) as refusal:
        forte_ray.fit(source, tmp_path / "model")
    assert "hunter2" not in str(refusal.value) and "someone" not in str(refusal.value)


def test_an_endpoint_with_a_password_works_without_it(bucket, monkeypatch):
    monkeypatch.setenv(
        "AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"].replace("://", "://someone:hunter2@")
    )
    (file := locate(bucket) / "a").write(b"a")
    assert file.read() == b"a" and "hunter2" not in repr(file)


def test_rays_files_lie_in_a_private_folder(cluster):
    folders = Path(ray._private.worker._global_node.get_session_dir_path()).parents
    assert stat.S_IMODE(folders[1].stat().st_mode) == 0o700


def test_an_export_is_no_more_readable_than_its_source(tmp_path):
    files = sorted(write_pictures(tmp_path / "photos/open", range(3)).iterdir())
    files += write_pictures(tmp_path / "photos/closed", [3]).iterdir()
    files.append(tmp_path / "photos/open/plain-000.txt")
    files[-1].write_text("a caption")
    for file, mode in zip(files, [0o644, 0o600, 0o640, 0o644, 0o600], strict=True):
        file.chmod(mode)
    (tmp_path / "photos/closed").chmod(0o700)
    with pytest.warns(forte_ray.Note, match="none is called odd"):
        forte_ray.inspect(tmp_path / "photos", tmp_path / "run", encoders="numpy:net", thumbnails=False)
    forte_ray.export(tmp_path / "run", tmp_path / "out")
    modes = [(tmp_path / "out" / file.relative_to(tmp_path / "photos")).stat().st_mode for file in files]
    assert list(map(stat.S_IMODE, modes)) == [0o644, 0o600, 0o640, 0o600, 0o600]


def test_an_export_of_bids_lists_only_its_own_participants(tmp_path):
    for number in (1, 2, 10):
        save_nifti(tmp_path / f"bids/sub-{number}/anat/sub-{number}_T1w.nii", phantom(number))
    (tmp_path / "bids/participants.tsv").write_bytes(
        b"age\tparticipant_id\r\n31\tsub-1\r\n52\tsub-2\r\n73\tsub-10\r\n"
    )
    forte_ray.inspect(tmp_path / "bids", tmp_path / "run", encoders="numpy:net", thumbnails=False)
    (tmp_path / "one.csv").write_text(f"id\n{tmp_path}/bids/sub-1/anat/sub-1_T1w.nii\n")
    assert (
        main(["export", f"{tmp_path}/run", "--only", f"{tmp_path}/one.csv", "--out", f"{tmp_path}/out"]) == 0
    )
    assert (tmp_path / "out/participants.tsv").read_bytes() == b"age\tparticipant_id\r\n31\tsub-1\r\n"
