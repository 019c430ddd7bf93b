"""Equations (1) and (2): hold out samples, and score their log-likelihood or the fit's EBIC."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from lcrc_dist.data.config import FileName
from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.inference.covariance import is_covariance, repair_covariance
from lcrc_dist.data.inference.variables import choose_only_array
from lcrc_dist.data.matrices import MatrixReader
from lcrc_dist.data.reader import is_frame
from lcrc_dist.data.table import Table
from lcrc_dist.data.variables import convert_to_dense
from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.graphical.fit import (
    Graph,
    Moments,
    compute_ebic,
    compute_log_likelihood,
    compute_moments,
    validate_covariance,
)
from lcrc_dist.lowrank.simulate import graphical_model
from lcrc_dist.tasks.base import Params, SplitResult, TaskConfig
from lcrc_dist.tasks.lowrank.config import LowRankDataConfig
from lcrc_dist.tasks.lowrank.held_out import HeldOutTask, Solver
from lcrc_dist.tasks.lowrank.known_edges import parse_edges
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.validation import validate_array


class GraphicalConfig(LowRankDataConfig):
    samples: Literal["rows", "columns"] = "rows"
    covariance: bool | None = None
    sample_count: Annotated[int, Field(ge=4, le=10_000_000)] | None = None
    transform: Literal["log", "log_returns"] | None = None
    clip: Annotated[float, Field(gt=0)] | None = None
    names: Any = None
    groups: Any = None
    edges: Any = None
    edges_path: FileName | None = None


class GraphicalModel(HeldOutTask[Graph]):
    name = "graphical_model"
    config_class = GraphicalConfig
    unit_name = "samples"
    default_validation_fraction = 0.25
    directions: ClassVar = {"log_likelihood": True, "ebic": False}

    def __init__(self, config: TaskConfig) -> None:
        self.given_moments: Moments | None = None  # if the data is a covariance matrix
        super().__init__(config)
        if not self.uses_validation:
            self.notes = [
                *self.notes,
                "EBIC needs no validation data: each trial is one fit to all training samples.",
            ]
        if self.given_moments is not None:
            return
        split_count = self.split_count if self.uses_validation else 0
        for train in (self.train, *(self.draw_split(index)[0] for index in range(split_count))):
            if not (value_ranges := np.ptp(self.X[train], axis=0)).all():
                name = self.names[value_ranges.argmin()]
                raise InputError(f"column {name!r} is constant in the samples of a split: leave it out")

    @property
    def uses_validation(self) -> bool:
        return self.metric != "ebic"

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        if self.uses_validation:
            return super().evaluate(params, repeat, split_index, cache)
        fit, metrics = self.run_fit(params, self.train, cache)
        return SplitResult(
            {"ebic": compute_ebic(fit, self._get_moments(self.train, cache).correlation, len(self.train))}
            | metrics
        )

    def load_data(self, config: GraphicalConfig, reader: MatrixReader) -> tuple[int, list[np.ndarray]]:
        if config.builtin:
            names = None
            X, edges = config.run_simulation(
                graphical_model,
                self.seed,
                lambda args: args["variables"] * max(args["samples"], args["variables"]),
            )
        else:
            X, names = reader.read_matrix(allow_missing=True, transpose=config.samples == "columns")
            edges = config.edges if is_frame(config.edges) else reader.read_array("edges")
        X = validate_array("data.x", X, missing=True)
        variable_count = X.shape[1]
        self.names = (
            _read_variable_attribute("names", reader, variable_count)
            or names
            or list(map(str, range(variable_count)))
        )
        if not config.builtin and config.covariance is not False and is_covariance(X):
            sample_count = self._load_covariance(X, config, reader)
        else:
            sample_count = self._load_samples(X, config, reader.origin)
        groups = _read_variable_attribute("groups", reader, variable_count)
        self.groups = None if groups is None else np.array(groups)
        if config.edges_path:
            edges = reader.read_file(config.edges_path, ReadOptions())
            if not isinstance(edges, Table):
                name = choose_only_array(edges, config.edges_path, "data.edges")
                edges = convert_to_dense(edges[name], config.edges_path)
        notes = [] if config.builtin else reader.notes  # simulated edges are not the user's input
        self.known_edges = None if edges is None else parse_edges(edges, self.names, notes)
        self.summary |= {"samples": sample_count, "variables": variable_count}
        if self.known_edges is not None:
            self.summary["known edges"] = int(self.known_edges.sum()) // 2
        return sample_count, [array for array in (self.X, self.groups, self.known_edges) if array is not None]

    def _load_samples(self, X: np.ndarray, config: GraphicalConfig, origin: str) -> int:
        if config.covariance or config.sample_count:
            raise InputError(
                f"data.covariance and data.sample_count need a symmetric matrix with a positive diagonal, "
                f"and {origin} ({X.shape[0]}×{X.shape[1]}) is not one"
            )
        for row, column in np.argwhere(np.isnan(X))[:1]:
            raise InputError(
                f"{origin} has no value for {self.names[column]!r} in sample {row + 1}. A graphical model "
                "needs complete samples: remove the sample, or leave the column out with data.ignore"
            )
        self.X = _apply_transform(X, config)
        compute_moments(self.X, self.names)  # rejects constant columns
        return len(self.X)

    def _load_covariance(self, matrix: np.ndarray, config: GraphicalConfig, reader: MatrixReader) -> int:
        kind = "correlation" if np.allclose(matrix.diagonal(), 1) else "covariance"
        if config.sample_count is None:
            raise InputError(
                f"{reader.origin} is a {len(matrix)}×{len(matrix)} {kind} matrix. Set data.sample_count "
                "to the number of samples behind it, or data.covariance = false if its rows are samples"
            )
        for key in ("test_fraction", "transform", "clip"):
            if getattr(config, key):
                raise InputError(f"data.{key} needs samples, but {reader.origin} is a {kind} matrix")
        if set(self.metrics) - {"ebic"}:
            raise InputError(f'search.metric must be "ebic": a {kind} matrix has no samples to hold out')
        self.metric = "ebic"
        reader.notes.append(f"Read {reader.origin} as the {kind} matrix of {config.sample_count} samples.")
        self.X = matrix  # for the fingerprint: the repaired matrix depends on the BLAS build
        self.given_moments = validate_covariance(repair_covariance(matrix, reader.origin, reader.notes))
        return config.sample_count

    def estimate_trial_bytes(self) -> int:
        return 2 * self.X.nbytes + 30 * 8 * self.X.shape[1] ** 2

    def _get_moments(self, train: np.ndarray, cache: Cache) -> Moments:
        if self.given_moments is not None:
            return self.given_moments
        return cache.get_or_compute(("moments", len(train)), lambda: compute_moments(self.X[train]))

    def fit(self, solver: Solver, train: np.ndarray, cache: Cache) -> Graph:
        estimator, arguments = solver
        return estimator(**arguments).solve(self._get_moments(train, cache).correlation, len(train))

    def score(self, fit: Graph, train: np.ndarray, held_out: np.ndarray, cache: Cache) -> dict[str, float]:
        mean, scale, correlation = self._get_moments(train, cache)

        def compute_held_out_scatter() -> np.ndarray:
            standardized = (self.X[held_out] - mean) / scale
            return standardized.T @ standardized / len(held_out)

        scatter = cache.get_or_compute(("scatter", len(train)), compute_held_out_scatter)
        log_likelihood = compute_log_likelihood(fit.precision, scatter)
        return {
            "log_likelihood": log_likelihood - float(np.log(scale).sum()),
            "gain": log_likelihood - compute_log_likelihood(np.eye(len(scale)), scatter),
            **({"ebic": compute_ebic(fit, correlation, len(train))} if "ebic" in self.metrics else {}),
        }

    def describe_fit(self, fit: Graph) -> dict[str, float]:
        first, second = fit.edges.T
        edge_count = max(len(first), 1)
        metrics: dict[str, float] = {"edges": len(first), "rank": len(fit.eigenvalues)}
        if self.groups is not None:
            metrics["within_group"] = np.sum(self.groups[first] == self.groups[second]) / edge_count
        if self.known_edges is not None:
            correct_count = self.known_edges[first, second].sum()
            metrics |= {
                "precision": correct_count / edge_count,
                "recall": correct_count / max(self.known_edges.sum() // 2, 1),
            }
        return metrics

    def get_arrays(self, fit: Graph, cache: Cache) -> dict[str, np.ndarray]:
        mean, scale, _ = self._get_moments(self.train, cache)
        units = np.outer(scale, scale)
        return {
            "precision": fit.precision / units,
            "sparse": fit.sparse / units,
            "low_rank": fit.low_rank / units,
            "eigenvalues": fit.eigenvalues,
            "edges": fit.edges,
            "location": mean,
            "names": np.array(self.names),
            **({} if self.groups is None else {"groups": self.groups}),
        }


def _apply_transform(X: np.ndarray, config: GraphicalConfig) -> np.ndarray:
    if config.transform:
        if X.min() <= 0:
            raise InputError(
                f"data.transform takes logarithms, so values must be positive; the minimum is {X.min():g}"
            )
        X = np.log(X) if config.transform == "log" else np.diff(np.log(X), axis=0)
    return np.clip(X, -config.clip, config.clip) if config.clip else X


def _read_variable_attribute(key: str, reader: MatrixReader, variable_count: int) -> list[str] | None:
    if (values := reader.read_array(key)) is None:
        return None
    if values.size != variable_count:
        raise InputError(
            f"data.{key} has {values.size} values, but there are {variable_count} variables (columns)"
        )
    return [str(value) for value in values.ravel().tolist()]
