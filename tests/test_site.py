"""The site builds without a warning, and every page works offline in Chromium."""

import os
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse
from urllib.request import url2pathname

import pytest
from playwright.sync_api import sync_playwright

from asgm.study.publishing import site

CHAPTERS = sorted((site.ROOT / "notebooks").glob("*.ipynb"))
PAGES = [
    path.relative_to(site.ROOT).with_suffix(".html").as_posix()
    for path in [*sorted((site.ROOT / "book").glob("*.md")), *CHAPTERS]
]
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    return site.build(CHAPTERS, tmp_path_factory.mktemp("site")).parent


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=FLAGS)


@pytest.fixture
def page(browser):
    """A page with no network, which fails its test on an error or an outside request."""
    faults = []
    page = browser.new_page(offline=True)
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda sent: sent.url.startswith("http") and faults.append(sent.url))
    yield page
    page.close()
    assert faults == []


def test_the_site_has_every_page(html):
    assert [name for name in PAGES if not (html / name).is_file()] == []


@pytest.mark.parametrize("name", PAGES)
def test_a_page_shows_its_maths_and_pictures_and_its_links_lead_somewhere(html, page, name):
    page.goto((html / name).as_uri())
    assert page.locator("article h1").count() == 1
    if page.locator("article .math").count():
        page.wait_for_selector("mjx-container", state="attached")
        page.evaluate("MathJax.startup.promise.then(() => null)")
        assert page.locator("article .math:not(:has(mjx-container))").all_inner_texts() == []
        assert page.locator("mjx-merror").all_inner_texts() == []
    broken = "images => images.filter(image => !image.naturalWidth).map(image => image.src)"
    assert page.eval_on_selector_all("article img", broken) == []
    for link in set(page.eval_on_selector_all("a[href]", "links => links.map(a => a.href)")):
        url = urlparse(link)
        if url.scheme == "file":
            target = Path(url2pathname(url.path))
            assert target.is_file(), link
            if url.fragment:
                assert f'id="{unquote(url.fragment)}"' in target.read_text(encoding="utf-8"), link


def test_the_front_page_leads_to_the_introduction(html, page):
    page.goto((html / "index.html").as_uri(), wait_until="commit")
    page.wait_for_url("**/book/intro.html")


def test_search_finds_a_page(html, page):
    page.goto((html / "search.html").as_uri() + "?q=Rashomon")
    page.wait_for_selector("#search-results a[href*='glossary']")
