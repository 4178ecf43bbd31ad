"""A review in a real browser, and then the commands that the page gives, on real Ray."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.exports import tree
from helpers.pages import assert_usable, card, checked_counts, downloaded, listed_ids, open_list, tile
from helpers.samples import picture, write_pictures
from helpers.scans import phantom, save_nifti
from scipy.spatial.distance import cdist

import forte_ray
from forte_ray import Model
from forte_ray.cli import main

pytestmark = pytest.mark.slow

NAMES = ["a, b.png", 'say "no" it\'s.png', "猫 ёж.png", "=1+1.png"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def apply(page, *commands):
    """Download the choices, and run these of the page's commands as they stand."""
    downloaded(page, Path.cwd())
    for command in commands:
        assert main([*shlex.split(page.inner_text(f"[data-command={command}]"))[1:], "--no-progress"]) == 0


def trusted_by(model):
    return {name for file in Path(model).glob("*/*/ids.json") for name in json.loads(file.read_text())}


def rejected_by(model, run):
    """The ids of those of a run's rows whose embeddings the model holds as rejected ones."""
    rows = pd.read_parquet(run / "embeddings").dropna(subset="embedding_net")
    vectors = np.stack(rows.embedding_net)
    rejected = Model.load(model)._fitted.examples.rejected[:, : vectors.shape[1]]
    return set(rows.id.iloc[cdist(rejected, vectors, "cosine").argmin(axis=1)])


def exported(suffix):
    return {name for name in tree("clean") if name.endswith(suffix)}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    work = tmp_path_factory.mktemp("the photos'")
    write_pictures(write_pictures(work / "trusted", range(150)), [900], novel=True)
    write_pictures(write_pictures(work / "new", range(200, 260)), range(400, 420), novel=True)
    for seed, name in enumerate(NAMES):
        picture(500 + seed, novel=True).save(work / "new" / name)
    (work / "new/broken.png").write_text("<html>")
    (work / "new/z-copy.png").write_bytes((work / "new/plain-200.png").read_bytes())
    forte_ray.fit(work / "trusted", work / "model", encoders="numpy:net")
    forte_ray.audit(work / "new", work / "model", work / "audit")
    return work


@pytest.mark.may_warn("accepted_images")
def test_an_audits_choices_go_through_export_and_fit(visit, photos):
    page, new = visit(photos / "audit/report.html"), photos / "new"
    scores = pd.read_parquet(photos / "audit/scores")
    verdict = json.loads((photos / "audit/audit.json").read_text())
    assert checked_counts(page) == {
        **{name: verdict[name] for name in ("flagged", "failed", "copies")},
        "kept": scores.keep.sum(),
        "dropped": (~scores.keep).sum(),
    }
    open_list(page, "dropped")
    for name in NAMES:
        card(page, new / name).locator(".accept").click()
    card(page, new / "novel-400.png").locator(".reject").click()
    open_list(page, "kept")
    card(page, bad := str(new / "plain-210.png")).locator(".reject").click()
    assert_usable(page)
    apply(page, "export", "fit")

    expected = {Path(name).name for name in scores.id[scores.keep] if name != bad} | {*NAMES}
    assert exported(".png") == expected and tile(page, "kept") == len(expected)
    assert trusted_by("new-model") - trusted_by(photos / "model") == {str(new / name) for name in NAMES}
    assert rejected_by("new-model", photos / "audit") == {str(new / "novel-400.png"), bad}


