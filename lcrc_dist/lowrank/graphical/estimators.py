"""The graphical models as scikit-learn estimators."""

import math
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from lcrc_dist.errors import InputError, suggest_name
from lcrc_dist.lowrank.estimator_input import validate_samples
from lcrc_dist.lowrank.graphical.fit import (
    Graph,
    Moments,
    compute_log_likelihood,
    compute_moments,
    fit_graph,
    validate_covariance,
)
from lcrc_dist.utils.threads import limit_blas_threads
from lcrc_dist.utils.validation import check_count, check_flag, validate_array, validate_positive

if TYPE_CHECKING:
    import pandas as pd

_MATRIX_ATTRIBUTES = (
    "precision_",
    "covariance_",
    "standardized_precision_",
    "partial_correlations_",
    "sparse_",
    "low_rank_",
)


def _get_column_labels(data: Any, column_count: int) -> np.ndarray:
    return np.fromiter(getattr(data, "columns", range(column_count)), object, column_count)


def _scale_symmetrically(matrix: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return diag(scale) matrix diag(scale). Zeros stay zero even where the product of scales overflows."""
    with np.errstate(over="ignore"):
        return np.multiply(matrix, np.outer(scale, scale), out=np.zeros_like(matrix), where=matrix != 0)


class GraphicalLasso(BaseEstimator):
    """Equation (1): minimize −log det S + tr ΣS + lam·‖S‖₁, where Σ is the correlation matrix.

    Parameters
    ----------
    lam : float, default=None
        Penalty on S. None means √(log p / n) for n samples of p variables.
    penalize_diagonal : bool, default=False
        Whether ‖S‖₁ includes the diagonal.
    tol : float, default=1e-7
        Relative duality gap at which to stop.
    max_iter : int, default=5000
        Maximum number of iterations.

    Attributes
    ----------
    precision_ : ndarray of shape (n_features, n_features)
        The precision matrix, in the units of the data.
    standardized_precision_ : ndarray of shape (n_features, n_features)
        The precision matrix of the standardized columns.
    location_, scale_ : ndarray of shape (n_features,)
        The mean and standard deviation of each column.
    edges_ : ndarray of shape (n_edges, 2)
        The column index pairs i < j with a nonzero entry in S.
    partial_correlations_ : ndarray of shape (n_features, n_features)
        −Sᵢⱼ/√(SᵢᵢSⱼⱼ): the correlation of each pair given all other variables, including latent ones.
    variable_names_ : ndarray of shape (n_features,)
        The column labels of a DataFrame, or otherwise the column indices.
    objective_, gap_ : float
        The objective value and relative duality gap of the standardized problem.
    n_iter_ : int
        Number of iterations run.
    converged_ : bool
        Whether `gap_` is at most `tol`.
    n_features_in_ : int
        Number of columns seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if the data was a DataFrame with string column names.
    """

    def __init__(
        self,
        lam: float | None = None,
        *,
        penalize_diagonal: bool = False,
        tol: float = 1e-7,
        max_iter: int = 5000,
    ) -> None:
        self.lam, self.penalize_diagonal, self.tol, self.max_iter = lam, penalize_diagonal, tol, max_iter

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit the model to samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        samples = validate_samples(self, X, reset=True)
        self.variable_names_ = _get_column_labels(X, samples.shape[1])
        moments = compute_moments(samples, self.variable_names_.tolist())
        return self._set_fitted_attributes(self.solve(moments.correlation, len(samples)), moments)

    def fit_covariance(self, covariance: ArrayLike, samples: int | None = None) -> Self:
        """Fit the model to a covariance matrix.

        Parameters
        ----------
        covariance : array-like of shape (n_features, n_features)
            A symmetric positive semidefinite matrix.
        samples : int, default=None
            Number of samples from which `covariance` was estimated. Required if `lam` is None.

        Returns
        -------
        self
            The fitted estimator.
        """
        moments = validate_covariance(validate_array("covariance", covariance))
        validate_data(self, covariance, skip_check_array=True)
        self.variable_names_ = _get_column_labels(covariance, len(moments.scale))
        return self._set_fitted_attributes(self.solve(moments.correlation, samples), moments)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Compute the mean log-likelihood of samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean Gaussian log-density of the rows of X.
        """
        check_is_fitted(self)
        standardized = (validate_samples(self, X, reset=False) - self.location_) / self.scale_
        scatter = standardized.T @ standardized / len(standardized)
        return compute_log_likelihood(self.standardized_precision_, scatter) - float(
            np.log(self.scale_).sum()
        )

    def get_edge_table(self) -> pd.DataFrame:
        """Return the edges as a table, in descending order of absolute partial correlation.

        Returns
        -------
        DataFrame
            One row per edge, with the columns `source` and `target`, which hold `variable_names_`, and
            `partial_correlation`.
        """
        import pandas as pd

        check_is_fitted(self)
        correlations = self.partial_correlations_[tuple(self.edges_.T)]
        order = np.argsort(-np.abs(correlations), kind="stable")
        sources, targets = self.variable_names_[self.edges_[order].T]
        columns = {"source": sources, "target": targets, "partial_correlation": correlations[order]}
        return pd.DataFrame(columns).infer_objects()

    def to_frame(self, attribute: str = "precision_") -> pd.DataFrame:
        """Return a fitted matrix with `variable_names_` as its row and column labels.

        Parameters
        ----------
        attribute : str, default="precision_"
            The name of a fitted attribute of shape (n_features, n_features), such as "covariance_".

        Returns
        -------
        DataFrame of shape (n_features, n_features)
            A labeled copy of the matrix.
        """
        import pandas as pd

        check_is_fitted(self)
        names = [name for name in _MATRIX_ATTRIBUTES if hasattr(self, name)]
        if attribute not in names:
            raise InputError(
                f"attribute {attribute!r} is not a fitted matrix. {suggest_name(str(attribute), names)}"
            )
        labels = self.variable_names_.tolist()
        return pd.DataFrame(getattr(self, attribute), index=labels, columns=labels, copy=True)

    def solve(self, correlation: np.ndarray, samples: int | None) -> Graph:
        """Solve the standardized problem without validating the matrix or changing the estimator.

        Parameters
        ----------
        correlation : ndarray of shape (n_features, n_features)
            A correlation matrix.
        samples : int or None
            Number of samples from which `correlation` was estimated. Required if `lam` is None.

        Returns
        -------
        Graph
            S, L and the convergence status.
        """
        check_flag("penalize_diagonal", self.penalize_diagonal)
        validate_positive("tol", self.tol)
        check_count("max_iter", self.max_iter)
        if self.lam is None and samples is None:
            raise InputError("the default lam depends on the number of samples: pass samples or lam")
        if samples is not None:
            check_count("samples", samples)
        penalties = self._compute_penalties(len(correlation), samples)
        with limit_blas_threads(len(correlation)):
            return fit_graph(
                correlation,
                *penalties,
                penalize_diagonal=self.penalize_diagonal,
                tol=self.tol,
                max_iter=self.max_iter,
            )

    def _compute_penalties(self, variable_count: int, samples: int | None) -> tuple[float, float]:
        """Return the weights of ‖S‖₁ and of tr L."""
        if self.lam is None:
            return math.sqrt(math.log(variable_count) / (samples or 1)), math.inf
        return validate_positive("lam", self.lam, or_zero=True), math.inf

    def _set_fitted_attributes(self, graph: Graph, moments: Moments) -> Self:
        self.location_, self.scale_ = moments.mean, moments.scale
        if (extreme_columns := np.flatnonzero(np.abs(np.log10(moments.scale)) > 153)).size:
            warnings.warn(
                f"column {extreme_columns[0]} has a standard deviation of "
                f"{moments.scale[extreme_columns[0]]:.1e}, so precision_ and covariance_ exceed the "
                "floating-point range. Use standardized_precision_.",
                RuntimeWarning,
                stacklevel=3,
            )
        self.standardized_precision_ = graph.precision
        self.precision_ = _scale_symmetrically(graph.precision, 1 / moments.scale)
        self.edges_, self.partial_correlations_ = graph.edges, graph.partial_correlations
        self.objective_, self.n_iter_ = graph.objective, graph.iterations
        self.gap_, self.converged_ = graph.gap, graph.converged
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def covariance_(self) -> np.ndarray:
        """The inverse of `precision_`."""
        return _scale_symmetrically(np.linalg.inv(self.standardized_precision_), self.scale_)


class LatentGraphicalLasso(GraphicalLasso):
    """Equation (2): minimize −log det(S − L) + tr Σ(S − L) + lam·(gamma·‖S‖₁ + tr L) subject to L ⪰ 0.

    Parameters
    ----------
    lam : float, default=None
        Penalty on tr L. None means √(p / n) for n samples of p variables.
    gamma : float, default=None
        Ratio of the penalties on S and L. None means √(log p / p), which gives S the default penalty of (1).
    penalize_diagonal : bool, default=False
        Whether ‖S‖₁ includes the diagonal.
    tol : float, default=1e-5
        Relative duality gap at which to stop.
    max_iter : int, default=5000
        Maximum number of iterations.

    Attributes
    ----------
    sparse_, low_rank_ : ndarray of shape (n_features, n_features)
        S and L, in the units of the data.
    rank_ : int
        The rank of L, which estimates the number of latent variables.
    eigenvalues_ : ndarray of shape (rank_,)
        The nonzero eigenvalues of the standardized L in descending order.
    precision_ : ndarray of shape (n_features, n_features)
        The precision matrix S − L, in the units of the data.
    standardized_precision_ : ndarray of shape (n_features, n_features)
        The precision matrix of the standardized columns.
    location_, scale_ : ndarray of shape (n_features,)
        The mean and standard deviation of each column.
    edges_ : ndarray of shape (n_edges, 2)
        The column index pairs i < j with a nonzero entry in S.
    partial_correlations_ : ndarray of shape (n_features, n_features)
        −Sᵢⱼ/√(SᵢᵢSⱼⱼ): the correlation of each pair given all other variables, including latent ones.
    variable_names_ : ndarray of shape (n_features,)
        The column labels of a DataFrame, or otherwise the column indices.
    objective_, gap_ : float
        The objective value and relative duality gap of the standardized problem.
    n_iter_ : int
        Number of iterations run.
    converged_ : bool
        Whether `gap_` is at most `tol`.
    n_features_in_ : int
        Number of columns seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if the data was a DataFrame with string column names.
    """

    def __init__(
        self,
        lam: float | None = None,
        gamma: float | None = None,
        *,
        penalize_diagonal: bool = False,
        tol: float = 1e-5,
        max_iter: int = 5000,
    ) -> None:
        super().__init__(lam, penalize_diagonal=penalize_diagonal, tol=tol, max_iter=max_iter)
        self.gamma = gamma

    def _compute_penalties(self, variable_count: int, samples: int | None) -> tuple[float, float]:
        lam = (
            math.sqrt(variable_count / (samples or 1))
            if self.lam is None
            else validate_positive("lam", self.lam)
        )
        gamma = (
            math.sqrt(math.log(variable_count) / variable_count)
            if self.gamma is None
            else validate_positive("gamma", self.gamma)
        )
        return lam * gamma, lam

    def _set_fitted_attributes(self, graph: Graph, moments: Moments) -> Self:
        self.sparse_ = _scale_symmetrically(graph.sparse, 1 / moments.scale)
        self.low_rank_ = _scale_symmetrically(graph.low_rank, 1 / moments.scale)
        self.eigenvalues_, self.rank_ = graph.eigenvalues, len(graph.eigenvalues)
        return super()._set_fitted_attributes(graph, moments)
