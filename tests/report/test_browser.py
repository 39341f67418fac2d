import shutil
from itertools import combinations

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


@pytest.mark.parametrize(
    "entries", [samples.markup_everywhere, samples.large_grid, samples.thousand_clusters, samples.nested_clusters]
)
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
    for place in (
        ".callout[title*=img]",
        ".examples span",
        ".traits span",
        "svg title:has-text('class')",
        ".class",
        "code",
        "aside li",
    ):
        assert samples.MARKUP in page.locator(place).first.text_content()


def test_the_map_switches_to_known_classes(page, tmp_path):
    points, labels = samples.blobs(2, 20, 3)
    show(page, tmp_path, [samples.clustered(points, labels, labels + 7)])
    assert sorted(map(str.strip, page.locator(".callout:visible b").all_text_contents())) == ["0", "1"]
    page.get_by_label("Known classes").check()
    assert sorted(map(str.strip, page.locator(".callout:visible").all_text_contents())) == ["7", "8"]


@pytest.mark.parametrize("width", [360, 1366])
def test_labels_cover_neither_the_map_nor_each_other(page, tmp_path, width):
    page.set_viewport_size({"width": width, "height": 800})
    show(page, tmp_path, samples.thousand_clusters())
    boxes = [place.bounding_box() for place in page.locator(".map:visible svg, .callout:visible").all()]
    assert len(boxes) == 23
    for one, other in combinations(boxes, 2):
        assert any(
            min(one[at] + one[size], other[at] + other[size]) - max(one[at], other[at]) < 0.5
            for at, size in [("x", "width"), ("y", "height")]
        )


def test_clusters_are_listed_under_their_parents(page, tmp_path):
    show(page, tmp_path, samples.nested_clusters())
    parent = page.locator("section > .listing > .cluster").nth(2)
    assert "group2" in parent.locator("> summary").text_content()
    assert parent.locator(".cluster > summary b").all_text_contents() == list(map(str, range(20, 30)))
