"""Estimators as a user might write them, some of which misbehave."""

import os
import signal
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin


class Centroids(ClassifierMixin, BaseEstimator):
    """Nearest shrunken class mean. Above `limit` it does what `fault` says."""

    def __init__(self, shrink=0.0, limit=1.0, fault="raise", seconds=0.0, log=None, slow_while=None):
        self.shrink = shrink
        self.limit = limit
        self.fault = fault
        self.seconds = seconds
        self.log = log
        self.slow_while = slow_while

    def fit(self, X, y):
        time.sleep(0.2 if self.slow_while and Path(self.slow_while).exists() else self.seconds)
        if self.log:
            with Path(self.log).open("a") as log:
                print(os.getpid(), __file__, file=log)
        if self.shrink > self.limit:
            self._misbehave()
        self.classes_ = np.unique(y)
        means = np.array([X[y == label].mean(axis=0) for label in self.classes_])
        self.means_ = np.sign(means) * np.maximum(np.abs(means) - self.shrink, 0)
        return self

    def predict(self, X):
        return self.classes_[((X[:, None] - self.means_) ** 2).sum(axis=2).argmin(axis=1)]

    def _misbehave(self):
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "stick":  # as native code does, which no Python handler can interrupt
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        if self.fault in ("hang", "stick"):
            time.sleep(600)
        if self.fault == "warn":
            warnings.warn("did not converge", stacklevel=1)
            return
        raise ArithmeticError("shrunk too far")


class Scribbler(TransformerMixin, BaseEstimator):
    """Writes to its input."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        X += 1
        return X


class Unsaveable(Centroids):
    def fit(self, X, y):
        self.steps_ = (step for step in range(3))
        return super().fit(X, y)


class Leaker(Centroids):
    """Each fit leaks 100 MB. With `limit` below 1, a fourth fit in one process raises MemoryError instead."""

    leaked = []  # noqa: RUF012

    def fit(self, X, y):
        if self.limit < 1 and len(self.leaked) >= 3:
            raise MemoryError("the address space is full")
        self.leaked.append(np.ones(1 if self.limit < 1 else 100_000_000 // 8))
        return Centroids.fit(self, X, y)

    def _misbehave(self):
        pass


class Allocator(Centroids):
    """Holds `megabytes` of memory for `hold_seconds` on a split of the toy sweep, and none in the refit."""

    def __init__(self, megabytes=0, hold_seconds=0.0):
        super().__init__()
        self.megabytes = megabytes
        self.hold_seconds = hold_seconds

    def fit(self, X, y):
        if len(X) <= 60:
            _buffer = np.ones(self.megabytes * 1_000_000 // 8)
            time.sleep(self.hold_seconds)
        return super().fit(X, y)


class HangingRefit(Centroids):
    """Shows its `fault` only on more than 60 samples: in the refit of the toy sweep, and not on a split."""

    def fit(self, X, y):
        if len(X) > 60:
            self._misbehave()
        return super().fit(X, y)


class Reporter(Centroids):
    """Prints its process's settings on stdout, and writes a line to stderr as native code would."""

    def fit(self, X, y):
        import joblib
        from threadpoolctl import threadpool_info

        thread_counts = sorted({library["num_threads"] for library in threadpool_info()})
        print(f"nice={os.nice(0)} n_jobs={joblib.effective_n_jobs(-1)} threads={thread_counts}")
        os.write(2, "native output: é\n".encode())
        return super().fit(X, y)
