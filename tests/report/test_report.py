"""The report in a real browser."""

import base64
import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.in_process import ABOUT, audit, inspected, numbered
from helpers.samples import PARTS, embeddings, encoded, picture, with_appearance
from helpers.tasks import joined
from PIL import Image
from playwright.sync_api import sync_playwright

from forte_ray import Model, Note
from forte_ray.auditing import shortlist
from forte_ray.detection.space import Space
from forte_ray.executor import LocalExecutor
from forte_ray.monitoring.history import History
from forte_ray.options.shared import AuditSettings
from forte_ray.report.notebook import report_in_frame
from forte_ray.report.page import audit_page, inspection_page
from forte_ray.report.rows import Named, ReportRows
from forte_ray.report.thumbnail_source import ThumbnailSource
from forte_ray.sources.id_lists import IdList
from forte_ray.storage.addresses import locate

MARKUP = """"'><img src=x onerror="document.title='run'"><script>document.title='run'</script>{{7*7}}&amp;"""
TRUSTED = embeddings(300)
BATCH = joined(embeddings(120, 1), embeddings(40, 2, novel=True))


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report with no network, and fails if it asks for anything or complains."""
    context, events = browser.new_context(offline=True), []

    def open_page(content):
        (tmp_path / "report.html").write_bytes(content)
        page = context.new_page()
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", "blob:")) or events.append(request.url),
        )
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.message))
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    context.close()
    assert set(events) == {(tmp_path / "report.html").as_uri()}


def report(model, audited, thumbnail_sources=None, series=None):
    found = audited.findings
    report_rows = ReportRows.gather(
        found.shortlist, found.labels, found.groups, audited.executor, model._scorer.space, model._index
    )
    return audit_page(series or [audited.verdict], found, report_rows, thumbnail_sources, "/runs/1")


def thumbnail_source(path, ids, images):
    pq.write_table(pa.table({"id": ids, "image": images}), path, row_group_size=40)
    return ThumbnailSource.of_reference([], path)


def greys(count):
    return [encoded(Image.new("L", (9, 9), row % 256)) for row in range(count)]


def grey_of(address):
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).getpixel((0, 0))[0]


def shown_ids(page):
    return page.eval_on_selector_all("#rows button", "buttons => buttons.map(button => button.title)")


def downloaded(page, folder):
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(folder / "picks.csv")
    return IdList.read(locate(folder / "picks.csv"))


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A report with every part, in which all that a user can name is markup."""
    work = tmp_path_factory.mktemp("full")
    trusted_ids, ids = (
        [f"={side}/{MARKUP}{row}" for row in range(size)] for side, size in (("t", 300), ("n", 160))
    )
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
    return (
        report(model, audited, thumbnail_sources, series),
        series[-1],
        audited.scores.to_pandas(),
        trusted_ids,
    )


def test_the_first_screen_and_every_count_agree_and_markup_stays_text(visit, full):
    content, verdict, scores, _ = full
    page = visit(content)
    assert page.inner_text("#verdict") == verdict.verdict and page.title().startswith("Drift: ")
    assert page.locator("[onerror]").count() == 0 and page.locator("script").count() == 4
    assert page.evaluate("[...document.images].every(image => image.naturalWidth == 9)")
    for part in ("#verdict", "#next", "#groups img"):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] < 720
    suspects = (scores.is_discovery | scores.is_learned_discovery).sum()
    for part in ("#groups .size", "#breakdown .suspects"):
        assert sum(map(int, page.locator(part).all_inner_texts())) == suspects
    assert f"{suspects} suspects" in page.inner_text("header")
    assert page.locator("#breakdown td").first.inner_text() == MARKUP
    assert page.locator("#failures td").all_inner_texts()[:2] == [MARKUP, "2"]
    assert "Permission is hereby granted" in content.decode()

    page.click("#history summary")
    assert page.locator("#history tbody tr").first.inner_text().split()[::4] == [
        "2026-02-03",
        page.locator("#history td").nth(3).inner_text(),
    ]
    chart = "Chart.getChart(document.querySelector('#history canvas'))"
    assert page.evaluate(f"{chart}.scales.x.ticks.map(tick => tick.label)") == ["2026-01-01", "2026-02-03"]
    assert "The model changed" in page.evaluate(f"{chart}.data.datasets.map(set => set.label)")
    for width in (1280, 340):
        page.set_viewport_size({"width": width, "height": 720})
        page.wait_for_function(f"() => document.documentElement.scrollWidth == {width}")


