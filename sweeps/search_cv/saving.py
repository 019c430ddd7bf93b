"""Storing the refitted estimator of a search in its sweep directory."""

import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.pipeline import Pipeline

from lcrc_dist.data.dataset import ColumnType, Container, Layout
from lcrc_dist.data.queries import convert_queries
from lcrc_dist.errors import InputError, format_error
from lcrc_dist.saved_model import dump_model
from lcrc_dist.utils.sklearn_internals import index_rows
from lcrc_dist.utils.thread_warnings import ignore_warnings
from tracking.storage.schema import RefitEvent, TrialEvent
from tracking.storage.writer import JournalWriter

_MAX_CHECKED_SAMPLES = 200
_COLUMN_TYPES: dict[str, ColumnType] = {
    "i": "number",
    "u": "number",
    "f": "number",
    "M": "date",
}  # by dtype kind


def save_refit(writer: JournalWriter, trial: TrialEvent, estimator: Any, X: Any, fit_seconds: float) -> None:
    """Store `estimator`, which has the parameters of `trial`, unless that is already done."""
    state, model, export_error = writer.states[trial.study, trial.repeat], None, None
    if (refit := state.refit) is None or (refit.model and refit.number == trial.number):
        return
    try:
        if refit.number != trial.number:
            raise InputError("refit selected another trial than the best one")
        with ignore_warnings():
            model = _dump_estimator(estimator, X)
    except Exception as error:  # a user's estimator can have unserializable attributes
        export_error = format_error(error)
    metrics = {"fit_seconds": fit_seconds}
    event = RefitEvent(*state.key, refit.number, metrics, {}, time.time(), export_error=export_error)
    writer.add_refit(event, {}, model)


def _dump_estimator(estimator: Any, X: Any) -> bytes:
    pipeline = estimator if type(estimator) is Pipeline else Pipeline([("model", estimator)])
    classes = getattr(estimator, "classes_", None)
    layout: dict[str, Any] = {"classes": classes} if isinstance(classes, np.ndarray) else {}
    # With the layout of a table, the model reads files. That must not change what it predicts.
    with suppress(Exception):  # X may be anything, such as a list of documents
        table_layout = asdict(_describe_samples(X)) | {"target_type": "classes" if layout else "continuous"}
        samples = index_rows(X, np.unique(np.linspace(0, X.shape[0] - 1, _MAX_CHECKED_SAMPLES, dtype=int)))
        actual = estimator.predict(convert_queries(samples, table_layout).X)
        if np.array_equal(actual, expected := estimator.predict(samples)) or np.allclose(actual, expected):
            layout |= table_layout
    return dump_model(pipeline, layout)


def _describe_samples(X: Any) -> Layout:
    if not hasattr(X, "columns"):
        container: Container = "sparse" if issparse(X) else "frame" if np.isnan(X).any() else "dense"
        dtype = "float32" if X.dtype == np.float32 else "float64"
        return Layout(X.shape[1], container=container, dtype=dtype, source_dtypes=())
    kinds = [getattr(dtype, "categories", X[name]).dtype.kind for name, dtype in X.dtypes.items()]
    types = tuple(_COLUMN_TYPES.get(kind, "category") for kind in kinds)
    values = {
        name: X[name].dropna().unique() for name, each in zip(X, types, strict=True) if each == "category"
    }
    return Layout(
        X.shape[1],
        feature_names=tuple(X.columns),
        container="frame",
        column_types=types,
        table_options={"case_sensitive": True},
        # Free text is not listed, since it would copy the training data into the model.
        categories={name: sorted(map(str, each)) for name, each in values.items() if 2 * len(each) <= len(X)},
        source_dtypes=tuple(map(str, X.dtypes)),
    )
