import math

import pytest

from lcrc_dist.search_space import Choices, FloatRange
from tests.support.factories import add_trial, create_sweep, make_study
from tracking.analysis.boundaries import BoundaryHit, Side, find_boundary_hits
from tracking.output.overview import format_boundary_notice

LOG_RANGE = FloatRange(1e-5, 1e5, log=True)


@pytest.mark.parametrize(
    ("distribution", "scores", "expected"),
    [
        (LOG_RANGE, {1e-5: 0.8, 2e-5: 0.9, 1: 0.5}, [(Side.LOWER, 1e-5)]),
        (LOG_RANGE, {1: 0.5, 2e3: 0.9}, [(Side.UPPER, 1e5)]),  # no trial is closer to the bound
        (LOG_RANGE, {1: 0.5, 2e3: 0.9, 1e5: 0.1}, []),
        (LOG_RANGE, {1e-5: 0.5, 1: 0.9, 1e5: 0.5}, []),
        (LOG_RANGE, {1e-5: 0.9, 1: 0.9}, []),  # a plateau
        (FloatRange(0.0, 1e5), {1: 0.9, 5e4: 0.5}, [(Side.LOWER, 0)]),
        (Choices([10, 1000, 1]), {1: 0.5, 10: 0.6, 1000: 0.9}, [(Side.UPPER, 1000)]),
        (Choices([10, 1000, 1]), {1: 0.5, 10: 0.9, 1000: 0.6}, []),
        (Choices([1, 10, math.inf]), {1: 0.5, 10: 0.6, math.inf: 0.9}, []),  # cannot be widened
        (Choices(["a", "b", "c"]), {"a": 0.9, "b": 0.5}, []),
    ],
)
def test_boundary_hits(tmp_path, distribution, scores, expected):
    study = make_study(space={"model.lam": distribution})
    writer = create_sweep(tmp_path, [study], split_count=1)
    for number, (value, score) in enumerate(scores.items()):
        add_trial(writer, study, number, {"model.lam": value}, [score])
    assert [(hit.side, hit.bound) for hit in find_boundary_hits(writer, study)] == expected


def test_repeats_are_counted(tmp_path):
    study = make_study(space={"model.lam": LOG_RANGE})
    writer = create_sweep(tmp_path, [study], repeat_count=3, split_count=1)
    for repeat, value in enumerate([1e5, 1, 9e4]):
        add_trial(writer, study, 0, {"model.lam": value}, [0.5], repeat)
    assert find_boundary_hits(writer, study) == [BoundaryHit("model.lam", Side.UPPER, 1e5, 2)]
    assert format_boundary_notice(writer, study.id) == (
        "The best lam is near the upper bound of its range, 100000, in 2 of 3 repeats. "
        "Widen the range if values beyond it are valid, raise search.trials and run again."
    )


def test_trials_without_a_conditional_parameter_are_ignored(tmp_path):
    study = make_study(space={"model.lam": LOG_RANGE})
    writer = create_sweep(tmp_path, [study], split_count=1)
    add_trial(writer, study, 0, {}, [0.5])
    assert find_boundary_hits(writer, study) == []
    add_trial(writer, study, 1, {"model.lam": 1e5}, [0.6])
    assert [hit.side for hit in find_boundary_hits(writer, study)] == [Side.UPPER]
