"""Trials that share distances have scikit-learn's results, and the others take the plain path."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold, ParameterGrid
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, NuSVC
from threadpoolctl import threadpool_limits

import sweeps
from lcrc_dist.tasks import cached_pipeline
from lcrc_dist.tasks.distances import kernel_ridge, kernels, neighbors, svm
from lcrc_dist.tasks.distances.fitting import estimate_job_bytes
from lcrc_dist.tasks.partition import SampleSet
from lcrc_dist.utils.cache import LRUCache
from sweeps import SweepSearchCV

TRAIN_COUNT, QUERY_COUNT, FEATURE_COUNT = 120, 40, 20
CONTAINERS = {
    "float64": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "integer": lambda X: np.rint(30 * X).astype(np.int16),
    "fortran": np.asfortranarray,
    "sparse": lambda X: csr_array(X * (X > 0)),
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
}
METHODS = ("predict", "predict_proba", "decision_function")


@pytest.fixture(autouse=True, scope="module")
def single_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture
def small_splits(monkeypatch):
    """Share also where it saves no time."""
    monkeypatch.setattr(svm, "_MIN_PLAIN_COST", 0)
    monkeypatch.setattr(svm, "_SHARED_COST", (1e-6, 0))
    monkeypatch.setattr(svm, "_PROBE_STRIDE", 2)
    monkeypatch.setattr(neighbors, "_MIN_PAIR_COST", 0)
    monkeypatch.setattr(kernel_ridge, "_MIN_SAMPLES", 0)
    monkeypatch.setattr(kernel_ridge, "_MIN_FEATURES", 0)
    monkeypatch.setattr(kernel_ridge, "_MAX_SAMPLES_PER_FEATURE", np.inf)


@pytest.fixture
def shared_flags(monkeypatch):
    """For each fit of a final step in this process, whether it was to shared distances."""
    flags, fit_precomputed = [], cached_pipeline.fit_precomputed

    def record_fit(model, data):
        flags.append((result := fit_precomputed(model, data)) is not None)
        return result

    monkeypatch.setattr(cached_pipeline, "fit_precomputed", record_fit)
    return flags


def make_samples(model, seed=0, shape=(TRAIN_COUNT + QUERY_COUNT, FEATURE_COUNT)):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape)
    target = X[:, 0] + rng.normal(size=len(X))
    return X, np.digitize(target, [-0.5, 0.5][: 1 + seed % 2]) if is_classifier(model) else target


def fit_split(model, X, y, cache=None, query_count=QUERY_COUNT, **arguments):
    train = SampleSet(X[:-query_count], y[:-query_count], "train", arguments)
    cache = cache or LRUCache(1e9)
    fitted = cached_pipeline.fit_pipeline(clone(model), {"C": {}}, train, cache, query_count=query_count)
    return fitted, SampleSet(X[-query_count:], None, "validation")


def compare_with_plain(model, X, y, cache=None, tolerance=1e-9, **arguments):
    """Assert that every response is scikit-learn's. Return whether all came from shared distances."""
    fitted, queries = fit_split(model, X, y, cache, **arguments)
    plain = clone(model).fit(X[:-QUERY_COUNT], y[:-QUERY_COUNT], **arguments)
    for method in filter(lambda name: hasattr(plain, name), METHODS):
        actual, expected = fitted.call_method(method, queries), getattr(plain, method)(queries.X)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=repr(model))
    return fitted.fit_plain is not None and not fitted.fit_plain.cache_info().currsize


