"""The pipeline of a saved model, which takes raw samples."""

import warnings
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from lcrc_dist.classifiers.calibration import apply_calibration, compute_decision_scores


def _has_method(method: str) -> Any:
    def check(pipeline: ModelPipeline) -> bool:
        is_calibrated = method == "predict_proba" and pipeline._get_calibration() is not None
        return is_calibrated or hasattr(pipeline.steps[-1][1], method)

    return available_if(check)


class ModelPipeline(Pipeline):
    """A fitted scikit-learn Pipeline that converts its input to the layout of the training data.

    `load_model` and `SweepResult.model` return it. The columns of a DataFrame are matched by name, and
    input far outside the training range causes a warning.

    Attributes
    ----------
    layout_ : dict
        The description of a raw sample, such as ``n_features``, ``image_shape``, ``image_order`` and
        ``feature_names``. For a classifier it also holds ``classes``, and the ``calibration`` (slope and
        intercept) if the classifier has no probabilities of its own.
    """

    layout_: dict[str, Any]

    @_has_method("predict")
    def predict(self, X: Any, **params: Any) -> np.ndarray:
        """Predict labels or target values.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            Raw samples.
        **params : dict
            Passed to the model's method.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions.
        """
        return self.call_method("predict", self._convert_input(X), **params)

    @_has_method("predict_proba")
    def predict_proba(self, X: Any, **params: Any) -> np.ndarray:
        """Predict class probabilities: the classifier's own, or else its calibrated decision scores.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            Raw samples.
        **params : dict
            Passed to the model's method.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, with the classes in sorted order.
        """
        return self.call_method("predict_proba", self._convert_input(X), **params)

    @_has_method("predict_log_proba")
    def predict_log_proba(self, X: Any, **params: Any) -> np.ndarray:
        """Predict the logarithms of the classifier's own probabilities.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            Raw samples.
        **params : dict
            Passed to the model's method.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The log probabilities.
        """
        return self.call_method("predict_log_proba", self._convert_input(X), **params)

    @_has_method("decision_function")
    def decision_function(self, X: Any, **params: Any) -> np.ndarray:
        """Compute the classifier's decision scores.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            Raw samples.
        **params : dict
            Passed to the model's method.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            The scores.
        """
        return self.call_method("decision_function", self._convert_input(X), **params)

    @_has_method("score")
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Compute the model's default score: accuracy for a classifier, and R² for a regressor.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            Raw samples.
        y : array-like of shape (n_samples,), default=None
            The true labels or target values.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        **params : dict
            Passed to the model's method.

        Returns
        -------
        float
            The score.
        """
        return super().score(self._convert_input(X), y, sample_weight=sample_weight, **params)

    def call_method(self, method: str, X: Any, **params: Any) -> np.ndarray:
        """Apply a prediction method to samples that already have the layout of the training data.

        Parameters
        ----------
        method : str
            The name of the method, such as ``"predict"``.
        X : DataFrame, ndarray or sparse matrix of shape (n_samples, n_features)
            The samples, as `lcrc_dist.data.read_queries` returns them.
        **params : dict
            Passed to the model's method.

        Returns
        -------
        ndarray
            The method's result.
        """
        if method == "predict_proba" and (calibration := self._get_calibration()):
            scores = compute_decision_scores(
                self, lambda name: self.call_method(name, X, **params), self.layout_["classes"]
            )
            return apply_calibration(scores, *calibration)
        return np.asarray(getattr(super(), method)(X, **params))

    def _get_calibration(self) -> tuple[float, float] | None:
        # A slice or a clone of the pipeline has no layout.
        return getattr(self, "layout_", {}).get("calibration")

    def _convert_input(self, X: Any) -> Any:
        from lcrc_dist.data.queries import convert_queries

        if "n_features" not in getattr(self, "layout_", {}):
            return X
        if (dtypes := self.layout_.get("source_dtypes")) is not None:
            columns = (
                [(name, str(dtype)) for name, dtype in X.dtypes.items()] if hasattr(X, "columns") else []
            )
            if columns == list(zip(self.layout_["feature_names"] or (), dtypes, strict=True)):
                return X  # as the caller's own estimator takes it
        if self.layout_.get("categories") and hasattr(X, "iloc") and X.ndim == 2:
            from lcrc_dist.category_spelling import restore_categories

            X = restore_categories(X, self.layout_)
        queries = convert_queries(X, self.layout_)
        for message in queries.warnings:
            warnings.warn(message, stacklevel=3)
        return queries.X
