"""Short display names of studies: each step's kind, with the fixed values that distinguish it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from tracking.analysis.pivot import PivotKey
from tracking.output.formatting import format_literal
from tracking.storage.schema import Manifest, Study

_DIM = "features.dim"
_NON_STEP_TABLES = ("data", "splits")


def get_dataset_name(manifest: Manifest, index: int) -> str:
    if len(manifest.datasets) == 1:
        return manifest.name
    return manifest.datasets[index].name or f"data set {index}"


def assign_pivot_keys(studies: Sequence[Study]) -> dict[str, PivotKey]:
    """Return the cell of each study, by study id."""
    keys = {}
    for index in dict.fromkeys(study.dataset_index for study in studies):
        members = [study for study in studies if study.dataset_index == index]
        varying = _find_varying_params([members])
        candidates = []
        for study in members:
            dim = study.fixed[_DIM] if type(study.fixed.get(_DIM)) is int else None
            labels = _label_steps(study, varying, excluded=None if dim is None else _DIM)
            method = labels.pop("model", "") or study.id
            candidates.append(PivotKey(" + ".join(filter(None, labels.values())), method, dim))
        if any(key.block for key in candidates):
            candidates = [key._replace(block=key.block or "raw") for key in candidates]
        counts = Counter(candidates)  # studies that differ only in their ranges are named by their ids
        for study, key in zip(members, candidates, strict=True):
            keys[study.id] = key if counts[key] == 1 else key._replace(method=study.id)
    return keys


def name_methods(groups: Sequence[Sequence[Study]]) -> list[list[str]]:
    """Name the studies of each data set, so that a method has the same name on all data sets.

    A name has the model, and only those other steps that vary within some data set.
    """
    varying = _find_varying_params(groups)
    labels = [[_label_steps(study, varying) for study in group] for group in groups]
    varying_steps = {
        step
        for group in labels
        for step in {step for steps in group for step in steps}
        if len({steps.get(step, "") for steps in group}) > 1
    }

    step_names = defaultdict(set)
    for study in (study for group in groups for study in group):
        for step, params in _split_steps(study).items():
            step_names[step].add(_get_step_name(study, step, params))

    def shorten_label(step: str, label: str) -> str:
        """Omit the step's name before its settings, if all studies have the same one."""
        name, *other_names = step_names[step]
        return label if other_names else label.removeprefix(f"{name} ")

    def format_name(study: Study, steps: dict[str, str]) -> str:
        others = [
            shorten_label(step, label)
            for step, label in steps.items()
            if step != "model" and step in varying_steps and label
        ]
        model = steps.get("model") or study.id
        return f"{model} ({' + '.join(others)})" if others else model

    return [
        list(map(format_name, group, group_labels, strict=True))
        for group, group_labels in zip(groups, labels, strict=True)
    ]


def _split_steps(study: Study) -> dict[str, dict[str, Any]]:
    steps: dict[str, dict[str, Any]] = {"model": {}}
    for name, value in study.fixed.items():
        step, _, parameter = name.partition(".")
        if step not in _NON_STEP_TABLES:
            steps.setdefault(step, {})[parameter] = value
    return steps


def _get_step_name(study: Study, step: str, params: dict[str, Any]) -> str:
    if step == "model" and study.label:
        return study.label
    kind = str(params.get("kind", "none" if step == "model" else step))
    return "" if kind == "none" else kind.rpartition(":")[2]


def _find_varying_params(groups: Sequence[Sequence[Study]]) -> set[tuple[str, str, str]]:
    """Return each (step, step name, parameter) whose value differs between two studies of a group."""
    varying = set()
    for group in groups:
        variants = defaultdict(list)
        for study in group:
            for step, params in _split_steps(study).items():
                variants[step, _get_step_name(study, step, params)].append(params)
        for (step, step_name), settings in variants.items():
            for name in {name for params in settings for name in params}:
                if len({format_literal(params[name]) if name in params else None for params in settings}) > 1:
                    varying.add((step, step_name, name))
    return varying


def _label_steps(
    study: Study, varying: set[tuple[str, str, str]], excluded: str | None = None
) -> dict[str, str]:
    labels = {}
    for step, params in _split_steps(study).items():
        step_name = _get_step_name(study, step, params)
        settings = [
            f"{name}={format_literal(value)}"
            for name, value in params.items()
            if (step, step_name, name) in varying and f"{step}.{name}" != excluded
        ]
        labels[step] = " ".join(filter(None, [step_name, *settings]))
    return labels
