import shutil

import pytest
from markdown_it import MarkdownIt

from tileops.catalog.results import Results
from tileops.diagnostics import Diagnostic

MARKUP = '<img src=x onerror="document.title=1">|*a* [b](c) `d` </pre></svg>'


@pytest.fixture(scope="module")
def report(run, ported, tmp_path_factory):
    """A report from made-up results, with markup wherever a user's text can reach."""
    root = shutil.copytree(ported, tmp_path_factory.mktemp("report") / "<b>project")
    results = Results(root)
    kernel = {
        "function": "_softmax_kernel_single",
        "label": MARKUP,
        "dtype": "float16",
        "source": f"# ```\n# {MARKUP}\nT.vexp(rows, rows)\n",
        "compiler": "accepted",
        "ub_bytes": 49152,
        "double_buffered": True,
        "scalar_loops": 0,
    }
    workload = {"label": "rows", "dtype": "float16", "limited_by": "vector"}
    workload |= {"estimated_us": 31.5, "bound_us": 14.25}
    judged = {"target": "910B3", "kernels": [kernel], "workloads": [workload]}
    results.record("SoftmaxFwdOp", "compiler-checked", True, **judged)
    results.record("GemmFwdOp", "lowered", False, [Diagnostic("L1", None, None, MARKUP)])
    # It moves its bytes at exactly the peak rate.
    timing = {"label": MARKUP, "dtype": "float16", "provider": "lowered", "latency_ms": 1.0}
    timing |= {"flops": 2e9, "bytes": 1e9, "peak_flops": 1e14, "peak_bytes": 1e12}
    results.record("ReluFwdOp", "on-device", True, device=MARKUP, timings=[timing])
    assert run("report", "--project", root).exit_code == 0
    return root / "report"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, report):
    page, problems = browser.new_page(), []
    address = (report / "report.html").as_uri()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url == address or problems.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert problems == []


def shown(page):
    return [row.get_attribute("data-op") for row in page.locator("tr[data-op]:visible").all()]


def test_filters(page):
    assert len(shown(page)) == 8
    page.get_by_label("Family").select_option("elementwise")
    page.get_by_label("Name").fill("L")
    assert shown(page) == ["LerpTensorFwdOp", "MulFwdOp", "ReluFwdOp"]
    page.get_by_label("Last stage passed").select_option("on-device")
    assert shown(page) == ["ReluFwdOp"] and page.locator("output").inner_text() == "1 shown"


def test_a_kernel_opens_beside_its_lowered_form(page):
    page.get_by_role("link", name="SoftmaxFwdOp").click()
    original, lowered = page.locator(".pair pre").all()
    assert "def _softmax_kernel_single" in original.inner_text()
    assert "T.vexp" in lowered.inner_text()
    assert original.bounding_box()["x"] < lowered.bounding_box()["x"]
    assert "48.0 of 192 KiB" in page.locator("#operators").inner_text()


def test_a_kernel_at_peak_bandwidth_sits_on_the_roof(page):
    on_roof = "(dot) => document.querySelector('polyline').isPointInStroke(%s)"
    centre = "new DOMPoint(dot.cx.baseVal.value, dot.cy.baseVal.value)"
    assert page.locator("circle").evaluate(on_roof % centre)


def test_rules_show_their_edits(page):
    rule = page.locator("details", has_text="K7")
    rule.locator("summary").click()
    assert "top::softmax_fwd" in rule.inner_text() and "npub::" in rule.inner_text()


def test_markup_is_text_in_the_page(page):
    assert page.title() == "<b>project: port report"
    assert page.locator("img").count() == 0
    for place in ("#blockers", ".pair", "circle title"):
        assert MARKUP in page.locator(place).text_content()


def test_markup_is_text_in_markdown(report):
    tokens = MarkdownIt("commonmark").enable("table").parse((report / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert not {"html_block", "html_inline", "link_open"} & {t.type for t in [*tokens, *inline]}
    assert sum(MARKUP in token.content for token in inline) == 5
    assert any(MARKUP in token.content for token in tokens if token.type == "fence")


def test_both_forms_show_the_estimate(report):
    assert "| rows, float16 | 31.5 | 14.25 | vector |" in (report / "report.md").read_text()
    assert "<td>14.25</td>" in (report / "report.html").read_text()


def test_out_is_a_folder_of_the_users_choice(run, ported, tmp_path):
    assert run("report", "--project", ported, "--out", tmp_path / "a b").exit_code == 0
    assert "Nothing has been timed" in (tmp_path / "a b/report.md").read_text()
    assert not (ported / "report").exists()
