"""Each guide's commands, in order, as a reader would type them."""

import csv
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import own_flaws
from helpers.exports import tree
from helpers.pages import data_of
from helpers.samples import part, picture, write_pictures
from helpers.scans import phantom, save_nifti

import forte_ray
from forte_ray.cli import main

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def accept_the_dropped():
    (run,) = (file.parent for file in Path().rglob("audit.json"))
    units = data_of(run / "report.html")["units"]
    return run, [{"id": unit["id"], "choice": "accept"} for unit in units if "dropped" in unit["tags"]]


def follow(guide, before=lambda words: None, choose=accept_the_dropped, encoders="numpy:net"):
    """The exit statuses. Where a reader would choose in a report, ``choose`` gives the lines of the download."""
    statuses = []
    for line in re.findall(r"^forte-ray (.*)", (ROOT / f"docs/guides/{guide}.md").read_text(), re.MULTILINE):
        words = shlex.split(line.replace("--encoders fast", f"--encoders {encoders}"))
        if "choices.csv" in words and not Path("choices.csv").exists():
            run, choices = choose()
            blank = {"corrected_label": "", "forte_run": run.absolute()}
            pd.DataFrame([blank | choice for choice in choices]).to_csv("choices.csv", index=False)
        before(words)
        statuses.append(main([*words, "--no-progress"]))
    return statuses


def ids_in(name):
    with open(name, newline="") as lines:
        return {row["id"] for row in csv.DictReader(lines)}


def test_clean_a_crawl(capsys):
    write_pictures(Path("sample"), range(150))
    write_pictures(Path("crawl/a"), range(200, 260))
    write_pictures(Path("crawl/b"), range(900, 930), novel=True)

    def accept_the_new_and_reject_one():
        run, lines = accept_the_dropped()
        lines = [line for line in lines if "crawl/b/" in line["id"]]
        return run, [*lines, {"id": Path("crawl/a/plain-200.png").absolute(), "choice": "reject"}]

    assert follow("clean-a-crawl", choose=accept_the_new_and_reject_one) == [0] * 6
    assert ids_in("dropped.csv") >= {str(file.absolute()) for file in Path("crawl/b").iterdir()}
    assert len(list(Path("clean/b").iterdir())) == 30 and not Path("clean/a/plain-200.png").exists()
    assert re.findall(r"Status +(\w+)", capsys.readouterr().out) == ["drift", "no_alarm"]
    assert Path("model/report.html").exists()


def test_clean_a_labelled_set():
    for split, start in (("train", 0), ("test", 500)):
        write_pictures(Path(f"photos/{split}/red"), range(start, start + 40))
        write_pictures(Path(f"photos/{split}/blue"), range(start + 100, start + 140), novel=True)
    write_pictures(Path("photos/train/red"), [900], novel=True)
    picture(500).resize((40, 33)).save("photos/train/red/leak.png")

    def take_the_suggestions():
        units = [unit for unit in data_of(Path("inspected/report.html"))["units"] if "labels" in unit["tags"]]
        lines = [{"id": unit["id"], "corrected_label": unit["suggested"]} for unit in units]
        return Path("inspected"), [line | {"choice": "", "label_column": "folder"} for line in lines]

    assert follow("clean-a-labelled-set", choose=take_the_suggestions) == [0] * 2
    before, after = set(tree("photos/train")), set(tree("clean-train"))
    assert (before - after, after - before) == ({"red/leak.png", "red/novel-900.png"}, {"blue/novel-900.png"})


def test_check_parts():
    for folder, seeds in (("good", range(100)), ("line", range(200, 230))):
        Path(folder).mkdir()
        for seed in seeds:
            part(seed).save(f"{folder}/{seed}.png")
    cracked, mask = own_flaws.crack(part(300), np.random.default_rng(0))
    cracked.save("line/cracked.png")
    assert follow("check-parts", encoders="fast") == [0] * 3
    assert str(Path("line/cracked.png").absolute()) in ids_in("faulty.csv") and len(ids_in("faulty.csv")) < 8

    (program,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/guides/check-parts.md").read_text(), re.DOTALL
    )
    exec(program, names := {})
    row, column = np.unravel_index(names["heat"].argmax(), mask.shape)
    assert mask[max(row - 20, 0) : row + 20, max(column - 20, 0) : column + 20].any()
    assert names["worst"]["reason"] == "detail" and Path("heat.png").exists()


def test_check_scans():
    for patient in range(20):
        save_nifti(Path(f"trusted-scans/sub-{patient}/t1.nii.gz"), phantom(patient))
    for patient in range(50, 54):
        stripes = 2000 * (np.arange(20)[:, None] % 2) * (patient == 53)
        scan = save_nifti(Path(f"new-scans/sub-{patient}/t1.nii.gz"), np.uint16(phantom(patient) + stripes))
        scan.with_name("t1.json").write_text("{}")
    assert follow("check-scans") == [0] * 5
    repeated = {Path(name).parent.name for name in ids_in("repeat.csv")}
    passed = {file.parent.name for file in Path("passed").rglob("t1.json")}
    assert (
        "sub-53" in repeated
        and passed
        and sorted([*repeated, *passed]) == [f"sub-{n}" for n in range(50, 54)]
    )
    for name in passed:
        assert (
            Path(f"passed/{name}/t1.nii.gz").read_bytes() == Path(f"new-scans/{name}/t1.nii.gz").read_bytes()
        )


@pytest.mark.may_warn("accepted_images")
def test_watch_a_stream():
    def save(folder, seeds, novel=False, size=(120, 100)):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            picture(seed, novel=novel).resize(size).save(f"{folder}/{seed}.png")

    save("trusted", range(150))
    save("weeks/1", range(200, 260))
    save("weeks/2", [*range(260, 320), *range(200, 220)])
    save("weeks/2", range(700, 705), size=(60, 50))
    save("weeks/3", range(320, 380))
    save("weeks/3", range(900, 930), novel=True)
    save("weeks/4", [*range(380, 440), *range(250, 270), *range(320, 330)])
    shutil.copy("weeks/1/255.png", "bad.jpg")
    weeks = iter(sorted(Path("weeks").iterdir()))

    def arrive(words):
        if words[0] == "monitor":
            week = next(weeks)
            shutil.copytree(week, Path("incoming", week.name))

    def accept_the_new():
        (run,) = Path("history/reports").glob("000003-*")
        return run, [{"id": file.absolute(), "choice": "accept"} for file in Path("incoming/3").glob("9*")]

    assert follow("watch-a-stream", arrive, accept_the_new) == [0, 0, 0, 3, 0, 0, 0, 0]
    clean = Counter(int(file.stem) for file in Path("clean").rglob("*.png"))
    unwanted = {int(Path(name).stem) for name in ids_in("unwanted.csv")}
    wanted = {*range(200, 440), *range(900, 930)} - unwanted
    assert 255 in unwanted and set(clean.values()) == {1}
    assert set(clean) <= wanted and len(clean) > 0.9 * len(wanted)
    assert '"model_changed": true' in Path("history/audits/000004.json").read_text()
    forte_ray.similar("history", "incoming/1/230.png", "more.csv", count=1)
    with pytest.raises(forte_ray.InputError, match="an export is never changed"):
        forte_ray.export("history", "clean", minus="more.csv")


def test_links_in_the_docs_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)}

    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, name, anchor)
