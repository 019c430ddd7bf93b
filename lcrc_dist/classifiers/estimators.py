"""CRC, WCRC and LCRC as scikit-learn estimators."""

from collections import deque
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lcrc_dist.classifiers.base import CollaborativeClassifier, Form
from lcrc_dist.classifiers.class_weights import ClassWeight
from lcrc_dist.classifiers.extrapolation import MAX_KAPPA, Extrapolator
from lcrc_dist.classifiers.precision import create_statistics_function
from lcrc_dist.classifiers.prediction import DecisionRule
from lcrc_dist.classifiers.primal import PrimalForm
from lcrc_dist.classifiers.sample_weights import (
    Stage,
    StepRule,
    compute_wcrc_weights,
    iter_exact_steps,
)
from lcrc_dist.utils.cache import NULL_CACHE, Cache
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_count, check_flag, check_positive


class CRC(CollaborativeClassifier):
    """Collaborative representation classifier, in which every training sample has the same penalty.

    Parameters
    ----------
    lam : float, default=1e-3
        The penalty λ, relative to the mean inner product of the training samples.
    class_weight : "balanced", dict or None, default=None
        Each sample's penalty is divided by the square root of its class's weight. "balanced" uses
        n_samples / (n_classes * class size). A dict maps labels to weights, with 1 for a missing label.
    kernel : {"linear", "gaussian", "exponential"} or None, default=None
        xᵀy (the same as None), exp(−τ‖x − y‖²) or exp(−τ‖x − y‖).
    tau : float, default=1.0
        The kernel's τ.
    landmarks : int or None, default=None
        Approximate the kernel with a Nyström map on this many training samples. None uses the exact kernel.
    random_state : int, default=0
        The seed that selects the landmarks.
    feature_weights : array-like of shape (n_features,) or None, default=None
        The diagonal of the paper's Ω. Each feature is divided by the square root of its entry, so a larger
        entry gives the feature less influence.
    constant_feature : float, default=0.0
        Append a feature of this value (True is 1), which preserves each sample's norm after scaling to unit
        length. 0 appends none.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    weights_ : ndarray of shape (n_samples,)
        Zeros, since CRC learns no sample weights.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from lcrc_dist import CRC
    >>> CRC().fit([[1, 0], [2, 0.1], [0, 1]], ["x", "x", "y"]).predict([[0.1, 3]]).tolist()
    ['y']
    """

    def _fit_form(self, form: Form, cache: Cache) -> tuple[Array, DecisionRule]:
        weights, penalty = np.zeros(form.layout.row_count), self._compute_class_penalties(form)
        if isinstance(penalty, np.ndarray):
            return weights, form.build_rule(penalty)
        if isinstance(form, PrimalForm):
            return weights, form.build_uniform_rule(penalty)
        if not cache.retains_values:
            # For a single λ, an inversion is several times cheaper than an eigendecomposition.
            return weights, form.build_rule(weights + penalty)
        return weights, form.build_uniform_rule(penalty, cache)


