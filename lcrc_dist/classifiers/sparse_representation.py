"""The sparse representation classifier.

After Wright, Yang, Ganesh, Sastry and Ma, "Robust Face Recognition via Sparse Representation".
X has the training samples as rows of unit length, q is a query of unit length, and b is its code.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from lcrc_dist.lowrank.regression import robust_regression
from lcrc_dist.optimization.convergence import run_solver
from lcrc_dist.optimization.lasso import create_lasso_solver
from lcrc_dist.utils.linalg import dot_rows
from lcrc_dist.utils.memory import check_available_memory, reserve_heap
from lcrc_dist.utils.progress import progress_bar
from lcrc_dist.utils.sample_matrix import VALIDATION_OPTIONS, normalize_samples, to_dense
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_flag, check_positive

_MAX_ITER = 20_000
_BATCH_ELEMENTS = 2**19
_MIN_BATCH_SIZE = 128


class SRC(ClassifierMixin, BaseEstimator):
    """Sparse representation classifier, which codes each query with few training samples.

    It predicts the class whose part of the code reconstructs the query with the smallest error.

    Parameters
    ----------
    lam : float or None, default=None
        The penalty on the code, in ‖q − Xᵀb‖² + lam·‖b‖₁. None means 0.01, or 1 if `robust`.
    robust : bool, default=False
        Minimize ‖e‖₁ + lam·‖b‖₁ subject to q = Xᵀb + e instead, and score the classes on q − e. This
        tolerates occlusion that corrupts only some features, so use pixels or HOG rather than a projection.
    tol : float, default=1e-2
        The relative duality gap at which the solver stops for a query.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_sizes_ : ndarray of shape (n_classes,)
        The number of training samples in each class.
    samples_ : ndarray of shape (n_samples, n_features)
        The training samples at unit length, sorted by class.
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    def __init__(self, lam: float | None = None, *, robust: bool = False, tol: float = 1e-2) -> None:
        self.lam = lam
        self.robust = robust
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store the training samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        self
            The fitted classifier.
        """
        samples, labels = validate_data(self, X, y, **VALIDATION_OPTIONS)
        check_classification_targets(labels)
        self.check_settings(*samples.shape)
        action = f"Storing {samples.shape[0]:,} samples as a dense array"
        check_available_memory(
            action, 8 * math.prod(samples.shape), "Project the samples to fewer features first."
        )
        self.classes_, self.class_sizes_ = np.unique(labels, return_counts=True)
        self.samples_ = to_dense(normalize_samples(samples[np.argsort(labels, kind="stable")]))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the class of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Samples to classify.

        Returns
        -------
        ndarray of shape (n_queries,)
            Labels from `classes_`.
        """
        class_indices = [residuals.argmin(axis=1) for residuals in self._iter_class_residuals(X)]
        return self.classes_[np.concatenate(class_indices)]

    def decision_function(self, X: ArrayLike) -> Array:
        """Score each class for each sample. The predicted class has the highest score.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Samples to score.

        Returns
        -------
        ndarray of shape (n_queries, n_classes) or (n_queries,)
            The negated residual norm of each class. With two classes, the second class's score minus the
            first's.
        """
        scores = -np.concatenate(list(self._iter_class_residuals(X)))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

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
        if self.lam is not None:
            check_positive("lam", self.lam)
        check_flag("robust", self.robust)
        check_positive("tol", self.tol)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Scaling to unit length discards most of the information in scikit-learn's two-feature test data.
        tags.classifier_tags.poor_score = True
        tags.input_tags.sparse = True
        return tags

    def _iter_class_residuals(self, X: ArrayLike) -> Iterator[Array]:
        """Yield ‖q − e − X_cᵀb_c‖ with shape (queries, classes), for one batch of queries at a time."""
        check_is_fitted(self, "samples_")
        queries = validate_data(self, X, **VALIDATION_OPTIONS, reset=False)
        samples, query_count = self.samples_, queries.shape[0]
        class_rows = [slice(*bounds) for bounds in pairwise([0, *np.cumsum(self.class_sizes_)])]
        solver = None if self.robust else create_lasso_solver(samples, self.lam or 0.01)
        batch_size = max(_BATCH_ELEMENTS // sum(samples.shape), _MIN_BATCH_SIZE)
        reserve_heap(8 * 8 * sum(samples.shape) * min(batch_size, query_count))
        with progress_bar("SRC") as report_progress:
            for batch in gen_batches(query_count, batch_size):
                targets = to_dense(normalize_samples(queries[batch]))
                if solver:
                    (codes, _), _ = run_solver(solver.iterate(targets, self.tol), "SRC", self.tol, _MAX_ITER)
                else:
                    result = robust_regression(
                        samples.T, targets.T, 1 / (self.lam or 1), tol=self.tol, max_iter=_MAX_ITER
                    )
                    codes, targets = result.coef.T, targets - result.errors.T
                residuals = (targets - codes[:, rows] @ samples[rows] for rows in class_rows)
                yield np.sqrt(np.column_stack([dot_rows(residual, residual) for residual in residuals]))
                report_progress(batch.stop / query_count, f"{batch.stop} of {query_count} queries")
