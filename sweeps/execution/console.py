"""Routing the "lcrc" logger to stderr for the duration of a run."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("lcrc")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up on each call, because a progress bar replaces sys.stderr while it is shown.
        print(record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def log_to_stderr(quiet: bool) -> Iterator[None]:
    """Print warnings, and progress unless `quiet`. The logger's settings are restored afterwards."""
    handler, previous_level, previous_propagate = _StderrHandler(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)
        log.propagate = previous_propagate
