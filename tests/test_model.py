import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from helpers.samples import brute_counts, contents, distances, embeddings, encoded, picture
from helpers.tasks import joined, rows_of
from scipy.spatial.distance import cosine

from forte_ray import InputError, Model
from forte_ray.detection import detectors
from forte_ray.index.shard import Side
from forte_ray.schema.properties import OF_IMAGES

DETECTORS = ["margin", "gmm", "kde", "ocsvm"]


def sides(model):
    members = model._index.shards[0].members
    return [members.rows[members.sides == side] for side in Side]


@pytest.mark.parametrize("detector", ["margin", "gmm"])
def test_nearest_distance_is_the_cosine_distance_and_finds_a_leak(detector):
    trusted = embeddings(90)
    batch = joined(rows_of(trusted, [7]), embeddings(20, 1))
    table = Model.fit(trusted, detector=detector, shards=2).score(batch)
    nearest = trusted["a"][np.array(table["nearest_id"].to_pylist(), int)]
    np.testing.assert_allclose(table["nearest_distance"], list(map(cosine, batch["a"], nearest)), atol=1e-6)
    assert table["nearest_distance"][0].as_py() == 0


def test_every_column_equals_the_method_done_by_brute_force():
    trusted, batch, k = embeddings(240), joined(embeddings(30, 1), embeddings(10, 2, novel=True)), 4
    model = Model.fit(trusted, k=k)
    table, (reference, anchors, calibration) = model.score(batch, alpha=0.1), sides(model)

    def standard(distances):
        logs = np.log(distances + 1e-300)
        return (logs - logs[anchors].mean()) / logs[anchors].std()

    scores = to_neighbours = to_centre = 0
    for name in trusted:
        rows = np.vstack([trusted[name], batch[name]]).astype(np.float64)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        to_anchors = distances(rows, rows[anchors])
        to_anchors[anchors, np.arange(len(anchors))] = np.inf
        s, d = np.sort(to_anchors)[:, k - 1], distances(rows, rows[reference])
        near = np.sort(np.hstack([to_anchors, d]))[:, :k].mean(1)
        fitted = np.union1d(reference, anchors)
        offsets = rows - rows[fitted].mean(0)
        scatter = offsets[fitted].T @ offsets[fitted]
        scatter += np.trace(scatter) / len(scatter) * np.eye(len(scatter))
        far = [
            x @ np.linalg.solve(scatter - np.outer(x, x) * (i in anchors), x) for i, x in enumerate(offsets)
        ]
        scores += np.maximum(standard(np.array(far)), -3)
        to_neighbours, to_centre = to_neighbours + near**2, to_centre + (offsets**2).sum(1)
        counts = [table[f"{count}_{name}"] for count in ("precision", "recall", "density", "coverage")]
        np.testing.assert_array_equal(
            np.transpose(counts), brute_counts(rows[reference], rows[240:], s[240:], k)
        )
        if name == "a":
            assert table["nearest_id"].to_pylist() == list(
                map(str, distances(rows[240:], rows[:240]).argmin(1))
            )
    scores += len(trusted) * np.maximum(standard(to_neighbours / to_centre) - 1, 0)
    p_values = (1 + (scores[calibration] >= scores[240:, None]).sum(1)) / (len(calibration) + 1)
    np.testing.assert_allclose(table["score"], scores[240:], atol=2e-3)
    np.testing.assert_array_equal(table["p_value"], p_values)
    np.testing.assert_array_equal(table["is_outlier"], p_values <= 0.1)
    assert all(table["is_outlier"].to_pylist()[30:])


def test_a_cluster_between_two_trusted_ones_is_flagged():
    def cluster(rows, side, seed):
        return np.random.default_rng(seed).normal([20, 8 * side, 0, 0], size=(rows, 4))

    model = Model.fit({"a": np.vstack([cluster(300, -1, 0), cluster(300, 1, 1)])})
    assert model.score({"a": cluster(200, 0, 2)})["is_outlier"].to_numpy().mean() > 0.95


def test_the_papers_detectors_use_raw_distances():
    trusted, batch = embeddings(120), embeddings(30, 1)
    model = Model.fit(trusted, detector="kde")
    reference, anchors, _ = sides(model)
    s = np.sort(distances(batch["b"], trusted["b"][anchors]))[:, 4]
    expected = brute_counts(trusted["b"][reference], batch["b"], s, 5)
    np.testing.assert_array_equal(model.score(batch)["density_b"], expected[:, 2])


@pytest.mark.parametrize("detector", DETECTORS)
def test_a_row_gets_the_same_answer_in_any_batch_order_or_sharding(detector):
    trusted = embeddings(400)
    batch = joined(embeddings(600, 1), embeddings(20, 2, novel=True), rows_of(trusted, slice(20)))
    ids = np.arange(640)
    model = Model.fit(trusted, detector=detector)
    whole = model.score(batch)
    for which in [np.random.default_rng(0).permutation(640), ids[5:38], *ids[::23, None]]:
        assert model.score(rows_of(batch, which), ids=which).equals(whole.take(which))
    for shards in (3, 7, 150):
        assert Model.fit(trusted, detector=detector, shards=shards).score(batch).equals(whole)


