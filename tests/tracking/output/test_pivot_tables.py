import math

import pytest

from tests.support.factories import (
    LAM,
    add_refit,
    add_trial,
    create_finished_sweep,
    create_sweep,
    make_dataset,
    make_study,
)
from tracking.analysis.summaries import summarize_studies
from tracking.output.labels import assign_pivot_keys
from tracking.output.pivot_tables import build_sweep_tables, format_pivot_tables
from tracking.storage.schema import Study


def format_tables(storage, table_format):
    tables = build_sweep_tables(storage.manifest, summarize_studies(storage))
    return format_pivot_tables(storage.manifest, tables, table_format)


@pytest.fixture
def storage(tmp_path):
    scores = {
        ("crc", 30, "eigenfaces"): 0.644,
        ("crc", 5, "eigenfaces"): 0.069,
        ("lcrc_beta", 30, "eigenfaces"): 0.748,
        ("lcrc_beta", 5, "eigenfaces"): 0.05,
        ("crc", 5, "lda"): 0.2,
    }
    studies = [make_study(*key, trial_count=1, space={}) for key in scores]
    writer = create_sweep(tmp_path, studies)
    for study, score in zip(studies, scores.values(), strict=True):
        add_trial(writer, study, 0, {}, [0.5])
        add_refit(writer, study, {"test": score})
    return writer


def test_csv(storage):
    assert format_tables(storage, "csv").splitlines() == [
        "measure,features,method,5,30",
        "test rate (%),eigenfaces,crc,6.9,64.4",
        "test rate (%),eigenfaces,lcrc_beta,5.0,74.8",
        "test rate (%),lda,crc,20.0,",
    ]


def test_markdown(storage):
    assert format_tables(storage, "markdown").splitlines()[2:] == [
        "| features | method | 5 | 30 |",
        "| --- | --- | ---: | ---: |",
        "| eigenfaces | crc | **6.90** | 64.40 |",
        r"| eigenfaces | lcrc\_beta | 5.00 | **74.80** |",
        "| lda | crc | 20.00 | -- |",
    ]


def test_latex(storage):
    assert format_tables(storage, "latex").splitlines()[2:-2] == [
        r"\caption{test rate (\%)}",
        r"\begin{tabular}{llrr}",
        r"\hline",
        r"features & method & 5 & 30 \\",
        r"\hline",
        r"eigenfaces & crc & \textbf{6.90} & 64.40 \\",
        r" & lcrc\_beta & 5.00 & \textbf{74.80} \\",
        r"\hline",
        r"lda & crc & 20.00 & -- \\",
        r"\hline",
    ]


def test_each_test_set_has_its_table_with_standard_deviations(tmp_path):
    storage = create_finished_sweep(tmp_path, [make_study()], test_sets=("scarf", "glasses"), repeat_count=2)
    header, *rows = (line.split(",") for line in format_tables(storage, "csv").splitlines())
    assert header[-2:] == ["30", "30 std"]
    assert [row[0] for row in rows] == ["test scarf rate (%)", "test glasses rate (%)"]
    assert float(rows[1][-1]) == pytest.approx(100 * summarize_studies(storage)[0].tests["glasses"].std)
    assert format_tables(storage, "latex").count(r"$\pm$") == 2


def test_users_text_is_escaped(tmp_path):
    storage = create_finished_sweep(tmp_path, [make_study(r"=\input{x}|<script>")])
    assert ",'=" in format_tables(storage, "csv")
    assert r"=\\input{x}\|&lt;script&gt;" in format_tables(storage, "markdown")
    assert r"=\textbackslash{}input\{x\}\textbar{}\textless{}script" in format_tables(storage, "latex")


def test_methods_are_named_by_their_distinguishing_values():
    svc = {"model.kind": "sklearn.svm:SVC", "model.C": 1}
    hog = {"preprocess.kind": "hog", "features.kind": "lda", "features.dim": 9}
    studies = [
        Study("a", {**svc, "model.kernel": "rbf"}, {}, 1),
        Study("b", {**svc, "model.kernel": "linear", **hog}, {}, 1),
        Study("crc", {"model.kind": "crc"}, LAM, 1),
        Study("crc-2", {"model.kind": "crc"}, {}, 1),
    ]
    assert list(assign_pivot_keys(studies).values()) == [
        ("raw", "SVC kernel=rbf", None),
        ("hog + lda", "SVC kernel=linear", 9),
        ("raw", "crc", None),
        ("raw", "crc-2", None),
    ]


def test_labels_other_steps_and_exact_values_name_the_methods():
    steps = {"scale.kind": "sklearn.preprocessing:StandardScaler", "model.kind": "a:Bagging"}
    studies = [
        Study(str(index), {**steps, "model.estimator.max_features": value}, {}, 1, label="Bag")
        for index, value in enumerate([1, 1.0, True, "1", None, math.inf])
    ]
    keys = assign_pivot_keys(studies).values()
    assert {key.block for key in keys} == {"StandardScaler"}
    values = [key.method.removeprefix("Bag estimator.max_features=") for key in keys]
    assert values == ["1", "1.0", "true", '"1"', "None", "inf"]


def test_each_data_set_has_its_own_table(tmp_path):
    studies = [
        make_study(kind, dim, dataset_index=index) for index, dim in enumerate([5, 9]) for kind in "ab"
    ]
    datasets = [
        make_dataset(name="orl"),
        make_dataset(name="pie", warnings=["3 test rows are training rows"]),
    ]
    storage = create_finished_sweep(tmp_path, studies, datasets=datasets)
    header, *rows = (line.split(",") for line in format_tables(storage, "csv").splitlines())
    assert header[-2:] == ["5", "9"]
    assert [(row[0], bool(row[-1])) for row in rows[1:3]] == [
        ("orl: test rate (%)", False),
        ("pie: test rate (%)", True),
    ]
    latex = format_tables(storage, "latex")
    assert latex.count(r"\textbf") == 2
    assert latex.count("3 test rows are training rows") == 1
