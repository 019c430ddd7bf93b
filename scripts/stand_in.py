"""A task whose trials only take time, for measuring the sweep engine without a real model."""

import math
import time
from typing import Any

import numpy as np

from lcrc_dist.tasks.base import Params, RefitResult, SplitResult, Task, TaskConfig
from lcrc_dist.tasks.registry import MODELS, ComponentSpec, log_range
from lcrc_dist.utils.cache import Cache

SPLIT_COUNT = 4
_MATRIX = np.ones((120, 120))


def train_model(lam: float, theta2: float, compute: float = 0.0) -> tuple[float, np.ndarray]:
    """Return a score and weights after `compute` CPU seconds outside the GIL."""
    end_time = time.thread_time() + compute
    while time.thread_time() < end_time:
        _MATRIX @ _MATRIX
    return 1 / (1 + (math.log10(lam) + 2) ** 2 + math.log10(theta2) ** 2), np.full(350, lam)


class StandIn(Task):
    name = "stand_in"
    metric, maximize, split_count, fingerprint = "rate", True, SPLIT_COUNT, "none"

    def __init__(self, config: TaskConfig) -> None:
        self.summary = {}

    def check(self, params: Params, cache: Cache) -> int:
        return 0

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        started = time.perf_counter()
        arguments = {
            key.removeprefix("model."): value for key, value in params.items() if key != "model.kind"
        }
        score, weights = train_model(**arguments)
        metrics = {"rate": score, "fit_seconds": time.perf_counter() - started}
        return SplitResult(metrics, {"index": np.arange(len(weights)), "weight": weights})

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        return RefitResult({})


def create_sweep(model: dict[str, Any], **tables: Any) -> dict[str, Any]:
    ranges = {"lam": log_range(1e-5, 100), "theta2": log_range(1, 100)}
    MODELS["stand_in"] = ComponentSpec("stand_in:train_model", ranges, task="stand_in:StandIn")
    return {"data": {}, "model": {"kind": "stand_in", **model}, **tables}
