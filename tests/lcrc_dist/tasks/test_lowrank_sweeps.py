from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import sweeps
from lcrc_dist.errors import InputError
from lcrc_dist.lowrank import GraphicalLasso, robust_pca, robust_regression, sampling_mask, simulate
from lcrc_dist.tasks.presentation import create_presenter
from tracking.figures.drawing import render_panel

EXAMPLES = Path(sweeps.__file__).parent / "examples"


@pytest.fixture
def run_sweep(tmp_path_factory):
    def run_sweep(sweep, **overrides):
        source = EXAMPLES / f"{sweep}.toml" if isinstance(sweep, str) else {"name": "own", **sweep}
        settings = {key.replace("__", "."): value for key, value in overrides.items()}
        output_directory = tmp_path_factory.mktemp("out")
        return sweeps.run(
            source,
            output_directory,
            executor="inline",
            overrides=settings | {"tracking.mlflow": False},
            quiet=True,
        )

    return run_sweep


def get_refits(result):
    return [result.storage.states[study.id, 0].refit for study in result.storage.manifest.studies]


def get_panel_titles(result):
    panels = create_presenter(result.storage.manifest.task, result.arrays()).build_panels()
    for panel in panels:
        ElementTree.fromstring(render_panel(panel, "svg"))
    return " ".join(panel.title for panel in panels)


def test_latent_model_matches_the_plain_one_without_hidden_variables(run_sweep):
    plain, latent = get_refits(
        run_sweep("graphical", data__simulation__hidden=0, splits__count=2, search__trials=40)
    )
    assert latent.tests["test"]["gain"] >= 0.95 * plain.tests["test"]["gain"] > 0


def test_latent_model_recovers_three_hidden_variables(run_sweep):
    result = run_sweep("graphical", splits__count=2, search__trials=40)
    plain, latent = get_refits(result)
    assert latent.tests["test"]["log_likelihood"] > plain.tests["test"]["log_likelihood"]
    assert np.argmax(-np.diff(result.arrays()["eigenvalues"], append=0)) == 2
    assert "Graph" in get_panel_titles(result) and "Latent part" in get_panel_titles(result)


def test_ebic_selects_fewer_false_edges_than_likelihood(run_sweep):
    sweep = {"data": {"builtin": "simulated"}, "model": {"kind": "graphical_lasso"}, "search": {"trials": 20}}
    (by_likelihood,), (by_ebic,) = (
        get_refits(run_sweep(sweep)),
        get_refits(run_sweep(sweep, search__metric="ebic")),
    )
    assert by_ebic.metrics["precision"] > by_likelihood.metrics["precision"] + 0.2
    assert by_ebic.metrics["recall"] > 0.9


def test_ebic_finds_no_hidden_variables_in_a_few_samples_of_noise(run_sweep):
    data = {"x": np.random.default_rng(0).normal(size=(15, 50))}
    model = {"kind": "latent_graphical_lasso", "lam": {"choices": [0.03, 0.3, 3, 10]}, "gamma": 0.8}
    assert (
        get_refits(run_sweep({"data": data, "model": model}, search__metric="ebic", search__sampler="grid"))[
            0
        ].metrics["rank"]
        == 0
    )


def test_prices_groups_and_known_edges_from_files(run_sweep, tmp_path):
    returns, edges = simulate.graphical_model(300, 8)
    names, sector = np.array(list("abcdefgh")), np.array(list("xxxxyyyy"))
    close = np.exp(np.vstack([np.zeros(8), returns / 100]).cumsum(axis=0))
    np.savez(tmp_path / "prices.npz", close=close, ticker=names, sector=sector)
    pd.DataFrame(names[edges], columns=["from", "to"]).to_csv(tmp_path / "edges.csv", index=False)
    data = {"path": tmp_path / "prices.npz", "x": "close", "names": "ticker", "groups": "sector"}
    data |= {"transform": "log_returns", "edges_path": tmp_path / "edges.csv"}
    result = run_sweep({"data": data, "model": {"kind": "graphical_lasso", "lam": 0.1}})
    model, (refit,) = GraphicalLasso(0.1).fit(returns / 100), get_refits(result)
    np.testing.assert_allclose(result.arrays()["precision"], model.precision_, rtol=1e-6)
    correct_count = len({*map(tuple, model.edges_)} & {*map(tuple, edges)})
    assert refit.metrics["precision"] == correct_count / len(model.edges_)
    graph = create_presenter("graphical_model", result.arrays()).build_panels()[0]
    assert b">h</text>" in render_panel(graph, "svg")
    assert refit.metrics["recall"] == correct_count / len(edges)
    assert refit.metrics["within_group"] == np.mean(np.equal(*sector[model.edges_].T))


