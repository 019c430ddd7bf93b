from lcrc_dist.search_space import FloatRange
from tracking.mlflow_export import study_runs
from tracking.storage.schema import Study, TrialEvent, TrialState
from tracking.storage.state import StudyState


def test_a_long_search_has_fewer_points_but_every_improvement(monkeypatch):
    monkeypatch.setattr(study_runs, "_MAX_DENSE_CURVE_POINTS", 20)
    state = StudyState(Study("study", {}, {"x": FloatRange(0, 1)}, 500), 0, maximize=True)
    improvements = {77: 1.0, 333: 2.0}
    for number in range(500):
        values = [improvements.get(number, 0.5)]
        state.apply_event(TrialEvent("study", 0, number, TrialState.COMPLETE, {}, values, [], [], 0, 0))
    curves = study_runs._compute_search_curves(state, is_running=False)
    expected_steps = sorted([*range(20), *range(20, 200, 10), *range(200, 500, 100), *improvements])
    assert [point.step for point in curves["trial_score"]] == expected_steps
    assert [point.value for point in curves["best_so_far"]] == [
        max([0.5, *(score for number, score in improvements.items() if number <= step)])
        for step in expected_steps
    ]
