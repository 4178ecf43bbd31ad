"""The report in a real browser, on rows in memory."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest
from helpers.in_process import ABOUT, audit, inspected, numbered
from helpers.pages import (
    assert_usable,
    card,
    checked_counts,
    downloaded,
    focused,
    grey_of,
    greys,
    is_in_view,
    listed_ids,
    open_list,
    thumbnail_source,
    tile,
)
from helpers.samples import PARTS, embeddings, encoded, with_appearance
from helpers.tasks import joined
from PIL import Image
from scipy.spatial.distance import cdist

from forte_ray import Model
from forte_ray.cleaning import shortlist
from forte_ray.detection.space import Space
from forte_ray.executor import LocalExecutor
from forte_ray.monitoring.history import History
from forte_ray.options.shared import AuditSettings
from forte_ray.report.likeness import likeness_of
from forte_ray.report.notebook import report_in_frame
from forte_ray.report.page import audit_page, audit_units, inspection_page
from forte_ray.report.rendering import render
from forte_ray.report.units import OWN, Labels, image_units
from forte_ray.sources.runs.id_lists import ACCEPT, REJECT, IdList, write_list
from forte_ray.storage.addresses import locate

MARKUP = """"'><img src=x onerror="document.title='run'"><script>document.title='run'</script>{{7*7}}&amp;"""
TRUSTED = embeddings(300)
BATCH = joined(embeddings(120, 1), embeddings(40, 2, novel=True))


def report(model, audited, thumbnail_sources=None, series=None, run="/runs/1"):
    findings = audited.findings
    likeness = likeness_of(findings.shortlist, audited.executor, model._scorer.space, model._index)
    units = audit_units(audited.verdict, findings, Labels())
    page = audit_page(series or [audited.verdict], findings, units, likeness, Labels(), run)
    return render(page, thumbnail_sources)


def chosen(file, choice):
    return set(IdList.read(locate(file), [choice]).ids.to_pylist())


