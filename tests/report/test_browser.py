import shutil

import pytest
from playwright.sync_api import sync_playwright

from osdsc.report.page import write_report
from tests.report import samples

pytestmark = pytest.mark.browser

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*OFFLINE, "--disable-gpu"])


@pytest.fixture
def page(browser):
    # The page's own policy would hide a request that it tried to make.
    with browser.new_context(offline=True, bypass_csp=True) as context:
        yield context.new_page()


def show(page, folder, entries):
    write_report(folder / "report.html", samples.MARKUP, entries)
    page.goto((folder / "report.html").as_uri())


@pytest.mark.parametrize("entries", [samples.markup_everywhere, samples.large_grid, samples.thousand_clusters])
def test_the_page_asks_for_nothing_and_fits_the_screen(page, tmp_path, entries):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    show(page, tmp_path, entries())
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    for width in 320, 390, 768, 1366:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert requests == [page.url]


def test_users_text_stays_text(page, tmp_path):
    show(page, tmp_path, samples.markup_everywhere())
    assert page.locator("img").count() == 0
    assert page.title().startswith(samples.MARKUP)
    for place in ".badge[title*=img]", "svg title:has-text('class')", ".class", "code", ".traits span", "aside li":
        assert samples.MARKUP in page.locator(place).first.text_content()


def test_the_map_switches_to_known_classes(page, tmp_path):
    points, labels = samples.blobs(2, 20, 3)
    show(page, tmp_path, [samples.clustered(points, labels, labels + 7)])
    assert page.locator(".badge:visible").all_text_contents() == ["0", "1"]
    page.get_by_label("Known classes").check()
    assert page.locator(".badge:visible").all_text_contents() == ["7", "8"]
