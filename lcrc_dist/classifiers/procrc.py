"""The probabilistic collaborative representation classifier.

After Cai, Zhang, Zuo and Feng, "A Probabilistic Collaborative Representation Based Approach for Pattern
Classification". With C classes, the code minimizes ‖q − Xᵀβ‖² + λ‖β‖² + (gamma/C) Σ_c ‖Xᵀβ − X_cᵀβ_c‖².

Let a = 1 + gamma(C − 2)/C, and let K̄ have only the class blocks K_cc of K. Then b = aβ solves

    (K + coupling·K̄ + ridge·I) b = Xq,    with coupling = gamma/(aC) and ridge = λ/a.

The dual form inverts that matrix. The primal form first makes the samples of each class orthogonal, which
changes no X_cᵀβ_c. K̄ is then diagonal, and b is the code of CRC with one penalty per sample.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from lcrc_dist.classifiers.base import CollaborativeClassifier, Form
from lcrc_dist.classifiers.dual import DualForm
from lcrc_dist.classifiers.prediction import CodeScorer, DecisionRule
from lcrc_dist.classifiers.primal import PrimalForm
from lcrc_dist.classifiers.primal_step import build_sample_block
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.class_batches import ClassBatch
from lcrc_dist.utils.linalg import dot_rows
from lcrc_dist.utils.sample_matrix import SampleMatrix
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_positive


@dataclass(frozen=True)
class ProCRCRule:
    """Scores each class by −‖Xᵀβ − X_cᵀβ_c‖². The scorers of `coding_rule` compute b = `code_scale`·β."""

    coding_rule: DecisionRule
    ridge: float
    coupling: float
    code_scale: float

    def iter_scores(self, queries: SampleMatrix, cache: Cache) -> Iterator[tuple[slice, Array]]:
        """Yield each batch of queries with its scores, of shape (classes, queries)."""
        rule = self.coding_rule
        for batch, encoded in rule.iter_encoded_queries(queries, cache):
            # b_cᵀK_cc b_c, and b_cᵀ(Kb)_c with Kb taken from the linear system that b solves.
            squared_norms, products = np.empty((2, rule.class_count, len(encoded.squared_norms)))
            for scorer in cast("list[CodeScorer]", rule.scorers):
                codes = scorer.compute_codes(encoded)
                factors = 0.5 * scorer.get_doubled_products(encoded) - self.ridge * codes
                squared_norms[scorer.class_indices] = np.einsum("ciq,ciq->cq", codes, scorer.grams @ codes)
                products[scorer.class_indices] = np.einsum("ciq,ciq->cq", codes, factors)
            products -= self.coupling * squared_norms
            yield batch, (2 * products - squared_norms - products.sum(axis=0)) / self.code_scale**2


class ProCRC(CollaborativeClassifier):
    """Probabilistic CRC, whose code also keeps each class's reconstruction close to the full one.

    It predicts the class with the smallest ‖Xᵀβ − X_cᵀβ_c‖.

    Parameters
    ----------
    lam : float, default=1e-2
        The penalty λ on ‖β‖². Unlike CRC's, it is not scaled by the mean inner product of the samples.
    gamma : float, default=1e-3
        The penalty on the mean of ‖Xᵀβ − X_cᵀβ_c‖² over the classes.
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
        Zeros, since ProCRC learns no sample weights.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from lcrc_dist import ProCRC
    >>> ProCRC().fit([[1, 0], [2, 0.1], [0, 1]], ["x", "x", "y"]).predict([[0.1, 3]]).tolist()
    ['y']
    """

    def __init__(
        self,
        lam: float = 1e-2,
        gamma: float = 1e-3,
        *,
        kernel: str | None = None,
        tau: float = 1.0,
        landmarks: int | None = None,
        random_state: int = 0,
        feature_weights: ArrayLike | None = None,
        constant_feature: float = 0.0,
    ) -> None:
        super().__init__(
            lam,
            kernel=kernel,
            tau=tau,
            landmarks=landmarks,
            random_state=random_state,
            feature_weights=feature_weights,
            constant_feature=constant_feature,
        )
        self.gamma = gamma

    def _estimate_memory(self, n_samples: int, n_features: int, density: float) -> int:
        # The orthogonal samples are stored in both orientations, with their Gram matrices.
        is_primal = self._uses_primal_form(n_samples, n_features)
        orthogonal_bytes = (
            8 * 3 * n_samples * self._get_matrix_order(n_samples, n_features) if is_primal else 0
        )
        return super()._estimate_memory(n_samples, n_features, density) + orthogonal_bytes

    def _check_parameters(self, n_features: int) -> None:
        check_positive("gamma", self.gamma, or_zero=True)
        super()._check_parameters(n_features)

    def _fit_form(self, form: Form, cache: Cache) -> tuple[Array, ProCRCRule]:
        class_count = len(form.layout.classes)
        gamma = float(self.gamma) if class_count > 1 else 0.0  # with one class, its term is zero
        code_scale = 1 + gamma * (class_count - 2) / class_count
        ridge, coupling = float(self.lam) / code_scale, gamma / (code_scale * class_count)
        if isinstance(form, PrimalForm):
            rule = _build_primal_rule(form, ridge, coupling, cache)
        else:
            rule = _build_dual_rule(form, ridge, coupling)
        return np.zeros(form.layout.row_count), ProCRCRule(rule, ridge, coupling, code_scale)

    def _rescale_scores(self, rule_scores: Array) -> Array:
        return rule_scores


def _build_dual_rule(form: DualForm, ridge: float, coupling: float) -> DecisionRule:
    matrix = form.gram.copy()
    for batch in form.layout.batches:
        batch.view_diagonal_blocks(matrix)[:] *= 1 + coupling
    return replace(form, gram=matrix).build_rule(np.full(len(matrix), ridge))


def _build_primal_rule(form: PrimalForm, ridge: float, coupling: float, cache: Cache) -> DecisionRule:
    cache_key = ("orthogonal classes", form.encoder.cache_key)
    orthogonal_form = cache.get_or_compute(cache_key, lambda: _orthogonalize_classes(form, cache_key))
    samples = orthogonal_form.encoder.samples
    return orthogonal_form.build_rule(ridge + coupling * dot_rows(samples, samples))


def _orthogonalize_classes(form: PrimalForm, cache_key: Hashable) -> PrimalForm:
    """Replace each class by at most N orthogonal samples with the same X_cᵀX_c.

    The result only builds rules: its `layout` still describes the original samples.
    """
    feature_count = len(form.eigenvalues)
    batches, start = [], 0
    for batch in form.layout.batches:
        class_size = min(batch.class_size, feature_count)
        stop = start + class_size * len(batch.class_indices)
        batches.append(ClassBatch(batch.class_indices, class_size, slice(start, stop)))
        start = stop
    samples = np.empty((start, feature_count))
    for batch, block in zip(batches, form.blocks, strict=True):
        eigenvalues, vectors = np.linalg.eigh(block.grams)
        if block.is_small:
            batch.view_by_class(samples)[:] = (block.view_by_class(block.samples) @ vectors).mT
        else:
            batch.view_by_class(samples)[:] = vectors.mT * np.sqrt(np.maximum(eigenvalues, 0))[..., None]
    encoder = replace(form.encoder, samples=samples, cache_key=cache_key)
    return replace(form, encoder=encoder, blocks=[build_sample_block(batch, samples) for batch in batches])
