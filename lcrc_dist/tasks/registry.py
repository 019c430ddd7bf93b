"""The models and transformers that `kind` can name in a sweep file."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from pkgutil import resolve_name
from typing import Any

from lcrc_dist.errors import InputError, format_error, suggest_name
from lcrc_dist.utils.signatures import get_parameters

SUPERVISED_TASK = "lcrc_dist.tasks.supervised:SupervisedTask"
EMBEDDING_TASK = "lcrc_dist.tasks.embedding:EmbeddingTask"
EMBEDDING_KIND = "embedding"
FUNCTION_TASK = "lcrc_dist.tasks.function:FunctionTask"
_GRAPHICAL = "lcrc_dist.tasks.lowrank.graphical:GraphicalModel"
_DECOMPOSITION = "lcrc_dist.tasks.lowrank.decomposition:RobustPCA"
_REGRESSION = "lcrc_dist.tasks.lowrank.regression:RobustRegression"
_RECOVERY = "lcrc_dist.tasks.lowrank.recovery:CompressiveRecovery"


@dataclass(frozen=True)
class ComponentSpec:
    """A class or function, named by import path so that it loads only when a sweep uses it."""

    target: str
    ranges: Mapping[str, Mapping[str, Any]] = field(
        default_factory=dict
    )  # default ranges, in sweep-file syntax
    preset: Mapping[str, Any] = field(default_factory=dict)  # replaces the target's defaults
    task: str = SUPERVISED_TASK
    supplied: tuple[str, ...] = ()  # arguments that the task passes, and a sweep file may not
    is_builtin: bool = True  # False for a user's import path

    def load(self) -> Any:
        try:
            # Every job loads its steps, and this is ten times faster than resolve_name.
            module, _, name = self.target.partition(":")
            return getattr(sys.modules.get(module), name, None) or resolve_name(self.target)
        except Exception as error:  # a user's module can raise any exception
            raise InputError(f"cannot import {self.target!r}: {format_error(error)}") from None

    def get_parameter_names(self) -> list[str] | None:
        """Return the keys that a sweep file may set, or None if the target accepts any keyword."""
        target = self.load()
        if not callable(target):
            raise InputError(f"{self.target!r} is not a class")
        if self._is_objective_function():
            return None
        parameters = get_parameters(target)
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return None
        return [name for name in parameters if name not in self.supplied]

    def get_required_names(self) -> list[str]:
        """Return the keys that a sweep file must set."""
        if self._is_objective_function():
            return []
        # Image steps get their shape from the data.
        return [
            name for name in self._list_required_parameters() if name not in (*self.supplied, "image_shape")
        ]

    def get_defaults(self) -> dict[str, Any]:
        parameters = get_parameters(self.load()).values()
        return {each.name: each.default for each in parameters if each.default is not each.empty} | dict(
            self.preset
        )

    def get_task_path(self) -> str:
        return FUNCTION_TASK if self._is_objective_function() else self.task

    def _is_objective_function(self) -> bool:
        """Whether the target is a user's `evaluate(params, split)`, and not a class or a factory."""
        if self.is_builtin or inspect.isclass(target := self.load()) or not callable(target):
            return False
        return len(self._list_required_parameters()) == 2

    def _list_required_parameters(self) -> list[str]:
        return [
            each.name
            for each in get_parameters(self.load()).values()
            if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]

    def is_real(self, name: str) -> bool:
        """Whether a parameter is real-valued, so that `low = 1, high = 100` is not an integer range."""
        target = self.load()
        parameter = get_parameters(target).get(name)
        if parameter and (isinstance(parameter.default, float) or "float" in str(parameter.annotation)):
            return True
        # scikit-learn states its types here, and writes some real defaults as 1 or "scale".
        types = [
            getattr(each, "type", None)
            for each in getattr(target, "_parameter_constraints", {}).get(name, ())
        ]
        return Real in types and Integral not in types


def log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": float(low), "high": float(high), "log": True}


_LAM = {"lam": log_range(1e-5, 100)}
_LAM_THETA = {**_LAM, "theta2": log_range(0.1, 100)}
_GAUSSIAN = {"kernel": "gaussian"}
_OPERATORS = ("A", "y", "shape", "W", "F")