def test_filtering_sorting_and_ticking(visit, full, tmp_path):
    page, scores = visit(full[0]), full[2].sort_values("score", ascending=False)
    while page.is_visible("#more"):
        page.click("#more")
    assert shown_ids(page) == list(scores.id[~scores.keep])
    page.select_option("[name=reason]", "failed")
    assert shown_ids(page) == list(scores.id[scores.reason == "failed"])
    page.click("#groups button")
    assert shown_ids(page) == (group := list(scores.id[scores.suspect_group == 1]))
    page.select_option("[name=sort]", "Least odd first")
    assert shown_ids(page) == group[::-1]
    page.select_option("[name=column]", label=MARKUP)
    page.select_option("[name=value]", label="north")
    assert shown_ids(page) == [name for name in group[::-1] if int(name.rpartition(";")[2]) < 130]

    page.check("[data-group='1']")
    left_out = shown_ids(page)[0]
    page.locator("#rows input").first.uncheck()
    assert page.inner_text("#ticked span") == f"{len(group) - 1} ticked"
    picks = downloaded(page, tmp_path)
    assert (set(picks.ids.to_pylist()), picks.groups, picks.runs) == (
        set(group) - {left_out},
        [],
        ["/runs/1"],
    )
    assert '\n"=' not in (tmp_path / "picks.csv").read_text()


def test_the_larger_view_and_the_map_by_keyboard_and_pointer(visit, full):
    """Each picture's grey is its row number, so the right images are seen to stand side by side."""
    content, _, scores, trusted_ids = full
    page, unit = visit(content), TRUSTED["a"] / np.linalg.norm(TRUSTED["a"], axis=1, keepdims=True)
    page.locator("#rows button").first.focus()
    for key, row in zip(("Enter", "ArrowRight"), scores.score.nlargest(2).index, strict=True):
        page.keyboard.press(key)
        shown, nearest = page.locator("#viewer img").all(), np.argmax(unit @ BATCH["a"][row])
        assert [image.get_attribute("alt") for image in shown] == [scores.id[row], trusted_ids[nearest]]
        assert [grey_of(image.get_attribute("src")) for image in shown] == pytest.approx(
            [row, nearest % 256], abs=2
        )
        assert f"p\n{scores.p_value[row]:.3g}" in page.inner_text("#viewer dl")
    page.keyboard.press("Escape")
    assert not page.is_visible("#viewer")

    page.focus("#map canvas")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#spot .id") == page.evaluate("data.spots.toSorted((a, b) => a.x - b.x)[0].id")
    spot = page.evaluate("""() => {
        const chart = Chart.getChart(document.querySelector('#map canvas')), {x, y} = chart.getDatasetMeta(0).data[0];
        return {x, y, id: chart.data.datasets[0].data[0].id};
    }""")
    page.hover("#map canvas", position={"x": spot["x"], "y": spot["y"]})
    page.locator("#spot .id").get_by_text(spot["id"], exact=True).wait_for()
    assert grey_of(page.get_attribute("#spot img", "src")) == pytest.approx(
        int(spot["id"].rpartition(";")[2]), abs=2
    )


