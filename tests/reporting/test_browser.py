"""The page in Chromium, with HTML markup in column names and cells."""

import shutil

import numpy as np
import polars as pl
import pytest

import ranvier as rv
from ranvier.recipe import Plain

SCRIPT, IMAGE, FORMULA = "<script>", '"><img src=x.png onerror=alert(1)>', r"$\frac{$ 価格"
LONG_NAME = "</svg></text>" + "W" * 5000


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=flags)


@pytest.fixture(scope="module")
def report():
    rng = np.random.default_rng(0)
    values = rng.normal(size=200)
    X = pl.DataFrame(
        {SCRIPT: values, FORMULA: rng.choice([IMAGE, "\0"], 200), LONG_NAME: values**2}
    )
    y = pl.Series("</title><script>", np.where(rng.normal(values) > 0, IMAGE, FORMULA))
    model = rv.TabularClassifier(plain=Plain(hidden=(8,), epochs=20, learning_rate=0.02))
    return rv.report(model.fit(X, y), X, y, budget=0, show_rows=True)


def open_page(browser, path, width):
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.on("request", lambda request: events.append(request.url))
    page.goto(path.as_uri())
    assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]
    return page


@pytest.mark.parametrize("width", [1200, 360])
def test_page_escapes_user_text_and_makes_no_requests(browser, report, tmp_path, width):
    report.save(tmp_path / "page.html")
    page = open_page(browser, tmp_path / "page.html", width)
    assert page.locator("script, img").count() == 0
    assert page.title().startswith("</title><script>")
    assert SCRIPT in page.locator("#columns th").all_inner_texts()
    assert {SCRIPT, FORMULA} <= set(page.locator("#importance text").all_text_contents())
    assert IMAGE in page.locator(".worst td").all_inner_texts()
    assert page.evaluate("document.documentElement.scrollWidth") == width
    widths = [svg.bounding_box()["width"] for svg in page.locator("svg").all()]
    assert [width > 250 for width in widths] == [True] * 5 + [False] * 2 + [True] * 3
    assert min(widths) > 125  # Two effect curves share a row.


def test_notebook_repr_uses_iframe(browser, report, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f'<meta charset="utf-8">{report._repr_html_()}', "utf-8")
    page = open_page(browser, notebook, 900)
    assert page.locator("h1").count() == 0
    assert page.frames[1].locator("h1 em").inner_text() == "</title><script>"
