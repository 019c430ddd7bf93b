from pathlib import Path
from pkgutil import resolve_name

import pytest

import sweeps
from lcrc_dist.data import DataTable, SplitsTable
from scripts import paper_rates
from sweeps.config.datasets import list_datasets
from sweeps.config.loading import load_sweep_config
from sweeps.config.studies import list_studies
from sweeps.execution.plan import get_task_path, import_user_code, make_plan
from tests.support.research_data import require_data_file
from tests.support.sweep_helpers import run_inline

EXAMPLES = Path(sweeps.__file__).parent / "examples"


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_example_files_are_valid(example):
    sweep, directory = load_sweep_config(example, {})
    with import_user_code(sweep, directory):
        assert list_studies(sweep)
    task_class = resolve_name(get_task_path(sweep))
    config_class = getattr(task_class, "config_class", DataTable)
    tables = [config_class.parse(dataset.table, "data") for dataset in list_datasets(sweep.data_tables)]
    SplitsTable.parse(sweep.splits, "splits")
    if all(table.builtin for table in tables):
        assert not make_plan(sweep, directory).skipped


def test_hog_example_reaches_99_percent_on_ar(tmp_path):
    data = require_data_file("faces/AR_DAT.mat")
    result = run_inline(EXAMPLES / "ar_hog.toml", tmp_path, data__path=data, tracking__mlflow=False)
    assert result.studies.test_score[0] >= 0.99


def test_table_1_has_a_study_for_each_published_cell():
    plan = make_plan(
        *load_sweep_config(EXAMPLES / "ar_table1.toml", {"data.path": require_data_file("faces/AR_DAT.mat")})
    )
    published = {
        f"{method}-{features}-{dim}"
        for (features, method), rates in paper_rates.AR.items()
        for dim in paper_rates.DIMENSIONS[: len(rates)]
    }
    assert len(published) == 126
    assert published <= {study.id for study in plan.studies}
    assert {name.partition("-")[2] for name in plan.skipped} == {"lda-120", "lda-300"}