def test_the_junk_that_a_fits_report_shows_is_left_out(visit, photos):
    page, junk = visit(photos / "model/report.html"), str(photos / "trusted/novel-900.png")
    assert checked_counts(page) == {"oddest": len(Model.load(photos / "model").oddest)}
    card(page, junk).locator(".reject").click()
    assert_usable(page)
    apply(page, "fit")
    assert trusted_by(photos / "model") ^ trusted_by("new-model") == {junk}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Reddish and bluish pictures in their folders. One is in the wrong one, and one has a larger copy."""
    work = tmp_path_factory.mktemp("labelled")
    write_pictures(write_pictures(work / "set/red", range(60)), [70], novel=True)
    write_pictures(work / "set/blue", range(100, 160), novel=True)
    picture(0, size=(96, 80)).save(work / "set/red/large.png")
    forte_ray.inspect(work / "set", work / "run", encoders="numpy:net", label_column="folder")
    return work


def test_labels_are_corrected_and_copies_swapped_in_the_export(visit, labelled):
    page, red = visit(labelled / "run/report.html"), labelled / "set/red"
    assert listed_ids(page) == [str(red / "novel-070.png")]
    page.click("#units .open")
    classes = [
        [image.get_attribute("alt")[:3] for image in part.locator("img").all()]
        for part in page.locator(".class").all()
    ]
    assert classes == [["red"] * 3, ["blu"] * 3]
    page.keyboard.press("l")
    page.keyboard.press("Escape")
    assert_usable(page)
    counts = checked_counts(page)
    assert (counts["labels"], counts["copies"], counts["kept"]) == (1, 1, 121)

    open_list(page, "copies")
    page.click("#units .open")
    captions = page.locator("#viewer figcaption").all_inner_texts()
    assert captions[0].startswith("Not kept") and "48 × 40 pixels" in captions[0]
    assert captions[1].startswith("Kept") and f"{(red / 'large.png').stat().st_size:,} bytes" in captions[1]
    page.keyboard.press("s")
    page.keyboard.press("Escape")
    open_list(page, "kept")
    card(page, red / "plain-002.png").locator(".reject").click()
    card(page, red / "plain-001.png").locator(".open").press("l")
    page.keyboard.type("=pink, 粉\n")
    assert "No class is called =pink, 粉" in page.inner_text("#viewer [role=alert]")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    apply(page, "export", "fit")

    source = set(tree(labelled / "set"))
    assert source - exported(".png") == {
        f"red/{name}.png" for name in ("novel-070", "plain-001", "plain-002", "large")
    }
    assert exported(".png") - source == {"blue/novel-070.png", "=pink, 粉/plain-001.png"}
    assert {str(labelled / "set" / name) for name in source} - trusted_by("new-model") <= {
        str(red / name) for name in ("plain-002.png", "plain-000.png", "large.png")
    }
    assert str(red / "plain-002.png") not in trusted_by("new-model")


def test_a_label_is_replaced_by_typing_and_escape_cancels(visit, labelled):
    page = visit(labelled / "run/report.html")
    open_list(page, "kept")
    card(page, labelled / "set/red/plain-001.png").locator(".open").press("l")
    page.keyboard.type("blu\n")
    page.keyboard.press("Escape")
    assert page.is_visible("#viewer") and page.inner_text("#tally") == "No choices yet"
    page.keyboard.press("l")
    page.keyboard.type("blue\n")
    assert (
        page.input_value("#viewer .relabel input") == "blue" and page.inner_text("#tally") == "1 relabelled"
    )


@pytest.mark.parametrize("keys", ["saa", "sr", "ss", "su"])
def test_undoing_a_swap_brings_the_first_file_back(visit, labelled, keys):
    page = visit(labelled / "run/report.html")
    open_list(page, "copies")
    page.click("#units .open")
    page.keyboard.type(keys)
    assert [caption[:3] for caption in page.locator("#viewer figcaption").all_inner_texts()] == ["Not", "Kep"]
    assert page.inner_text("#tally") == ("1 rejected" if keys == "sr" else "No choices yet")


def test_a_corrected_label_belongs_to_the_picture(visit, labelled):
    page = visit(labelled / "run/report.html")
    open_list(page, "kept")
    card(page, labelled / "set/red/large.png").locator(".open").press("l")
    page.keyboard.type("blue\n")
    page.keyboard.press("Escape")
    open_list(page, "copies")
    page.click("#units .swap")
    apply(page, "export")
    assert exported(".png") - set(tree(labelled / "set")) == {"blue/plain-000.png"}
    assert not exported("large.png")


def test_choosing_for_a_whole_list_takes_suggestions_and_no_copies(visit, tmp_path):
    write_pictures(write_pictures(tmp_path / "set/red", range(60)), [70, 71], novel=True)
    write_pictures(tmp_path / "set/blue", range(100, 160), novel=True)
    picture(0, size=(96, 80)).save(tmp_path / "set/red/large.png")
    forte_ray.inspect("set", "run", encoders="numpy:net", label_column="folder", oddest=0.05)
    page = visit(tmp_path / "run/report.html")
    page.click("#relabel-all")
    open_list(page, "dropped")
    page.click("#accept-all")
    apply(page, "export")
    assert set(tree("set")) ^ exported(".png") == {
        "red/plain-000.png",
        *(f"{folder}/novel-07{number}.png" for folder in ("red", "blue") for number in (0, 1)),
    }


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    work = tmp_path_factory.mktemp("scans")
    for seed in range(60):
        save_nifti(work / f"trusted/{seed}.nii", phantom(seed))
    for seed in range(100, 112):
        save_nifti(work / f"new/{seed}.nii", phantom(seed))
    for seed, name in enumerate(NAMES):
        save_nifti(
            work / "new" / name.replace(".png", ".nii"), np.random.default_rng(seed).random((24, 20, 6))
        )
    with pytest.warns(forte_ray.Note):
        forte_ray.fit(work / "trusted", work / "model", encoders="numpy:net")
        forte_ray.audit(work / "new", work / "model", work / "audit")
    return work


@pytest.mark.may_warn("accepted_images", "fit_on_more")
def test_for_scans_every_list_and_choice_is_of_whole_scans(visit, scans):
    page = visit(scans / "audit/report.html")
    volumes = pd.read_parquet(scans / "audit/scores/_volumes.parquet")
    flagged = json.loads((scans / "audit/audit.json").read_text())["scans"]["flagged"]
    assert checked_counts(page) == {"kept": volumes.keep.sum(), "dropped": flagged, "flagged": flagged}
    open_list(page, "dropped")
    assert set(listed_ids(page)) == set(volumes.volume[~volumes.keep])
    *good, bad = (str(scans / "new" / name.replace(".png", ".nii")) for name in NAMES[::-1])

    card(page, bad).locator(".open").click()
    worst = volumes.set_index("volume").most_atypical[bad].rpartition("=")[2]
    assert f"Slice {worst}, which is its oddest" in page.inner_text("#viewer")
    seen = set()
    for key in ["ArrowDown"] * 6 + ["ArrowUp"] * 6:
        page.keyboard.press(key)
        seen.add(tuple(image.get_attribute("src") for image in page.locator("#viewer img").all()))
    assert len({own for own, _ in seen}) == 6 and len({trusted for _, trusted in seen}) > 1
    page.click("#viewer [type=range]")
    page.keyboard.press("r")
    page.keyboard.press("Escape")
    assert card(page, bad).locator(".reject").get_attribute("aria-pressed") == "true"
    for name in good:
        card(page, name).locator(".accept").click()
    assert_usable(page)
    assert page.inner_text("#list-heading").startswith("To repeat")
    apply(page, "export", "fit", "repeat")

    assert (
        set(pd.read_csv("repeat.csv").id)
        == set(listed_ids(page))
        == set(volumes.volume[~volumes.keep]) - set(good)
    )
    assert exported(".nii") == {Path(name).name for name in (*volumes.volume[volumes.keep], *good)}
    trusted, rejected = (
        {name.partition("#")[0] for name in ids}
        for ids in (trusted_by("new-model"), rejected_by("new-model", scans / "audit"))
    )
    assert {name for name in trusted if "/new/" in name} == set(good) and rejected == {bad}
