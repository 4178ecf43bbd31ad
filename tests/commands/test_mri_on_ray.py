"""Scans through every command, as a hospital would run them."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers.pages import data_of
from helpers.samples import contents
from helpers.scans import PERSON, dicom_object, phantom, save_dicom, save_nifti, save_series
from pydicom import uid

import forte_ray
from forte_ray import Model
from forte_ray.engine.cluster.embedded import embedded_cluster

pytestmark = pytest.mark.slow


def test_from_scans_to_a_report(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr("forte_ray.engine.stage_executor._WIDE_TASK_ROWS", 8)
    for patient in range(30):
        save_nifti(tmp_path / f"trusted/sub-{patient}/t1.nii.gz", phantom(patient))
    for patient in range(6):
        stripes = 2000 * (np.arange(20)[:, None] % 2) * (patient == 5)
        voxels = np.uint16(phantom(100 + patient) + stripes)
        save_series(
            tmp_path / f"new/{patient}",
            voxels,
            PatientID=f"{PERSON['PatientID']}-{patient}",
            Manufacturer="AB"[patient // 3],
        )
    save_dicom(tmp_path / "new/findings", dicom_object(uid.BasicTextSRStorage))
    (cut := tmp_path / "new/0/IM0001").write_bytes(cut.read_bytes()[:-99])

    out, encoder = tmp_path / "out", "numpy:net"
    with embedded_cluster(keep_logs=False, num_cpus=2, num_gpus=0, log_to_driver=True):
        forte_ray.fit(tmp_path / "trusted", out / "model", encoders=encoder)
        embedded = forte_ray.embed(tmp_path / "new", out / "embeddings", encoders=encoder)
        scored = forte_ray.score(out / "embeddings", out / "model", out / "scores")
        direct = forte_ray.score(tmp_path / "new", out / "model", out / "direct")
        audited = forte_ray.audit(
            tmp_path / "new", out / "model", out / "audit", history=out / "history", by="Manufacturer"
        )
    assert (embedded.read, embedded.failed, embedded.skipped, audited.skipped) == (36, 1, 1, 1)
    assert (audited.group_by, audited.units, audited.calibration_units) == ("patient", 6, 10)

    slices, volumes = pq.read_table(out / "scores").to_pylist(), pq.read_table(scored.volumes).to_pylist()
    assert len(volumes) == len(pq.read_table(audited.volumes)) == 6
    assert (volumes[0]["volume"], volumes[0]["flagged"]) == (f"{tmp_path}/new/5/IM0000", 6)
    for volume in volumes:
        own = [row for row in slices if row["volume"] == volume["volume"]]
        scores = {row["id"]: row["score"] for row in own if not row["error"]}
        assert {name: volume[name] for name in list(volume)[:8]} == {
            "volume": own[0]["volume"],
            "patient": own[0]["patient"],
            "scored": len(scores),
            "failed": len(own) - len(scores),
            "flagged": sum(bool(row["is_outlier"]) for row in own),
            "mean_score": pytest.approx(np.mean([*scores.values()])),
            "max_score": max(scores.values()),
            "most_atypical": max(scores, key=scores.get),
        }
    in_process = Model.load(out / "model").score(sorted((tmp_path / "new/5").iterdir()))
    assert in_process["id"].to_pylist() == [row["id"] for row in slices[-6:]]

    verdicts = {volume["volume"].split("/")[-2]: (volume["keep"], volume["reason"]) for volume in volumes}
    assert (verdicts["0"], verdicts["5"][0]) == ((False, "failed"), False) and "decoded" in str(volumes)
    assert [verdicts[name] for name in "1234"].count((True, None)) >= 3
    assert pq.read_table(audited.volumes).to_pylist() == pq.read_table(direct.volumes).to_pylist() == volumes
    assert in_process["scan_p_value"].to_pylist() == [volumes[0]["p_value"]] * 6 == [1 / 31] * 6
    flagged = sum(volume["is_outlier"] for volume in volumes)
    counts = {"scans": 6, "patients": 6, "flagged": flagged, "failed": 1, "trusted_patients": 30}
    assert audited.scans == scored.scans == counts and "Of 6 scans of 6 patients" in audited.verdict
    assert audited.status == "broken"
    assert {row["value"]: row["scans"] for row in audited.breakdown["rows"]} == {"A": 3, "B": 3}

    units = data_of(out / "audit/report.html")["units"]
    assert ["kept" in unit["tags"] for unit in units] == sorted(volume["keep"] for volume in volumes)
    assert len({*units[0]["images"], *units[0]["beside_images"]} - {None}) == 12 and "worst" in units[0]
    texts = [*capfd.readouterr(), str(embedded), str(scored), str(audited)]
    for path, data in contents(out).items():
        texts.append(str(pq.read_table(path).to_pylist() if path.suffix == ".parquet" else data))
    assert [secret for secret in ("Testcase", *PERSON.values()) if secret in "".join(texts)] == []
