import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, make_circles

from lcrc_dist.errors import InputError
from sweeps import run
from sweeps.config.template import generate_template
from tests.support.research_data import require_data_file
from tests.support.tables import make_mixed_table


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init_and_run(path, settings=None, model="", **overrides):
    Path("sweep.toml").write_text(generate_template(Path(path), settings or {}, model), encoding="utf-8")
    defaults = {"search.trials": 1, "splits.count": 1, "tracking.mlflow": False}
    return run("sweep.toml", executor="inline", quiet=True, overrides=defaults | overrides)


def test_the_proposed_search_races_its_trials():
    settings = {"search.trials": 8, "splits.count": 4, "model.kind": "crc"}
    Path("sweep.toml").write_text(generate_template(Path("digits"), {}), encoding="utf-8")
    sweep = tomllib.loads(Path("sweep.toml").read_text(encoding="utf-8")) | {"model": {}}
    result = run(sweep, executor="inline", quiet=True, overrides=settings | {"tracking.mlflow": False})
    assert set(result.trials["state"]) == {"complete", "pruned"}


def test_few_features_get_a_kernel_that_separates_rings():
    X, y = make_circles(240, noise=0.05, factor=0.4, random_state=0)
    pd.DataFrame(X * [1, 1000], columns=["a", "b"]).assign(label=y).to_csv("rings.csv", index=False)
    studies = init_and_run("rings.csv", {"repeats": 1}, **{"search.trials": 4}).studies
    assert studies["trials_failed"].sum() == 0
    assert studies["test_score"].max() > 0.95


@pytest.mark.parametrize(
    ("model", "settings"),
    [("robust_pca", {}), ("robust_regression", {"y": "c"}), ("latent_graphical_lasso", {})],
)
def test_a_table_without_labels_runs_with_a_low_rank_model(model, settings):
    pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcd")).to_csv("t.csv")
    with pytest.raises(InputError, match="For a low-rank model"):
        generate_template(Path("t.csv"), {})
    studies = init_and_run("t.csv", settings, model).studies
    assert studies[["id", "trials_failed"]].to_numpy().tolist() == [[model, 0]]


def test_digits_get_projections_and_a_test_set():
    sweep = tomllib.loads(generate_template(Path("digits"), {}))
    assert sweep["data"] == {"builtin": "digits", "test_fraction": 0.25}
    assert [features["kind"] for features in sweep["features"]] == ["eigenfaces", "lda"]
    assert [model["kind"] for model in sweep["model"]] == ["crc", "wcrc", "lcrc"]


def test_settings_replace_the_proposed_protocol():
    sweep = tomllib.loads(generate_template(Path("digits"), {"tests.early.positions": [1, 2], "repeats": 2}))
    assert sweep["data"] == {"builtin": "digits", "tests": {"early": {"positions": [1, 2]}}, "repeats": 2}


