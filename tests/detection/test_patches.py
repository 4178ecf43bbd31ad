"""The view of patches. Most tests use a small random transformer, and those of its power use a real one."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import own_flaws
from helpers.own_damage import opened
from helpers.samples import assert_at_most, encoded, part, photograph
from helpers.server import serving
from PIL import Image, ImageEnhance

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.detection.fitting import patch_learning
from forte_ray.detection.fitting.patch_learning import PatchSample, learn_bank
from forte_ray.detection.patches import region_of
from forte_ray.index.shard import Side
from forte_ray.rereading import ModelImages
from forte_ray.schema.patch_bank import patch_maps


def photographs(seeds):
    return [encoded(photograph(seed, (48, 40))) for seed in seeds]


def saved_in(folder, seeds):
    folder.mkdir(exist_ok=True)
    for seed, data in zip(seeds, photographs(seeds), strict=True):
        (folder / f"{seed:04d}.png").write_bytes(data)
    return folder


def bank_of(model):
    model = model if isinstance(model, Model) else Model.load(model)
    (spec,) = model._scorer.specs.values()
    return spec.bank


def ids_on(model, *sides):
    (shard,) = model._index.shards
    return shard.ids[np.isin(shard.members.sides, sides)].tolist()


@pytest.fixture(scope="module")
def net(checkpoints):
    return f"net={checkpoints('dinov2')}"


def test_the_distance_is_that_of_a_brute_force(monkeypatch):
    monkeypatch.setattr(patch_learning, "_AXES", 5)
    random = np.random.default_rng(0)
    plain, new = (random.normal(size=(count, 9, 12)) * np.arange(12, 0, -1) + 3 for count in (20, 4))
    marked = plain.copy()
    marked[:, 0, -1] += 30
    arrays, _ = learn_bank(PatchSample(plain, marked, np.array(["overlay", "blemish"] * 10), np.arange(20)))

    trusted = plain.reshape(-1, 12)
    _, _, directions = np.linalg.svd(trusted - trusted.mean(axis=0))
    gaps = (new[:, :, None] - trusted) @ directions[:5].T
    unexplained = (new - trusted.mean(axis=0)) @ directions[5:].T
    expected = np.square(gaps).sum(axis=3).min(axis=2) + 2 * np.square(unexplained).sum(axis=2)
    np.testing.assert_allclose(patch_maps(np.float32(new), arrays)[:, 0], expected, rtol=1e-3)
    outputs = patch_maps(np.float32(marked), arrays)[:, 1:]
    assert outputs[:, :, 0].min() > 0.7 > 0.3 > outputs[:, :, 1:].max()


def test_a_region_is_the_box_around_the_warm_patches_that_touch_the_peak():
    heat = np.zeros((4, 8))
    heat[1, 5], heat[2, 6], heat[2, 4], heat[3, 0] = 10, 8, 3, 9
    assert region_of(heat) == [5 / 8, 1 / 4, 7 / 8, 3 / 4]
    assert region_of(np.full((2, 2), -1.0)) == [0, 0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("lead", [0, 1])
def test_the_error_rate_holds(net, lead, monkeypatch):
    monkeypatch.setattr(patch_learning, "_FINDS_NOTHING", 2 - 4 * lead)
    monkeypatch.setattr(patch_learning, "_FINDS_MUCH", 3 - 4 * lead)
    pool, rates = photographs(range(600)), []
    for seed in range(60):
        drawn = [pool[place] for place in np.random.default_rng(seed).permutation(len(pool))[:157]]
        model = Model.fit(drawn[:57], encoders=net, seed=seed)
        p_values = model.score(drawn[57:])["p_value"].to_numpy()
        rates.append([np.mean(p_values <= alpha) for alpha in (0.05, 0.25)])
    assert model._scorer.patches.lead == lead
    for alpha, found in zip((0.05, 0.25), np.transpose(rates), strict=True):
        assert_at_most(found, alpha)
        assert found.mean() > 0.6 * alpha


def test_no_calibration_image_and_no_copy_of_one_gives_a_patch(net, monkeypatch):
    originals = [photograph(seed) for seed in range(60)]
    files = [*map(encoded, originals), *(encoded(image.resize((200, 150)), "JPEG") for image in originals)]
    read_again, sampled = ModelImages.__call__, set()

    def watched(images, ids, spec, step, label):
        sampled.update(ids if spec.gives_patches else ())
        return read_again(images, ids, spec, step, label)

    monkeypatch.setattr(ModelImages, "__call__", watched)
    model = Model.fit(files, encoders=net)
    gave, calibrate = ({int(name) % 60 for name in ids} for ids in (sampled, ids_on(model, Side.CALIBRATION)))
    assert len(gave) == 40 and len(calibrate) == 20 and not gave & calibrate


@pytest.fixture(scope="module")
def work(net, tmp_path_factory):
    work = tmp_path_factory.mktemp("patches")
    saved_in(work / "new", range(500, 560))
    forte_ray.fit(saved_in(work / "trusted", range(90)), work / "model", encoders=net)
    return work


def test_every_way_in_gives_the_same_scores_and_regions(work, net):
    model = work / "model"
    forte_ray.embed(work / "new", work / "embedded", model=model)
    forte_ray.score(work / "new", model, work / "of-images", alpha=0.4)
    forte_ray.score(work / "embedded", model, work / "of-embeddings", alpha=0.4)
    forte_ray.audit(work / "new", model, work / "audit", alpha=0.4)
    files = sorted((work / "new").iterdir())
    in_python = Model.fit(sorted((work / "trusted").iterdir()), encoders=net)
    tables = [pq.read_table(work / name) for name in ("of-images", "of-embeddings", "audit/scores")]
    tables += [in_python.score(data, alpha=0.4) for data in (files, pq.read_table(work / "embedded"))]
    for table in tables:
        np.testing.assert_allclose(table["score"], tables[0]["score"], rtol=1e-4, atol=1e-4)
        assert table["region"].to_pylist() == tables[0]["region"].to_pylist()
        assert table["region"].is_valid().to_pylist() == table["is_outlier"].to_pylist()
    assert 0 < tables[0]["region"].null_count < 60
    maps = in_python.heat_maps([files[0], b"no image"])
    assert maps[0].shape == (40, 48) and maps[1] is None
    np.testing.assert_allclose(in_python.heat_maps(pq.read_table(work / "embedded"))[0], maps[0], atol=1e-3)


@pytest.mark.slow
def test_the_server_and_its_log_give_the_same_regions(work, tmp_path):
    files, model = sorted((work / "new").iterdir())[:20], Model.load(work / "model")
    expected = model.score(files, alpha=0.4)["region"].to_pylist()
    with serving("--model", work / "model", "--alpha", 0.4, "--log", tmp_path / "log") as server:
        answers = [
            server.post(data=file.read_bytes(), params={"id": file.name}).json()["results"][0]
            for file in files
        ]
    assert [answer["region"] for answer in answers] == expected and any(expected)
    forte_ray.score(tmp_path / "log", work / "model", tmp_path / "scores", alpha=0.4)
    assert pq.read_table(tmp_path / "scores")["region"].to_pylist() == expected


def test_embeddings_by_no_bank_or_another_are_judged_as_by_a_model_without_patches(work, net, tmp_path):
    forte_ray.fit(work / "trusted", tmp_path / "plain", encoders=net, patches=False)
    forte_ray.fit(work / "trusted", tmp_path / "other", encoders=net, seed=1)
    expected = Model.load(tmp_path / "plain").score(sorted((work / "new").iterdir()))
    for name in ("plain", "other"):
        forte_ray.embed(work / "new", tmp_path / f"by-{name}", model=tmp_path / name)
        with pytest.warns(Note, match="patches of these embeddings were not compared"):
            forte_ray.score(tmp_path / f"by-{name}", work / "model", tmp_path / f"scores-{name}")
        scores = pq.read_table(tmp_path / f"scores-{name}")
        assert scores["p_value"] == expected["p_value"] and scores["region"].null_count == 60
    with pytest.raises(InputError, match="no heat maps by this model"):
        Model.load(work / "model").heat_maps(pq.read_table(tmp_path / "by-other"))


def test_a_model_of_embeddings_alone_says_that_it_has_no_patches(work, tmp_path):
    forte_ray.embed(work / "trusted", tmp_path / "embedded", model=work / "model")
    summary = forte_ray.fit(tmp_path / "embedded", tmp_path / "model")
    assert summary.views == ["content", "appearance"] and "no patches" in str(summary)
    with pytest.raises(InputError, match="no view of patches"):
        Model.load(tmp_path / "model").heat_maps(photographs([0]))


def test_a_fit_on_an_inspection_gives_the_model_that_its_images_give(work, net, tmp_path):
    forte_ray.inspect(work / "trusted", tmp_path / "inspected", encoders=net)
    forte_ray.fit(tmp_path / "inspected", tmp_path / "model")
    assert bank_of(tmp_path / "model") == bank_of(work / "model")


def minus(model, names, out):
    choices = out.with_suffix(".csv")
    pd.DataFrame({"id": names, "choice": "reject", "forte_run": str(model)}).to_csv(choices, index=False)
    return forte_ray.fit(model, out, minus=choices, thumbnails=False)


@pytest.mark.parametrize("loss", ["moved", "overwritten"])
def test_a_refit_reads_the_images_again_only_for_a_new_bank_and_does_without_if_they_are_gone(
    net, loss, tmp_path
):
    trusted, model = saved_in(tmp_path / "trusted", range(90)), tmp_path / "model"
    forte_ray.fit(trusted, model, encoders=net)
    calibrating, training = (ids_on(Model.load(model), side) for side in (Side.CALIBRATION, Side.ANCHORS))
    minus(model, training[:1], tmp_path / "anew")
    assert bank_of(tmp_path / "anew") != bank_of(model)
    assert bank_of(Model.load(model).without(training[:1])) == bank_of(tmp_path / "anew")

    if loss == "moved":
        shutil.move(trusted, tmp_path / "elsewhere")
    else:
        Path(calibrating[-1]).write_bytes(*photographs([999]))
    minus(model, calibrating[:1], tmp_path / "same")
    with pytest.warns(Note, match="keeps its bank of patches"):
        minus(model, training[:1], tmp_path / "kept")
    assert bank_of(tmp_path / "same") == bank_of(tmp_path / "kept") == bank_of(model)
    assert "patches" in Model.load(tmp_path / "kept")._scorer.views


@pytest.mark.may_warn("accepted_images")
def test_added_images_join_the_bank(net):
    model = Model.fit(photographs(range(60)), encoders=net, ids=[f"old {n}" for n in range(60)])
    for fair_sample, added in ((True, 20), (False, 30)):
        extended = model.extend(photographs(range(100, 130)), fair_sample=fair_sample)
        assert len(bank_of(extended).arrays["images"]) == 40 + added
    assert bank_of(model.reject(photographs([200, 201]))) == bank_of(model)


@pytest.fixture(scope="module")
def of_parts():
    return Model.fit([encoded(part(seed)) for seed in range(100)], encoders="fast", copies="exact")


@pytest.mark.slow
def test_small_flaws_are_found_and_placed_in_the_upright_picture(of_parts):
    random = np.random.default_rng(0)
    flawed = [flaw(part(200 + n), random) for n, flaw in enumerate([own_flaws.crack, own_flaws.pit] * 10)]
    exif = Image.Exif()
    exif[0x0112] = 6  # it is stored on its side
    files = [encoded(image.transpose(Image.Transpose.ROTATE_90), exif=exif) for image, _ in flawed]
    scores, maps = of_parts.score(files).to_pylist(), of_parts.heat_maps(files)
    assert of_parts._scorer.patches.leads and sum(row["reason"] == "detail" for row in scores) >= 17
    for row, heat, (_, mask) in zip(scores, maps, flawed, strict=True):
        assert heat.shape == mask.shape
        if row["region"]:
            left, top, right, bottom = np.int64(np.multiply(row["region"], 2 * mask.shape[::-1]))
            assert mask[top:bottom, left:right].any() and (right - left) * (bottom - top) < 0.2 * mask.size
            assert heat[top:bottom, left:right].max() == heat.max()


@pytest.mark.slow
def test_what_is_odd_all_over_is_no_detail(of_parts):
    dark = ImageEnhance.Brightness(part(300)).enhance(0.15)
    scores = of_parts.score([photograph(0), dark]).to_pylist()
    assert all(row["is_outlier"] and row["reason"] != "detail" for row in scores)


@pytest.mark.slow
def test_among_photographs_a_word_at_the_edge_is_found_and_junk_leads_the_review(real_data, tmp_path):
    files = sorted((real_data / "images/flowers").rglob("*.jpg"))
    photos = [opened(files[place].read_bytes()) for place in np.random.default_rng(0).permutation(len(files))]
    random = np.random.default_rng(0)
    (tmp_path / "trusted").mkdir()
    for number, photo in enumerate(photos[:200]):
        junk = ImageEnhance.Brightness(photo).enhance(0.2) if number < 4 else photo
        junk.save(tmp_path / f"trusted/{number}.jpg")
    dark = {str(tmp_path / f"trusted/{number}.jpg") for number in range(4)}

    forte_ray.inspect(tmp_path / "trusted", tmp_path / "inspected", encoders="fast")
    inspected = pd.read_parquet(tmp_path / "inspected/scores")
    assert (
        dark <= set(inspected.id[inspected.defect == "dark"])
        and inspected.keep[inspected.id.isin(dark)].all()
    )
    forte_ray.fit(tmp_path / "inspected", tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert dark <= set(model.oddest["id"][:12].to_pylist()) and not model._scorer.patches.leads

    scores = model.score([own_flaws.signature(photo, random)[0] for photo in photos[200:]]).to_pandas()
    marked = scores[scores.defect == "overlay"]
    assert len(marked) >= 20 and all(min(top, 1 - bottom) < 0.1 for _, top, _, bottom in marked.region)