def test_a_group_that_is_too_large_to_list_is_still_ticked_whole(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(shortlist, "MOST_LISTED", 10)
    model = Model.fit(TRUSTED)
    page = visit(report(model, audited := audit(model, BATCH)))
    assert f"lists 10 of the {np.sum(~audited.scores['keep'].to_numpy())}" in page.inner_text("#rest")
    page.check("[data-group='1']")
    assert page.inner_text("#ticked span") == f"{audited.verdict.suspect_groups[0]['size']} ticked"
    assert downloaded(page, tmp_path).groups == [1]


def test_an_inspection_claims_no_error_rate_and_runs_in_a_notebooks_frame(visit, tmp_path):
    rows = pa.concat_tables(
        [with_appearance(150), with_appearance(150)[:3], with_appearance(4, 1, damaged=True)]
    )
    _, found = inspected(rows, PARTS)
    report_rows = ReportRows.gather(
        found.shortlist, found.labels, [], LocalExecutor(numbered(rows)), Space({"a": 12}, True)
    )
    thumbnail_sources = [
        thumbnail_source(tmp_path / "images.parquet", list(map(str, range(157))), greys(157))
    ]
    (tmp_path / "inner.html").write_bytes(
        inspection_page(found, report_rows, thumbnail_sources, "source", "run", None)
    )
    page = visit(report_in_frame(str(tmp_path / "inner.html"), "").encode()).frame_locator("iframe")
    assert "no error rate" in page.locator("header").inner_text()
    page.locator("[data-show][value=copy]").click()
    page.locator("#rows button").first.click()
    greys_shown = [grey_of(image.get_attribute("src")) for image in page.locator("#viewer img").all()]
    assert greys_shown[0] - greys_shown[1] == pytest.approx(150, abs=3)


def test_without_thumbnails_no_pixel_is_in_the_file(visit):
    model = Model.fit(TRUSTED)
    content = report(model, audit(model, embeddings(100, 3)))
    page = visit(content)
    assert b"base64," not in content
    assert page.inner_text(".state") == "NO ALARM"
    assert "Thumbnails are turned off" in page.inner_text("main")
    assert page.locator("#groups, #history, #breakdown, #failures").count() == 0


@pytest.mark.may_warn("alpha_out_of_reach")
@pytest.mark.parametrize(("errors", "says"), [([None], "too few"), (["lost"], "No image could be scored")])
def test_a_batch_of_one_row(visit, errors, says):
    model = Model.fit(embeddings(18), detector="gmm")
    page = visit(report(model, audit(model, embeddings(1, 3), {"error": pa.array(errors, pa.string())})))
    assert says in page.inner_text("#verdict")
    assert "nan" not in page.inner_text("body").lower()


def test_the_largest_report_is_under_ten_megabytes(tmp_path):
    random, long = np.random.default_rng(0), '"' * 5000  # five times as long once it is escaped
    noise = encoded(Image.fromarray(random.integers(0, 2, (224, 224, 3), np.uint8) * 255))
    trusted_ids, ids = ([f"{side}{row}{long}" for row in range(600)] for side in "tn")
    model = Model.fit(embeddings(600), ids=trusted_ids)
    errors = [f"e{row // 3}{long}" for row in range(150)] + [None] * 450
    batch = joined(embeddings(500, 1), embeddings(100, 2, novel=True))
    audited = audit(model, batch, {"id": ids, "site": ids, "error": errors}, by="site")
    history = History(locate(tmp_path / "history"), "model", AuditSettings())
    series = 5000 * history.add(audited.findings, **ABOUT | {"source": long})
    thumbnail_sources = (
        thumbnail_source(tmp_path / "n.pq", ids, [noise] * 600),
        thumbnail_source(tmp_path / "t.pq", trusted_ids, [noise] * 600),
    )
    content = report(model, audited, thumbnail_sources, series)
    assert 9_000_000 < len(content) < 10_000_000


def test_thumbnails_follow_ids_and_never_guess(tmp_path):
    found = thumbnail_source(
        tmp_path / "images.parquet", ["a", "twin", "twin", "b", "broken"], [*greys(4), b"<html>"]
    )
    wanted = [
        Named(0, "a"),
        Named(2, "twin"),
        Named(None, "b"),
        Named(0, "twin"),
        Named(4, "broken"),
        Named(1, "gone"),
    ]
    with pytest.warns(Note, match="Some of the trusted images can't be found"):
        addresses, _ = found.find(dict.fromkeys(wanted, 9))
    assert {image: grey_of(address) for image, address in addresses.items()} == dict(
        zip(wanted, [0, 2, 3], strict=False)
    )

    moved = {"source": [str(tmp_path / "moved")], "image_column": None}
    with pytest.warns(Note, match="There are no files at .*--reference-images"):
        assert (
            ThumbnailSource.of_reference([moved, *found.origins], None).find(dict.fromkeys(wanted, 9))[0]
            == addresses
        )


def test_a_thumbnail_is_small_and_carries_no_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "Patient Name"
    picture(0, size=(3000, 9)).save(tmp_path / "a.jpg", exif=exif, comment="Patient Name")
    (address,) = (
        ThumbnailSource.of_reference([], tmp_path).find({Named(5, str(tmp_path / "a.jpg")): 160})[0].values()
    )
    data = base64.b64decode(address.partition(",")[2])
    assert b"Patient" not in data
    assert Image.open(io.BytesIO(data)).size == (160, 1)
