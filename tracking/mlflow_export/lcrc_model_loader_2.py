"""The loader module that each logged model contains, next to an archive of `lcrc_dist`.

A process imports a module name only once, so a loader with another interface needs another name.
"""

import base64
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

PREDICT_METHODS = ("predict", "predict_proba", "decision_function")

_code_directories: list[tempfile.TemporaryDirectory[str]] = []  # removed when the process exits


class _Predictor:
    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline

    def predict(self, samples: Any, params: dict[str, Any] | None = None) -> Any:
        import pandas as pd

        method = (params or {}).get("predict_method", "predict")
        available = [name for name in PREDICT_METHODS if hasattr(self._pipeline, name)]
        if method not in available:
            raise ValueError(f"predict_method must be one of {available} for this model; got {method!r}")
        # MLflow's server passes JSON objects as a dict of columns or a list of records.
        if isinstance(samples, dict) or (
            isinstance(samples, list) and samples and isinstance(samples[0], dict)
        ):
            samples = pd.DataFrame(samples)
        if self._pipeline.layout_.get("takes_image_files"):
            samples = _decode_images(samples)
        result = getattr(self._pipeline, method)(samples)
        if method == "predict_proba":
            return pd.DataFrame(result, columns=self._pipeline.layout_["classes"].tolist())
        return result

    def get_raw_model(self) -> Any:
        return self._pipeline


def _decode_images(samples: Any) -> list[Any]:
    """Decode base64 strings to file contents. A request must not be able to name a file on the server."""
    if getattr(samples, "ndim", None) == 2 and samples.shape[1] == 1:
        samples = samples.iloc[:, 0] if hasattr(samples, "iloc") else samples[:, 0]
    try:
        return [base64.b64decode(each, validate=True) if isinstance(each, str) else each for each in samples]
    except ValueError:
        raise ValueError("each sample must be the content of an image file, as bytes or base64") from None


def _load_pyfunc(path: str, model_config: dict[str, Any]) -> _Predictor:
    # An installed lcrc_dist loads the models of earlier releases too, and must not be shadowed.
    if find_spec("lcrc_dist") is None:
        _code_directories.append(tempfile.TemporaryDirectory(prefix="lcrc-model-"))
        [archive_path] = Path(path).parents[1].glob("code/lcrc_dist-*.zip")
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall(_code_directories[-1].name)
        sys.path.append(_code_directories[-1].name)
    from lcrc_dist.saved_model import load_model

    return _Predictor(load_model(path, trust=model_config["trust"] is True))