def test_more_rows_than_one_batch():
    trusted, batch = embeddings(4500), embeddings(4200, 1)
    model = Model.fit(trusted, shards=2)
    last = np.arange(4000, 4200)
    assert model.score(batch).take(last).equals(model.score(rows_of(batch, last), ids=last))
    assert model.score(rows_of(trusted, last))["nearest_id"].to_pylist() == list(map(str, last))


def test_the_seed_decides_the_split():
    scores = [Model.fit(embeddings(90), seed=seed).score(embeddings(5, 1)) for seed in (0, 0, 1)]
    assert scores[0].equals(scores[1])
    assert not scores[0].equals(scores[2])


def test_training_rows_are_capped(monkeypatch):
    seen = []
    kind = detectors.DETECTORS["ocsvm"]
    capped = kind._replace(max_rows=25, fit=lambda z, seed: seen.append(len(z)) or kind.fit(z, seed))
    monkeypatch.setitem(detectors.DETECTORS, "ocsvm", capped)
    Model.fit(embeddings(300), detector="ocsvm")
    assert seen == [25]


@pytest.mark.may_warn("fit_on_more")
@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("distinct", [3, 10, 60])
def test_a_reference_full_of_duplicates_gives_finite_scores(detector, distinct):
    trusted = rows_of(embeddings(distinct), np.arange(300) % distinct)
    model = Model.fit(trusted, detector=detector, shards=3)
    table = model.score(joined(trusted, embeddings(20, 1)), alpha=0.5)
    assert np.isfinite(table["score"].to_numpy()).all()
    if distinct < 15:
        assert not any(shard.parts[Side.REFERENCE, "a"].points.radii.any() for shard in model._index.shards)


def test_bad_embeddings_fail_only_their_own_rows():
    model, batch = Model.fit(embeddings(90)), embeddings(6, 1)
    clean = model.score(batch)
    batch["a"][1, 3], batch["b"][2, 0], batch["a"][3], batch["b"][4] = np.nan, np.inf, 0, 1e30
    table = model.score(batch)
    assert table["error"].to_pylist() == [
        None,
        "embedding_a holds NaN or infinity",
        "embedding_b holds NaN or infinity",
        "embedding_a is all zeros, so it has no direction",
        "embedding_b holds a value beyond ±1e+09",
        None,
    ]
    assert table.take([0, 5]).equals(clean.take([0, 5]))
    assert all(
        table[name].null_count == 4 for name in table.column_names[1 : table.column_names.index("keep")]
    )
    assert table["reason"].to_pylist()[1:5] == ["failed"] * 4


@pytest.mark.parametrize("detector", DETECTORS)
def test_no_rows_and_no_good_rows(detector):
    model = Model.fit(embeddings(90), detector=detector)
    schema = model.score(embeddings(1)).schema
    assert model.score(embeddings(0)).equals(schema.empty_table())
    broken = model.score({name: view * np.nan for name, view in embeddings(2).items()})
    assert (broken.schema, broken["error"].null_count) == (schema, 0)


def test_bad_reference_rows_are_left_out():
    trusted = embeddings(100)
    trusted["a"][:10] = np.nan
    dirty, clean = Model.fit(trusted), Model.fit(rows_of(trusted, slice(10, None)), ids=range(10, 100))
    assert dirty.score(embeddings(9, 1)).equals(clean.score(embeddings(9, 1)))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (embeddings(16), {}, "too small for k=5: it has 16 usable rows.*at least 17"),
        (embeddings(0), {}, "too small"),
        ({"a": np.ones((99, 3))}, {}, "1 of them distinct"),
        ({"a": np.full((99, 3), np.nan)}, {}, "99 rows failed, such as 0: embedding_a holds NaN"),
        (embeddings(99), {"groups": np.arange(99) % 2}, "in 2 group"),
        (embeddings(99), {"groups": [1, 2]}, "groups has 2 entries for 99 rows"),
        (embeddings(99), {"k": 0}, "k must be a whole number"),
        (embeddings(99), {"detector": "forest"}, "detector must be one of margin, gmm"),
        ({"a": np.ones((9, 3)), "b": np.ones((8, 3))}, {}, "same number of rows"),
        ({"a": np.ones(9)}, {}, r"shape \(rows, width\)"),
        (np.ones((99, 3)), {}, "Name the encoder"),
        (b"a file", {}, "Give a list"),
    ],
)
def test_fit_names_what_is_wrong(data, options, message):
    with pytest.raises(InputError, match=message):
        Model.fit(data, **options)


