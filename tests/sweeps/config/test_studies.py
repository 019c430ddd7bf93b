import numpy as np
import pytest

from lcrc_dist.search_space import FloatRange
from sweeps.config.loading import load_sweep_config
from sweeps.config.studies import list_studies


def expand_studies(overrides=(), **tables):
    sweep, _ = load_sweep_config({"data": {}, **tables}, dict(overrides))
    return {study.id: study for study in list_studies(sweep)}


def test_lists_are_compared_ranges_searched_and_values_fixed():
    studies = expand_studies(
        features={"kind": "eigenfaces", "dim": [30, 54]},
        model=[{"kind": "lcrc", "lam": 0.1, "theta2": {"low": 1, "high": 100, "log": True}}, {"kind": "CRC"}],
    )
    assert list(studies) == [
        "lcrc-eigenfaces-30",
        "crc-eigenfaces-30",
        "lcrc-eigenfaces-54",
        "crc-eigenfaces-54",
    ]
    lcrc = studies["lcrc-eigenfaces-54"]
    assert lcrc.fixed == {
        "features.kind": "eigenfaces",
        "features.dim": 54,
        "model.kind": "lcrc",
        "model.lam": 0.1,
    }
    assert lcrc.space == {"model.theta2": FloatRange(1.0, 100.0, log=True)}
    assert studies["crc-eigenfaces-30"].space["model.lam"].low == 1e-5


def test_ids_name_what_differs_and_never_collide():
    studies = expand_studies(
        model=[
            {"kind": "sklearn.svm:SVC", "kernel": ["rbf", "linear"], "tol": 0.1},
            {"kind": "crc", "lam": {"low": 1, "high": 2}},
            {"kind": "crc", "lam": {"low": 2, "high": 3}},
            {"kind": "crc", "lam": {"low": 2, "high": 3}},
        ]
    )
    assert list(studies) == ["SVC-kernel_rbf", "SVC-kernel_linear", "crc", "crc.2"]


def test_a_literal_list_is_one_value():
    features = {"kind": "pixels", "size": [{"value": [4, 4]}, {"value": np.array([8, 6])}]}
    studies = expand_studies(features=features, model={"kind": "crc"})
    assert [study.fixed["features.size"] for study in studies.values()] == [[4, 4], [8, 6]]


@pytest.mark.parametrize(
    ("kind", "key", "expected"),
    [
        ("lcrc", "theta2", float),
        ("lcrc", "max_iter", int),
        ("sklearn.svm:SVC", "gamma", float),
        ("sklearn.neighbors:KNeighborsClassifier", "n_neighbors", int),
    ],
)
def test_the_parameter_decides_whether_integer_bounds_mean_integers(kind, key, expected):
    (study,) = expand_studies(model={"kind": kind, key: {"low": 1, "high": 9}}).values()
    assert type(study.space[f"model.{key}"].low) is expected


@pytest.mark.parametrize(
    ("model", "search", "trials"),
    [
        ({"kind": "crc", "lam": 0.1}, {"trials": 30}, 1),
        ({"kind": "crc"}, {"trials": 100, "sampler": "grid"}, 100),
        ({"kind": "lcrc"}, {"trials": 30, "sampler": "grid"}, 25),
        ({"kind": "lcrc", "theta2": {"choices": [1, 5]}}, {"sampler": "grid", "grid_points": 7}, 14),
    ],
)
def test_trial_counts(model, search, trials):
    assert [study.trial_count for study in expand_studies(model=model, search=search).values()] == [trials]


def test_an_override_reaches_every_table_or_the_one_named():
    models = [{"kind": "crc"}, {"kind": "wcrc"}]
    studies = expand_studies({"model.lam": 0.5, "model.1.lam": 2.0}, model=models)
    assert [study.fixed["model.lam"] for study in studies.values()] == [0.5, 2.0]
    assert models == [{"kind": "crc"}, {"kind": "wcrc"}]


def test_a_repeated_id_never_takes_the_id_of_another_study():
    tables = [{"theta2": 1}, {"theta2": 1, "lam": {"low": 1, "high": 2}}, {"theta2": 1.2}]
    ids = list(expand_studies(model=[{"kind": "lcrc", **table} for table in tables]))
    assert ids == ["lcrc-theta2_1", "lcrc-theta2_1.3", "lcrc-theta2_1.2"]
