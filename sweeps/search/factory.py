"""Building the sampler and the pruner that the [search] table names. Optuna loads only if it is needed."""

from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

from lcrc_dist.errors import InputError
from sweeps.config.schema import SearchConfig, report_component_errors
from sweeps.config.studies import list_enqueued
from sweeps.search.history import SearchSettings, TrialHistory
from sweeps.search.pruners import Pruner, RacingPruner
from sweeps.search.samplers import GridSampler, Sampler
from tracking.storage.schema import Objective, Study
from tracking.storage.state import StudyState


def create_search_settings(config: SearchConfig, objectives: list[Objective], seed: int) -> SearchSettings:
    """Raises InputError if the sampler or the pruner cannot be built."""
    has_pruner, spec = config.pruner != "none", config.sampler_spec
    if len(objectives) > 1 and (has_pruner or config.early_stopping_trials or not spec.is_multi_objective):
        key = (
            "pruner" if has_pruner else "early_stopping_trials" if config.early_stopping_trials else "sampler"
        )
        raise InputError(f"search.{key} = {getattr(config, key)!r} requires a single objective")
    has_optuna_pruner = config.pruner not in ("none", "racing")
    for key, is_custom in (("sampler", config.has_custom_sampler), ("pruner", has_optuna_pruner)):
        if is_custom:
            from sweeps.config.optuna_objects import build_component

            component = build_component(config, key)
            if not isinstance(getattr(config, key), str):  # sampler actors need a copy that can be pickled
                config = config.model_copy(update={key: component})
    settings = SearchSettings(
        objectives,
        seed,
        config.in_flight,
        partial(_create_sampler, config),
        partial(_create_pruner, config) if has_pruner else None,
        config.early_stopping_trials,
        has_ask_tell_sampler=spec.is_ask_tell,
    )
    if config.sampler_options or config.has_custom_sampler:
        history = TrialHistory(StudyState(Study("probe", {}, {}, 1), 0, objectives[0].maximize), settings, 1)
        with report_component_errors("sampler"):
            sampler: Sampler = resolve_name(spec.class_path)(history, config)
            sampler.ask(0)
        settings = replace(settings, compute_constraints=sampler.compute_constraints)
    return settings


def _create_sampler(config: SearchConfig, history: TrialHistory) -> Sampler:
    sampler_class = resolve_name(config.sampler_spec.class_path) if history.space else GridSampler
    sampler: Sampler = sampler_class(history, config)
    sampler.enqueue(list_enqueued(history.space, config))
    return sampler


def _create_pruner(config: SearchConfig, history: TrialHistory) -> Pruner:
    if config.pruner == "racing":
        return RacingPruner(history)
    from sweeps.search.optuna_pruners import OptunaPruner

    return OptunaPruner(history, config)
