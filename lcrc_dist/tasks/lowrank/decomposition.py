"""Equation (3): hold out entries, and score the error of the estimate on them.

Outliers among the held-out entries would dominate the mean error, which on video selects full rank. So
the default metric is the median error, except for triples, whose usual metric is the RMSE.
"""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from scipy import sparse

from lcrc_dist.data.inference.triples import Triples
from lcrc_dist.data.limits import check_allocation
from lcrc_dist.data.matrices import MatrixReader
from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.noisy.completion import Completion, complete_matrix
from lcrc_dist.lowrank.pca import Decomposition, compute_default_lam, compute_observed_mask
from lcrc_dist.lowrank.simulate import corrupted_matrix
from lcrc_dist.tasks.base import Params
from lcrc_dist.tasks.lowrank.config import LowRankDataConfig
from lcrc_dist.tasks.lowrank.held_out import HeldOutTask, Solver, compute_relative_error, flatten_frames
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.validation import validate_array

_ASSUMED_MAX_RANK = 100  # for the memory estimate of a sparse fit


class RobustPCAConfig(LowRankDataConfig):
    mask: Any = None
    truth: Any = None
    triples: bool | Annotated[list[str | int], Field(min_length=3, max_length=3)] | None = None


class RobustPCA(HeldOutTask[Decomposition | Completion]):
    """Stores the flat indices and values of the observed entries. Triples with a positive mu stay sparse."""

    name = "robust_pca"
    config_class = RobustPCAConfig
    unit_name = "entries"
    directions: ClassVar = {"median_error": False, "rmse": False}
    infinite_keys = ("lam",)

    def load_data(self, config: RobustPCAConfig, reader: MatrixReader) -> tuple[int, list[np.ndarray]]:
        self.names: list[str] | None = None
        self.ids: dict[str, np.ndarray] = {}
        self.image_shape: tuple[int, ...] = ()
        self.truth: np.ndarray | None = None
        self.is_sparse = False
        if config.builtin:
            M, truth = config.run_simulation(
                corrupted_matrix,
                self.seed,
                lambda args: max(args["rows"], args["rank"]) * max(args["columns"], args["rank"]),
            )
        elif triples := reader.read_triples(config.triples):
            self.ids = {"row_ids": triples.row_ids, "column_ids": triples.column_ids}
            if config.mask is None and config.truth is None:
                return self._load_triples(triples)
            M, truth = triples.build_dense_matrix(), reader.read_array("truth")
        else:
            (M, self.names), truth = reader.read_matrix(allow_missing=True), reader.read_array("truth")
        M = validate_array("data.x", M, (2, 3), missing=True)
        observed = compute_observed_mask(M, reader.read_array("mask"))
        if truth is not None and (truth := validate_array("data.truth", truth, (2, 3))).shape != M.shape:
            raise InputError(f"data.truth has shape {truth.shape} but the data has shape {M.shape}")
        self.image_shape = M.shape[1:] if M.ndim == 3 else ()
        if self.image_shape:
            reader.notes.append(f"Read the data as {len(M)} frames, one per column of the matrix.")
            M, observed = flatten_frames(M), flatten_frames(observed)
            truth = None if truth is None else flatten_frames(truth)
        M, self.truth = np.where(observed, M, np.nan), truth
        self._store_entries(M.shape, np.flatnonzero(observed), M[observed])
        return len(self.entries), [M] if truth is None else [M, truth]

    def _load_triples(self, triples: Triples) -> tuple[int, list[np.ndarray]]:
        if not len(triples.values):
            raise InputError("the data has no observed entries")
        shape, self.is_sparse = triples.shape, True
        entries = np.ravel_multi_index((triples.row_indices, triples.column_indices), shape)
        self._store_entries(shape, entries, triples.values)
        if not self.metrics:
            self.metric = "rmse"
        # The spectral norm of the observed entries if all of their variance were noise.
        noise_norm = (triples.values.std() or 1) * sum(math.sqrt(len(entries) / length) for length in shape)
        low, high = (float(f"{factor * noise_norm:.2g}") for factor in (0.4, 1.5))
        self.proposed_params = {
            "lam": math.inf,
            "mu": {"low": low, "high": high, "log": True},
            "offsets": True,
        }
        return len(entries), [np.array(shape), entries, triples.values]

    def _store_entries(self, shape: tuple[int, ...], entries: np.ndarray, values: np.ndarray) -> None:
        self.shape, self.entries, self.values = shape, entries, values
        self.typical_lam = float(f"{compute_default_lam(shape, len(entries)):.3g}")
        self.summary |= {
            "rows": shape[0],
            "columns": shape[1],
            "missing entries": math.prod(shape) - len(entries),
            "typical lam": self.typical_lam,
        }

    def check(self, params: Params, cache: Cache) -> int:
        dense_bytes = super().check(params, cache)
        arguments = self._build_solver(params)[1]
        if arguments.get("offsets") and not arguments.get("mu"):
            raise InputError("model.offsets = true requires a positive model.mu")
        if self.is_sparse and arguments.get("mu"):
            return 8 * (20 * len(self.entries) + 12 * sum(self.shape) * min(_ASSUMED_MAX_RANK, *self.shape))
        if self.is_sparse:
            check_allocation("the dense matrix that model.mu = 0 requires", math.prod(self.shape))
        return dense_bytes

    def estimate_trial_bytes(self) -> int:
        return 12 * 8 * math.prod(self.shape)

    def fit(self, solver: Solver, train: np.ndarray, cache: Cache) -> Decomposition | Completion:
        robust_pca, arguments = solver
        if self.is_sparse and arguments.get("mu"):
            indices = np.unravel_index(self.entries[train], self.shape)
            observations = sparse.coo_array((self.values[train], indices), shape=self.shape)
            arguments = {"lam": compute_default_lam(self.shape, len(train)), **arguments}
            return complete_matrix(observations, **arguments)
        M = np.full(self.shape, np.nan)
        M.flat[self.entries[train]] = self.values[train]
        return robust_pca(M, **arguments)

    def score(
        self, fit: Decomposition | Completion, train: np.ndarray, held_out: np.ndarray, cache: Cache
    ) -> dict[str, float]:
        indices = np.unravel_index(self.entries[held_out], self.shape)
        estimates = fit.predict(*indices) if isinstance(fit, Completion) else fit.fitted[indices]
        errors = estimates - self.values[held_out]
        scores = {"median_error": float(np.median(np.abs(errors)))}
        if "rmse" in (self.metric, *self.metrics):
            scores["rmse"] = float(np.hypot.reduce(errors, initial=0.0)) / math.sqrt(len(errors))
        return scores

    def describe_fit(self, fit: Decomposition | Completion) -> dict[str, float]:
        metrics = {"rank": fit.rank, "sparsity": (fit.sparse != 0).sum() / fit.observed_count}
        if self.truth is not None and isinstance(fit, Decomposition):
            metrics["true_error"] = compute_relative_error(fit.fitted, self.truth)
        return metrics

    def get_arrays(self, fit: Decomposition | Completion, cache: Cache) -> dict[str, np.ndarray]:
        arrays = {"singular_values": fit.singular_values, **self.ids}
        if isinstance(fit, Completion):
            errors = fit.sparse.tocoo()
            arrays |= {"left_vectors": fit.left_vectors, "right_vectors": fit.right_vectors}
            arrays |= {"sparse_indices": np.column_stack(errors.coords), "sparse_values": errors.data}
        else:
            arrays |= {"low_rank": fit.low_rank, "sparse": fit.sparse}
        if fit.mu:
            arrays["intercept"] = np.array(fit.intercept)
            arrays |= {"row_offsets": fit.row_offsets, "column_offsets": fit.column_offsets}
        if self.names:
            arrays["names"] = np.array(self.names)
        if self.image_shape:
            arrays["image_shape"] = np.array(self.image_shape)
        return arrays
