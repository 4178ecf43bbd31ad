"""A report says where a change came from, which images it is about, when it began, and what is wrong with a scan."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
from helpers import own_flaws
from helpers.pages import assert_usable, card, data_of, is_in_view, listed_ids
from helpers.samples import part, photograph, write_pictures
from helpers.scans import save_nifti
from PIL import Image, ImageOps

import forte_ray
from forte_ray.auditing.suspect_groups import sources_of
from forte_ray.detection.mri import scan_model


def test_a_random_group_is_seldom_given_a_source_and_a_real_source_is_found():
    random = np.random.default_rng(0)

    def drawn(count, shards):
        return [[f"shard-{number}"] for number in random.integers(shards, size=count)]

    blamed = [
        bool(sources_of(drawn(size, shards), ["folder"], drawn(200, shards)))
        for size in (4, 6, 30)
        for shards in (2, 3, 10)
        for _ in range(200)
    ]
    assert np.mean(blamed) < 0.005
    assert sources_of([["shard-0"]] * 8, ["folder"], drawn(200, 4))[0]["value"] == "shard-0"


@pytest.fixture(scope="module")
def padded(tmp_path_factory):
    work = tmp_path_factory.mktemp("padded")
    for folder, seeds in (("trusted", range(300)), ("new/a", range(300, 360)), ("new/b", range(360, 420))):
        (work / folder).mkdir(parents=True)
        for seed in seeds:
            photograph(seed, (120, 90)).save(work / folder / f"{seed}.png")
    (work / "new/videos").mkdir()
    for seed in range(500, 530):
        ImageOps.pad(photograph(seed, (120, 90)), (240, 90)).save(work / f"new/videos/{seed}.png")
    forte_ray.fit(work / "trusted", work / "model", encoders="numpy:net")
    forte_ray.audit(work / "new", work / "model", work / "audit")
    return work


def test_one_cause_is_told_once_with_its_folder_and_opens_its_images(visit, padded):
    page = visit(padded / "audit/report.html")
    told = page.locator(".changes > li").all_text_contents()
    assert sum("borders" in text or "longer side" in text for text in told) == 1
    entry = page.locator("[data-group='1']")
    assert (
        "borders" in entry.locator("p").first.inner_text()
        and "videos" in entry.locator(".source").inner_text()
    )
    assert is_in_view(page, "[data-group='1'] .source")
    entry.locator("summary").click()
    assert "longer side" in entry.inner_text()
    entry.locator("figure").last.locator(".open").first.click()
    assert "trusted/" in page.inner_text("#viewer figcaption") and not page.locator("#viewer .accept").count()
    page.keyboard.press("Escape")
    entry.locator(".count").click()
    assert (
        set(listed_ids(page)) >= set(map(str, (padded / "new/videos").iterdir()))
        and len(listed_ids(page)) < 35
    )
    assert_usable(page)


def test_a_changes_condition_rules_out_just_its_images(padded, tmp_path):
    changes = forte_ray.audit(padded / "new", padded / "model", tmp_path / "all").changes
    conditions = {change["name"]: change["condition"] for change in changes if change["kind"] == "property"}
    for name in ("size", "borders"):
        scores = forte_ray.score(
            padded / "new", padded / "model", tmp_path / name, require=f"not ({conditions[name]})"
        )
        assert scores.ruled_out == 30


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    work = tmp_path_factory.mktemp("stream")
    forte_ray.fit(write_pictures(work / "trusted", range(150)), work / "model", encoders="numpy:net")
    for week in (1, 2, 3):
        folder = write_pictures(work / f"incoming/week {week} <b>", range(1000 * week, 1000 * week + 60))
        write_pictures(folder, range(100 * week, 100 * week + 30 * (week > 1)), novel=True)
        forte_ray.monitor(work / "incoming", work / "model", work / "history")
    return (work / "history").rename(work / "moved #1")


def test_a_history_says_when_drift_began_and_links_to_each_audit_and_back(visit, stream):
    page = visit(stream / "index.html")
    assert page.inner_text("#status").startswith("The drift began with incoming/week 2 <b>, on ")
    assert "form group 1" in page.inner_text("#onset") and is_in_view(page, "#onset")
    assert page.locator("#batches a").all_inner_texts() == [f"incoming/week {week} <b>" for week in (3, 2, 1)]
    assert_usable(page)
    page.locator("#batches a").first.click()
    assert "week 3" in page.title() and "week 2" in page.inner_text("#onset")
    page.click("#onset a")
    assert "week 2" in page.title()
    page.click("#history")
    assert page.url.endswith("/index.html") and page.is_visible("#batches")


def cone(seed, slices=range(12)):
    """A body that is wider in each slice, so that a slice's depth can be read from its picture."""
    x, y = np.mgrid[-1:1:48j, -1:1:48j]
    noise = np.random.default_rng(seed).normal(0, 10, (48, 48, len(slices)))
    return np.float32(np.abs(np.dstack([500 * (np.hypot(x, y) < 0.25 + 0.06 * k) for k in slices]) + noise))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    work = tmp_path_factory.mktemp("scans")
    for seed in range(24):
        save_nifti(work / f"trusted/sub-{seed}/t1.nii", cone(seed))
    for seed in range(50, 56):
        save_nifti(work / f"new/sub-{seed}/t1.nii", cone(seed, range(6, 12)))
    forte_ray.fit(work / "trusted", work / "model", encoders="numpy:net")
    return work


