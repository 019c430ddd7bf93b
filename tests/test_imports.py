import subprocess
import sys

import pytest

HEAVY = {"numpy", "pandas", "sklearn", "ray", "optuna", "mlflow", "matplotlib", "pydantic"}


@pytest.mark.parametrize(
    ("code", "forbidden"),
    [
        ("from lcrc_dist import LCRC", {"ray", "optuna", "mlflow"}),
        ("from sweeps.cli import main; main(['--help'], standalone_mode=False)", HEAVY),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, forbidden):
    program = f"{code}\nimport sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not forbidden & set(loaded.splitlines()[-1].split())
