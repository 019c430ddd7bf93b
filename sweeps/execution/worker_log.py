"""Keeping what Ray's workers write to stdout and stderr."""

import sys
from pathlib import Path

WORKER_LOG_FILE = "workers.log"


def append_worker_output(directory: Path, verbose: bool, text: str) -> None:
    """Append `text` to the log file in the sweep directory, and with `verbose` also print it on stderr."""
    with (directory / WORKER_LOG_FILE).open("a", encoding="utf-8") as file:
        file.write(text)
    if verbose:
        print(text, end="", file=sys.stderr, flush=True)
