"""Equation (4): hold out equations, and score the median error of Xb on them."""

from typing import Any, ClassVar

import numpy as np

from lcrc_dist.data.matrices import MatrixReader
from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.regression import Regression
from lcrc_dist.lowrank.simulate import corrupted_equations
from lcrc_dist.tasks.lowrank.config import LowRankDataConfig
from lcrc_dist.tasks.lowrank.held_out import HeldOutTask, Solver, compute_relative_error
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.validation import validate_array


class RegressionConfig(LowRankDataConfig):
    y: Any = None
    truth: Any = None
    intercept: bool | None = None


class RobustRegression(HeldOutTask[Regression]):
    name = "robust_regression"
    config_class = RegressionConfig
    unit_name = "equations"
    directions: ClassVar = {"median_error": False}
    infinite_keys = ("lam",)

    def load_data(self, config: RegressionConfig, reader: MatrixReader) -> tuple[int, list[np.ndarray]]:
        self.names = None
        if config.builtin:
            X, y, truth = config.run_simulation(
                corrupted_equations, self.seed, lambda args: args["equations"] * args["unknowns"]
            )
        else:
            if config.y is None:
                raise InputError("data.y: name the variable or column with the right-hand side")
            y_indices = reader.get_column_indices("y")
            y = reader.read_columns(y_indices) if y_indices else reader.read_array("y")
            (X, self.names), truth = reader.read_matrix(excluded=y_indices), reader.read_array("truth")
            if set(y_indices) & set(reader.get_column_indices("x")):
                raise InputError("data.x and data.y name the same column")
        self.X, self.y = validate_array("data.x", X), validate_array("data.y", np.squeeze(y), (1, 2))
        if len(self.y) != len(self.X):
            raise InputError(f"data.x has {len(self.X)} rows but data.y has {len(self.y)}")
        if config.intercept:
            self.X = np.column_stack([self.X, np.ones(len(self.X))])
            self.names = self.names and [*self.names, "intercept"]
        elif config.intercept is None and self.names and np.ptp(self.X, axis=0).all():
            reader.notes.append("The model has no intercept. For one, set data.intercept = true.")
        self.truth = None if truth is None else validate_array("data.truth", np.squeeze(truth), (1, 2))
        if self.truth is not None and self.truth.shape != (
            expected_shape := (self.X.shape[1], *self.y.shape[1:])
        ):
            raise InputError(f"data.truth has shape {self.truth.shape} but b has shape {expected_shape}")
        # This value penalizes an error like the coefficient of a column of typical norm.
        self.typical_lam = float(f"{self.X.shape[1] ** 0.5 / (np.linalg.norm(self.X) or 1):.3g}")
        self.summary |= {
            "equations": len(self.X),
            "unknowns": self.X.shape[1],
            "right-hand sides": self.y[0].size,
            "typical lam": self.typical_lam,
        }
        return len(self.X), [array for array in (self.X, self.y, self.truth) if array is not None]

    def estimate_trial_bytes(self) -> int:
        return 8 * self.X.nbytes + 40 * sum(self.X.shape) * self.y[0].size + 100_000_000

    def fit(self, solver: Solver, train: np.ndarray, cache: Cache) -> Regression:
        robust_regression, arguments = solver
        return robust_regression(self.X[train], self.y[train], **arguments)

    def score(
        self, fit: Regression, train: np.ndarray, held_out: np.ndarray, cache: Cache
    ) -> dict[str, float]:
        return {"median_error": float(np.median(np.abs(self.X[held_out] @ fit.coef - self.y[held_out])))}

    def describe_fit(self, fit: Regression) -> dict[str, float]:
        rhs_count = self.y[0].size
        metrics = {
            "nonzeros": np.count_nonzero(fit.coef) / rhs_count,
            "errors": np.count_nonzero(fit.errors) / rhs_count,
        }
        if self.truth is not None:
            metrics["true_error"] = compute_relative_error(fit.coef, self.truth)
        return metrics

    def get_arrays(self, fit: Regression, cache: Cache) -> dict[str, np.ndarray]:
        names = {"names": np.array(self.names)} if self.names else {}
        return {"coef": fit.coef, "errors": fit.errors, "equations": self.train, **names}
