"""The report in a real browser."""

import base64
import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from in_process import ABOUT, audit
from PIL import Image
from playwright.sync_api import sync_playwright
from samples import embeddings, encoded, picture
from tasks import joined

from forte_ray import Model, Note
from forte_ray.drift.auditing import Settings
from forte_ray.monitoring.history import History
from forte_ray.report.exhibits import Exhibits, Named
from forte_ray.report.page import render, shown_suspects
from forte_ray.report.thumbnails import Album, Pictures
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
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    context.close()
    assert set(events) == {(tmp_path / "report.html").as_uri()}


def report(model, audited, albums=None, series=None):
    exhibits = Exhibits.gather(audited.batch, audited.findings, model._scorer, model._index)
    series = series or [audited.verdict]
    pictures = Pictures.find(shown_suspects(series[-1], exhibits), albums)
    return render(series, audited.findings, exhibits, pictures)


def album(path, ids, images):
    pq.write_table(pa.table({"id": ids, "image": images}), path, row_group_size=40)
    return Album.of_reference(None, path)


def greys(count):
    return [encoded(Image.new("L", (9, 9), row % 256)) for row in range(count)]


def grey_of(address):
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).getpixel((0, 0))[0]


def test_every_part_shows_and_markup_stays_text(visit, tmp_path):
    trusted_ids, ids = (
        [f"{side}/{MARKUP}{row}" for row in range(size)] for side, size in (("t", 300), ("n", 160))
    )
    model = Model.fit(TRUSTED, ids=trusted_ids)
    columns = {"id": ids, MARKUP: ["north"] * 100 + [MARKUP] * 60, "error": [MARKUP] * 2 + [None] * 158}
    audited = audit(model, BATCH, columns, by=MARKUP)
    history = History(locate(tmp_path / "history"), "model", Settings(tolerance=0.01))
    history.add(audit(model, embeddings(100, 5)).findings, **ABOUT | {"source": MARKUP})
    series = history.add(audited.findings, **ABOUT | {"source": MARKUP, "model": MARKUP})
    albums = (
        album(tmp_path / "n.parquet", ids, greys(160)),
        album(tmp_path / "t.parquet", trusted_ids, greys(300)),
    )
    page = visit(report(model, audited, albums, series))

    assert page.inner_text("#verdict") == series[-1].verdict
    assert page.title().startswith("Drift: ")
    assert page.locator("script, [onerror]").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth == 9)")
    assert "clean" not in page.text_content("body").lower()

    # Each picture's grey is its row number, so the right images are seen to stand side by side.
    top = 2 + int(np.argmax(audited.scores["score"][2:]))
    unit = TRUSTED["a"] / np.linalg.norm(TRUSTED["a"], axis=1, keepdims=True)
    nearest = np.argsort(-unit @ BATCH["a"][top])[:3]
    shown = page.locator("#distance li").first.locator("img").all()
    assert [image.get_attribute("alt") for image in shown] == [
        ids[top],
        *(trusted_ids[row] for row in nearest),
    ]
    assert [grey_of(image.get_attribute("src")) for image in shown] == pytest.approx(
        [top, *nearest % 256], abs=1
    )

    assert page.locator("#groups td").first.inner_text() == MARKUP
    assert page.locator("#failures td").all_inner_texts()[:2] == [MARKUP, "2"]
    assert page.locator("#map .reference circle").count() == 300
    assert page.locator("#map circle").count() == 300 + 158
    assert page.locator("#scores polygon, #scores polyline").count() == 2
    quiet, alarm = (mark.bounding_box() for mark in page.locator("#history circle").all())
    assert quiet["x"] < alarm["x"]
    assert quiet["y"] > alarm["y"]
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") == width
    page.set_viewport_size({"width": 1280, "height": 720})
    assert page.locator("img").first.bounding_box()["y"] < 400


def test_without_thumbnails_no_pixel_is_in_the_file(visit):
    model = Model.fit(TRUSTED)
    content = report(model, audit(model, embeddings(100, 3)))
    page = visit(content)
    assert b"base64" not in content
    assert page.inner_text(".state") == "NO ALARM"
    assert "Thumbnails are turned off" in page.inner_text("#distance")
    assert page.locator("#learned, #history, #groups, #failures").count() == 0


@pytest.mark.parametrize(("errors", "says"), [([None], "too few"), (["lost"], "says nothing")])
def test_a_batch_of_one_row(visit, errors, says):
    model = Model.fit(embeddings(18), detector="gmm")
    page = visit(report(model, audit(model, embeddings(1, 3), {"error": pa.array(errors, pa.string())})))
    assert says in page.inner_text("#verdict")
    assert "nan" not in page.content().lower()


def test_the_largest_report_is_under_ten_megabytes(tmp_path):
    random, long = np.random.default_rng(0), '"' * 5000  # five times as long once it is escaped
    noise = encoded(Image.fromarray(random.integers(0, 2, (160, 160, 3), np.uint8) * 255))
    trusted_ids, ids = ([f"{side}{row}{long}" for row in range(600)] for side in "tn")
    model = Model.fit(embeddings(600), ids=trusted_ids)
    errors = [f"e{row // 3}{long}" for row in range(150)] + [None] * 450
    batch = joined(embeddings(500, 1), embeddings(100, 2, novel=True))
    audited = audit(model, batch, {"id": ids, "site": ids, "error": errors}, by="site")
    history = History(locate(tmp_path / "history"), "model", Settings())
    series = 5000 * history.add(audited.findings, **ABOUT | {"source": long})
    albums = (
        album(tmp_path / "n.pq", ids, [noise] * 600),
        album(tmp_path / "t.pq", trusted_ids, [noise] * 600),
    )
    content = report(model, audited, albums, series)
    assert content.count(b"<img ") == 192
    assert len(content) < 10_000_000


def test_thumbnails_follow_ids_and_never_guess(tmp_path):
    found = album(tmp_path / "images.parquet", ["a", "twin", "twin", "b", "broken"], [*greys(4), b"<html>"])
    wanted = [
        Named(0, "a"),
        Named(2, "twin"),
        Named(9, "b"),
        Named(0, "twin"),
        Named(4, "broken"),
        Named(1, "gone"),
    ]
    with pytest.warns(Note, match="Some images of the reference can't be found"):
        addresses, _ = found.find(wanted)
    assert {image: grey_of(address) for image, address in addresses.items()} == dict(
        zip(wanted, [0, 2, 3], strict=False)
    )

    with pytest.warns(Note, match="There are no files at .*--reference-images"):
        assert (
            Album.of_reference({"source": str(tmp_path / "moved"), "image_column": None}, None).find(wanted)[
                0
            ]
            == {}
        )


def test_a_thumbnail_is_small_and_carries_no_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "Patient Name"
    picture(0, size=(3000, 9)).save(tmp_path / "a.jpg", exif=exif, comment="Patient Name")
    (address,) = Album.of_reference(None, tmp_path).find([Named(5, str(tmp_path / "a.jpg"))])[0].values()
    data = base64.b64decode(address.partition(",")[2])
    assert b"Patient" not in data
    assert Image.open(io.BytesIO(data)).size == (160, 1)
