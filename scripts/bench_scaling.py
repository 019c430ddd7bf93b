"""The engine's own cost, with an instant function on a local Ray: per trial, and for a million trials."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.function_sweeps import OPTUNA_TPE, SWEEP_DIRECTORY, create_project, profile_command
from benchmarks.harness import BenchmarkResult, main, register_case

from sweeps.config.schema import SAMPLERS
from tracking.storage.reader import SweepStorage

RUN_ARGUMENTS = ("run", "sweep.toml", "--quiet", "--address", "local")
IN_FLIGHT = 256
TRIAL_COUNT = 20_000  # it is compared with a tenth as many
MILLION = 1_000_000


@dataclass(frozen=True)
class _SweepCost:
    command_seconds: float
    search_seconds: float  # from the start of the first job to the end of the last
    cpu_description: str


def _measure_sweep(search: dict[str, Any], trial_count: int) -> _SweepCost:
    with create_project(0, search | {"trials": trial_count, "in_flight": IN_FLIGHT}) as project:
        profile = profile_command(project, *RUN_ARGUMENTS)
        (state,) = SweepStorage(project / SWEEP_DIRECTORY).states.values()
    trials = state.trials.values()
    start_time, end_time = min(trial.started for trial in trials), max(trial.ended for trial in trials)
    first, *_, last = (sample for sample in profile.cpu_samples if start_time < sample.time < end_time)
    sampled_count = sum(first.time <= trial.ended < last.time for trial in trials)
    # A grid may have slightly fewer points than `trial_count`.
    search_seconds = (end_time - start_time) * trial_count / len(trials)
    return _SweepCost(profile.seconds, search_seconds, last.format_cost(first, sampled_count))


def _compare_trial_counts(label: str, search: dict[str, Any]) -> Iterator[BenchmarkResult]:
    small, large = (_measure_sweep(search, count) for count in (TRIAL_COUNT // 10, TRIAL_COUNT))
    yield BenchmarkResult(
        "Wall time per trial",
        f"{TRIAL_COUNT:,} instant trials, {label}",
        "",
        large.search_seconds / TRIAL_COUNT,
        None,
        note=f"{large.cpu_description}; against a tenth of the trials, the search takes "
        f"{large.search_seconds / small.search_seconds:.1f}x and the command "
        f"{large.command_seconds / small.command_seconds:.1f}x",
    )


@register_case
def samplers() -> Iterator[BenchmarkResult]:
    for sampler in SAMPLERS:
        yield from _compare_trial_counts(sampler, {"sampler": sampler})


@register_case
def optuna_tpe() -> Iterator[BenchmarkResult]:
    yield from _compare_trial_counts("tpe with Optuna throughout", OPTUNA_TPE)


@register_case
def million_trials() -> Iterator[BenchmarkResult]:
    search, tracking = {"trials": MILLION - 1000, "in_flight": IN_FLIGHT}, {"keep": 20}
    with create_project(0, search, tracking=tracking) as project:
        for feature, description, arguments in (
            ("`lcrc run` on Ray", f"{MILLION - 1000:,} instant trials, QMC, keep = 20", RUN_ARGUMENTS),
            ("`lcrc run`, resumed", "1,000 more", (*RUN_ARGUMENTS, "--set", f"search.trials={MILLION}")),
            ("`lcrc report`", "that sweep", ("report", str(SWEEP_DIRECTORY))),
        ):
            profile = profile_command(project, *arguments)
            yield BenchmarkResult(feature, description, "", profile.seconds, None, profile.peak_mb)


if __name__ == "__main__":
    main()