class WCRC(CollaborativeClassifier):
    """Weighted CRC, in which a sample's weight γ is the within-class fraction of its squared coefficients.

    Parameters
    ----------
    lam : float, default=1e-3
        The penalty λ, relative to the mean inner product of the training samples.
    kappa : float, default=10.0
        κ in each sample's penalty λ̃(1 + κγ).
    class_weight : "balanced", dict or None, default=None
        Each sample's penalty is divided by the square root of its class's weight. "balanced" uses
        n_samples / (n_classes * class size). A dict maps labels to weights, with 1 for a missing label.
    kernel : {"linear", "gaussian", "exponential"} or None, default=None
        xᵀy (the same as None), exp(−τ‖x − y‖²) or exp(−τ‖x − y‖).
    tau : float, default=1.0
        The kernel's τ.
    landmarks : int or None, default=None
        Approximate the kernel with a Nyström map on this many training samples. None uses the exact kernel.
    random_state : int, default=0
        The seed that selects the landmarks.
    feature_weights : array-like of shape (n_features,) or None, default=None
        The diagonal of the paper's Ω. Each feature is divided by the square root of its entry, so a larger
        entry gives the feature less influence.
    constant_feature : float, default=0.0
        Append a feature of this value (True is 1), which preserves each sample's norm after scaling to unit
        length. 0 appends none.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    weights_ : ndarray of shape (n_samples,)
        The weight γ of each training sample.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from lcrc_dist import WCRC
    >>> WCRC().fit([[1, 0], [2, 0.1], [0, 1]], ["x", "x", "y"]).predict([[0.1, 3]]).tolist()
    ['y']
    """

    def __init__(
        self,
        lam: float = 1e-3,
        *,
        kappa: float = 10.0,
        class_weight: ClassWeight = None,
        kernel: str | None = None,
        tau: float = 1.0,
        landmarks: int | None = None,
        random_state: int = 0,
        feature_weights: ArrayLike | None = None,
        constant_feature: float = 0.0,
    ) -> None:
        super().__init__(
            lam,
            class_weight=class_weight,
            kernel=kernel,
            tau=tau,
            landmarks=landmarks,
            random_state=random_state,
            feature_weights=feature_weights,
            constant_feature=constant_feature,
        )
        self.kappa = kappa

    def _check_parameters(self, n_features: int) -> None:
        check_positive("kappa", self.kappa, or_zero=True)
        super()._check_parameters(n_features)

    def _fit_form(self, form: Form, cache: Cache) -> tuple[Array, DecisionRule]:
        compute_statistics = create_statistics_function(form, self._compute_class_penalties(form), self.kappa)
        weights = compute_wcrc_weights(compute_statistics, form.layout.row_count)
        return weights, self._build_rule(form, weights)

    def _is_primal_cheaper(self, n_samples: int, n_features: int) -> bool:
        # Compares flops per step. The factor 1.5 accounts for the lower speed of the M×M inversion.
        return 3 * n_samples * n_features**2 + n_features**3 < 1.5 * n_samples**3

    def _build_rule(self, form: Form, weights: Array) -> DecisionRule:
        return form.build_rule(self._compute_class_penalties(form) * (1 + self.kappa * weights))


