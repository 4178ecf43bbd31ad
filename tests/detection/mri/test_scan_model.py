import numpy as np
import pyarrow as pa
import pytest
from helpers.in_process import numbered
from helpers.samples import assert_at_most
from helpers.scans import phantom, save_nifti

from forte_ray import InputError, Model, Note
from forte_ray.detection.mri import scan_model
from forte_ray.detection.mri.scan_model import TrustedScans
from forte_ray.detection.mri.scan_summaries import Summariser, scan_means

SUMMARISER = Summariser({"a": 6}, None)


def patients(count, random, prefix="", contrasts=(None,)):
    """Unequal in their scans, slices and noise. Those with more scans are odder."""
    rows = []
    for patient in range(count):
        visits = random.geometric(0.4)
        anatomy, depth = random.normal(size=6) * visits**0.5 + 4, random.integers(3, 9)
        for visit, contrast in np.ndindex(visits, len(contrasts)):
            scan = anatomy * (1 - 2 * contrast) + random.normal(0, 0.2, 6)
            about = {"patient": f"{prefix}{patient}", "volume": f"{prefix}{patient}/{visit}/{contrast}"}
            for place in (np.arange(depth) + 0.5) / depth:
                own = {
                    "embedding_a": scan + random.normal(size=6),
                    "scan_geometry": [place, 3 * depth, 9, 9, 3, 1],
                }
                rows.append(about | own | {"contrast": contrasts[contrast], "error": None})
    texts = dict.fromkeys(("patient", "volume", "contrast", "error"), pa.string())
    lists = dict.fromkeys(("embedding_a", "scan_geometry"), pa.list_(pa.float32()))
    return numbered(pa.Table.from_pylist(rows, pa.schema(texts | lists)))


def fitted(table, seed=0):
    return TrustedScans.fit(SUMMARISER, table, lambda rows: [table.take(rows)], seed)


@pytest.mark.may_warn("mixed_contrasts")
@pytest.mark.parametrize("contrasts", [[None], ["T1w", "T2w"]])
def test_the_p_value_holds_from_19_unequal_patients(contrasts):
    rates = []
    for seed in range(70):
        random = np.random.default_rng(seed)
        about, summaries = SUMMARISER.of([patients(6, random, "new", contrasts)])
        judged = fitted(patients(19, random, "", contrasts), seed).judge(about, summaries, 0.05).to_pandas()
        shares = judged.assign(low=judged.p_value <= 0.25).groupby(about["patient"].to_numpy())[
            ["is_outlier", "low"]
        ]
        rates.append(shares.mean().mean().tolist())
    for alpha, found in zip((0.05, 0.25), np.transpose(rates), strict=True):
        assert_at_most(found, alpha)
        assert found.mean() > 0.6 * alpha


@pytest.mark.may_warn("mixed_contrasts")
def test_the_p_value_holds_when_picked_scans_are_added_and_their_like_pass():
    rates, accepted = [], []
    for seed in range(60):
        random = np.random.default_rng(seed)
        others = patients(24, random, "other", ["unused", None])
        others = others.filter(others["contrast"].is_null())
        picked = np.isin(others["patient"], [f"other{n}" for n in range(20)])
        trusted = fitted(patients(19, random), seed).extended(
            fitted(numbered(others.filter(picked))), fair=False
        )
        for found, rows in ((rates, patients(6, random, "new")), (accepted, others.filter(~picked))):
            about, summaries = SUMMARISER.of([rows])
            flags = trusted.judge(about, summaries, 0.05).to_pandas().is_outlier
            found.append(flags.groupby(about["patient"].to_numpy()).mean().mean())
    assert_at_most(rates, 0.05)
    assert np.mean(accepted) < 0.15 and trusted.patients == 19


def test_a_scan_is_compared_with_its_own_contrast():
    random = np.random.default_rng(0)
    trusted = fitted(patients(19, random, "", ["T1w", "T2w"]))
    swapped = SUMMARISER.of([patients(5, random, "new", ["T2w", "T1w"])])
    assert trusted.judge(*swapped, 0.05)["is_outlier"].to_numpy().mean() > 0.9
    assert trusted.patients_for("T1w") == trusted.patients_for(None) == 19


