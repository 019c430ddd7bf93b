"""The best of tied trials is the one nearest to their mean in the unit cube."""

import math
import tracemalloc

import numpy as np
import pytest

import sweeps
from lcrc_dist.search_space import Choices, FloatRange
from tests.support.factories import add_trial, create_sweep, make_study


def create_tied_sweep(directory, space, settings):
    study = make_study(space=space, trial_count=len(settings))
    writer = create_sweep(directory, [study], split_count=1)
    for number, params in enumerate(settings):
        add_trial(writer, study, number, params, [0.5])
    writer.close()


@pytest.mark.parametrize("seed", range(20))
def test_text_choices_count_as_one_hot_vectors(tmp_path, seed):
    rng, letters, modes = np.random.default_rng(seed), list("abcde"), ["x", None, 1]
    settings = [
        {"model.letter": letters[rng.integers(5)], "model.x": rng.integers(3) / 2}
        | ({"model.mode": modes[rng.integers(3)]} if rng.random() < 0.6 else {})
        for _ in range(rng.integers(2, 12))
    ]
    space = {"model.letter": Choices(letters), "model.x": FloatRange(0.0, 1.0), "model.mode": Choices(modes)}
    create_tied_sweep(tmp_path, space, settings)
    points = [
        [params["model.x"], *(params["model.letter"] == letter for letter in letters)]
        + [params.get("model.mode", "inactive") == mode for mode in modes]
        for params in settings
    ]
    distances = [round(math.dist(point, np.mean(points, axis=0)), 9) for point in points]
    assert sweeps.load(tmp_path).studies.best_trial[0] == np.argmin(distances)


def test_the_memory_for_tied_text_choices_is_linear(tmp_path):
    names = [f"choice {index}" for index in range(600)]
    create_tied_sweep(tmp_path, {"model.name": Choices(names)}, [{"model.name": name} for name in names])
    (state,) = sweeps.load(tmp_path).storage.states.values()
    tracemalloc.start()
    best_trial = state.best_trial
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert best_trial.number == 0
    assert peak_bytes < 1000 * len(names)
