"""The HTML page, in a real browser."""

import re
import shutil

import pytest

from peft_struct.graph import build_graph
from peft_struct.graph.page import to_html

CODE = """def f(items, limit):
    total = 0
    for item in items:
        if item > limit:
            total = item  # é
    shown = total
    total = 1
    return total, shown
"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the playwright package")
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and checks afterwards that it asked for nothing else and raised no error."""
    page = browser.new_page(offline=True)
    path = tmp_path / "graph.html"
    surprises = []
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("console", lambda message: surprises.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request.url))

    def open_page(code, language="python", title="example"):
        path.write_bytes(to_html(build_graph(code, language), title).encode())
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert surprises == []


def token(page, text, line):
    return page.locator(f'#source [data-line="{line}"]', has_text=re.compile(f"^{re.escape(text)}$")).first


def marked(page):
    """The lines of the marked definitions, and of the marked uses."""
    script = "tokens => tokens.map(token => Number(token.dataset.line))"
    return tuple(page.locator(f"#source .{mark}").evaluate_all(script) for mark in ("definition", "use"))


def arrows(page, layer, kind):
    return page.locator(f"#{layer} .{kind}.curves").get_attribute("d").count("M")


def test_pointing_at_a_variable_shows_its_definitions_and_uses(show):
    page = show(CODE)
    token(page, "total", 6).hover()
    assert marked(page) == ([2, 5], [6])
    assert "defined on line 2, line 5 goes into shown (line 6)" in page.inner_text("#details")
    assert arrows(page, "selection", "data_flow") == 2
    token(page, "item", 3).hover()
    assert marked(page) == ([3], [4, 5])
    token(page, "if", 4).hover()
    assert "governs line 5" in page.inner_text("#details")
    page.mouse.move(0, 0)
    assert (marked(page), page.inner_text("#details")) == (([], []), "")


def test_an_arrow_runs_from_the_definition_to_the_use(show):
    page = show(CODE)
    token(page, "limit", 4).hover()
    curve = page.locator("#selection .data_flow.curves").bounding_box()
    start, end = token(page, "limit", 1).bounding_box(), token(page, "limit", 4).bounding_box()
    assert curve["y"] == pytest.approx(start["y"] + start["height"], abs=5)
    assert curve["y"] + curve["height"] == pytest.approx(end["y"], abs=5)
    assert curve["x"] + curve["width"] == pytest.approx(end["x"] + end["width"] / 2, abs=5)


def test_a_click_or_the_keyboard_keeps_a_selection(show):
    page = show(CODE)
    token(page, "total", 7).click()
    page.mouse.move(0, 0)
    assert marked(page) == ([7], [8])
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    assert marked(page) == ([6], [8])
    page.keyboard.press("Escape")
    assert marked(page) == ([], [])


def test_each_kind_of_edge_can_be_switched_on_and_off(show):
    page, edges = show(CODE), build_graph(CODE, "python").edges
    page.get_by_label("Control").check()
    assert [arrows(page, "overview", kind) for kind in ("data_flow", "computed_from", "control")] == [
        len(edges["data_flow"]),
        0,
        len(edges["control"]),
    ]
    page.get_by_label("Data flow").uncheck()
    assert arrows(page, "overview", "data_flow") == 0


def test_code_and_names_stay_text(show):
    markup = "</code></script><i>x</i> &amp; {{ 1 }} <!--"
    code = f'\n// {markup}\r\nlet a = "{markup}";\r\nf(a; \n'
    page = show(code, "javascript", title=markup)
    assert page.text_content("#source") == code.replace("\r\n", "\n")
    assert (page.title(), page.locator("i").count()) == (markup, 0)
    assert page.text_content("#numbers").split() == ["1", "2", "3", "4"]
    assert page.is_visible("#partial")
