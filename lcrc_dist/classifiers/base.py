"""The base class of the collaborative classifiers: validation, the choice of form, and prediction."""

import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from lcrc_dist.classifiers.class_weights import ClassWeight, check_class_weight, compute_penalty_factors
from lcrc_dist.classifiers.dual import DualForm, build_dual_form
from lcrc_dist.classifiers.kernels import KERNELS, Kernel, SampleScaler, fit_nystroem_map
from lcrc_dist.classifiers.prediction import ScoringRule
from lcrc_dist.classifiers.primal import MAX_PADDING, PrimalForm, build_primal_form
from lcrc_dist.errors import InputError, suggest_name
from lcrc_dist.utils.cache import NULL_CACHE, Cache
from lcrc_dist.utils.class_batches import build_class_layout
from lcrc_dist.utils.memory import check_available_memory, reserve_heap
from lcrc_dist.utils.sample_matrix import (
    MAX_SPARSE_DENSITY,
    VALIDATION_OPTIONS,
    SampleMatrix,
    get_density,
    to_dense,
)
from lcrc_dist.utils.threads import limit_blas_threads
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_count, check_positive

type Form = PrimalForm | DualForm


class CollaborativeClassifier(ClassifierMixin, BaseEstimator, ABC):
    """Codes a query over all training samples, and predicts the class whose part of the code fits best."""

    # The default for instances of users' subclasses that release 0.1.0 saved without this attribute.
    class_weight: ClassWeight = None

    def __init__(
        self,
        lam: float = 1e-3,
        *,
        class_weight: ClassWeight = None,
        kernel: str | None = None,
        tau: float = 1.0,
        landmarks: int | None = None,
        random_state: int = 0,
        feature_weights: ArrayLike | None = None,
        constant_feature: float = 0.0,
    ) -> None:
        self.lam = lam
        self.class_weight = class_weight
        self.kernel = kernel
        self.tau = tau
        self.landmarks = landmarks
        self.random_state = random_state
        self.feature_weights = feature_weights
        self.constant_feature = constant_feature

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the classifier.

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
        samples, labels = self._validate_training_data(X, y)
        with limit_blas_threads(self._get_matrix_order(*samples.shape)):
            return self._fit(samples, labels, NULL_CACHE)

    def fit_shared(self, X: SampleMatrix, y: np.ndarray, cache: Cache) -> Self:
        """Fit on validated arrays, and cache the work that does not depend on the penalties.

        Parameters
        ----------
        X : {ndarray, CSR matrix} of shape (n_samples, n_features)
            Finite training samples.
        y : ndarray of shape (n_samples,)
            Class labels.
        cache : Cache
            The cache of this training set.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._check_parameters(X.shape[1])
        return self._fit(X, y, cache)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the class of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Samples to classify.

        Returns
        -------
        ndarray of shape (n_queries,)
            Labels from `classes_`. A tie goes to the first class.
        """
        return self.predict_shared(self._validate_queries(X), NULL_CACHE)

    def predict_shared(self, queries: SampleMatrix, cache: Cache) -> np.ndarray:
        """Predict from a validated array, and cache the work that does not depend on the penalties.

        Parameters
        ----------
        queries : {ndarray, CSR matrix} of shape (n_queries, n_features)
            Finite samples to classify. They must be the same in every call with this `cache`.
        cache : Cache
            The cache that was passed to `fit_shared`.

        Returns
        -------
        ndarray of shape (n_queries,)
            Labels from `classes_`.
        """
        class_indices = np.empty(queries.shape[0], dtype=np.intp)
        for batch, scores in self.rule_.iter_scores(queries, cache):
            class_indices[batch] = scores.argmax(axis=0)
        return self.classes_[class_indices]

    def decision_function(self, X: ArrayLike) -> Array:
        """Score each class for each sample. The predicted class has the highest score.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Samples to score.

        Returns
        -------
        ndarray of shape (n_queries, n_classes) or (n_queries,)
            ‖β_c‖ / (‖β_c‖ + ‖q − X_cᵀβ_c‖), from 0 to 1, or for ProCRC −‖Xᵀβ − X_cᵀβ_c‖². With two
            classes, the second class's score minus the first's.
        """
        queries = self._validate_queries(X)
        scores = np.empty((queries.shape[0], len(self.classes_)))
        for batch, rule_scores in self.rule_.iter_scores(queries, NULL_CACHE):
            scores[batch] = self._rescale_scores(rule_scores).T
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def check_settings(self, n_samples: int, n_features: int, density: float = 1.0) -> None:
        """Check the parameters and the available memory, without fitting.

        Parameters
        ----------
        n_samples, n_features : int
            The shape of the training set.
        density : float, default=1.0
            The fraction of entries that are stored, if the training set is sparse.

        Raises
        ------
        InputError
            If a parameter is invalid, or the fit needs more memory than is available.
        """
        self._check_parameters(n_features)
        self._check_memory(n_samples, n_features, density)

    def memory_needed(self, n_samples: int, n_features: int, density: float = 1.0) -> int:
        """Estimate the peak memory of a fit.

        Parameters
        ----------
        n_samples, n_features : int
            The shape of the training set.
        density : float, default=1.0
            The fraction of entries that are stored, if the training set is sparse.

        Returns
        -------
        int
            An upper estimate in bytes, excluding the input.
        """
        return self._estimate_memory(n_samples, n_features, density)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Scaling to unit length discards most of the information in scikit-learn's two-feature test data.
        tags.classifier_tags.poor_score = True
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _fit_form(self, form: Form, cache: Cache) -> tuple[Array, ScoringRule]:
        """Return the weights γ of the form's rows, and the decision rule at those weights."""

    def _fit(self, X: SampleMatrix, y: np.ndarray, cache: Cache) -> Self:
        form = self._get_form(X, y, cache)
        self._set_fitted_state(form, *self._fit_form(form, cache))
        return self

    def _rescale_scores(self, rule_scores: Array) -> Array:
        ratios = np.sqrt(np.maximum(rule_scores, 0))
        return ratios / (1 + ratios)

    @property
    def _is_linear(self) -> bool:
        return self.kernel in (None, "linear")

    def _uses_primal_form(self, n_samples: int, n_features: int) -> bool:
        if self._is_linear:
            return self._is_primal_cheaper(n_samples, n_features)
        return self.landmarks is not None and self.landmarks < n_samples

    def _get_matrix_order(self, n_samples: int, n_features: int) -> int:
        """Return the order of the matrix that each step inverts."""
        if not self._uses_primal_form(n_samples, n_features):
            return n_samples
        return n_features if self._is_linear else self.landmarks or 0

    def _is_primal_cheaper(self, n_samples: int, n_features: int) -> bool:
        return n_features < n_samples

    def _estimate_memory(self, n_samples: int, n_features: int, density: float) -> int:
        # A sparse matrix stores an index with each value, and scaling it needs temporary arrays.
        row_length = n_features if density > MAX_SPARSE_DENSITY else math.ceil(3 * density * n_features)
        if not self._uses_primal_form(n_samples, n_features):
            return 8 * (6 * n_samples**2 + 2 * n_samples * row_length)
        order = self._get_matrix_order(n_samples, n_features)
        # The constant covers LCRC's extrapolation, which holds the weights of up to 50 steps.
        return 8 * (n_samples * (row_length + 5 * order + 96) + 6 * order**2)

    def _get_form(self, X: SampleMatrix, y: np.ndarray, cache: Cache) -> Form:
        self.n_features_in_ = X.shape[1]
        omega = None if self.feature_weights is None else tuple(np.asarray(self.feature_weights).tolist())
        scaler = SampleScaler(float(self.constant_feature), omega)
        kernel = Kernel("linear", 1.0) if self._is_linear else Kernel(str(self.kernel), float(self.tau))
        is_primal = self._uses_primal_form(*X.shape)
        sampling = (self.landmarks or 0, self.random_state) if is_primal and not self._is_linear else None
        cache_key = ("form", is_primal, scaler, kernel, sampling)

        def build_form() -> Form:
            (n_samples, n_features), density = X.shape, get_density(X)
            self._check_memory(n_samples, n_features, density)
            reserve_heap(self.memory_needed(n_samples, n_features, density))
            padding = MAX_PADDING if is_primal else 0
            layout = cache.get_or_compute(("class layout", padding), lambda: build_class_layout(y, padding))
            if not is_primal:
                return build_dual_form(X, layout, scaler, kernel, cache)
            features, nystroem_map = scaler.transform(X), None
            if sampling:
                nystroem_map = fit_nystroem_map(features, kernel, *sampling)
                features = nystroem_map.transform(features)
            return build_primal_form(to_dense(features), layout, scaler, nystroem_map, cache_key)

        return cache.get_or_compute(cache_key, build_form)

    def _compute_base_penalty(self, form: Form) -> float:
        """Return λ̃. On centered data the mean of K is about zero, so 1/M is a lower bound on the factor."""
        return float(self.lam) * max(form.gram_mean, 1 / len(form.layout.row_indices))

    def _compute_class_penalties(self, form: Form) -> float | Array:
        """Return the penalty at γ = 0: λ̃ for all rows, or one value per row if there are class weights."""
        penalty = self._compute_base_penalty(form)
        if self.class_weight is None:
            return penalty
        return penalty * compute_penalty_factors(self.class_weight, form.layout)

    def _set_fitted_state(self, form: Form, weights: Array, rule: ScoringRule) -> None:
        self.classes_ = form.layout.classes
        self.weights_ = weights[form.layout.row_indices]
        self.rule_ = rule

    def _check_parameters(self, n_features: int) -> None:
        check_positive("lam", self.lam)
        check_class_weight(self.class_weight)
        check_positive("tau", self.tau)
        check_positive("constant_feature", self.constant_feature, or_zero=True)
        check_count("random_state", self.random_state, minimum=0)
        if self.landmarks is not None:
            check_count("landmarks", self.landmarks)
        if self.kernel is not None and self.kernel not in KERNELS:
            raise InputError(f"Unknown kernel {self.kernel!r}. {suggest_name(str(self.kernel), KERNELS)}")
        if self.feature_weights is not None:
            _check_feature_weights(self.feature_weights, n_features)

    def _check_memory(self, n_samples: int, n_features: int, density: float) -> None:
        if self._is_linear:
            hint = "Project the samples to fewer features first."
        elif self._uses_primal_form(n_samples, n_features):
            hint = "Use fewer landmarks."
        else:
            hint = "Set landmarks (for example, to 1000) to approximate the kernel with a Nyström map."
        check_available_memory(
            f"Fitting {n_samples:,} samples", self.memory_needed(n_samples, n_features, density), hint
        )

    def _validate_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[SampleMatrix, np.ndarray]:
        samples, labels = validate_data(self, X, y, **VALIDATION_OPTIONS)
        # These dtypes are always labels, and the check takes a tenth of a small fit.
        if labels.dtype.kind not in "biuU":
            check_classification_targets(labels)
        self._check_parameters(samples.shape[1])
        return samples, labels

    def _validate_queries(self, X: ArrayLike) -> SampleMatrix:
        check_is_fitted(self, "rule_")
        return validate_data(self, X, **VALIDATION_OPTIONS, reset=False)


def _check_feature_weights(feature_weights: Any, n_features: int) -> None:
    values = np.asarray(feature_weights, dtype=object)
    if values.shape != (n_features,):
        raise InputError(
            f"feature_weights must be a list of {n_features} numbers, one per feature; "
            f"got shape {values.shape}."
        )
    for value in values:
        check_positive("Each entry of feature_weights", value)