class LCRC(WCRC):
    """Learned CRC, which iteratively raises the weight γ of samples that contribute to other classes' codes.

    Parameters
    ----------
    lam : float, default=1e-3
        The penalty λ, relative to the mean inner product of the training samples.
    theta2 : float, default=1.0
        θ̃₂, the weight of the between-class coefficients in each update, relative to the residual l.
    kappa : float, default=10.0
        κ in each sample's penalty λ̃(1 + κγ).
    theta1 : float, default=1.0
        θ₁, the factor that multiplies γ at each step.
    max_iter : int, default=50
        The number of steps. Step n is scaled by exp(−(n/20)²), so taking all of them is normal.
    tol : float, default=1e-5
        Stop when the largest update of a weight is below this value.
    use_residual : bool, default=True
        Whether the update includes the residual l. False gives the paper's LCRC_β.
    weight_tol : float, default=1e-4
        How far each weight γ may be from its exact value. Within it, most steps use extrapolated
        statistics, and the others single precision. 0 evaluates every step in double precision.
    class_weight : "balanced", dict or None, default=None
        Each sample's penalty is divided by the square root of its class's weight. "balanced" uses
        n_samples / (n_classes * class size). A dict maps labels to weights, with 1 for a missing label.
    kernel : {"linear", "gaussian", "exponential"} or None, default=None
        xᵀy (the same as None), exp(−τ‖x − y‖²) or exp(−τ‖x − y‖).
    tau : float, default=1.0
        The kernel's τ.
    landmarks : int or None, default=None
        Approximate the kernel with a Nyström map on this many training samples. None uses the exact kernel.
    random_state : int, default=0
        The seed that selects the landmarks.
    feature_weights : array-like of shape (n_features,) or None, default=None
        The diagonal of the paper's Ω. Each feature is divided by the square root of its entry, so a larger
        entry gives the feature less influence.
    constant_feature : float, default=0.0
        Append a feature of this value (True is 1), which preserves each sample's norm after scaling to unit
        length. 0 appends none.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    weights_ : ndarray of shape (n_samples,)
        The weight γ of each training sample.
    history_ : dict of ndarray
        "residual_norm" (‖l‖), "negative_norm" (‖neg‖) and "step_size" (max f), with one entry per step.
    n_iter_ : int
        The number of steps taken.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from lcrc_dist import LCRC
    >>> LCRC().fit([[1, 0], [2, 0.1], [0, 1]], ["x", "x", "y"]).predict([[0.1, 3]]).tolist()
    ['y']
    """

    weight_tol = 1e-4  # for instances of users' subclasses that release 0.2.0 saved without this attribute

    def __init__(
        self,
        lam: float = 1e-3,
        theta2: float = 1.0,
        *,
        kappa: float = 10.0,
        theta1: float = 1.0,
        max_iter: int = 50,
        tol: float = 1e-5,
        use_residual: bool = True,
        weight_tol: float = 1e-4,
        class_weight: ClassWeight = None,
        kernel: str | None = None,
        tau: float = 1.0,
        landmarks: int | None = None,
        random_state: int = 0,
        feature_weights: ArrayLike | None = None,
        constant_feature: float = 0.0,
    ) -> None:
        super().__init__(
            lam,
            kappa=kappa,
            class_weight=class_weight,
            kernel=kernel,
            tau=tau,
            landmarks=landmarks,
            random_state=random_state,
            feature_weights=feature_weights,
            constant_feature=constant_feature,
        )
        self.theta2 = theta2
        self.theta1 = theta1
        self.max_iter = max_iter
        self.tol = tol
        self.use_residual = use_residual
        self.weight_tol = weight_tol

    def staged_fit(self, X: ArrayLike, y: ArrayLike) -> Iterator[Self]:
        """Fit the classifier one step at a time.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Class labels.

        Yields
        ------
        self
            This classifier, ready to predict, before the first step and after each step.
        """
        form = self._get_form(*self._validate_training_data(X, y), NULL_CACHE)
        for weights, history in self._iter_stages(form):
            self._set_fitted_state(form, weights, self._build_rule(form, weights))
            self._set_history(history)
            yield self

    def _check_parameters(self, n_features: int) -> None:
        check_positive("theta2", self.theta2, or_zero=True)
        check_positive("theta1", self.theta1)
        check_positive("tol", self.tol, or_zero=True)
        check_positive("weight_tol", self.weight_tol, or_zero=True)
        check_count("max_iter", self.max_iter, minimum=0)
        check_flag("use_residual", self.use_residual)
        super()._check_parameters(n_features)

    def _fit_form(self, form: Form, cache: Cache) -> tuple[Array, DecisionRule]:
        weights, history = deque(self._iter_stages(form), maxlen=1).pop()
        self._set_history(history)
        return weights, self._build_rule(form, weights)

    def _iter_stages(self, form: Form) -> Iterator[tuple[Array, list[tuple[float, ...]]]]:
        history: list[tuple[float, ...]] = []
        yield np.zeros(form.layout.row_count), history
        for stage in self._iter_steps(form):
            history.append(stage[1:])
            yield stage.weights, history

    def _iter_steps(self, form: Form) -> Iterator[Stage]:
        rule = StepRule(self.theta1, self.theta2, self.max_iter, self.tol, self.use_residual)
        # An approximate max f can end the iteration one step early or late, which changes γ by about tol.
        is_safe = 4 * self.tol < self.weight_tol and self.theta1 == 1 and self.kappa <= MAX_KAPPA
        is_approximate = is_safe and form.has_costly_steps
        tolerance, row_count = self.weight_tol if is_approximate else 0.0, form.layout.row_count
        compute_statistics = create_statistics_function(
            form, self._compute_class_penalties(form), self.kappa, self.theta2, tolerance
        )
        if not is_approximate:
            return iter_exact_steps(compute_statistics, row_count, rule)
        return Extrapolator(compute_statistics, rule, self.kappa, tolerance).iter_steps(row_count)

    def _set_history(self, history: list[tuple[float, ...]]) -> None:
        names = Stage._fields[1:]
        columns = np.reshape(history, (-1, len(names))).T.copy()
        self.history_ = dict(zip(names, columns, strict=True))
        self.n_iter_ = len(history)
