import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture(params=[(1366, 625), (390, 720)], ids=["laptop", "phone"])
def screen(request):
    return dict(zip(("width", "height"), request.param, strict=True))


@pytest.fixture
def visit(browser, screen, tmp_path):
    """Opens a report's file or its bytes with no network. It fails if the page asks for anything, or complains."""
    context = browser.new_context(offline=True, viewport=screen)
    context.set_default_timeout(15_000)
    events = []

    def on_request(request):
        if not (request.is_navigation_request() or request.url.startswith(("data:", "blob:"))):
            events.append(request.url)

    def open_page(report):
        if isinstance(report, bytes):
            (tmp_path / "report.html").write_bytes(report)
            report = tmp_path / "report.html"
        page = context.new_page()
        page.on("request", on_request)
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.message))
        page.goto(report.as_uri())
        return page

    yield open_page
    context.close()
    assert events == []