def test_tiny_classes_of_low_rank_still_run():
    rng = np.random.default_rng(0)
    np.savez("tiny.npz", x=rng.random((24, 3)) @ rng.random((3, 100)), y=np.arange(24) // 2)
    assert init_and_run("tiny.npz").studies["trials_completed"].tolist() == [1] * 6


def test_large_tables_get_landmarks_and_few_trials():
    np.savez("large.npz", x=np.random.default_rng(0).random((20_000, 4)), y=np.arange(20_000) % 2)
    sweep = tomllib.loads(generate_template(Path("large.npz"), {}))
    assert all("landmarks" in model for model in sweep["model"][1:])
    assert sweep["search"]["trials"] == 5


def test_a_mixed_table_gets_an_encoder():
    frame, y = make_mixed_table()
    frame.assign(label=y).to_csv("mixed.csv", index=False)
    studies = init_and_run("mixed.csv", {"repeats": 1}, **{"search.trials": 3}).studies
    assert set(studies["preprocess.kind"]) == {"encode"}
    assert studies["trials_failed"].sum() == 0 and studies["test_score"].max() > 0.9


def test_a_continuous_target_gets_regressors():
    frame, labels = make_mixed_table()
    target = 2.0 * (labels == "large") + (labels == "berry") + np.random.default_rng(0).normal(0, 0.1, 160)
    frame.assign(price=target).to_csv("prices.csv", index=False)
    studies = init_and_run("prices.csv", {"y": "price", "repeats": 1}, **{"search.trials": 3}).studies
    assert set(studies["id"]) == {"Ridge-encode", "HistGradientBoostingRegressor-encode"}
    assert studies["test_score"].max() > 0.7


def test_wide_sparse_data_gets_a_linear_model():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    X = (rng.random((200, 500)) < 0.02) + np.eye(500)[y]
    dump_svmlight_file(X, y, "words.svm")
    studies = init_and_run("words.svm", {"repeats": 1}).studies
    assert studies["id"].tolist() == ["LinearSVC-MaxAbsScaler"] and studies["test_score"][0] > 0.9


@pytest.mark.parametrize(("period", "metric"), [(2, None), (8, "balanced_accuracy")])
def test_imbalanced_classes_get_a_balanced_metric(period, metric):
    np.savez("data.npz", x=np.random.default_rng(0).random((80, 4)), y=(np.arange(80) % period == 0) * 1)
    sweep = tomllib.loads(generate_template(Path("data.npz"), {}))
    assert sweep["search"].get("metric") == metric
    assert {model.get("class_weight") for model in sweep["model"]} == {"balanced" if metric else None}


def test_one_training_sample_per_class_gets_fixed_parameters():
    rng, y = np.random.default_rng(0), np.arange(30) % 6
    np.savez("faces.npz", x=rng.normal(size=(6, 80))[y] + 0.1 * rng.normal(size=(30, 80)), y=y)
    assert init_and_run("faces.npz", {"train_per_class": 1}).studies["test_score"].tolist() == [1, 1]


def test_special_characters_in_names_are_escaped():
    name, column = '..é "x"\\\nseed = 1 #.csv', 'kind"\n[injected]'
    pd.DataFrame({"a": np.arange(20) / 3, column: ["p", "q"] * 10}).to_csv(name, index=False)
    sweep = tomllib.loads(generate_template(Path(name), {"y": column}))
    assert (sweep["data"]["path"], sweep["data"]["y"]) == (name, column)
    assert (sweep["name"], sweep["seed"], "injected" in sweep) == ("x-seed-1", 0, False)


@pytest.mark.parametrize(
    "name",
    [
        "faces/AR_DAT.mat",
        "faces/AR_42_30.mat",
        "faces/YaleB_32x32.mat",
        "faces/PIE_pose27.mat",
        "faces/ORL_32x32.mat",
        "faces/ORL_faces",
        "formats/ORL_32x32_v73.mat",
        "formats/stack3d_Yale.mat",
        "formats/struct_USPS.mat",
        "formats/skfeature_warpAR10P.mat",
        "formats/letters_features.mat",
        "formats/olivetti_faces.npz",
        "formats/face_data.csv",
        "formats/heart_scale",
    ],
)
def test_research_data_passes_init_and_run(name):
    settings = {"y_path": require_data_file("formats/letters_onehot.mat")} if "letters" in name else {}
    if name.startswith(("faces/AR_42", "faces/Yale", "faces/PIE")):
        settings = {"train_per_class": 10, "test_per_class": 2}  # for speed
    studies = init_and_run(require_data_file(name), {"repeats": 1, **settings}).studies
    assert (studies["trials_completed"] == 1).all()
    assert studies["test_score"].max() > 0.6


@pytest.mark.parametrize(("name", "y", "min_score"), [("penguins", "species", 0.95), ("mpg", "mpg", 0.8)])
def test_mixed_public_tables_reach_their_usual_scores(name, y, min_score):
    studies = init_and_run(require_data_file(f"tables/{name}.csv"), {"y": y, "repeats": 1}).studies
    assert studies["test_score"].max() >= min_score


def test_the_truncated_file_raises_an_input_error():
    with pytest.raises(InputError, match=r"truncated_ORL_faces\.npz is corrupt, truncated"):
        generate_template(require_data_file("formats/truncated_ORL_faces.npz"), {})
