"""Sweep directories of any size with random scores, for timing the commands that read them."""

from itertools import count, islice
from pathlib import Path

import numpy as np

from lcrc_dist.search_space import FloatRange
from tracking.storage import schema
from tracking.storage.writer import JournalWriter

_KINDS = ("crc", "wcrc", "lcrc", "lcrc_beta", "kcrc", "kwcrc", "klcrc")
_SPACE = {"model.lam": FloatRange(1e-5, 100.0, log=True), "model.theta2": FloatRange(0.1, 100.0, log=True)}
_SPLIT_INDICES = [0, 1, 2, 3]
_SAMPLE_COUNT = 700


def write_synthetic_sweep(directory: Path, study_count: int, trial_count: int) -> None:
    """Write a finished classification sweep with the array sizes of one on AR."""
    rng = np.random.default_rng(0)
    studies = [
        schema.Study(
            f"{kind}-eigenfaces-{dim}",
            {"features.kind": "eigenfaces", "features.dim": dim, "model.kind": kind},
            _SPACE,
            trial_count,
        )
        for dim, kind in islice(((dim, kind) for dim in count(5) for kind in _KINDS), study_count)
    ]
    dataset = schema.DatasetInfo("f" * 16, 1, len(_SPLIT_INDICES), "", _SAMPLE_COUNT, 400, 300)
    objectives = [schema.Objective("rate", True)]
    manifest = schema.Manifest("0" * 32, "bench", 0, "classification", objectives, {}, [dataset], studies)
    directory.mkdir(exist_ok=True)
    writer = JournalWriter(directory, manifest, 1e9)
    for study in studies:
        for number in range(trial_count):
            params = {name: each.get_value_at(rng.random()) for name, each in _SPACE.items()}
            rates = rng.normal(0.8 - 0.01 * (np.log10(params["model.lam"]) + 2) ** 2, 0.01, 4)
            splits = [{"rate": rate, "fit_seconds": rng.random()} for rate in rates.tolist()]
            outcome = schema.TrialState.COMPLETE, params, [float(rates.mean())], _SPLIT_INDICES, splits
            writer.add_trial(schema.TrialEvent(study.id, 0, number, *outcome, number, number + 0.5), {})
        best_trial, arrays = writer.states[study.id, 0].best_trial, _generate_arrays(rng)
        assert best_trial
        tests = {"test": {"rate": float(np.mean(arrays["label"] == arrays["test.test.predicted"]))}}
        writer.add_refit(
            schema.RefitEvent(study.id, 0, best_trial.number, {"fit_seconds": 0.02}, tests, 0), arrays, None
        )
    writer.set_status(schema.SweepStatus.FINISHED)
    writer.close()


def _generate_arrays(rng: np.random.Generator) -> dict[str, np.ndarray]:
    indices = np.arange(_SAMPLE_COUNT)
    labels = indices // 7
    arrays = {"index": indices, "label": labels, "source": indices, "weight": rng.random(_SAMPLE_COUNT)}
    arrays |= {
        "history.residual_norm": 1 / np.arange(1, 51),
        "test.test.index": indices,
        "test.test.label": labels,
    }
    arrays["test.test.predicted"] = labels + (rng.random(_SAMPLE_COUNT) < 0.2)
    for extreme in ("lowest", "highest"):
        arrays |= {
            f"{extreme}.position": indices[:8],
            f"{extreme}.images": rng.random((8, 60, 43), np.float32),
        }
    return arrays
