"""The report, in Chromium."""

from playwright.sync_api import sync_playwright

from eyedge.evaluation import plots
from tests.edge.clinic.test_browser import QUIET
from tests.evaluation.test_evaluate import LABELS, SCORES

_HIDDEN = "all => all.map(each => each.scrollWidth - each.clientWidth)"


def test_no_table_is_cut_off_in_a_small_window(cli, tool, tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "curves", lambda *_: "")
    (labels := tmp_path / "labels.csv").write_text(LABELS)
    (scores := tmp_path / "scores.csv").write_text(SCORES)
    assert cli("evaluate", labels, "--scores", scores, "--out", tmp_path / "out")[0] == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 900, "height": 600})
        page.goto((tmp_path / "out/evaluation.html").as_uri())
        assert set(page.locator("html, .wide").evaluate_all(_HIDDEN)) == {0}
