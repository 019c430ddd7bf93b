"""Optuna's pruners, with one step per split."""

from collections.abc import Mapping

import optuna
from optuna.trial import TrialState as OptunaState

from sweeps.config.optuna_internals import has_custom_class, list_nested
from sweeps.config.optuna_objects import build_component
from sweeps.config.schema import SearchConfig
from sweeps.search.history import TrialHistory
from sweeps.search.optuna_studies import create_frozen_trial, create_optuna_study, silence_optuna
from sweeps.search.pruners import Continue, Decision, Prune, Pruner
from tracking.analysis.statistics import compute_mean
from tracking.storage.schema import TrialState

_HISTORY_BLOCK = 100  # a trial is compared with the latest one or two blocks of trials


class OptunaPruner(Pruner):
    """Each trial is judged in its own study, which has only the trials that are visible to it."""

    def __init__(self, history: TrialHistory, config: SearchConfig) -> None:
        super().__init__(history)
        self._pruner = build_component(config, "pruner")
        self._is_paired = any(
            isinstance(each, optuna.pruners.WilcoxonPruner) for each in list_nested(self._pruner)
        )
        # Optuna's own pruners read no parameters, and copying them into each study takes time.
        self._reads_params = has_custom_class(self._pruner)
        self._visible_trials: list[optuna.trial.FrozenTrial] = []
        self._replayed_count = 0
        self._running: dict[int, optuna.Trial] = {}

    def start_trial(self, number: int) -> list[int]:
        with silence_optuna():
            for visible_number in range(self._replayed_count, self._history.get_incumbent_count(number)):
                self._replay_trial(visible_number)
                self._replayed_count = visible_number + 1
            self._running[number] = self._ask_study(self._create_study(), number)
        return [0]

    def on_stage_result(self, number: int, scores: Mapping[int, float]) -> Decision:
        ordered = [score for _, score in sorted(scores.items())]
        if self._report_step(self._running[number], ordered):
            return Prune(compute_mean(ordered))
        return Continue([len(scores)])

    def end_trial(self, number: int) -> None:
        self._running.pop(number, None)

    def _create_study(self) -> optuna.Study:
        study = create_optuna_study(
            self._history.settings.objectives,
            study_name="pruning",  # Hyperband derives its brackets from the name
            sampler=optuna.samplers.RandomSampler(0),
            pruner=self._pruner,
        )
        study.add_trials(self._visible_trials)
        return study

    def _ask_study(self, study: optuna.Study, number: int) -> optuna.Trial:
        if self._reads_params and (params := self._history.get_params(number)):
            study.add_trial(create_frozen_trial(self._history.space, params, state=OptunaState.WAITING))
        return study.ask()

    def _replay_trial(self, number: int) -> None:
        """Report a recorded trial's steps again, since pruners keep state in trials' attributes."""
        recorded = self._history.state.get_search_trial(number)
        if recorded is None or not recorded.values or recorded.state is TrialState.INFEASIBLE:
            return
        study = self._create_study()
        trial, metric = self._ask_study(study, number), self._history.settings.objectives[0].metric
        scores = [metrics[metric] for metrics in recorded.split_metrics]
        for count in range(1, len(scores) + 1):
            self._report_step(trial, scores[:count])
        if recorded.state is TrialState.PRUNED:
            self._visible_trials.append(study.tell(trial, state=OptunaState.PRUNED))
        else:
            self._visible_trials.append(study.tell(trial, recorded.values[0]))
        if len(self._visible_trials) == 2 * _HISTORY_BLOCK:
            del self._visible_trials[:_HISTORY_BLOCK]

    def _report_step(self, trial: optuna.Trial, scores: list[float]) -> bool:
        """Report the mean so far, or to the paired Wilcoxon test the last score. Return whether to prune."""
        trial.report(scores[-1] if self._is_paired else compute_mean(scores), len(scores))
        return trial.should_prune()
