"""The report in real Chromium, and the reader's table in a notebook."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfckpt

QUIET_BROWSER = (
    "--disable-background-networking --disable-component-update --disable-sync --disable-quic "
    "--no-first-run"
)
HOSTILE = ["</script><script>window.hacked=1</script>", "<img src=x onerror=hacked=1>", "<!--$x"]
NAMES = "#tensors tbody td:first-child"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET_BROWSER.split())


@pytest.fixture
def show(browser, tmp_path):
    """Open a report. It may log no error, and ask for nothing but itself."""
    page, events = browser.new_page(), []
    for event in ("pageerror", "console", "request"):
        page.on(event, lambda happening: events.append(getattr(happening, "url", happening)))

    def open_report(source, **options):
        page.goto(Path(tfckpt.report(source, tmp_path / "r.html", **options).path).as_uri())
        return page

    yield open_report
    page.close()
    assert events == [(tmp_path / "r.html").as_uri()]


def test_sizes_table_and_partitions(show, samples):
    page = show(samples / "v2")
    assert "Optimizer state" in page.inner_text("#role-legend")
    assert page.locator(NAMES).count() == 22
    assert page.locator("#partitions svg").count() == 3
    page.click("#tensors th:has-text('Size')")
    assert page.locator(NAMES).first.inner_text() == "embedding"
    page.fill("#tensors input", "HIDDEN adam_1")
    assert page.locator(NAMES).all_inner_texts() == ["hidden/kernel/Adam_1", "hidden/bias/Adam_1"]
    page.fill("#tensors input", "")
    page.click(".tile[title^='hidden\\a ']", position={"x": 9, "y": 9})
    assert page.locator(NAMES).count() == 8
    page.locator(NAMES).first.click()
    assert "[16, 32]" in page.inner_text("#detail")
    assert page.locator("#detail svg").count() == 1


def test_tiles_have_the_areas_of_their_sizes(show):
    page = show({name: np.zeros(size) for name, size in zip("abc", (600, 300, 100), strict=True)})
    boxes = [tile.bounding_box() for tile in page.locator(".tile").all()]
    areas = np.array([box["width"] * box["height"] for box in boxes])
    assert areas / areas.sum() == pytest.approx([0.6, 0.3, 0.1], abs=0.01)


def test_names_are_text_everywhere(show, tmp_path):
    values = dict.fromkeys([*HOSTILE, "\x1b[2J\udcff", "__proto__"], np.arange(4.0))
    path = tfckpt.save(tmp_path / "<b>m", values, partitions={"*": 2})
    page = show(path, against={"<i>": np.arange(4.0)})
    shown = {*HOSTILE, "\\x1b[2J\\xff", "__proto__"}
    assert set(page.locator(NAMES).all_inner_texts()) == shown
    assert set(page.locator("#partitions figcaption").all_inner_texts()) == shown
    assert "renamed to <i>" in page.inner_text("#differences")
    assert (page.inner_text("h1"), page.evaluate("window.hacked")) == ("<b>m", None)
    assert page.locator("img, b, i").count() == 0


def test_non_finite_tensors_can_be_singled_out(show):
    page = show({"fine": [1.0], "bad": [np.nan, np.inf], "text": [b"x"], "none": np.zeros(0)})
    page.select_option("#tensors select", "With NaN or infinity")
    assert page.locator(NAMES).all_inner_texts() == ["bad"]
    assert "1 NaN, 1 inf" in page.inner_text("#tensors tbody")


def test_an_empty_checkpoint(show):
    assert "Nothing matches" in show({}).inner_text("#tensors")


def test_the_document_stays_small_at_100_000_tensors(show):
    value = np.zeros(2)
    page = show({f"tower_{n // 100}/unit_{n % 100}": value for n in range(100_000)}, values=False)
    assert page.locator("*").count() < 4000
    page.fill("#tensors input", "tower_999/unit_99")
    assert page.locator(NAMES).all_inner_texts() == ["tower_999/unit_99"]


def test_the_command_replaces_a_page_only_by_force(cli, samples, tmp_path):
    words = "report", samples / "v1", "--against", samples / "v1", "-o", tmp_path / "r.html"
    assert json.loads(cli(*words, "--json").stdout)["same"] is True
    assert [cli(*words).exit_code, cli(*words, "--force").exit_code] == [2, 0]


def test_a_reader_is_a_table_in_a_notebook(tmp_path):
    reader = tfckpt.load_checkpoint(tfckpt.save(tmp_path / "m", {"<script>\x1b": np.eye(3)}))
    assert "&lt;script&gt;\\x1b" in reader._repr_html_()
    assert "[3, 3]" in reader._repr_html_()
    assert reader._ipython_key_completions_() == ["<script>\x1b"]
