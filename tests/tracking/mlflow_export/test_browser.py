"""MLflow's UI in Chromium, opened through the links that `lcrc ui` prints."""

import shutil

import pytest

import sweeps
from tests.support.sweep_helpers import wait_until
from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import STUDY, add_refits, add_trials, export_sweep, run_ui
from tracking.mlflow_export.exporter import ExporterProcess

pytestmark = pytest.mark.browser

TIMEOUT_MILLISECONDS = 120_000


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    return expect


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "this test needs Chromium on PATH"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    requested_urls = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[offline, "--disable-gpu", "--disable-software-rasterizer"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("request", lambda request: requested_urls.append(request.url))
        yield page
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requested_urls)


def open_link(page, link):
    page.goto("about:blank")  # otherwise only the fragment would change
    page.goto(link)


def get_row(page, index):
    """The table has one element per row for its pinned columns, and one for the others."""
    return page.locator(f".ag-row[row-index='{index}']")


def test_the_first_rows_are_the_best_of_tied_studies_and_trials(tmp_path, page, expect):
    writer = helpers.open_writer(tmp_path / "s", 40, kinds=["lcrc", "b", "c", "d", "e", "f"])
    add_trials(writer, range(40), score=0.75)
    add_refits(writer)
    export_sweep(writer.directory)
    with run_ui(writer.directory, "--port", 0, line_count=3) as (_, [_, studies, trials]):
        best_trial = f"{STUDY} #{writer.states[STUDY, 0].best_trial.number}"
        for link, name in ((studies, STUDY), (trials, best_trial)):
            open_link(page, link)
            expect(get_row(page, 0).get_by_role("link", name=name, exact=True)).to_be_visible()
            expect(get_row(page, 0).get_by_text("true", exact=True)).to_be_in_viewport()

        open_link(page, studies.replace("=studies", "=nested"))
        for study in writer.manifest.studies:
            expect(page.get_by_role("link", name=study.id, exact=True)).to_be_visible()
        row = page.get_by_role("row").filter(has=page.get_by_role("link", name=STUDY, exact=True))
        row.get_by_role("button").first.click()
        expect(page.get_by_role("link", name=f"{STUDY} #0", exact=True)).to_be_visible()


def test_the_score_of_a_running_study_changes(tmp_path, page, expect):
    writer = helpers.open_writer(tmp_path / "s", 3)
    add_trials(writer, [0], score=0.625)
    exporter = ExporterProcess(writer.directory)
    try:
        exporter.begin()
        wait_until((tmp_path / "mlflow.db").exists)
        wait_until(lambda: helpers.count_runs(helpers.create_client(tmp_path)) == 2)
        with run_ui(writer.directory, "--port", 0) as (_, [_, studies]):
            open_link(page, studies)
            expect(get_row(page, 0).get_by_text("0.625", exact=True)).to_be_in_viewport()
            add_trials(writer, [1], score=0.875)
            expect(get_row(page, 0).get_by_text("0.875", exact=True)).to_be_in_viewport()  # the page polls
    finally:
        exporter.cancel()


def test_two_sweeps_are_compared_without_adding_a_column(tmp_path, page, expect):
    for name, trial_count in (("first", 2), ("second", 4)):
        export_sweep(helpers.create_finished_sweep(tmp_path / name, trial_count, name=name, id=name))
    with run_ui(tmp_path / "first", tmp_path / "second", "--port", 0, line_count=4) as (_, links):
        open_link(page, links[-1])
        for index, texts in enumerate([("second", "0.5003", "0.4003"), ("first", "0.5001", "0.4001")]):
            for text in texts:
                expect(get_row(page, index).get_by_text(text)).to_be_in_viewport()


def test_charts_and_artifacts_of_a_real_sweep(digits_sweep, page, expect):
    runs = helpers.get_runs(helpers.create_client(digits_sweep.parent), "digits")
    study = runs["lcrc-eigenfaces-20"].info
    export_sweep(digits_sweep)
    with run_ui(digits_sweep, "--port", 0, line_count=3) as (_, [address, _, trials]):
        open_link(page, f"{trials}&compareRunsMode=CHART")
        expect(page.locator(".parcoords .dimension")).to_have_count(3)  # the kind, λ and the score

        open_link(page, f"{trials.replace('=trials', f'=study-{study.run_id}')}&compareRunsMode=CHART")
        expect(page.locator(".js-plotly-plot:has(.contour) .point")).to_have_count(8)

        runs_address = f"{address}#/experiments/{study.experiment_id}/runs"
        open_link(page, f"{runs_address}/{study.run_id}/artifacts")
        page.get_by_text("figures.svg").first.click()
        page.wait_for_function("[...document.images].some(image => image.naturalWidth > 600)")

        open_link(page, f"{runs_address}/{runs['lcrc-eigenfaces-20 #0'].info.run_id}/artifacts")
        page.get_by_text("weights-extremes.csv").first.click()
        lowest_weight = sweeps.load(digits_sweep).weights("lcrc-eigenfaces-20", trial=0).weight.min()
        expect(page.get_by_role("cell", name=str(lowest_weight)).first).to_be_in_viewport()