def iterate_models(model, **grid):
    return (clone(model).set_params(**params) for params in ParameterGrid(grid))


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "model", [SVC(class_weight="balanced"), NuSVC(nu=0.3), SVR(), KernelRidge()], ids=repr
)
def test_kernel_models_equal_the_plain_ones(model, container):
    X, y = make_samples(model, seed=len(container))
    X[1::7] = X[0::7]  # duplicates, whose targets differ
    X, cache = CONTAINERS[container](X), LRUCache(1e9)
    gamma = 0.02 / (900 if container == "integer" else 1)
    is_ridge = isinstance(model, KernelRidge)
    settings = [{"kernel": "rbf", "gamma": each} for each in ([None] if is_ridge else ["scale", "auto"])]
    settings += [{"kernel": name, "gamma": gamma} for name in ["rbf", *["sigmoid", "laplacian"] * is_ridge]]
    settings += [{"kernel": "poly", "gamma": gamma, "coef0": 0.5, "degree": each} for each in (1, 2, 3, 5)]
    settings += [{"kernel": "linear"}] * (container != "integer")
    for params in settings:
        assert compare_with_plain(clone(model).set_params(**params), X, y, cache), params


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsRegressor()], ids=repr)
def test_neighbor_models_equal_the_plain_ones(model, container):
    X, y = make_samples(model, seed=1)
    X[-5:] = X[:5]  # queries at distance 0
    X, cache = CONTAINERS[container](X * 30), LRUCache(1e9)
    for metric in ({"p": 2}, {"p": 1}, {"metric": "cosine"}, {"p": 2 if container == "sparse" else 3}):
        models = iterate_models(
            clone(model).set_params(**metric), n_neighbors=[1, 6], weights=["uniform", "distance"]
        )
        assert any([compare_with_plain(each, X, y, cache, tolerance=0) for each in models])  # noqa: C419


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsRegressor()], ids=repr)
def test_tied_neighbors_give_the_plain_result(model, monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_PROBE_TIES", np.inf)
    outcomes = set()
    for seed, scale in enumerate([0.4, 1, 3, 10, 30, 30]):
        X, y = make_samples(model, seed)
        X, cache = np.rint(scale * X) / (1 + 6 * (seed % 2)), LRUCache(1e9)
        X[1:40], y[1:40] = (X[0], y[0]) if seed == 5 else (X[1:40], y[1:40])  # a tie beyond the graph
        X[-1] = X[0]
        for each in iterate_models(model, n_neighbors=[1, 2, 9, 31], weights=["uniform", "distance"]):
            outcomes.add(compare_with_plain(each, X, y, cache, tolerance=1e-14))
    assert outcomes == {True, False}


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize(
    "model", [KNeighborsClassifier(), KNeighborsRegressor(), KernelRidge(alpha=[1, 2])], ids=repr
)
def test_several_outputs_are_shared(model):
    X, y = make_samples(model)
    assert compare_with_plain(model, X, np.column_stack([y, y[::-1]]))


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize("model", [SVC(), SVR(), KernelRidge(kernel="rbf")], ids=repr)
def test_sample_weights_give_the_plain_result(model):
    X, y = make_samples(model)
    weights = 1.0 + np.arange(TRAIN_COUNT) % 3
    assert compare_with_plain(model, X, y, sample_weight=weights)
    assert compare_with_plain(model, X, y, sample_weight=weights - 1) == isinstance(model, KernelRidge)


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize("model", [SVC(), KernelRidge(kernel="rbf"), KNeighborsRegressor()], ids=repr)
def test_a_large_offset_gives_the_plain_result(model):
    X, y = make_samples(model)
    assert compare_with_plain(model, X + 1e5, y) != isinstance(model, SVC)


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize("class_count", [2, 3])
def test_a_decision_that_cancels_comes_from_the_plain_model(class_count):
    model = SVC(C=0.01, gamma=10.0)
    X, y = make_samples(model)[0], np.arange(TRAIN_COUNT + QUERY_COUNT) % class_count
    assert compare_with_plain(model, X, y)
    X[0] = X[class_count - 1] = X[-1] + 0.1
    assert not compare_with_plain(model, X, y, tolerance=0)


class SubclassedSVC(SVC):
    pass


@pytest.mark.usefixtures("small_splits")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        SubclassedSVC(),
        SVC(probability=True, random_state=0),
        SVC(max_iter=5),
        SVC(kernel="sigmoid"),
        SVC(kernel=lambda first, second: first @ second.T),
        KernelRidge(kernel="cosine"),
        KNeighborsClassifier(algorithm="kd_tree"),
        KNeighborsClassifier(weights=np.exp),
        KNeighborsClassifier(metric_params={"w": np.arange(1.0, FEATURE_COUNT + 1)}),
        KNeighborsClassifier(TRAIN_COUNT),
    ],
    ids=lambda model: type(model).__name__,
)
def test_other_classes_and_settings_take_the_plain_path(model):
    assert not compare_with_plain(model, *make_samples(model), tolerance=0)


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize(
    ("model", "nan_row"),
    [
        *((model, row) for model in (SVC(), KernelRidge(), KNeighborsClassifier()) for row in (0, -1)),
        (SVC(gamma=-1), None),
        (SVC(C="large"), None),
        (NuSVC(nu=1.0), None),
        (SVC(kernel="poly", gamma=1e200), None),
        (KernelRidge(alpha=-1), None),
        (KNeighborsClassifier(0), None),
        (KNeighborsClassifier(TRAIN_COUNT + 1), None),
        (KNeighborsClassifier(metric="unknown"), None),
    ],
    ids=repr,
)
def test_errors_are_the_plain_ones(model, nan_row):
    X, y = make_samples(model)
    if nan_row is not None:
        X[nan_row, 0] = np.nan
    with pytest.raises(ValueError) as expected:
        clone(model).fit(X[:-QUERY_COUNT], y[:-QUERY_COUNT]).predict(X[-QUERY_COUNT:])
    with pytest.raises(expected.type) as actual:
        fitted, queries = fit_split(model, X, y)
        fitted.call_method("predict", queries)
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize(
    ("model", "shape", "class_distance", "is_expected"),
    [
        (SVC(), (1000, 60), 0, True),
        (SVC(), (1000, 60), 5, False),  # few support vectors
        (SVC(), (1500, 4), 0, False),
        (SVC(), (200, 60), 0, False),
        (KernelRidge(), (500, 200), 0, True),
        (KernelRidge(), (500, 20), 0, False),
        (KNeighborsClassifier(), (2000, 300), 0, True),
        (KNeighborsClassifier(), (9000, 8), 0, False),
        (KNeighborsClassifier(), (400, 300), 0, False),
    ],
    ids=repr,
)
def test_distances_are_shared_only_where_that_saves_time(model, shape, class_distance, is_expected):
    X, y = make_samples(model, shape=shape)
    fitted, _ = fit_split(model, X + class_distance * y[:, None], y, query_count=len(y) // 5)
    assert (fitted.convert_queries is not None) == is_expected


@pytest.mark.usefixtures("small_splits")
def test_the_rule_reads_the_configured_budget_and_not_the_memory_of_the_node():
    (X, y), matrix_bytes = make_samples(SVC()), 8 * TRAIN_COUNT * (TRAIN_COUNT + QUERY_COUNT)
    for cache, is_expected in [
        (LRUCache(matrix_bytes, max_bytes=0), True),
        (LRUCache(matrix_bytes - 1), False),
    ]:
        assert compare_with_plain(SVC(), X, y, cache.with_namespace(0)) == is_expected
        assert estimate_job_bytes(SVC(), TRAIN_COUNT, QUERY_COUNT, cache) == 2 * matrix_bytes * is_expected


@pytest.mark.usefixtures("small_splits")
def test_distances_are_computed_once_per_split(monkeypatch):
    calls, compute_distances = [], kernels.PAIRWISE_FUNCTIONS["rbf"]
    monkeypatch.setitem(
        kernels.PAIRWISE_FUNCTIONS, "rbf", lambda *arrays: calls.append(0) or compute_distances(*arrays)
    )
    SweepSearchCV(SVC(), {"C": [1, 5], "gamma": [0.01, 0.1]}, executor="inline").fit(*make_samples(SVC()))
    assert len(calls) == 4 * 5  # for two probes, the training samples and the validation samples


def score_shifted_samples(estimator, X, y):
    return estimator.score(X + 0.5, y)


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize(
    ("estimator", "grid", "scoring", "is_expected"),
    [
        (SVC(), {"C": [1, 5]}, None, True),
        (SVC(), {"C": [1, 5]}, "roc_auc", True),
        (SVC(), {"C": [1, 5]}, score_shifted_samples, False),
        (make_pipeline(PCA(), SVR()), {"pca__n_components": [17, 18], "svr__C": [1, 5]}, None, True),
        (make_pipeline(PCA(), SVR()), {"pca__n_components": [17, 18]}, None, False),
        (KernelRidge(kernel="rbf"), {"alpha": [0.1, 1]}, "r2", True),
        (KNeighborsClassifier(), {"n_neighbors": [3, 8], "weights": ["distance"]}, "neg_brier_score", True),
    ],
)
def test_a_search_equals_grid_search_and_refits_the_plain_estimator(
    estimator, grid, scoring, is_expected, shared_flags
):
    (X, y), options = make_samples(estimator), {"cv": 3, "scoring": scoring, "return_train_score": True}
    actual = SweepSearchCV(estimator, grid, executor="inline", **options).fit(X, y)
    expected = GridSearchCV(estimator, grid, **options).fit(X, y)
    assert set(shared_flags) == {is_expected}
    for key in ("mean_test_score", "mean_train_score"):
        np.testing.assert_allclose(actual.cv_results_[key], expected.cv_results_[key], atol=1e-9)
    plain = clone(estimator).set_params(**actual.best_params_).fit(X, y)
    np.testing.assert_array_equal(actual.predict(X), plain.predict(X))


@pytest.mark.usefixtures("small_splits")
@pytest.mark.parametrize(
    ("search", "is_expected"),
    [
        ({"metric": ["rate", "neg_log_loss"]}, True),
        ({"objectives": {"rate": "maximize", "fit_seconds": "minimize"}}, False),
    ],
)
def test_a_sweep_file_shares_distances_unless_it_optimizes_time(search, is_expected, shared_flags, tmp_path):
    X, y = make_samples(SVC())
    sweep = {
        "data": {"x": X, "y": y},
        "splits": {"kind": KFold(2)},
        "model": {"kind": "sklearn.svm:SVC", "C": {"choices": [1, 5]}},
        "search": {"sampler": "grid", **search},
        "tracking": {"mlflow": False},
    }
    result = sweeps.run(sweep, tmp_path, executor="inline", quiet=True)
    assert sum(shared_flags) == 4 * is_expected  # neither a refit nor a calibration
    [state] = result.storage.states.values()
    actual = {trial.params["model.C"]: trial.values[0] for trial in state.trials.values()}
    expected = GridSearchCV(SVC(), {"C": [1, 5]}, cv=KFold(2)).fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose([actual[1], actual[5]], expected)


@pytest.mark.usefixtures("small_splits")
def test_fit_seconds_include_cached_distances(monkeypatch):
    clock, compute_distances = [0.0], kernels.PAIRWISE_FUNCTIONS["rbf"]

    def compute_in_one_second(*arrays):
        clock[0] += len(arrays[0]) == TRAIN_COUNT
        return compute_distances(*arrays)

    monkeypatch.setitem(kernels.PAIRWISE_FUNCTIONS, "rbf", compute_in_one_second)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    cache = LRUCache(1e9)
    assert [fit_split(SVC(), *make_samples(SVC()), cache)[0].model_seconds for _ in range(2)] == [1, 1]
    assert clock == [1]
