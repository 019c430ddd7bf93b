"""Building the sampler and the pruner that the [search] table names. Optuna loads only if it is needed."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from lcrc_dist.errors import InputError, format_error
from lcrc_dist.search_space import MAX_TRIALS
from lcrc_dist.tasks.registry import ComponentSpec
from lcrc_dist.utils.signatures import get_parameters
from sweeps.config.schema import SearchConfig
from sweeps.config.studies import get_grid_axes, list_enqueued
from sweeps.search.adaptive import BlockSettings
from sweeps.search.history import SearchSettings, TrialHistory
from sweeps.search.pruners import Pruner, RacingPruner
from sweeps.search.samplers import GridSampler, RandomSampler, Sampler, SobolSampler
from tracking.storage.schema import Objective, Study
from tracking.storage.state import StudyState

_TPE_BLOCKS = BlockSettings(size=64, best_count=25, latest_count=225, startup_count=8)
_RUSTUNA_BLOCKS = BlockSettings(size=32, best_count=25, latest_count=225, startup_count=8)
_NSGA2_GENERATIONS_PER_BLOCK = 10
_NSGA2_POPULATION_SIZE = 20
# An unknown sampler may keep any state, so it gets one study with the whole history.
_SINGLE_BLOCK = BlockSettings(size=2 * MAX_TRIALS, best_count=0, latest_count=0)


def create_search_settings(config: SearchConfig, objectives: list[Objective], seed: int) -> SearchSettings:
    """Raises InputError if the sampler or the pruner cannot be built."""
    has_pruner = config.pruner != "none"
    if len(objectives) > 1 and (has_pruner or config.early_stopping_trials or config.sampler == "cmaes"):
        key = (
            "pruner" if has_pruner else "early_stopping_trials" if config.early_stopping_trials else "sampler"
        )
        raise InputError(f"search.{key} = {getattr(config, key)!r} requires a single objective")
    settings = SearchSettings(
        objectives,
        seed,
        config.in_flight,
        partial(_create_sampler, config),
        partial(_create_pruner, config) if has_pruner else None,
        config.early_stopping_trials,
        has_ask_tell_sampler=config.sampler not in ("grid", "qmc", "random", "cmaes"),
    )
    if config.sampler_options or not isinstance(config.sampler, str) or ":" in config.sampler:
        _check_component("sampler", lambda: _probe_sampler(config, settings))
    if config.pruner not in ("none", "racing"):
        _check_component("pruner", lambda: _build_optuna_pruner(config))
    return settings


def _check_component(key: str, build: Callable[[], object]) -> None:
    try:
        build()
    except Exception as error:  # a user's class can raise any exception
        raise InputError(f"search.{key}: {format_error(error)}") from None


def _probe_sampler(config: SearchConfig, settings: SearchSettings) -> None:
    state = StudyState(Study("probe", {}, {}, 1), 0, settings.objectives[0].maximize)
    _create_named_sampler(config, TrialHistory(state, settings, 1)).ask(0)


def _create_sampler(config: SearchConfig, history: TrialHistory) -> Sampler:
    if not history.space:
        return GridSampler(history, {})
    sampler = _create_named_sampler(config, history)
    sampler.enqueue(list_enqueued(history.space, config))
    return sampler


def _create_named_sampler(config: SearchConfig, history: TrialHistory) -> Sampler:
    options = config.sampler_options
    if config.sampler in ("grid", "qmc", "random") and options:
        raise InputError(f"{config.sampler!r} takes no sampler_options")
    match config.sampler:
        case "grid":
            return GridSampler(history, get_grid_axes(history.space, config))
        case "qmc":
            return SobolSampler(history)
        case "random":
            return RandomSampler(history)
        case "cmaes":
            from sweeps.search.cma_sampler import CmaSampler

            return CmaSampler(history, options)
        case "rustuna":
            from sweeps.search.rustuna_sampler import RustunaSampler

            return RustunaSampler(history, _RUSTUNA_BLOCKS, options)
    from optuna import samplers

    from sweeps.search.optuna_samplers import OptunaSampler

    if config.sampler == "tpe":
        options = {"n_startup_trials": 0} | options
        return OptunaSampler(history, _TPE_BLOCKS, lambda seed: samplers.TPESampler(seed=seed, **options))
    if config.sampler == "nsga2":
        options = {"population_size": _NSGA2_POPULATION_SIZE} | options
        size = options["population_size"]
        blocks = BlockSettings(size * _NSGA2_GENERATIONS_PER_BLOCK, best_count=size, latest_count=0)
        return OptunaSampler(history, blocks, lambda seed: samplers.NSGAIISampler(seed=seed, **options))
    build = partial(_build_optuna_object, config.sampler, samplers.BaseSampler, options)
    return OptunaSampler(history, _SINGLE_BLOCK, build)


def _create_pruner(config: SearchConfig, history: TrialHistory) -> Pruner:
    if config.pruner == "racing":
        return RacingPruner(history)
    from sweeps.search.optuna_pruners import OptunaPruner

    return OptunaPruner(history, _build_optuna_pruner(config))


def _build_optuna_pruner(config: SearchConfig) -> Any:
    from optuna.pruners import BasePruner

    return _build_optuna_object(config.pruner, BasePruner, config.pruner_options, seed=0)


def _build_optuna_object(source: Any, base_class: type, options: dict[str, Any], seed: int) -> Any:
    """Instantiate an import path, with `seed` if it takes one, or copy an object so that it stays unused."""
    if isinstance(source, str):
        cls = ComponentSpec(source).load()
        built = cls(**({"seed": seed} if "seed" in get_parameters(cls) else {}) | options)
    elif isinstance(source, type):
        raise InputError(f"pass an instance of {source.__name__}, not the class")
    else:
        built = copy.deepcopy(source)
    if not isinstance(built, base_class):
        raise InputError(f"{type(built).__name__} is not an Optuna {base_class.__name__}")
    return built
