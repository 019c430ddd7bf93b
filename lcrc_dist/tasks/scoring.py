"""Scoring a fitted estimator, with scikit-learn's scorers or a user's."""

import copy
import functools
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, TargetTags, get_tags

from lcrc_dist.errors import format_error
from lcrc_dist.tasks.base import to_score
from lcrc_dist.tasks.cached_pipeline import FittedPipeline, copy_samples
from lcrc_dist.tasks.partition import SampleSet
from lcrc_dist.utils.signatures import get_parameters
from lcrc_dist.utils.sklearn_internals import PassthroughScorer, ResponseScorer

type Scorer = Callable[..., Any]  # scorer(estimator, X, y), which returns a number or a dict of numbers

_RESPONSE_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


class Responses:
    """A proxy for a fitted model in a scorer. It computes each response on demand, at most once.

    `call_method` returns the result of the model's method of that name. A classifier that is given its
    `classes` has `predict_proba` in any case.

    Attributes
    ----------
    seconds : dict
        The duration of each method that was called.
    """

    def __init__(self, model: Any, call_method: Callable[[str], Any], classes: Any = None) -> None:
        self.seconds: dict[str, float] = {}
        self._model, self._call_method, self._is_classifier = model, call_method, classes is not None
        self._responses: dict[str, Any] = {}
        self.classes_: Any = getattr(model, "classes_", None) if classes is None else classes

    def get_response(self, method: str) -> Any:
        if method not in self._responses:
            started = time.perf_counter()
            self._responses[method] = self._call_method(method)
            self.seconds[method] = time.perf_counter() - started
        return copy.copy(self._responses[method])  # a scorer may negate it in place

    def binarize(self, positive_label: Any) -> Responses:
        """Return a binary classifier's responses with the class True for `positive_label`."""
        is_reversed = self.classes_[0] == positive_label

        def call_method(method: str) -> np.ndarray:
            response = np.asarray(self.get_response(method))
            if method == "predict":
                return np.asarray(response == positive_label)
            return (-response if response.ndim == 1 else response[:, ::-1]) if is_reversed else response

        return Responses(self._model, call_method, np.array([False, True]))

    def __getattr__(self, name: str) -> Callable[[Any], Any]:
        # Scorers choose a response by the methods that exist.
        if name not in _RESPONSE_METHODS:
            raise AttributeError(name)
        if not (name == "predict_proba" and self._is_classifier):
            getattr(self._model, name)

        def method(_: Any) -> Any:
            return self.get_response(name)

        method.__name__ = name
        return method

    def __sklearn_tags__(self) -> Tags:
        if isinstance(self._model, BaseEstimator) and not self._is_classifier:
            return get_tags(self._model)
        return Tags("regressor" if self.classes_ is None else "classifier", TargetTags(required=True))


def compute_rate(responses: Responses, X: Any, y: np.ndarray, sample_weight: Any = None) -> float:
    """The scorer of the recognition rate. It is accuracy, without scikit-learn's costly validation."""
    return float(np.average(np.ravel(responses.get_response("predict")) == y, weights=sample_weight))


@dataclass(frozen=True)
class BinaryScorer:
    """Calls `scorer` with the class True for `positive_label`, which scikit-learn's named scorers expect."""

    scorer: Scorer
    positive_label: Any

    def __call__(self, responses: Responses, X: Any, y: np.ndarray, sample_weight: Any = None) -> Any:
        binarized = responses.binarize(self.positive_label)
        return self.scorer(binarized, X, y == self.positive_label, sample_weight=sample_weight)


def reads_responses(scorer: Scorer) -> bool:
    return scorer is compute_rate or type(scorer) in (ResponseScorer, BinaryScorer)


def needs_estimator(scorers: Mapping[str, Scorer]) -> bool:
    """Return whether a scorer gets the estimator itself, and may inspect it or call it on other samples."""
    return not all(reads_responses(each) or type(each) is PassthroughScorer for each in scorers.values())


def accepts_sample_weight(scorer: Scorer) -> bool:
    if isinstance(scorer, ResponseScorer | PassthroughScorer):
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in get_parameters(scorer)


def score_estimator(
    fitted: FittedPipeline,
    scorers: Mapping[str, Scorer],
    samples: SampleSet,
    responses: Responses,
    error_score: float | str = np.nan,
) -> dict[str, float]:
    """Return each score of `fitted`, whose `responses` are those to `samples`.

    A scorer's exception is a warning, and gives `error_score`. It is raised if that is "raise", or if it is
    NaN and the scorer is the first, which is optimized.
    """

    def call_scorer(scorer: Scorer, arguments: Mapping[str, Any]) -> Any:
        y = [] if samples.y is None else [copy_samples(samples.y)]
        if reads_responses(scorer):
            return scorer(responses, None, *y, **arguments)
        if type(scorer) is PassthroughScorer and (fitted.name or fitted.convert_queries):
            return fitted.call_method("score", samples, *y or [None], **arguments)  # as Pipeline.score does
        return scorer(fitted.copy_estimator(), copy_samples(samples.X), *y, **arguments)

    scores: dict[str, float] = {}
    for index, (name, scorer) in enumerate(scorers.items()):
        try:
            result = call_scorer(scorer, samples.score_params.get(name, {}))
        except Exception as error:  # a scorer or a user's model can raise any exception
            if isinstance(error_score, str) or (index == 0 and np.isnan(error_score)):
                raise
            warnings.warn(f"metric {name!r} failed: {format_error(error)}", stacklevel=2)
            result = error_score
        named = result if isinstance(result, Mapping) else {name: result}
        scores |= {key: to_score(value, f"the scorer {key!r}") for key, value in named.items()}
    return scores


def create_responses(fitted: FittedPipeline, samples: SampleSet) -> Responses:
    call_method = functools.partial(fitted.call_method, samples=samples)
    return _get_responses_class(type(fitted.model).__name__)(fitted.model, call_method)


@functools.cache
def _get_responses_class(name: str) -> type[Responses]:
    return type(name, (Responses,), {})  # scikit-learn's errors name the estimator's class
