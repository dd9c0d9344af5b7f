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
MODULE = """LIMIT = 3

@cache
def clip(x):
    return min(x, LIMIT)  # at most

class Box:
    def grow(self, by):
        return by + 1
print(LIMIT)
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
    return page.locator(f'#sheet [data-line="{line}"]', has_text=re.compile(f"^{re.escape(text)}$")).first


def marked(page):
    """The lines of the marked definitions, and of the marked uses."""
    script = "tokens => tokens.map(token => Number(token.dataset.line))"
    return tuple(page.locator(f"#sheet .{mark}").evaluate_all(script) for mark in ("definition", "use"))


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


def test_only_the_chosen_variable_has_edges_and_only_of_the_kinds_switched_on(show):
    page = show(CODE)

    def drawn():
        return [arrows(page, layer, kind) for layer, kind in layers]

    layers = [("selection", "data_flow"), ("selection", "computed_from"), ("namesakes", "data_flow")]
    assert drawn() == [0, 0, 0]
    token(page, "total", 6).click()
    assert drawn() == [2, 1, 1]
    page.get_by_label("Data flow").uncheck()
    assert drawn() == [0, 1, 0]


def lines_in_view(page):
    return [int(line) for text in page.locator(".numbers:visible").all_inner_texts() for line in text.split()]


def test_the_list_shows_one_function_at_a_time(show):
    page = show(MODULE)
    assert page.locator("optgroup").evaluate_all("all => all.map(each => each.label)") == ["Functions", "Box"]
    assert lines_in_view(page) == [3, 4, 5]
    page.focus("#views")
    page.keyboard.press("ArrowDown")
    assert lines_in_view(page) == [8, 9]
    for _ in ("grow", "self", "by"):
        page.keyboard.press("Tab")
    assert marked(page) == ([8], [9])
    page.select_option("#views", label="Whole file")
    assert (lines_in_view(page), marked(page)) == (list(range(1, 11)), ([], []))
    page.select_option("#views", label="Outside functions")
    assert lines_in_view(page) == [1, 2, 6, 7, 10]
    page.get_by_role("link", name="grow lines 8").click()
    page.wait_for_selector("[data-function=grow]")
    assert lines_in_view(page) == [8, 9]


def test_a_link_leads_to_a_definition_that_is_out_of_view_and_back(show):
    page = show(MODULE)
    token(page, "LIMIT", 5).click()
    assert arrows(page, "selection", "data_flow") == 0
    assert page.locator("option.linked").all_text_contents() == ["Outside functions"]
    page.get_by_role("link", name="line 1 outside functions").click()
    page.wait_for_selector('.selected[data-line="1"]')
    assert "used on line 5 in clip, line 10" in page.inner_text("#details")
    page.go_back()
    page.wait_for_selector('.selected[data-line="5"]')
    assert lines_in_view(page) == [3, 4, 5]


@pytest.mark.parametrize("code", ["", "a = 1\nprint(a)"])
def test_code_without_functions_is_shown_whole_with_no_list(show, code):
    page = show(code)
    assert (lines_in_view(page), page.is_visible("nav")) == ([1, 2] if code else [], False)


def test_code_and_names_stay_text(show):
    markup = "</code></script><i>x</i> &amp; {{ 1 }} <!--"
    code = f'\n// {markup}\r\nlet a = "{markup}";\r\no = {{"{markup}"() {{}}}}\r\nf(a; \n'
    page = show(code, "javascript", title=markup)
    assert "".join(page.locator("section code").all_text_contents()) == code.replace("\r\n", "\n")
    assert page.locator("optgroup option").all_text_contents() == [f'"{markup}" · 4']
    assert (page.title(), page.locator("i").count()) == (markup, 0)
    assert " ".join(page.locator(".numbers").all_text_contents()).split() == list("1234445")
    assert page.is_visible("#partial")
