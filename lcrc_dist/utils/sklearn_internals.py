"""Every import of scikit-learn's private API. They let a search behave exactly as GridSearchCV does."""

from sklearn.base import BaseEstimator
from sklearn.base import _fit_context as fit_context
from sklearn.metrics._scorer import _MultimetricScorer as MultimetricScorer
from sklearn.metrics._scorer import _PassthroughScorer as PassthroughScorer
from sklearn.metrics._scorer import _Scorer as ResponseScorer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._validation import _warn_or_raise_about_fit_failures as report_fit_failures
from sklearn.utils import _safe_indexing as index_rows
from sklearn.utils.metaestimators import _safe_split as split_samples
from sklearn.utils.validation import _check_method_params as index_metadata

validate_estimator_params = BaseEstimator._validate_params

__all__ = [
    "BaseSearchCV",
    "MultimetricScorer",
    "PassthroughScorer",
    "ResponseScorer",
    "fit_context",
    "index_metadata",
    "index_rows",
    "report_fit_failures",
    "split_samples",
    "validate_estimator_params",
]
