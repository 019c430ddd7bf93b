"""How a task presents the arrays of a refit. Reports use this module, and need not import the task."""

from collections.abc import Mapping
from pkgutil import resolve_name

import numpy as np

from lcrc_dist.tasks.panels import Arrays, Panel

# By `Task.name`. A sweep directory stores that name and no import path, so that reading it runs no code.
_PRESENTERS = {
    "graphical_model": "lcrc_dist.tasks.lowrank.presenters:GraphPresenter",
    "robust_pca": "lcrc_dist.tasks.lowrank.presenters:DecompositionPresenter",
    "robust_regression": "lcrc_dist.tasks.lowrank.presenters:RegressionPresenter",
    "compressive_recovery": "lcrc_dist.tasks.lowrank.presenters:RecoveryPresenter",
}


class Presenter:
    """Presents a refit's arrays, other than the weights, curves and predictions that any task may have."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    def build_panels(self) -> list[Panel]:
        return []

    def pop_tables(self, remaining: dict[str, np.ndarray]) -> dict[str, Arrays]:
        """Return each table's columns by its name, and remove the arrays they replace from `remaining`."""
        return {}

    def get_axis_labels(self) -> Mapping[str, tuple[str | None, str | None]]:
        """Return, by array name, the names of the arrays that label its rows and its columns."""
        return {}


def create_presenter(task_name: str, arrays: Arrays) -> Presenter:
    path = _PRESENTERS.get(task_name) if arrays else None  # a failed refit has no arrays
    return resolve_name(path)(arrays) if path else Presenter(arrays)
