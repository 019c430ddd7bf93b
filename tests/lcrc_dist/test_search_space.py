from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcrc_dist import search_space
from lcrc_dist.search_space import (
    Choices,
    IntRange,
    count_points,
    decode_distribution,
    encode_distribution,
    get_finite_axes,
    get_grid_values,
    iterate_points,
)
from sweeps.config.ranges import parse_distribution


def parse(is_real=False, **keys):
    return parse_distribution(keys, "model.x", is_real)


@given(low=st.floats(1e-9, 1e3), factor=st.floats(1, 1e9), log=st.booleans(), position=st.floats(0, 1))
def test_values_stay_within_the_range(low, factor, log, position):
    assert low <= parse(low=low, high=low * factor, log=log).get_value_at(position) <= low * factor


def test_a_log_grid_is_geometric():
    assert get_grid_values(parse(low=1e-5, high=100.0, log=True), 50) == pytest.approx(
        np.geomspace(1e-5, 100, 50)
    )


def test_steps_give_rounded_values_and_stop_below_high():
    assert list(get_grid_values(parse(low=0.1, high=0.45, step=0.1), 99)) == [0.1, 0.2, 0.3, 0.4]
    assert list(get_grid_values(parse(low=10, high=35, step=10), 99)) == [10, 20, 30]


def test_each_integer_is_equally_likely():
    counts = Counter(parse(low=1, high=4).get_value_at(position) for position in (np.arange(400) + 0.5) / 400)
    assert counts == dict.fromkeys([1, 2, 3, 4], 100)


def test_integer_bounds_of_a_real_parameter_give_reals():
    assert parse(low=1, high=2, is_real=True).get_value_at(0.5) == 1.5


def test_integer_quantiles_give_only_listed_values():
    distribution = IntRange(1, 1000, quantiles=[1.0, 1.0, 1.0, 10.0, 1000.0])
    values = Counter(map(distribution.get_value_at, (np.arange(800) + 0.5) / 800))
    assert values == {1: 500, 10: 200, 1000: 100}
    assert list(get_finite_axes({"n": distribution})["n"]) == list(get_grid_values(distribution, 50))
    assert [value for value in range(1001) if value in distribution] == [1, 10, 1000]
    assert all(distribution.get_value_at(distribution.get_position(value)) == value for value in values)


def test_weights_are_the_probabilities_of_choices_and_are_stored_only_if_set():
    weighted = Choices(list("abcde"), [0, 0.25, 0, 0.75, 0])
    assert Counter(map(weighted.get_value_at, (np.arange(100) + 0.5) / 100)) == {"b": 25, "d": 75}
    assert [weighted.get_value_at(position) for position in (0.0, 1.0)] == ["b", "d"]
    assert decode_distribution(encode_distribution(weighted)) == weighted
    assert encode_distribution(Choices([1])) == {"type": "choices", "when": {}, "choices": [1]}


def test_a_lookup_of_a_choice_does_not_scan_the_choices():
    choices = Choices(list(range(300, 0, -1)))
    with patch.object(search_space, "to_value_key", wraps=search_space.to_value_key) as to_value_key:
        for index, value in enumerate(choices.choices):
            assert value in choices and float(value) not in choices
            assert (choices.get_index(value), choices.get_position(value)) == (index, (value - 1) / 299)
    assert to_value_key.call_count <= 4 * choices.size


@pytest.mark.parametrize("limit", [1, 7, 1000])
def test_points_are_counted_as_they_are_iterated(limit):
    space = {
        "kernel": Choices(["linear", "poly", "rbf"]),
        "cost": parse(low=0.5, high=2.0, step=0.5),
        "degree": IntRange(2, 4, when={"kernel": ["poly"]}),
        "offset": IntRange(0, 4, when={"degree": [3, 4]}),
    }
    axes = get_finite_axes(space)
    assert len(list(iterate_points(space, axes))) == 4 * (2 + 1 + 2 * 5)
    assert count_points(space, axes, limit) == min(limit, 52)
