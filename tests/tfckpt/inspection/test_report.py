"""The report in real Chromium, and the reader's table in a notebook."""

import json
import re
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
    assert set(events) == {(tmp_path / "r.html").as_uri()}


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


def test_one_nan_among_many_is_named_linked_and_marked(show):
    values = {f"layer_{n}/kernel": np.ones(10_000) for n in range(79)}
    page = show(values | {"layer_79/bias": np.array([np.nan])})
    assert page.locator(".tile.non-finite").last.get_attribute("title").startswith("layer_79/bias")
    page.click("#findings a:has-text('layer_79/bias')")
    assert "1 NaN" in page.inner_text("#detail")


def test_a_comparison_is_ranked_and_its_rows_open(show):
    before = {name: np.ones(4) for name in ("slight", "large", "frozen")}
    page = show(before | {"slight": np.full(4, 1.01), "large": np.full(4, 3.0)}, against=before)
    names = page.locator("#differences tbody td:first-child")
    assert names.all_inner_texts() == ["large", "slight"]
    assert page.inner_text("#unchanged") == "1 tensor did not change: frozen."
    page.click("#differences th:has-text('Change')")
    assert names.all_inner_texts() == ["slight", "large"]
    names.last.click()
    assert "200%" in page.inner_text("#detail")


def test_a_verdict_names_its_tolerance(show):
    page = show({"w": [1.0]}, against={"w": [1.001]}, atol=0.01)
    assert "Same within the tolerance (atol 0.01," in page.inner_text("#verdict")
    assert page.locator("#verdict .good").count() == 0


def test_the_keyboard_walks_the_treemap_and_history_keeps_the_scope(show):
    sizes = {"encoder/a": 9, "encoder/b": 8, "head/a": 2, "head/b": 1}
    page = show({name: np.zeros(size) for name, size in sizes.items()})

    def title_becomes(text):
        page.locator("#tensors-title").filter(has_text=re.compile(f"^{text}$")).wait_for()

    page.locator("#crumbs button").focus()
    for key in ("Tab", "ArrowRight", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    title_becomes("Tensors in encoder/?")
    assert page.locator(".tile:focus").count() == 1
    page.reload()
    assert page.locator(NAMES).all_inner_texts() == ["encoder/a", "encoder/b"]
    page.go_back()
    title_becomes("Tensors")
    assert page.locator(NAMES).count() == 4


def test_a_phone_shows_a_name_and_its_figures_together(show, samples):
    page = show(samples / "object")
    page.set_viewport_size({"width": 390, "height": 800})
    cells = page.locator("#tensors tbody tr:has-text('kernel')").first.locator("td:visible")
    boxes = [cell.bounding_box() for cell in cells.all()]
    assert len(boxes) > 4 and max(box["x"] + box["width"] for box in boxes) <= 390
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_long_name_breaks_between_scopes_beside_its_swatch(show):
    name = "/".join(f"attention{n}" for n in range(12))
    page = show({name: np.arange(9.0)})
    page.set_viewport_size({"width": 1280, "height": 800})
    swatch, text = (part.bounding_box() for part in page.locator(f"{NAMES} .named > *").all())
    assert swatch["x"] + swatch["width"] <= text["x"]
    tops_of_each_scope = page.locator(f"{NAMES} .named > div").evaluate(
        """holder => {
          const walker = document.createTreeWalker(holder, NodeFilter.SHOW_TEXT), tops = [];
          while (walker.nextNode()) {
            if (!walker.currentNode.length) continue;
            const range = new Range();
            range.selectNode(walker.currentNode);
            tops.push([...range.getClientRects()].map((rect) => rect.top));
          }
          return tops;
        }"""
    )
    assert [len(tops) for tops in tops_of_each_scope] == [1] * 12
    assert tops_of_each_scope[0] != tops_of_each_scope[-1]


def test_slices_are_labelled_with_their_rows_and_files(show, tmp_path):
    page = show(tfckpt.save(tmp_path / "m", {"t": np.zeros((160, 4))}, partitions={"t": 16}))
    labels = page.locator("#partitions svg text").all_text_contents()
    assert labels == [f"[{row}:{row + 10}, 0:4]" for row in range(0, 160, 10)]
    assert "m.data-00000-of-00001" in page.inner_text("#partitions")


def test_figures_keep_the_digits_that_matter(show):
    page = show({"sparse": np.eye(1, 100_000), "narrow": np.linspace(1, 1.0001, 50)})
    assert "99.999%" in page.inner_text("#tensors tbody tr:has-text('sparse')")
    page.click("#tensors tbody tr:has-text('narrow')")
    assert len(set(page.locator("#detail .histogram text").all_text_contents())) == 5


def test_a_step_counter_is_no_weight_and_missing_values_are_explained(show):
    page = show({"global_step": np.int64(7), "kernel": np.ones(5)}, values=False)
    assert page.inner_text("#facts dt:has-text('Values in weights') + dd") == "5"
    assert page.is_visible("#no-values")


def test_history_points_to_the_step_that_blew_up(show, tmp_path):
    for step, size in [(100, 2.0), (200, 2.1), (300, 3e7)]:
        tfckpt.save(tmp_path / f"run/m-{step}", {"kernel": np.full((2, 2), size), "lr": 1 / step})
    page = show(tmp_path / "run", all_steps=True)
    assert "Blew up at step 300: kernel (norm 4.2 → 6e7)" in page.inner_text("#findings")
    assert page.inner_text("#findings").endswith("m-200")
    page.click("#series tbody tr:has-text('lr')")
    assert "0.005" in page.inner_text("#detail")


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