MODELS = {
    "crc": ComponentSpec("lcrc_dist:CRC", _LAM),
    "wcrc": ComponentSpec("lcrc_dist:WCRC", _LAM),
    "lcrc": ComponentSpec("lcrc_dist:LCRC", _LAM_THETA),
    "lcrc_beta": ComponentSpec(
        "lcrc_dist:LCRC", {**_LAM, "theta2": log_range(1, 1000)}, {"use_residual": False}
    ),
    "kcrc": ComponentSpec("lcrc_dist:CRC", _LAM, _GAUSSIAN),
    "kwcrc": ComponentSpec("lcrc_dist:WCRC", _LAM, _GAUSSIAN),
    "klcrc": ComponentSpec("lcrc_dist:LCRC", _LAM_THETA, _GAUSSIAN),
    "procrc": ComponentSpec("lcrc_dist:ProCRC", {"lam": log_range(1e-5, 100), "gamma": log_range(1e-4, 100)}),
    "src": ComponentSpec("lcrc_dist:SRC", {"lam": log_range(1e-4, 1)}),
    "robust_src": ComponentSpec("lcrc_dist:SRC", {"lam": log_range(0.3, 5)}, {"robust": True}),
    "graphical_lasso": ComponentSpec(
        "lcrc_dist.lowrank:GraphicalLasso", {"lam": log_range(0.003, 0.8)}, task=_GRAPHICAL
    ),
    "latent_graphical_lasso": ComponentSpec(
        "lcrc_dist.lowrank:LatentGraphicalLasso",
        {"lam": log_range(0.03, 10), "gamma": log_range(0.005, 1)},
        task=_GRAPHICAL,
    ),
    "robust_pca": ComponentSpec(
        "lcrc_dist.lowrank:robust_pca",
        {"lam": log_range(0.002, 0.5)},
        task=_DECOMPOSITION,
        supplied=("M", "mask"),
    ),
    "robust_regression": ComponentSpec(
        "lcrc_dist.lowrank:robust_regression",
        {"lam": log_range(0.001, 100)},
        task=_REGRESSION,
        supplied=("X", "y"),
    ),
    "recover_joint": ComponentSpec(
        "lcrc_dist.lowrank:recover_joint", {"lam": log_range(3e-4, 0.3)}, task=_RECOVERY, supplied=_OPERATORS
    ),
    "recover_separated": ComponentSpec(
        "lcrc_dist.lowrank:recover_separated", {"lam": log_range(1, 100)}, task=_RECOVERY, supplied=_OPERATORS
    ),
}

TRANSFORMS = {
    "encode": ComponentSpec("lcrc_dist:TableEncoder"),
    "eigenfaces": ComponentSpec("lcrc_dist:Eigenfaces"),
    "lda": ComponentSpec("lcrc_dist:RegularizedLDA"),
    "innlp": ComponentSpec("lcrc_dist:INNLP"),
    "pixels": ComponentSpec("lcrc_dist:Pixels"),
    "hog": ComponentSpec("lcrc_dist:HOG"),
    "align": ComponentSpec("lcrc_dist.features.alignment:Aligner"),
    EMBEDDING_KIND: ComponentSpec("lcrc_dist:ImageEmbedder"),
}


def get_component_spec(step: str, name: str) -> ComponentSpec:
    """Return the component with that name, or the estimator at an import path such as "sklearn.svm:SVC"."""
    known = MODELS if step == "model" else MODELS | TRANSFORMS if "." in step else TRANSFORMS
    if name == EMBEDDING_KIND and step != "preprocess":
        raise InputError(
            f"{step}.kind: an embedding reads the raw images, so it must be the [preprocess] step"
        )
    if name in known:
        return known[name]
    if ":" in name:
        return ComponentSpec(name, is_builtin=False)
    hint = (
        'An import path is written "package.module:Class".'
        if "." in name.strip(".")
        else suggest_name(name, known)
    )
    raise InputError(f"{step}.kind: unknown kind {name!r}. {hint}")