def test_selected_penalty_of_robust_pca_is_near_the_best(run_sweep):
    M, L = simulate.corrupted_matrix(80, 60, 3, 0.1, 0.1, noise=0.1)
    grid = np.geomspace(0.04, 0.4, 8).tolist()
    model = {"kind": "robust_pca", "lam": {"choices": grid}}
    result = run_sweep(
        {"data": {"x": M, "truth": L}, "model": model}, search__sampler="grid", splits__count=2
    )
    errors = [np.linalg.norm(robust_pca(M, lam).low_rank - L) / np.linalg.norm(L) for lam in grid]
    assert min(errors) * 0.999 <= get_refits(result)[0].metrics["true_error"] <= 1.5 * min(errors)
    assert "Nonzeros of S" in get_panel_titles(result)


def test_a_stack_of_frames_is_separated(run_sweep):
    result = run_sweep(
        {"data": {"x": simulate.beating_phantom(6, 10)}, "model": {"kind": "robust_pca", "lam": 0.1}}
    )
    assert result.arrays()["low_rank"].shape == (100, 6)
    assert "Frame 3" in get_panel_titles(result)


def test_regression_on_a_table_column(run_sweep, tmp_path):
    X, y, _ = simulate.corrupted_equations(60, 12, 3, 4)
    pd.DataFrame(X).add_prefix("x").assign(price=y).to_csv(tmp_path / "table.csv", index=False)
    data = {"path": tmp_path / "table.csv", "y": "price"}
    result = run_sweep({"data": data, "model": {"kind": "robust_regression", "lam": 1}}, splits__folds=5)
    np.testing.assert_allclose(result.arrays()["coef"], robust_regression(X, y, 1).coef, atol=1e-6)
    assert result.studies["validation_score"][0] < 1e-6
    assert "3 nonzero" in get_panel_titles(result)


@pytest.mark.parametrize("domain", ["image", "kspace", "centred_kspace"])
def test_recovery_from_each_domain(run_sweep, domain):
    clip = simulate.beating_phantom(6, 15)
    mask = sampling_mask(clip.shape, 0.5)
    centered = np.fft.fft2(np.fft.ifftshift(clip, (1, 2)), norm="ortho") * mask
    data_by_domain = {
        "image": {"x": clip, "mask": mask},
        "kspace": {"x": np.where(mask, np.fft.fft2(clip, norm="ortho"), np.nan)},
        "centred_kspace": {"x": np.fft.fftshift(centered, (1, 2))},
    }
    model = {"kind": "recover_joint", "lam": 0.02, "tol": 1e-2}
    result = run_sweep(
        {"data": {"domain": domain, **data_by_domain[domain]}, "model": model}, splits__count=1
    )
    assert np.linalg.norm(result.arrays()["X"].T.reshape(clip.shape) - clip) < 0.05 * np.linalg.norm(clip)
    assert "Frame" in get_panel_titles(result)


@pytest.mark.parametrize(
    ("example", "overrides", "message"),
    [
        ("graphical", {"search__metric": "rate"}, "unknown metric"),
        ("graphical", {"data__simulation__hiden": 1}, "Did you mean 'hidden'"),
        ("graphical", {"data__transform": "log"}, "logarithms"),
        ("robust_pca", {"model__lam": -1}, "model.lam"),
        ("robust_pca", {"data__simulation__rows": 10**9}, "too large"),
        ("robust_regression", {"splits__folds": 500}, "too few"),
        ("recovery", {"data__wavelet": "bior2.2"}, "orthogonal"),
        ("stocks", {}, "no such file"),
    ],
)
def test_invalid_sweeps_are_rejected(run_sweep, example, overrides, message):
    with pytest.raises(InputError, match=message):
        run_sweep(example, **overrides)