def test_oddness_by_leaving_each_out():
    rows, owners = np.random.default_rng(0).normal(size=(12, 30)), np.repeat(range(5), [1, 4, 2, 3, 2])
    z, distances = (rows - rows.mean(0)) / rows.std(0), []
    for scan in range(5):
        others = z[owners != scan]
        offset, others = z[owners == scan].mean(0) - others.mean(0), others - others.mean(0)
        distances.append(np.log(offset @ np.linalg.solve(others.T @ others + 0.3 * 30 * np.eye(30), offset)))
    np.testing.assert_allclose(
        scan_model._anomaly_scores(rows, owners), (distances - np.median(distances)) / 0.3, atol=1e-6
    )


@pytest.mark.may_warn("mixed_contrasts")
def test_scans_with_no_geometry_are_judged_by_what_they_have():
    random = np.random.default_rng(0)
    trusted, new = fitted(patients(19, random)), patients(30, random, "new", [None, None])
    judged = trusted.judge(*SUMMARISER.of([new.drop_columns("scan_geometry")]), 0.05).to_pandas()
    assert judged.is_outlier[::2].mean() < 0.3 < 0.9 < (judged.reason[1::2] == "content").mean()


def test_sums_taken_in_any_parts_give_one_summary():
    table = patients(4, np.random.default_rng(0))
    about, slabs = SUMMARISER.of([table])
    parts = SUMMARISER.of(table[start : start + 5] for start in range(0, len(table), 5))
    assert parts[0].equals(about)
    np.testing.assert_allclose(parts[1], slabs, atol=1e-6)
    first = np.stack(table["embedding_a"].to_numpy()[table["volume"].to_numpy() == "0/0/0"])
    np.testing.assert_allclose(
        scan_means(slabs)[0, 1:7], (first / np.linalg.norm(first, axis=1)[:, None]).mean(0), atol=1e-6
    )


@pytest.mark.may_warn("patients_guessed")
@pytest.mark.parametrize("slices", [None, 4])
def test_each_fault_of_a_whole_scan_is_named(tmp_path, slices):
    def voxels(seed):
        return phantom(seed, (24, 20, 12))

    trusted = [save_nifti(tmp_path / f"sub-{seed}_T1w.nii", voxels(seed)) for seed in range(19)]
    Model.fit(trusted, encoders="numpy:net", slices=slices).save(tmp_path / "model")
    new = {
        None: save_nifti(tmp_path / "good.nii", voxels(50)),
        "extent": save_nifti(tmp_path / "half.nii", voxels(51)[..., ::2]),
        "spacing": save_nifti(tmp_path / "thick.nii", voxels(52)[..., ::2], spacing=(1, 1, 6)),
        "order": save_nifti(tmp_path / "turned.nii", voxels(53)[..., ::-1]),
        "failed": save_nifti(tmp_path / "blank.nii", 0 * voxels(54)),
    }
    frame = Model.load(tmp_path / "model").score(list(new.values())).to_pandas()
    assert (frame.volume == str(new[None])).sum() == (slices or 12)
    found = frame.drop_duplicates("volume")
    assert found.scan_reason.fillna("").tolist() == [reason or "" for reason in new]
    assert found.scan_keep.tolist() == [True, False, False, False, False]
    assert found.scan_p_value.tolist()[1:4] == [0.05] * 3
    counts = Model.load(tmp_path / "model").audit(list(new.values())).scans
    assert counts == {"scans": 5, "patients": 5, "flagged": 3, "failed": 1, "trusted_patients": 19}


@pytest.mark.may_warn("mixed_contrasts", "needs_new_fit")
def test_too_few_patients_and_no_trusted_scans_are_pointed_out(tmp_path):
    files = [save_nifti(tmp_path / f"P{seed // 2}x{seed}.nii", phantom(seed)) for seed in range(12)]
    with pytest.warns(Note, match="only 6 trusted patient.*least alpha that works is 0.15.*fit on 19"):
        Model.fit(files, encoders="numpy:net", patient_pattern=r"(P\d+)x")
    with pytest.raises(InputError, match="finds nothing in"):
        Model.fit(files, encoders="numpy:net", patient_pattern=r"(Q\d+)x")
    model = Model.fit([np.uint8(phantom(seed)[..., 0] // 5) for seed in range(60)], encoders="numpy:net")
    with pytest.warns(Note, match="holds no trusted scans"):
        table = model.score(files[:1])
    assert table["scan_p_value"].null_count == table["scan_keep"].null_count == len(table) == 6
