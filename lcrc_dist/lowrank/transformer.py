"""Robust PCA as a scikit-learn transformer."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.estimator_input import validate_samples
from lcrc_dist.lowrank.pca import robust_pca
from lcrc_dist.lowrank.pca_parameters import validate_tol
from lcrc_dist.optimization.convergence import Iterate, run_solver
from lcrc_dist.utils.threads import limit_blas_threads
from lcrc_dist.utils.validation import check_count, validate_array

_GAP_INTERVAL = 10  # iterations between evaluations of the duality gap
_RELAXATION = 1.7


class RobustPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Dimensionality reduction that tolerates gross errors and missing values, also in new samples.

    `fit` decomposes X with `robust_pca`, without centering. `transform` minimizes the same objective for each
    sample with the components fixed, so for the training samples it returns the scores of the rows of L.

    Parameters
    ----------
    n_components : int, default=None
        Maximum number of output features. None keeps the rank of L.
    lam : float, default=None
        Penalty on S. None means 1/√(max(X.shape) × observed fraction).
    mu : float, default=0.0
        Weight of the dense noise, in the units of X. See `robust_pca`.
    tol : float, default=None
        Relative duality gap at which to stop. None means 1e-5, or 3e-4 above 100,000 training entries.
    max_iter : int, default=10000
        Maximum number of iterations of `fit` and of `transform`.

    Attributes
    ----------
    components_ : ndarray of shape (rank_, n_features)
        The right singular vectors of L. The first `n_components_` define the output features.
    singular_values_ : ndarray of shape (rank_,)
        The nonzero singular values of L in descending order.
    rank_, n_components_ : int
        The rank of L, and the number of output features.
    lam_, tol_ : float
        The penalty and the tolerance that were used.
    objective_, gap_ : float
        The objective value and the relative duality gap of the fit.
    n_iter_ : int
        Number of iterations of the fit.
    converged_ : bool
        Whether `gap_` is at most `tol_`.
    n_features_in_ : int
        Number of columns seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X was a DataFrame with string column names.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        lam: float | None = None,
        mu: float = 0.0,
        tol: float | None = None,
        max_iter: int = 10_000,
    ) -> None:
        self.n_components, self.lam, self.mu, self.tol, self.max_iter = n_components, lam, mu, tol, max_iter

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Compute the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples. NaN and masked entries are missing.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        samples = validate_samples(self, X, reset=True)
        result = robust_pca(samples, self.lam, mu=self.mu, tol=self.tol, max_iter=self.max_iter)
        if not result.rank:
            raise InputError(
                f"L is 0 for X with n_samples={len(samples)} and n_features={samples.shape[1]}, so there "
                f"are no components. Increase lam (now {result.lam:g}) or decrease mu (now {self.mu:g})."
            )
        with limit_blas_threads(min(samples.shape)):
            _, values, vectors = np.linalg.svd(result.low_rank, full_matrices=False)
        self.rank_, self.n_components_ = result.rank, min(result.rank, self.n_components or result.rank)
        self.singular_values_, vectors = values[: result.rank], vectors[: result.rank]
        # The largest entry of each component is positive, which makes the signs reproducible.
        self.components_ = vectors * np.sign(
            np.take_along_axis(vectors, np.abs(vectors).argmax(1)[:, None], 1)
        )
        self.lam_, self.tol_ = result.lam, validate_tol(self.tol, samples.size)
        self.objective_, self.n_iter_ = result.objective, result.iterations
        self.gap_, self.converged_ = result.gap, result.converged
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute each sample's scores on the components, ignoring its gross errors and missing values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples. NaN and masked entries are missing.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The scores.
        """
        check_is_fitted(self)
        scale = self.singular_values_[0]
        samples = validate_samples(self, X, reset=False) / scale
        # As in the fit, every lam above 1 is equivalent, and a finite one is feasible for any new sample.
        lam = self.lam_ if self.mu else min(self.lam_, 1.5)
        iterates = _iterate_scores(
            samples, self.components_, self.singular_values_ / scale, lam, self.mu / scale, self.tol_
        )
        scores = run_solver(iterates, "RobustPCA.transform", self.tol_, self.max_iter).solution
        return scores[:, : self.n_components_] * scale

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Reconstruct samples from their scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            The scores.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The low-rank part of each sample.
        """
        check_is_fitted(self)
        scores = validate_array("X", X)
        if scores.shape[1] != self.n_components_:
            raise InputError(
                f"X must have n_components_ = {self.n_components_} columns; got {scores.shape[1]}"
            )
        return scores @ self.components_[: self.n_components_]

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _iterate_scores(
    samples: np.ndarray,
    components: np.ndarray,
    singular_values: np.ndarray,
    lam: float,
    mu: float,
    tol: float,
) -> Iterator[Iterate[np.ndarray]]:
    """For each row x, minimize ½ Σ z²/σ + loss(x − zV) over the scores z, by Douglas-Rachford splitting.

    The loss is lam·|r| if mu is 0, and otherwise the Huber function with slope lam and curvature 1/mu. A row
    has its own step size, and is no longer updated once its gap is at most `tol`, so rows are independent.
    """
    observed, targets = ~np.isnan(samples), np.nan_to_num(samples)
    scores, objectives = np.zeros((len(samples), len(components))), np.zeros(len(samples))
    active_rows, state = np.arange(len(samples)), np.zeros_like(targets)
    steps = np.full((len(samples), 1), float(np.median(singular_values)) / 3)
    next_balancing = 2 * _GAP_INTERVAL
    for iteration in count(_GAP_INTERVAL, _GAP_INTERVAL):
        for _ in range(_GAP_INTERVAL):
            active_scores = state @ components.T * (singular_values / (singular_values + steps))
            fitted = active_scores @ components
            dual = np.clip((targets - 2 * fitted + state) / (steps + mu), -lam, lam) * observed
            state += _RELAXATION * (fitted + steps * dual - state)
        residual = (targets - fitted) * observed
        gradient = np.clip(residual / mu, -lam, lam) if mu else lam * np.sign(residual)
        losses = gradient * (residual - mu / 2 * gradient)
        # An outlier has dual == gradient, so its term is exactly 0 whatever its magnitude.
        loss_gaps = np.vecdot(gradient - dual, residual - mu / 2 * (gradient + dual))
        score_gaps = np.square(active_scores - dual @ components.T * singular_values) @ (
            0.5 / singular_values
        )
        penalties = np.square(active_scores) @ (0.5 / singular_values)
        scales = penalties + np.median(losses, axis=1) * losses.shape[1]
        scales = np.where(scales > 0, scales, 1 / len(samples.T))
        gaps = (loss_gaps + score_gaps) / scales
        scores[active_rows], objectives[active_rows] = active_scores, penalties + losses.sum(axis=1)
        yield Iterate(iteration, objectives.sum(), gaps.max(), scores)
        if iteration >= next_balancing:
            # A larger step speeds up the dual variables, and a smaller step the scores.
            ratios = np.clip((score_gaps / np.maximum(loss_gaps, 1e-100)) ** 0.25, 0.5, 2)[:, None]
            state = fitted + ratios * (state - fitted)
            steps, next_balancing = steps * ratios, math.ceil(1.5 * iteration)
        is_active = gaps > tol
        active_rows, state, steps = active_rows[is_active], state[is_active], steps[is_active]
        targets, observed = targets[is_active], observed[is_active]
