"""The same sweep built from stock Optuna or Ray Tune with their fastest settings, as our engine's peers.

usage: python stock_stacks.py optuna|tune[-pruning] TRIALS [DATA.mat]

It runs in the working directory, with the dense trainer on a file in AR's layout, or else with a stand-in
of 4 x 5 ms, and prints each trial's end time. Each trial is one MLflow run. Unlike our engine, it stores
no weights and cannot resume. With -pruning, successive halving may stop a trial after each split.
"""

import json
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

os.environ.update(OPENBLAS_NUM_THREADS="1", MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")

import dense_trainer
import numpy as np

type RateFunction = Callable[[float, float], Iterator[float]]  # yields each split's rate
SPLIT_COUNT = 4
STORE_PATH = Path("mlflow.db").absolute()


def compute_dense_rates(splits: list[tuple[np.ndarray, ...]], lam: float, theta2: float) -> Iterator[float]:
    for X, y, queries, labels in splits:
        predicted = dense_trainer.predict(X, y, dense_trainer.fit(X, y, lam, theta2), lam, queries)
        yield float(np.mean(predicted == labels))


def load_projected_splits(path: str) -> list[tuple[np.ndarray, ...]]:
    from scipy.io import loadmat
    from sklearn.decomposition import PCA
    from sklearn.model_selection import StratifiedShuffleSplit

    stored = loadmat(path)
    X, y = stored["NewTrain_DAT"].T.astype(float), stored["trainlabels"].ravel()
    splits = []
    for train, validation in StratifiedShuffleSplit(SPLIT_COUNT, test_size=0.5, random_state=0).split(X, y):
        axes = PCA(54, random_state=0).fit(X[train]).components_.T
        splits.append((X[train] @ axes, y[train], X[validation] @ axes, y[validation]))
    return splits


def compute_stand_in_rates(lam: float, theta2: float) -> Iterator[float]:
    import stand_in

    return (stand_in.train_model(lam, theta2, compute=0.005)[0] for _ in range(SPLIT_COUNT))


def summarize_rates(rates: list[float]) -> dict[str, float]:
    return {"rate": float(np.mean(rates)), **{f"split_{split}": rate for split, rate in enumerate(rates)}}


def open_store() -> str:
    import mlflow

    with closing(sqlite3.connect(STORE_PATH)) as store:
        store.execute("PRAGMA journal_mode=WAL")
    mlflow.set_tracking_uri(f"sqlite:///{STORE_PATH}")
    return mlflow.set_experiment("stock").experiment_id


def run_optuna(rates: RateFunction, trial_count: int, prunes: bool) -> list[float]:
    import mlflow
    import optuna

    experiment, end_times = open_store(), []

    def objective(trial: optuna.Trial) -> float:
        lam, theta2 = (
            trial.suggest_float("lam", 1e-5, 100, log=True),
            trial.suggest_float("theta2", 1, 100, log=True),
        )
        split_rates = []
        for rate in rates(lam, theta2):
            split_rates.append(rate)
            if prunes and len(split_rates) < SPLIT_COUNT:
                trial.report(float(np.mean(split_rates)), len(split_rates))
                if trial.should_prune():
                    break
        metrics = summarize_rates(split_rates)
        with mlflow.start_run(experiment_id=experiment):
            mlflow.log_params(trial.params)
            mlflow.log_metrics(metrics)
        end_times.append(time.time())
        if len(split_rates) < SPLIT_COUNT:
            raise optuna.TrialPruned
        return metrics["rate"]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1),
    )
    study.optimize(objective, n_trials=trial_count, n_jobs=os.cpu_count() or 1)
    return end_times


def run_tune(rates: RateFunction, trial_count: int, prunes: bool) -> list[float]:
    # These keep stock Ray on loopback, and away from cloud metadata addresses.
    Path("ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=str(Path.cwd()),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled://none",
    )
    import mlflow
    import ray
    from mlflow.entities import Metric
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    class Trainable(tune.Trainable):
        def setup(self, config: dict[str, Any]) -> None:
            self.remaining_rates, self.split_rates = rates(config["lam"], config["theta2"]), []

        def step(self) -> dict[str, Any]:
            self.split_rates += islice(self.remaining_rates, 1 if prunes else SPLIT_COUNT)
            is_done = len(self.split_rates) == SPLIT_COUNT
            return {**summarize_rates(self.split_rates), "done": is_done, "ended": time.time()}

        def reset_config(self, config: dict[str, Any]) -> bool:
            self.setup(config)
            return True

    class Logger(MLflowLoggerCallback):
        """The stock callback also logs each of Tune's counters as a metric, which halves its speed."""

        def log_trial_result(self, iteration: int, trial: Any, result: dict[str, Any]) -> None:
            metrics = [
                Metric(key, value, 0, 0) for key, value in result.items() if key.startswith(("rate", "split"))
            ]
            mlflow.MlflowClient().log_batch(self._trial_runs[trial], metrics)

    os.environ.update(
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_GLOBAL_CHECKPOINT_S="3600",
        TUNE_MAX_PENDING_TRIALS_PG="8",
    )
    open_store()
    with ray.init(address="local", include_dashboard=False, log_to_driver=False):
        results = tune.Tuner(
            Trainable,
            param_space={"lam": tune.loguniform(1e-5, 100), "theta2": tune.loguniform(1, 100)},
            tune_config=tune.TuneConfig(
                metric="rate",
                mode="max",
                search_alg=OptunaSearch(seed=0),
                scheduler=ASHAScheduler(max_t=SPLIT_COUNT) if prunes else None,
                num_samples=trial_count,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=str(Path.cwd()),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[Logger(f"sqlite:///{STORE_PATH}", experiment_name="stock")],
            ),
        ).fit()
        assert not results.errors, results.errors[0]
        return sorted(result.metrics["ended"] for result in results)


if __name__ == "__main__":
    stack, trial_count, *data = sys.argv[1:]
    rates = partial(compute_dense_rates, load_projected_splits(data[0])) if data else compute_stand_in_rates
    run_stack = {"optuna": run_optuna, "tune": run_tune}[stack.removesuffix("-pruning")]
    print(json.dumps(run_stack(rates, int(trial_count), stack.endswith("-pruning"))))