def row_of(name):
    return int(name.rpartition(";")[2])


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A report with every part, in which all that a user can name is markup."""
    work = tmp_path_factory.mktemp("full")
    trusted_ids = [f"=t/{MARKUP}{row}" for row in range(300)]
    ids = [f"=n/{MARKUP}{row}" for row in range(160)]
    model = Model.fit(TRUSTED, ids=trusted_ids)
    columns = {"id": ids, MARKUP: ["north"] * 130 + [MARKUP] * 30, "error": [MARKUP] * 2 + [None] * 158}
    audited = audit(model, BATCH, columns, by=MARKUP)
    settings = AuditSettings(tolerance=0.01)
    (first := History(locate(work / "history"), "first", settings)).claim()
    first.add(audit(model, embeddings(100, 5)).findings, **ABOUT | {"source": MARKUP})
    about = ABOUT | {"source": MARKUP, "model": MARKUP, "created": "2026-02-03T04:05:06+00:00"}
    series = History(first.location, "second", settings, ["first"]).add(audited.findings, **about)
    thumbnail_sources = (
        thumbnail_source(work / "n.parquet", ids, greys(160)),
        thumbnail_source(work / "t.parquet", trusted_ids, greys(300)),
    )
    content = report(model, audited, thumbnail_sources, series)
    return content, series[-1], audited.scores.to_pandas(), trusted_ids


def test_the_first_screen_says_what_happened_and_markup_stays_text(visit, full):
    content, verdict, scores, _ = full
    page = visit(content)
    assert page.inner_text("#status") == "Review this page before you use this batch."
    assert page.inner_text("#verdict").startswith(verdict.verdict.partition(". ")[2])
    assert page.title().startswith("Drift: ") and tile(page, "kept") == scores.keep.sum()
    for part in ("#status", "#verdict", "#counts", "[data-group='1'] p", "[data-group='1'] .strip"):
        assert is_in_view(page, part), part
    assert not {"flagged", "suspects", "telling", "drift"} & set(page.inner_text(".top").lower().split())
    assert page.locator("[onerror]").count() == 0 and page.locator("script").count() == 3
    assert page.evaluate("[...document.images].every(image => image.naturalWidth == 9)")
    assert page.locator("#failures tbody th").inner_text() == MARKUP
    assert "Permission is hereby granted" in content.decode()
    assert_usable(page)


def test_each_count_is_the_length_of_its_list_and_the_verdicts_count(visit, full):
    content, verdict, scores, _ = full
    assert checked_counts(visit(content)) == {
        "kept": scores.keep.sum(),
        "dropped": (~scores.keep).sum(),
        "flagged": verdict.flagged,
        "failed": verdict.failed,
    }


def test_filters_and_the_search_say_what_they_hide(visit, full):
    page, scores = visit(full[0]), full[2].sort_values("score", ascending=False)
    assert listed_ids(page) == list(scores.id[~scores.keep])
    page.select_option("[name=Reason]", label="unreadable")
    assert listed_ids(page) == list(scores.id[scores.reason == "failed"])
    assert page.locator("#units .accept, #accept-all").count() == 0
    page.click("[data-group='1'] .count")
    group = list(scores.id[scores.suspect_group == 1])
    assert listed_ids(page) == group
    page.select_option("[name=Order]", label="Least odd first")
    assert listed_ids(page) == group[::-1]
    page.locator("select", has_text="north").select_option(label="north")
    assert listed_ids(page) == [name for name in group[::-1] if row_of(name) < 130]

    hidden = next(name for name in group if row_of(name) >= 130)
    kept = next(name for name in scores.id[scores.keep] if row_of(name) > 20)
    for name, why in (
        (hidden, "is outside this list"),
        ("nobody", "No such name is in this run"),
        (kept, "is outside this list"),
    ):
        page.fill("[type=search]", f"{name[-7:]} ")
        assert why in page.inner_text("#shown")
    page.click("#shown button")
    assert listed_ids(page) == [kept]
    open_list(page, "dropped")
    page.fill("[type=search]", "amp;1")
    assert listed_ids(page) and "are outside this list" in page.inner_text("#shown")
    page.click("#shown button")
    page.click("#clear-filters")
    assert len(listed_ids(page)) == 160


def test_choices_can_be_undone_survive_a_reload_and_back_and_belong_to_one_run(visit, full, tmp_path):
    page, scores = visit(full[0]), full[2]
    group = set(scores.id[scores.suspect_group == 1])
    card(page, left_out := min(group)).locator(".reject").click()
    page.click("[data-group='1'] .accept")
    open_list(page, "kept")
    card(page, bad := min(set(listed_ids(page)) - group)).locator(".reject").click()
    page.click("#accept-all")
    page.click("#undo")
    page.reload()
    page.goto("about:blank")
    page.go_back()
    assert page.inner_text("#tally") == f"{len(group) - 1} accepted, 2 rejected"
    assert set(listed_ids(page)) == set(scores.id[~scores.keep]) - group | {left_out, bad}
    assert checked_counts(page)["kept"] == scores.keep.sum() + len(group) - 2
    file = downloaded(page, tmp_path)
    assert (chosen(file, ACCEPT), chosen(file, REJECT)) == (group - {left_out}, {left_out, bad})
    assert '\n"=' not in file.read_text()

    page.click("#clear")
    assert (
        page.evaluate("document.activeElement.id") == "clear"
        and page.inner_text("#tally") == "No choices yet"
    )
    page.click("#undo")
    assert visit(full[0]).inner_text("#tally") == page.inner_text("#tally") != "No choices yet"
    assert visit(full[0].replace(b"2026-02-03T04", b"2026-02-04T04")).inner_text("#tally") == "No choices yet"


def test_a_whole_review_by_keyboard(visit, full, tmp_path):
    """Each picture's grey is its row number, so the right images are seen to stand side by side."""
    content, _, scores, trusted_ids = full
    page, unit = visit(content), TRUSTED["a"] / np.linalg.norm(TRUSTED["a"], axis=1, keepdims=True)
    first, second, third = scores.score.nlargest(3).index

    def tab_to(selector):
        for presses in range(1, 40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return presses
        pytest.fail(f"{selector} is out of reach")

    assert tab_to("#download") == 1
    tab_to("[data-list=dropped]")
    page.keyboard.press("Enter")
    tab_to("#units .open")
    for key in ("a", "ArrowRight", "ArrowLeft", "a", "u", "Home", "r"):  # an accepted card leaves this list
        page.keyboard.press(key)
    for key, row in (("Enter", second), ("ArrowRight", third)):
        page.keyboard.press(key)
        nearest = np.argmax(unit @ BATCH["a"][row])
        names = [name.get_attribute("title") for name in page.locator("#viewer .id").all()]
        assert names == [scores.id[row], trusted_ids[nearest]]
        shown = [grey_of(image.get_attribute("src")) for image in page.locator("#viewer img").all()]
        assert shown == pytest.approx([row, nearest % 256], abs=2)
    page.keyboard.press("r")
    page.keyboard.press("Escape")
    assert not page.is_visible("#viewer") and focused(page) == scores.id[third]
    with page.expect_download() as download:
        page.keyboard.press("d")
    download.value.save_as(file := tmp_path / "choices.csv")
    assert (chosen(file, ACCEPT), chosen(file, REJECT)) == ({scores.id[first]}, {*scores.id[[second, third]]})


def test_pictures_open_larger_from_a_group_and_from_the_map(visit, full):
    page = visit(full[0])
    small = page.locator("[data-group] img").first
    small.click()
    large = page.locator("#viewer img").first
    assert large.get_attribute("src") == small.get_attribute("src")
    assert large.bounding_box()["width"] > 2 * small.bounding_box()["width"]
    page.mouse.click(1, 1)
    assert not page.is_visible("#viewer")

    page.wait_for_function("() => Chart.getChart(document.querySelector('#map canvas'))")
    spot = page.evaluate("""() => {
        const chart = Chart.getChart(document.querySelector('#map canvas'));
        const {x, y} = chart.getDatasetMeta(0).data[0];
        return {x, y};
    }""")
    page.hover("#map canvas", position=spot)
    name = page.get_attribute("#spot .id", "title")
    assert grey_of(page.get_attribute("#spot img", "src")) == pytest.approx(row_of(name), abs=2)
    page.click("#map canvas", position=spot)
    assert page.locator("#viewer .id").first.get_attribute("title") == name


def test_a_group_that_is_too_large_to_list_is_still_chosen_whole(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(shortlist, "MOST_LISTED", 10)
    model = Model.fit(TRUSTED)
    page = visit(report(model, audited := audit(model, BATCH)))
    dropped = np.sum(~audited.scores["keep"].to_numpy())
    assert f"a sample: 10 of {dropped}. To list all that are not kept: forte-ray export" in page.inner_text(
        "#shown"
    )
    page.click("[data-group='1'] .accept")
    assert page.inner_text("#tally") == f"{audited.verdict.suspect_groups[0]['size']} accepted"
    assert IdList.read(locate(downloaded(page, tmp_path))).groups == [1]


def test_an_inspection_claims_no_error_rate_and_runs_in_a_notebooks_frame(visit, tmp_path):
    rows = pa.concat_tables(
        [with_appearance(150), with_appearance(150)[:3], with_appearance(4, 1, damaged=True)]
    )
    _, found = inspected(rows, PARTS)
    likeness = likeness_of(found.shortlist, LocalExecutor(numbered(rows)), Space({"a": 12}, True))
    units = image_units(found.shortlist, found.labels, Labels(), OWN)
    pictures = thumbnail_source(tmp_path / "images.parquet", list(map(str, range(157))), greys(157))
    content = render(inspection_page(found, units, likeness, Labels(), "source", "run"), [pictures])
    (tmp_path / "inner.html").write_bytes(content)
    page = visit(report_in_frame(str(tmp_path / "inner.html"), "").encode()).frame_locator("iframe")
    assert "no error rate" in page.locator("header").inner_text()
    assert "a reload loses them" in page.locator("#apply").inner_text()
    page.locator("[data-list=copies]").click()
    page.locator("#units .open").first.click()
    greys_shown = [grey_of(image.get_attribute("src")) for image in page.locator("#viewer img").all()]
    assert greys_shown[0] - greys_shown[1] == pytest.approx(150, abs=3)


def test_a_clean_batch_passes_and_without_thumbnails_no_pixel_is_in_the_file(visit):
    model = Model.fit(TRUSTED)
    content = report(model, audit(model, embeddings(100, 3)))
    page = visit(content)
    assert b"base64," not in content
    assert page.inner_text("#status") == "You can use this batch."
    assert "Thumbnails are turned off" in page.inner_text("main")
    assert page.locator(".changes, #history, #breakdown, #failures").count() == 0


@pytest.mark.may_warn("fit_on_more")
@pytest.mark.parametrize(("errors", "says"), [([None], "too few"), (["lost"], "No image could be scored")])
def test_a_batch_of_one_row(visit, errors, says):
    model = Model.fit(embeddings(18), detector="gmm")
    page = visit(report(model, audit(model, embeddings(1, 3), {"error": pa.array(errors, pa.string())})))
    assert says in page.inner_text("#verdict") and page.inner_text("#status").startswith("Don't")
    assert not {"nan", "undefined", "null"} & {*page.inner_text("body").lower().split()}


def test_the_largest_report_is_under_fifteen_megabytes(tmp_path):
    random, long = np.random.default_rng(0), "<" * 5000  # six times as long once it is escaped
    noise = encoded(Image.fromarray(random.integers(0, 2, (224, 224, 3), np.uint8) * 255))
    trusted_ids, ids = ([f"{side}{row}{long}" for row in range(600)] for side in "tn")
    model = Model.fit(embeddings(600), ids=trusted_ids)
    errors = [f"e{row // 3}{long}" for row in range(150)] + [None] * 450
    batch = joined(embeddings(500, 1), embeddings(100, 2, novel=True))
    audited = audit(model, batch, {"id": ids, "site": ids, "error": errors}, by="site")
    history = History(locate(tmp_path / "history"), "model", AuditSettings())
    series = 730 * history.add(audited.findings, **ABOUT | {"source": long})
    thumbnail_sources = (
        thumbnail_source(tmp_path / "n.pq", ids, [noise] * 600),
        thumbnail_source(tmp_path / "t.pq", trusted_ids, [noise] * 600),
    )
    assert 14_000_000 < len(report(model, audited, thumbnail_sources, series)) < 15_000_000


def test_a_double_click_rejects_one_card_and_the_focus_stays_in_the_list(visit, full):
    page = visit(full[0])
    page.select_option("[name=Choice]", label="Undecided")
    first, second, third, *_ = listed_ids(page)
    card(page, first).locator(".reject").dblclick()
    assert page.inner_text("#tally") == "1 rejected" and focused(page) == second
    page.keyboard.press("a")
    assert focused(page) == third


def test_back_closes_the_viewer_and_then_returns_to_the_list_before(visit, full):
    page = visit(full[0])
    dropped = listed_ids(page)
    open_list(page, "kept")
    kept = listed_ids(page)
    for leave in (page.go_back, lambda: page.keyboard.press("Escape")):
        page.locator("#units .open").first.click()
        page.keyboard.press("ArrowRight")
        assert all(
            is_in_view(page, f"#viewer {part}") for part in ("figure + figure img", "#facts", ".reject")
        )
        own, trusted = (image.bounding_box() for image in page.locator("#viewer img").all())
        assert own["y"] == trusted["y"]
        leave()
        page.wait_for_selector("#viewer", state="hidden")
        assert focused(page) == kept[1]
    page.wait_for_timeout(100)
    page.go_back()
    page.wait_for_selector("#list-heading:has-text('Not kept')")
    assert listed_ids(page) == dropped


def test_every_filter_shows_and_none_outlives_its_tab(visit, full):
    page = visit(full[0])
    before = listed_ids(page)
    page.click("#failures .count")
    assert len(listed_ids(page)) == 2 and listed_ids(visit(full[0])) == before
    page.click(".chip")
    assert page.locator(".chip").count() == 0 and focused(page) == "search"


def test_keys_that_act_anywhere(visit, full):
    page, downloads = visit(full[0]), []
    page.on("download", downloads.append)
    page.keyboard.press("d")
    page.keyboard.press("/")
    assert focused(page) == "search" and page.input_value("#search") == "" and not downloads


def test_the_images_most_like_one_are_those_of_a_brute_force_and_are_chosen_together(visit, full):
    page, scores = visit(full[0]), full[2]
    first = row_of(listed_ids(page)[0])
    page.locator("#units .open").first.click()
    assert "odder than all the trusted images" in page.inner_text("#facts")
    page.click("#like")
    vectors = np.hstack([view / np.linalg.norm(view, axis=1, keepdims=True) for view in BATCH.values()])
    nearest = [
        row for row in np.argsort(cdist(vectors[[first]], vectors, "cosine")[0]) if scores.error.isna()[row]
    ]
    assert list(map(row_of, listed_ids(page))) == nearest[:12] and not page.is_visible("#viewer")
    page.select_option("[name='How many']", label="24")
    page.click("#reject-all")
    assert page.inner_text("#tally") == "24 rejected"


def test_a_list_from_similar_narrows_the_page(visit, full, tmp_path):
    page, names = visit(full[0]), list(full[2].id[[7, 150]])
    with open(tmp_path / "list.csv", "wb") as stream:
        write_list([pa.table({"id": names, "forte_run": ["run"] * 2})], stream)
    page.set_input_files("[type=file]", tmp_path / "list.csv")
    page.wait_for_selector(".chip")
    assert sorted(listed_ids(page)) == sorted(names)


def test_every_kept_image_has_its_nearest_trusted_one_and_a_change_repeats_none(full):
    data = json.loads(re.search(rb'<script id="data"[^>]*>([^<]*)', full[0])[1])
    assert all(unit["beside_images"][0] is not None for unit in data["units"] if "kept" in unit["tags"])
    for change in data["changes"]:
        assert len({figure["picture"] for figure in change["before"]}) == len(change["before"])
