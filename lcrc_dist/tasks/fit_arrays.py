"""The arrays of a fitted supervised model that a sweep stores: training curves and sample weights."""

import numpy as np

from lcrc_dist.data.dataset import Dataset, take_rows
from lcrc_dist.features.tabular import Densifier
from lcrc_dist.tasks.cached_pipeline import FittedPipeline

_REPORT_IMAGE_COUNT = 8  # of the lowest weights, and of the highest


def get_sample_weights(fitted: FittedPipeline, sample_count: int) -> np.ndarray | None:
    weights = None if fitted.stage.is_resampled else getattr(fitted.model, "weights_", None)
    return weights if isinstance(weights, np.ndarray) and weights.shape == (sample_count,) else None


def collect_fit_arrays(fitted: FittedPipeline, data: Dataset, train: np.ndarray) -> dict[str, np.ndarray]:
    history = getattr(fitted.model, "history_", None)
    curves = history if isinstance(history, dict) else {}
    arrays = {f"history.{name}": curve for name, curve in curves.items() if isinstance(curve, np.ndarray)}
    weights = get_sample_weights(fitted, len(train))
    if weights is None:
        return arrays
    arrays |= {"index": train, "weight": weights, "label": data.y[train], "source": data.sources[train]}
    if data.image_shape and np.ptp(weights) > 0:
        order = np.argsort(weights, kind="stable")
        for end, positions in (("lowest", order), ("highest", order[::-1])):
            arrays[f"{end}.position"] = positions = positions[:_REPORT_IMAGE_COUNT]
            samples = Densifier().transform(take_rows(data.X, train[positions]))
            arrays[f"{end}.images"] = np.array(
                [sample.reshape(data.image_shape, order=data.image_order) for sample in samples], np.float32
            )
    return arrays