@pytest.mark.may_warn("fit_on_more", "patients_guessed")
def test_a_short_scan_is_called_so_and_stands_beside_the_same_depth(visit, scans, tmp_path, monkeypatch):
    monkeypatch.setitem(
        scan_model._VIEWS, "extent", ("extent", 100)
    )  # among such plain bodies, any view finds it
    forte_ray.audit(scans / "new", scans / "model", tmp_path / "audit")
    page = visit(tmp_path / "audit/report.html")
    assert page.locator(".changes figure").first.locator("img").count() == 4
    page.click(".changes .count")
    assert len(listed_ids(page)) == 6
    card(page, scans / "new/sub-50/t1.nii").locator(".open").click()
    assert "covers less depth" in page.inner_text("#facts") and "odder than all" in page.inner_text("#facts")
    assert "up to 24 trusted patients" in page.text_content("#assumptions")
    data = data_of(tmp_path / "audit/report.html")
    unit = data["units"][0]
    for pair in zip(unit["images"], unit["beside_images"], strict=True):
        own, other = (body_share(data["pictures"][place]["src"]) for place in pair)
        assert own == pytest.approx(other, abs=0.02)


def body_share(address):
    return np.mean(
        np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("L")) > 127
    )


@pytest.mark.may_warn("fit_on_more", "patients_guessed")
def test_a_scan_models_report_counts_all_scans_and_shows_an_ordinary_one(visit, scans):
    page = visit(scans / "model/report.html")
    assert (
        "Of the 24 trusted scans" in page.inner_text("#verdict") and not page.locator("[name=Show]").count()
    )
    page.locator("#units .open").first.click()
    assert page.locator("#viewer .id").last.get_attribute("title") not in listed_ids(page)
    assert page.locator("#viewer img").count() == 2


@pytest.mark.slow
@pytest.mark.may_warn("exact_copies_only")
def test_a_heat_map_lies_over_the_fault(visit, tmp_path):
    for folder, seeds in (("good", range(60)), ("line", range(200, 205))):
        Path(tmp_path / folder).mkdir()
        for seed in seeds:
            part(seed).save(tmp_path / f"{folder}/{seed}.png")
    cracked, mask = own_flaws.crack(part(300), np.random.default_rng(0))
    cracked.save(tmp_path / "line/cracked.png")
    forte_ray.fit(tmp_path / "good", tmp_path / "model", encoders="fast", defects=False)
    forte_ray.audit(tmp_path / "line", tmp_path / "model", tmp_path / "audit", drop="flagged")
    page = visit(tmp_path / "audit/report.html")
    card(page, tmp_path / "line/cracked.png").locator(".open").click()
    heat, box = (page.locator(f"#viewer .{name}").bounding_box() for name in ("heat", "region"))
    rows, columns = (
        slice(
            int((box[at] - heat[at]) / heat[size] * edge),
            int((box[at] + box[size] - heat[at]) / heat[size] * edge),
        )
        for at, size, edge in zip("yx", ("height", "width"), mask.shape, strict=True)
    )
    assert mask[rows, columns].any() and box["width"] * box["height"] < heat["width"] * heat["height"] / 3
    assert "data:image" in page.get_attribute("#viewer .heat", "style") and is_in_view(page, "#facts")
    page.click("#where")
    assert not page.locator("#viewer .heat").count()
