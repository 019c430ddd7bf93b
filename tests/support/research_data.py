"""Research data that may not be redistributed. Tests that need it skip where it is absent."""

import os
from pathlib import Path

import pytest

DATA_DIRECTORY = Path(os.environ.get("LCRC_DATA", Path(__file__).parents[3] / "shared" / "data"))


def require_data_file(name):
    path = DATA_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"needs {name}: set LCRC_DATA to the directory that contains it")
    return path
