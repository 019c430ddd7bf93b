from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcrc_dist.search_space import get_grid_values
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
    assert get_grid_values(parse(low=0.1, high=0.45, step=0.1), 99) == [0.1, 0.2, 0.3, 0.4]
    assert get_grid_values(parse(low=10, high=35, step=10), 99) == [10, 20, 30]


def test_each_integer_is_equally_likely():
    counts = Counter(parse(low=1, high=4).get_value_at(position) for position in (np.arange(400) + 0.5) / 400)
    assert counts == dict.fromkeys([1, 2, 3, 4], 100)


def test_integer_bounds_of_a_real_parameter_give_reals():
    assert parse(low=1, high=2, is_real=True).get_value_at(0.5) == 1.5
