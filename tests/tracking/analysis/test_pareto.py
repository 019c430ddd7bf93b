import optuna
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.factories import make_study
from tracking.analysis.pareto import find_pareto_front
from tracking.storage.schema import Objective, TrialEvent, TrialState
from tracking.storage.state import StudyState


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.booleans(), min_size=2, max_size=3),
    st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 3), min_size=3, max_size=3)), max_size=15),
)
def test_the_front_equals_optunas(directions, trials):
    state = StudyState(make_study(), 0, directions[0])
    reference = optuna.create_study(directions=["maximize" if each else "minimize" for each in directions])
    for number, (is_pruned, values) in enumerate(trials):
        values = list(map(float, values[: len(directions)]))
        trial_state = TrialState.PRUNED if is_pruned else TrialState.COMPLETE
        state.trials[number] = TrialEvent("", 0, number, trial_state, {}, values, [], [], 0, 0)
        reference.add_trial(
            optuna.trial.create_trial(state=optuna.trial.TrialState[trial_state.name], values=values)
        )
    front = find_pareto_front(state, [Objective(str(index), each) for index, each in enumerate(directions)])
    assert sorted(trial.number for trial in front) == sorted(trial.number for trial in reference.best_trials)
