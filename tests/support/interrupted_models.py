"""Users' code that is paused, signaled or timed out while it runs."""

import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from sklearn.dummy import DummyClassifier
from sklearn.neural_network import MLPClassifier


class HookedClassifier(DummyClassifier):
    """Calls the `fit_hook` attribute of its thread, once."""

    def fit(self, X, y):
        vars(threading.current_thread()).pop("fit_hook", lambda: None)()
        return super().fit(X, y)


class SignaledMLP(MLPClassifier):
    """Receives the signal in the file `signal` while it trains on at least the sample count in that file."""

    def _backprop(self, X, *args, **kwargs):
        with suppress(FileNotFoundError):
            signal_number, sample_count = map(int, Path("signal").read_text().split())
            if len(X) >= sample_count:
                Path("signal").unlink()
                signal.raise_signal(signal_number)
        return super()._backprop(X, *args, **kwargs)


def train_until_interrupted():
    """Return the fraction that was trained. It blocks, once, if the file `block` exists."""
    with suppress(FileNotFoundError):
        Path("block").unlink()
        with suppress(BaseException):
            time.sleep(600)
        return 0.5
    return 1.0


def evaluate_blocking(params, split):
    return split.cache.get_or_compute("step", train_until_interrupted)


def evaluate_signaled(params, split):
    """Does what `action` names. SIGTERM is sent only in the first attempt."""
    action, marker = params["action"], Path(params["action"])
    if action == "exit":
        sys.exit(3)
    if not marker.exists():
        marker.touch()
        with suppress(BaseException if action.startswith("catch") else ()):
            signal.raise_signal(signal.SIGTERM)
        if action == "catch_and_continue":
            time.sleep(600)
        return 0.5
    return 1.0
