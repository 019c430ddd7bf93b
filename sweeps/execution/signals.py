"""Stopping on SIGINT and SIGTERM. The journal is consistent at any moment, so a stop need not wait."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self


class Stopped(KeyboardInterrupt):
    """A signal stopped the sweep. Running it again continues it.

    Parameters
    ----------
    signal_number : int
        The number of the signal, SIGINT or SIGTERM.
    """

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.signal_number = signal_number


class SignalHandler:
    """Raises Stopped on the first signal, and ignores later ones so that cleanup can finish."""

    def __init__(self) -> None:
        self.received_signal: int | None = None
        self._is_deferring = False
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous_handlers = {
                number: signal.signal(number, self._handle_signal)
                for number in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)
        if not isinstance(error, Stopped):
            self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        """Raise Stopped again, in case a library caught it or replaced it with another exception."""
        if self.received_signal:
            raise Stopped(self.received_signal) from None

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Only record a signal inside the context. `raise_if_stopped` raises it later."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False

    def _handle_signal(self, number: int, _frame: FrameType | None) -> None:
        if not self.received_signal:
            self.received_signal = number
            if not self._is_deferring:
                raise Stopped(number)
