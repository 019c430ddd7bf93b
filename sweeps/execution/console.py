"""Routing the "lcrc" logger to stderr for the duration of a run."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from lcrc_dist.utils.shared_context import share_context

log = logging.getLogger("lcrc")

is_quiet = ContextVar("is_quiet", default=False)  # of this thread's run


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or not is_quiet.get():
            # Looked up on each call, because a progress bar replaces sys.stderr while it is shown.
            print(record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def log_to_stderr(quiet: bool) -> Iterator[None]:
    """Print warnings, and progress unless `quiet`. The logger's settings are restored after the last run."""
    with _attach_handler(), nullcontext() if quiet else _enable_progress(), is_quiet.set(quiet):
        yield


@share_context
@contextmanager
def _attach_handler() -> Iterator[None]:
    handler, previous_level, previous_propagate = _StderrHandler(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.WARNING)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)
        log.propagate = previous_propagate


@share_context
@contextmanager
def _enable_progress() -> Iterator[None]:
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(logging.WARNING)
