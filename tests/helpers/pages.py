"""Read and work a report in a browser, as its reviewer does."""

import base64
import io
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from forte_ray.report.thumbnail_source import ThumbnailSource
from helpers.samples import encoded

_AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"


def data_of(report):
    """What the script of a report's file is given."""
    return json.loads(re.search('<script id="data"[^>]*>([^<]*)', report.read_text())[1])


def greys(count):
    """Pictures whose grey is their row number, so that a test sees which one is shown."""
    return [encoded(Image.new("L", (9, 9), row % 256)) for row in range(count)]


def grey_of(address):
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("L").getpixel((0, 0))


def thumbnail_source(path, ids, images):
    pq.write_table(pa.table({"id": ids, "image": images}), path, row_group_size=40)
    return ThumbnailSource.of_reference([], path)


def listed_ids(page):
    while page.is_visible("#more"):
        page.dispatch_event("#more", "click")
    return page.eval_on_selector_all("#units > li", "cards => cards.map(card => card.dataset.id)")


def card(page, name):
    return page.locator("#units > li").nth(listed_ids(page).index(str(name)))


def open_list(page, tag):
    page.click(f"#counts [data-list={tag}]")


def tile(page, tag):
    return int(page.get_attribute(f"#counts [data-list={tag}]", "data-count"))


def is_in_view(page, selector):
    """Whether all of an element is in the window, and nothing lies over its last corner."""
    return page.locator(selector).first.evaluate("""element => {
        const box = element.getBoundingClientRect();
        const corner = document.elementFromPoint(box.right - 4, box.bottom - 4);
        return box.top >= 0 && Boolean(corner) && (element.contains(corner) || corner.contains(element));
    }""")


def focused(page):
    """The id of the card that has the focus, or else of the element."""
    return page.evaluate(
        "document.activeElement.closest('#units > li')?.dataset.id ?? document.activeElement.id"
    )


def downloaded(page, folder):
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(file := folder / download.value.suggested_filename)
    return file


def checked_counts(page):
    """Check that each count on the page opens a list of that length. Return those of the first screen."""
    for count in page.locator(":is(.top, #more-changes, #tables) .count").all():
        count.dispatch_event("click")
        assert len(listed_ids(page)) == int(count.locator("b").inner_text().replace(",", ""))
    open_list(page, tag := page.locator("#counts .count").first.get_attribute("data-list"))
    for count in page.locator(".reasons .count").all():
        size = int(count.get_attribute("data-count"))
        count.click()
        assert len(listed_ids(page)) == size
        open_list(page, tag)
    tiles = page.locator("#counts .count").all()
    return {tile.get_attribute("data-list"): int(tile.locator("b").inner_text()) for tile in tiles}


def assert_usable(page):
    """The page is no wider than the window, and axe-core finds no fault in it or in its larger view."""
    if not _AXE.exists():
        pytest.skip("needs `npm ci`")
    page.evaluate(_AXE.read_text())
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    for act in (lambda: None, *(card.click for card in page.locator("#units .open").all()[:1])):
        act()
        violations = page.evaluate("axe.run().then(result => result.violations)")
        assert [(one["id"], one["nodes"][0]["html"][:200]) for one in violations] == []
    page.keyboard.press("Escape")
