"""Whatever a reviewer does, `export` and `fit` do what the page then says, and no picture is lost unasked."""

import json
import random
import shlex
from pathlib import Path

import pandas as pd
import pytest
from helpers.exports import tree
from helpers.pages import downloaded, listed_ids, tile
from helpers.samples import picture, write_pictures

import forte_ray
from forte_ray.cleaning import shortlist
from forte_ray.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.may_warn("accepted_images", "labels_not_corrected")]

COPIED = (200, 201, 202)


@pytest.fixture
def screen():
    return {"width": 1366, "height": 625}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Two classes, with a novel group, a broken file, a picture that is too small, and pictures in three files."""
    work = tmp_path_factory.mktemp("reviews")
    write_pictures(work / "trusted", range(300))
    write_pictures(work / "new/a", range(1000, 1025))
    write_pictures(write_pictures(work / "new/b", range(1025, 1050)), range(400, 430), novel=True)
    for seed in COPIED:
        for name, size in (("large", (96, 80)), ("small", (48, 40)), ("twin", (48, 40))):
            picture(seed + 2000, size=size).save(work / f"new/a/{name}-{seed}.png")
    picture(3000, size=(20, 16)).save(work / "new/a/tiny.png")
    (work / "new/b/broken.png").write_text("<html>")
    forte_ray.fit(work / "trusted", work / "model", encoders="numpy:net")
    forte_ray.audit(work / "new", work / "model", work / "audit", require="width > 30")
    forte_ray.inspect(work / "new", work / "inspect", encoders="numpy:net", require="width > 30")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortlist, "MOST_LISTED", 20)
        forte_ray.audit(work / "new", work / "model", work / "sampled", require="width > 30")
    return work


def show(page, name):
    page.click("#clear-filters")
    page.locator("[name=Show]").select_option(
        label=page.locator("[name=Show] option", has_text=name).first.inner_text()
    )


def act_at_random(page, draw):
    """Do one thing. Most go to the files of which there are copies, and to the odd ones."""
    kind = draw.choice(["card"] * 10 + ["label", "label", "group", "group", "list", "undo", "undo", "clear"])
    if kind in ("undo", "clear"):
        return page.dispatch_event(f"#{kind if draw.random() < 0.5 else 'undo'}", "click")
    if kind == "group":
        buttons = page.locator("[data-group] :is(.accept, .reject)").all()
        return buttons and draw.choice(buttons).dispatch_event("click")
    show(page, draw.choice(["All", "All", "Not kept"]))
    page.fill("#search", draw.choice(["-200", "-200", "-201", "novel-40", "tiny", "plain-102"]))
    choices = (
        "#list .above button"
        if kind == "list"
        else "#units .open"
        if kind == "label"
        else "#units .actions button"
    )
    if buttons := page.locator(f"{choices}:not(#shown *)").all():
        draw.choice(buttons).dispatch_event("click")
    if page.is_visible("#viewer"):
        if page.is_visible("#viewer .relabel"):
            page.fill("#viewer .relabel input", draw.choice("ab"))
            page.keyboard.press("Enter")
        page.keyboard.press("Escape")
    return None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("run", ["audit", "inspect", "sampled"])
def test_what_the_page_says_is_what_happens(visit, work, tmp_path, monkeypatch, run, seed):
    monkeypatch.chdir(tmp_path)
    page, draw = visit(work / run / "report.html"), random.Random(f"{run} {seed}")
    for step in range(200):
        act_at_random(page, draw)
        if step >= 30 and page.inner_text("#tally") != "No choices yet":
            break
    show(page, "All")
    listed_ids(page)
    cards = page.eval_on_selector_all(
        "#units > li", "cards => cards.map(card => [card.dataset.id, [...card.classList], card.innerText])"
    )
    choices = pd.read_csv(downloaded(page, tmp_path), dtype=str).dropna(subset="id")
    commands = {
        code.get_attribute("data-command"): code.inner_text() for code in page.locator("#apply code").all()
    }
    assert main([*shlex.split(commands["export"])[1:], "--no-progress"]) == 0

    exported = {Path(name).name: Path(name).parent.name for name in tree("clean")}
    assert len(exported) == tile(page, "kept")
    for name, classes, text in cards:
        label = text.partition("now labelled ")[2][:1] or Path(name).parent.name
        assert exported.get(Path(name).name) == (label if "kept" in classes else None), name
    for seed in COPIED:
        is_rejected = any(f"large-{seed}" in name and "reject" in classes for name, classes, _ in cards)
        assert is_rejected or any(name.endswith(f"-{seed}.png") for name in exported)

    accepted, rejected = (set(choices.id[choices.choice == choice]) for choice in ("accept", "reject"))
    if "fit" in commands and (run == "inspect" or accepted or rejected):
        assert main([*shlex.split(commands["fit"])[1:], "--no-progress"]) == 0
        trusted = {
            name for file in Path("new-model").glob("*/*/ids.json") for name in json.loads(file.read_text())
        }
        assert not trusted & {name for name, classes, _ in cards if "reject" in classes}
        assert accepted <= trusted
