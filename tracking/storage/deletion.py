"""Deleting a sweep directory, without the files that a user has put in it."""

import shutil
from pathlib import Path

from tracking.storage import files

# The manifest and the journal are last, so that an interrupted deletion can be repeated.
_SWEEP_ENTRIES = (
    files.WEIGHTS_DIRECTORY,
    files.REFITS_DIRECTORY,
    files.ARCHIVE_DIRECTORY,
    "workers.log",
    "report.html",
    "sweep.partial",
    "journal.partial",
    ".mlflow-*",
    files.JOURNAL_FILE,
    files.MANIFEST_FILE,
    "driver.lock",
)


def delete_sweep_directory(directory: Path) -> list[str]:
    """Delete what lcrc wrote, and the directory if that empties it. Return the names that remain."""
    for pattern in _SWEEP_ENTRIES:
        for path in directory.glob(pattern):
            if path.is_dir(follow_symlinks=False):
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    remaining_names = sorted(path.name for path in directory.iterdir())
    if not remaining_names:
        directory.resolve().rmdir()
        directory.unlink(missing_ok=True)  # it was a symbolic link to the directory
    return remaining_names
