"""Interrupting a job by a timeout or a signal, also if its code catches the exception."""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

_ALARM_REPEAT_SECONDS = 1.0
_MAX_ALARM_SECONDS = 1e8  # fits time_t


class JobTimeout(BaseException):
    """Not an Exception, so that an estimator's `except Exception` does not catch it."""

    was_suppressed = False  # whether the job continued after it


def call_with_timeout[T](function: Callable[[], T], timeout: float | None) -> T:
    """Return `function()`, unless it is interrupted. Only the main thread can be.

    The exception of an interruption is JobTimeout, or what a handler of SIGINT or SIGTERM raises. If
    `function` catches it, as MLPClassifier does, an alarm repeats, and its partial result is discarded.
    """
    if threading.current_thread() is not threading.main_thread():
        return function()
    interruptions: list[BaseException] = []
    is_running = True

    def set_handler(number: int, handler: Callable[..., None]) -> None:
        stack.callback(signal.signal, number, signal.signal(number, handler))

    def start_alarm(seconds: float) -> None:
        set_handler(signal.SIGALRM, raise_timeout)
        previous_timer = signal.setitimer(signal.ITIMER_REAL, seconds, _ALARM_REPEAT_SECONDS)
        stack.callback(signal.setitimer, signal.ITIMER_REAL, *previous_timer)

    def raise_timeout(*_: object) -> None:
        if is_running:
            interruptions.append(JobTimeout())
            raise interruptions[-1]

    def call_handler(handler: Callable[..., Any], *arguments: object) -> None:
        try:
            handler(*arguments)
        except BaseException as error:
            interruptions.insert(0, error)  # it takes precedence over a timeout
            if is_running:
                start_alarm(_ALARM_REPEAT_SECONDS)
            raise

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)):
                set_handler(number, partial(call_handler, handler))
        try:
            if timeout is not None:
                start_alarm(min(timeout, _MAX_ALARM_SECONDS))
            result = function()
        except BaseException as error:
            if not interruptions or error is interruptions[0]:
                raise
        finally:
            is_running = False
    if not interruptions:
        return result
    if isinstance(interruptions[0], JobTimeout):
        interruptions[0].was_suppressed = True
    raise interruptions[0]
