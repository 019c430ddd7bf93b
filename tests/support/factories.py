"""Sweep directories with synthetic scores, for tests of the code that reads them."""

import numpy as np

from lcrc_dist.search_space import FloatRange
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import (
    DatasetInfo,
    Manifest,
    Objective,
    RefitEvent,
    Study,
    SweepStatus,
    TrialEvent,
    TrialState,
)
from tracking.storage.writer import JournalWriter

LAM = {"model.lam": FloatRange(1e-5, 100.0, log=True)}
LAM_THETA = {**LAM, "model.theta2": FloatRange(0.1, 100.0, log=True)}
START_TIME = 1.7e9


def make_study(kind="lcrc", dim=30, features="eigenfaces", trial_count=6, space=LAM_THETA, **fields):
    fixed = {"features.kind": features, "features.dim": dim, "model.kind": kind}
    suffix = f"-{fields['dataset_index']}" if "dataset_index" in fields else ""
    return Study(f"{kind}-{features}-{dim}{suffix}", fixed, space, trial_count, **fields)


def make_dataset(repeat_count=1, split_count=4, **fields):
    defaults = {
        "fingerprint": f"fingerprint of {fields.get('name')}",
        "train_count": 20,
        "fit_count": 10,
        "validation_count": 10,
        "summary": {"training samples": 20},
    }
    return DatasetInfo(repeat_count=repeat_count, split_count=split_count, **defaults | fields)


def create_sweep(directory, studies, metric="rate", maximize=True, repeat_count=1, split_count=4, **fields):
    defaults = {
        "id": "0" * 32,
        "name": "synthetic",
        "created": START_TIME,
        "task": "classification",
        "objectives": [Objective(metric, maximize)],
        "config": {"name": "synthetic"},
        "datasets": [make_dataset(repeat_count, split_count)],
        "versions": {"lcrc-dist": "0.1.0"},
        "studies": studies,
    }
    directory.mkdir(parents=True, exist_ok=True)
    return JournalWriter(directory, Manifest(**defaults | fields), 1e9)


def add_trial(writer, study, number, params, scores, repeat=0, other_values=(), **fields):
    """Add a trial: failed if `scores` is empty, pruned if one is None, and otherwise complete."""
    metric, *other_metrics = (objective.metric for objective in writer.manifest.objectives)
    indices = [index for index, score in enumerate(scores) if score is not None]
    others = {"fit_seconds": 0.01} | dict(zip(other_metrics, other_values, strict=False))
    splits = [{metric: float(scores[index]), **others} for index in indices]
    state, values = TrialState.FAILED, []
    if indices:
        state = TrialState.COMPLETE if len(indices) == len(scores) else TrialState.PRUNED
        values = [float(np.mean([scores[index] for index in indices])), *other_values]
    times = START_TIME + number, START_TIME + number + 0.5
    writer.add_trial(
        TrialEvent(study.id, repeat, number, state, params, values, indices, splits, *times, **fields), {}
    )
    writer.flush()


def add_refit(writer, study, test_scores, repeat=0, arrays=None, metrics=None, model=None, **fields):
    number = writer.states[study.id, repeat].best_trial.number
    tests = {name: {writer.manifest.metric: score} for name, score in test_scores.items()}
    metrics = {"fit_seconds": 0.02, **(metrics or {})}
    writer.add_refit(
        RefitEvent(study.id, repeat, number, metrics, tests, START_TIME, **fields), arrays or {}, model
    )


def add_scored_study(writer, study, validation_scores, is_correct=None, repeat=0):
    """Add one trial and its refit. `is_correct` has one entry per test sample; the samples vary by repeat."""
    add_trial(writer, study, 0, {}, validation_scores, repeat)
    if is_correct is None:
        add_refit(writer, study, {}, repeat)
        return
    arrays = {
        "test.test.index": repeat + np.arange(len(is_correct)),
        "test.test.label": np.ones(len(is_correct)),
        "test.test.predicted": np.array(is_correct),
    }
    add_refit(writer, study, {"test": float(np.mean(is_correct))}, repeat, arrays)


def make_refit_arrays(rng, classes, test_sets):
    labels, weights = np.resize(classes, 20), rng.random(20)
    arrays = {
        "index": np.arange(20),
        "label": labels,
        "source": np.char.add(labels, ".png"),
        "weight": weights,
        "history.residual": 1 / np.arange(1, 51),
    }
    for extreme, positions in (("lowest", np.argsort(weights)[:8]), ("highest", np.argsort(-weights)[:8])):
        arrays |= {f"{extreme}.position": positions, f"{extreme}.images": rng.random((8, 6, 5))}
    for name in test_sets:
        arrays |= {f"test.{name}.index": np.arange(20, 40), f"test.{name}.label": labels}
        arrays[f"test.{name}.predicted"] = np.where(rng.random(20) < 0.5, labels, np.roll(labels, 1))
    return arrays


def create_finished_sweep(directory, studies, classes=("a", "b", "c"), test_sets=("test",), **fields):
    """Create a sweep whose scores peak at lam = 0.01, and are higher in later studies."""
    rng = np.random.default_rng(0)
    writer = create_sweep(directory, studies, **fields)
    for index, study in enumerate(studies):
        peak = 0.6 + 0.3 * index / len(studies)
        for repeat in range(writer.manifest.get_dataset(study).repeat_count):
            for number in range(study.trial_count):
                params = {name: each.get_value_at(rng.random()) for name, each in study.space.items()}
                loss = 0.01 * (np.log10(params.get("model.lam", 0.01)) + 2) ** 2
                add_trial(writer, study, number, params, rng.normal(peak - loss, 0.01, 4), repeat)
            test_scores = {name: peak + rng.normal(0, 0.01) for name in test_sets}
            add_refit(writer, study, test_scores, repeat, make_refit_arrays(rng, classes, test_sets))
    writer.set_status(SweepStatus.FINISHED)
    writer.close()
    return SweepStorage(directory)