@pytest.mark.may_warn("fit_on_more")
def test_the_smallest_reference_that_the_message_names_works():
    assert Model.fit(embeddings(17)).score(embeddings(1, 1), alpha=0.2)["p_value"][0].as_py() >= 1 / 6


def test_score_refuses_what_does_not_match():
    model = Model.fit(embeddings(60))
    with pytest.raises(InputError, match="it needs embedding_b, and they have embedding_a"):
        model.score({"a": np.ones((2, 12))})
    with pytest.raises(InputError, match="embedding_b has 8 values, and the model's has 7"):
        model.score({"a": np.ones((2, 12)), "b": np.ones((2, 8))})
    with pytest.raises(InputError, match="scores embeddings only"):
        model.score([picture(0)])


def test_images_in_every_form(checkpoints, tmp_path):
    Model.fit([picture(seed) for seed in range(75)], encoders=checkpoints("resnet")).save(tmp_path / "model")
    path, image = tmp_path / "a.png", picture(3)
    image.save(path)
    forms = [image, np.asarray(image), encoded(image, "BMP"), path, str(path)]
    table = Model.load(tmp_path / "model").score(
        [*forms, picture(0, novel=True), tmp_path / "gone.png", b"<p>"]
    )
    assert table["id"].to_pylist() == [
        "0",
        "1",
        "2",
        str(path),
        str(path),
        "5",
        str(tmp_path / "gone.png"),
        "7",
    ]
    assert table["nearest_id"].to_pylist()[:5] == ["3"] * 5
    assert table["is_outlier"].to_pylist()[5:] == [True, None, None]
    assert "No such file" in table["error"][6].as_py()


@pytest.mark.parametrize("detector", DETECTORS)
def test_a_saved_model_scores_the_same(detector, root):
    views = {f"../{name} é": view for name, view in embeddings(190).items()}
    model = Model.fit(rows_of(views, slice(150)), detector=detector, shards=2)
    model.save(f"{root}/model")
    assert Model.load(f"{root}/model").score(views).equals(model.score(views))


@pytest.mark.may_warn("fit_on_more")
def test_shards_with_an_empty_side_survive_saving(tmp_path):
    model = Model.fit(embeddings(20), shards=50)
    model.save(tmp_path)
    assert (
        Model.load(tmp_path)
        .score(embeddings(5, 1), alpha=0.2)
        .equals(model.score(embeddings(5, 1), alpha=0.2))
    )


@pytest.fixture
def saved(tmp_path):
    Model.fit(embeddings(60), detector="gmm", shards=2).save(tmp_path / "model")
    return tmp_path / "model"


def test_damage_to_any_file_is_found(saved):
    files = contents(saved)
    assert {path.suffix for path in files} == {".json", ".npy", ".faiss"}
    for path, data in files.items():
        flipped = bytearray(data)
        flipped[-2] ^= 1
        for damaged in (data[: len(data) // 2], bytes(flipped), None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(InputError, match=f"(is damaged|is not a model): .*{path.name}"):
                Model.load(saved)
        path.write_bytes(data)


@pytest.mark.parametrize(("change", "message"), [({"k": 4}, "damaged"), ({"format_version": 99}, "Upgrade")])
def test_an_edited_manifest_is_refused(saved, change, message):
    manifest = saved / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=message):
        Model.load(saved)


def test_save_overwrites_nothing(saved):
    before = contents(saved)
    with pytest.raises(InputError, match="already holds other files"):
        Model.fit(embeddings(70)).save(saved)
    assert contents(saved) == before


def test_the_columns():
    counts = [f"{count}_{name}" for name in "ab" for count in ("precision", "recall", "density", "coverage")]
    assert Model.fit(embeddings(60)).score(embeddings(1)).schema == pa.schema(
        {"id": pa.string(), "score": pa.float64(), "p_value": pa.float64(), "is_outlier": pa.bool_()}
        | dict.fromkeys(counts, pa.float64())
        | {"nearest_id": pa.string(), "nearest_distance": pa.float64(), "keep": pa.bool_()}
        | dict.fromkeys(["reason", "defect"], pa.string())
        | {"region": pa.list_(pa.float64())}
        | dict(zip(OF_IMAGES.names, OF_IMAGES.types, strict=True))
        | {"error": pa.string()}
    )


def test_the_core_works_without_ray():
    program = """
import pkgutil, importlib, sys
sys.modules["ray"] = None
import forte_ray, numpy
for module in pkgutil.walk_packages(forte_ray.__path__, "forte_ray."):
    if module.name.split(".")[1] not in ("__main__", "commands", "serving", "engine"):
        importlib.import_module(module.name)
rows = {"a": numpy.random.default_rng(0).normal(size=(90, 4))}
print(len(forte_ray.Model.fit(rows).score(rows)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "90\n"
