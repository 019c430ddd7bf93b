"""Storing the refitted estimator of a search in its sweep directory."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from lcrc_dist.data import DataTable, load_dataset
from lcrc_dist.data.layout import build_layout
from lcrc_dist.errors import InputError, format_error
from lcrc_dist.saved_model import dump_model, load_model
from lcrc_dist.utils.sklearn_internals import index_rows
from lcrc_dist.utils.thread_warnings import ignore_warnings
from tracking.storage.schema import RefitEvent, TrialEvent
from tracking.storage.writer import JournalWriter

_MAX_CHECKED_SAMPLES = 200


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
    layout = {"classes": classes} if isinstance(classes, np.ndarray) else {}
    # With the layout of a table, the model reads files. It must not change what the estimator predicts.
    with suppress(Exception):  # X may be anything, such as a list of documents
        table = DataTable.parse({"x": X, "y": np.arange(np.shape(X)[0]) % 2, "ignore": []})
        target_type = {"target_type": "classes" if layout else "continuous"}
        content = dump_model(pipeline, build_layout(load_dataset(table, Path())) | target_type | layout)
        samples = index_rows(X, np.unique(np.linspace(0, len(table.y) - 1, _MAX_CHECKED_SAMPLES, dtype=int)))
        actual, expected = _load_content(content).predict(samples), estimator.predict(samples)
        if np.array_equal(actual, expected) or np.allclose(actual, expected):
            return content
    return dump_model(pipeline, layout)


def _load_content(content: bytes) -> Any:
    with tempfile.NamedTemporaryFile(prefix="lcrc-", suffix=".npz") as file:
        Path(file.name).write_bytes(content)
        return load_model(file.name, trust=True)
