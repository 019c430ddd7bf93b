"""Eigenfaces, regularized LDA and INNLP. Each finds its basis on centered samples, and projects raw ones."""

from abc import ABC, abstractmethod
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from lcrc_dist.errors import InputError
from lcrc_dist.features.subspaces import (
    PrincipalSubspace,
    compute_class_mean_residuals,
    compute_neighbor_residuals,
    compute_principal_subspace,
    solve_discriminant_directions,
)
from lcrc_dist.utils.cache import NULL_CACHE, Cache
from lcrc_dist.utils.sample_matrix import VALIDATION_OPTIONS, SampleMatrix, normalize_samples
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_count, check_positive

_BATCH_ELEMENTS = 2**20
_MIN_BATCH_SIZE = 256


class LinearProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """A linear map to `dim` features, whose rows are `components_`."""

    dim: int | None

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Find the projection's directions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,) or None, default=None
            Class labels. `Eigenfaces` ignores them, and the other projections require them.

        Returns
        -------
        self
            The fitted projection.
        """
        options = VALIDATION_OPTIONS | {"ensure_min_samples": 2}
        if not self.__sklearn_tags__().target_tags.required:
            return self.fit_shared(validate_data(self, X, **options), np.empty(0), NULL_CACHE)
        samples, labels = validate_data(self, X, y, **options)
        check_classification_targets(labels)
        return self.fit_shared(samples, labels, NULL_CACHE)

    def fit_shared(self, X: SampleMatrix, y: np.ndarray, cache: Cache) -> Self:
        """Fit on validated arrays, and cache the decomposition, which is the same for every `dim`.

        Parameters
        ----------
        X : {ndarray, CSR matrix} of shape (n_samples, n_features)
            Finite training samples.
        y : ndarray of shape (n_samples,)
            Class labels. `Eigenfaces` ignores them.
        cache : Cache
            The cache of this training set.

        Returns
        -------
        self
            The fitted projection.
        """
        self.check_settings(*X.shape)
        components = self._compute_components(X, y, cache)
        # The sign of an eigenvector is arbitrary, so make the entry of largest magnitude positive.
        components *= np.where(components.max(axis=1) < -components.min(axis=1), -1, 1)[:, None]
        self.components_ = components
        self.n_features_in_ = components.shape[1]
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Project samples, without centering them.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples to project.

        Returns
        -------
        ndarray of shape (n_samples, dim)
            The projected samples, in double precision.
        """
        check_is_fitted(self, "components_")
        samples = validate_data(self, X, **VALIDATION_OPTIONS, reset=False)
        if samples.dtype == np.float64:
            return self._project_samples(samples)
        # The product converts its input to double precision, so limit the size of that copy.
        batches = gen_batches(samples.shape[0], max(_BATCH_ELEMENTS // samples.shape[1], _MIN_BATCH_SIZE))
        return np.vstack([self._project_samples(samples[batch]) for batch in batches])

    def max_dim(self, n_samples: int, n_features: int, n_classes: int) -> int:
        """Return the largest `dim` for a training set of this shape.

        Parameters
        ----------
        n_samples, n_features, n_classes : int
            The numbers of training samples, features and classes.

        Returns
        -------
        int
            An upper bound. The numerical rank of the samples may be lower.
        """
        return min(n_samples - 1, n_features)

    def check_settings(self, n_samples: int, n_features: int) -> None:
        """Check the parameters, without fitting.

        Parameters
        ----------
        n_samples, n_features : int
            The shape of the training set.

        Raises
        ------
        InputError
            If a parameter is invalid.
        """
        self._check_parameters()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _compute_components(self, X: SampleMatrix, y: np.ndarray, cache: Cache) -> Array: ...

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _check_parameters(self) -> None:
        if self.dim is not None:
            check_count("dim", self.dim)

    def _project_samples(self, samples: SampleMatrix) -> Array:
        return samples @ self.components_.T

    def _resolve_dim(self, subspace: PrincipalSubspace, labels: np.ndarray) -> int:
        dim = self.dim or max(subspace.rank, 1)
        if dim > subspace.rank:
            n_samples, n_features = subspace.centered_samples.shape
            raise InputError(
                f"dim = {dim} is above {subspace.rank}, the rank of the centered training data "
                f"({n_samples} samples, {n_features} feature(s))."
            )
        return dim


class Eigenfaces(LinearProjection):
    """Projection on the leading principal axes, computed exactly and without whitening.

    Parameters
    ----------
    dim : int or None, default=None
        The number of axes. None keeps all of them, up to the numerical rank.

    Attributes
    ----------
    components_ : ndarray of shape (dim, n_features)
        The directions, one per row.
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def _compute_components(self, X: SampleMatrix, y: np.ndarray, cache: Cache) -> Array:
        # A cached decomposition must cover every dim; a single fit needs only the leading axes.
        axis_count = None if cache.retains_values else self.dim
        subspace = cache.get_or_compute(
            "principal subspace", lambda: compute_principal_subspace(X, axis_count)
        )
        return subspace.combine_axes(np.eye(self._resolve_dim(subspace, y)))


class SupervisedProjection(LinearProjection):
    """Keeps the directions along which unit-length samples are best reconstructed from their own class."""

    alpha: float

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @abstractmethod
    def _compute_residuals(self, samples: Array, labels: np.ndarray) -> Array:
        """Return each sample minus its reconstruction from its class."""

    def _compute_components(self, X: SampleMatrix, y: np.ndarray, cache: Cache) -> Array:
        subspace = cache.get_or_compute(
            "normalized principal subspace", lambda: compute_principal_subspace(normalize_samples(X))
        )
        dim = self._resolve_dim(subspace, y)

        def compute_scatter() -> Array:
            residuals = self._compute_residuals(subspace.compute_coordinates(), y)
            return residuals.T @ residuals

        def compute_directions() -> Array:
            scatter = cache.get_or_compute(("scatter", type(self)), compute_scatter)
            return solve_discriminant_directions(scatter, subspace.eigenvalues, self.alpha)

        directions = cache.get_or_compute(("directions", type(self), self.alpha), compute_directions)
        return subspace.combine_axes(directions[:, :dim])

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_positive("alpha", self.alpha)

    def _project_samples(self, samples: SampleMatrix) -> Array:
        return super()._project_samples(normalize_samples(samples))


class RegularizedLDA(SupervisedProjection):
    """Regularized linear discriminant analysis of the samples at unit length.

    Parameters
    ----------
    dim : int or None, default=None
        The number of directions, less than the number of classes. None keeps all of them.
    alpha : float, default=0.003
        The value added to the diagonals of the within-class and total scatter matrices.

    Attributes
    ----------
    components_ : ndarray of shape (dim, n_features)
        The directions, one per row.
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    def __init__(self, dim: int | None = None, alpha: float = 0.003) -> None:
        self.dim = dim
        self.alpha = alpha

    @override
    def max_dim(self, n_samples: int, n_features: int, n_classes: int) -> int:
        return min(super().max_dim(n_samples, n_features, n_classes), n_classes - 1)

    def _compute_residuals(self, samples: Array, labels: np.ndarray) -> Array:
        return compute_class_mean_residuals(samples, labels)

    def _resolve_dim(self, subspace: PrincipalSubspace, labels: np.ndarray) -> int:
        n_classes = len(np.unique(labels))
        if (dim := self.dim or 1) >= n_classes:
            raise InputError(
                f"dim = {dim} is above {n_classes - 1}, the rank of LDA with {n_classes} class(es)."
            )
        return min(super()._resolve_dim(subspace, labels), n_classes - 1)


class INNLP(SupervisedProjection):
    """Iterative nearest neighbors linear projection: LDA with neighbors instead of class means.

    Parameters
    ----------
    dim : int or None, default=None
        The number of directions. None keeps all of them, up to the numerical rank.
    alpha : float, default=0.001
        The value added to the diagonals of the residual and total scatter matrices.

    Attributes
    ----------
    components_ : ndarray of shape (dim, n_features)
        The directions, one per row.
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    def __init__(self, dim: int | None = None, alpha: float = 0.001) -> None:
        self.dim = dim
        self.alpha = alpha

    def _compute_residuals(self, samples: Array, labels: np.ndarray) -> Array:
        return compute_neighbor_residuals(samples, labels)
