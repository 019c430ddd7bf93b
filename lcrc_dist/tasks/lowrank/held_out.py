"""The base class of the low-rank tasks: their splits, and the steps of a trial."""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from lcrc_dist.data.config import SplitsTable
from lcrc_dist.data.limits import translate_memory_errors
from lcrc_dist.data.matrices import MatrixReader
from lcrc_dist.errors import InputError, suggest_name
from lcrc_dist.optimization.convergence import Certificate
from lcrc_dist.tasks.base import (
    Params,
    RefitResult,
    SampleCounts,
    SplitResult,
    Task,
    TaskConfig,
    compute_fingerprint,
)
from lcrc_dist.tasks.estimator_spec import build_arguments, iterate_seeds
from lcrc_dist.tasks.lowrank.config import LowRankDataConfig
from lcrc_dist.tasks.registry import get_component_spec
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.validation import check_count, check_flag, validate_positive

type Solver = tuple[Callable[..., Any], dict[str, Any]]  # a function or class, and its keyword arguments


class HeldOutTask[Fit: Certificate](Task):
    """Fits a model to some units of the data (samples, entries, equations) and scores it on the others."""

    config_class: ClassVar[type[LowRankDataConfig]]
    unit_name: ClassVar[str]  # in the plural
    directions: ClassVar[Mapping[str, bool]]  # whether each metric is maximized; the first is the default
    default_validation_fraction: ClassVar[float] = 0.1
    typical_lam: float | None = None  # the center of the range of lam that `lcrc init` proposes
    proposed_params: Mapping[str, Any] = {}  # other [model] values and ranges that `lcrc init` proposes
    infinite_keys: ClassVar[tuple[str, ...]] = ()  # the parameters that may be inf

    def __init__(self, config: TaskConfig) -> None:
        for name in config.metrics:
            if name not in self.directions:
                raise InputError(
                    f"search.metric: unknown metric {name!r}. {suggest_name(name, self.directions)}"
                )
        self.metric, self.metrics = next(iter(config.metrics or self.directions)), config.metrics
        self.seed = config.seed
        data_config = self.config_class.parse(config.data, "data")
        self.splits_config = SplitsTable.parse(config.splits, "splits")
        if self.splits_config.kind is not None:
            raise InputError("splits.kind: low-rank tasks use count, validation_fraction or folds")
        self.split_count = self.splits_config.folds or self.splits_config.count
        self.summary = {}
        reader = MatrixReader(data_config, config.base_directory)
        with translate_memory_errors(reader.origin):
            unit_count, arrays = self.load_data(data_config, reader)
        self.maximize, self.notes = self.directions[self.metric], reader.notes

        order = np.random.default_rng([self.seed, 0]).permutation(unit_count)
        test_count = max(round(unit_count * data_config.test_fraction), 1) if data_config.test_fraction else 0
        self.test, self.train = np.sort(order[:test_count]), np.sort(order[test_count:])
        first, last = self.draw_split(0), self.draw_split(self.split_count - 1)
        if len(first[0]) < 2 or not len(last[1]):
            raise InputError(f"{len(self.train)} {self.unit_name} are too few for these splits")
        self.fingerprint = compute_fingerprint(
            *arrays, self.test, first[1], last[1], np.array(self.split_count)
        )
        self.sample_counts = SampleCounts(len(self.train), *map(len, first))
        if self.uses_validation:
            self.summary[f"{self.unit_name} to fit in a split"] = len(first[0])
            self.summary[f"{self.unit_name} to validate in a split"] = len(first[1])
        else:
            self.split_count = 1
        if test_count:
            self.summary[f"{self.unit_name} in the test set"] = test_count

    @property
    def uses_validation(self) -> bool:
        """Whether the metric is computed on held-out units."""
        return True

    def draw_split(self, split_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the units to fit and to validate on. There may be millions, so they are not stored."""
        folds, fraction = self.splits_config.folds, self.splits_config.validation_fraction
        if "validation_fraction" not in self.splits_config.model_fields_set:
            fraction = self.default_validation_fraction
        ranks = np.random.default_rng([self.seed, 1, 0 if folds else split_index]).permutation(
            len(self.train)
        )
        is_held_out = ranks % folds == split_index if folds else ranks < max(round(fraction * len(ranks)), 1)
        return self.train[~is_held_out], self.train[is_held_out]

    def check(self, params: Params, cache: Cache) -> int:
        for key, value in self._build_solver(params)[1].items():
            if key == "max_iter":
                check_count(f"model.{key}", value)
            elif key in ("penalize_diagonal", "offsets"):
                check_flag(f"model.{key}", value)
            else:
                validate_positive(
                    f"model.{key}", value, or_zero=key in ("eps", "mu"), or_infinite=key in self.infinite_keys
                )
        return self.estimate_trial_bytes()

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        train, held_out = cache.get_or_compute("split", lambda: self.draw_split(split_index))
        fit, metrics = self.run_fit(params, train, cache)
        return SplitResult(self.score(fit, train, held_out, cache) | metrics)

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        fit, metrics = self.run_fit(params, self.train, cache)
        tests = {"test": self.score(fit, self.train, self.test, cache)} if len(self.test) else {}
        return RefitResult(metrics, tests=tests, arrays=self.get_arrays(fit, cache))

    def run_fit(self, params: Params, train: np.ndarray, cache: Cache) -> tuple[Fit, dict[str, float]]:
        """Fit `params` to the units `train`, and return the fit with its duration and properties."""
        solver = self._build_solver(params)
        start_time = time.perf_counter()
        fit = self.fit(solver, train, cache)
        seconds = time.perf_counter() - start_time
        metrics = {**self.describe_fit(fit), "converged": fit.converged, "fit_seconds": seconds}
        return fit, {name: float(value) for name, value in metrics.items()}

    def _build_solver(self, params: Params) -> Solver:
        arguments = build_arguments(params, "model", iterate_seeds(self.seed))
        return get_component_spec("model", params["model.kind"]).load(), arguments

    @abstractmethod
    def load_data(self, config: Any, reader: MatrixReader) -> tuple[int, list[np.ndarray]]:
        """Store the data and fill `summary`. Return the number of units and the arrays to fingerprint."""

    @abstractmethod
    def estimate_trial_bytes(self) -> int: ...

    @abstractmethod
    def fit(self, solver: Solver, train: np.ndarray, cache: Cache) -> Fit: ...

    @abstractmethod
    def score(self, fit: Fit, train: np.ndarray, held_out: np.ndarray, cache: Cache) -> dict[str, float]:
        """Return the default metric and those in `metrics`."""

    @abstractmethod
    def describe_fit(self, fit: Fit) -> dict[str, float]:
        """Return properties such as the rank, and the error against the ground truth if that is known."""

    @abstractmethod
    def get_arrays(self, fit: Fit, cache: Cache) -> dict[str, np.ndarray]:
        """Return the arrays that the sweep directory stores for a refit."""


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))


def flatten_frames(frames: np.ndarray) -> np.ndarray:
    """Convert an array of shape (frames, height, width) to a matrix with one frame per column."""
    return np.ascontiguousarray(frames.reshape(len(frames), -1).T)
