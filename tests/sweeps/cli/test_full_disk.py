"""Every command reports in one line that stdout is on a full disk."""

import os
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import pytest
import tomlkit

from sweeps.cli import main
from tests.support.sweep_helpers import LCRC, make_blobs, run_inline

FULL_DEVICE = Path("/dev/full")
EXPECTED_ERROR = "Error: cannot write the output: No space left on device"
SWEEP = {"data": {"path": "blobs.npz"}, "model": {"kind": "lcrc", "max_iter": 2}, "search": {"trials": 1}}

pytestmark = pytest.mark.skipif(not FULL_DEVICE.exists(), reason="needs /dev/full")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("full")
    X, y = make_blobs()
    np.savez(directory / "blobs.npz", X=X, y=y)
    (directory / "s.toml").write_text(tomlkit.dumps(SWEEP | {"tracking": {"mlflow": False}}))
    run_inline(directory / "s.toml", directory / "lcrc-runs")
    return directory


@pytest.mark.parametrize(
    "command",
    [
        "--version",
        "run --help",
        "init blobs.npz",
        "check s.toml",
        "run s.toml --executor inline",
        "results s --format json",
        "report s --table csv",
        "list",
        "examples digits",
        "weights s",
        "predict s blobs.npz --x X",
    ],
)
def test_a_command_exits_with_an_error(project, monkeypatch, capsys, command):
    monkeypatch.chdir(project)
    with (
        suppress(OSError),  # from closing the device
        FULL_DEVICE.open("w") as device,
        redirect_stdout(device),
        pytest.raises(BaseException) as raised,
    ):
        main(command.split())
    assert (raised.type, raised.value.args) == (SystemExit, (1,))
    assert capsys.readouterr().err.splitlines()[-1] == EXPECTED_ERROR


@pytest.mark.parametrize("is_unbuffered", ["", "1"])
def test_the_interpreter_adds_nothing_at_exit(project, is_unbuffered):
    environment = os.environ | {"PYTHONUNBUFFERED": is_unbuffered}
    with FULL_DEVICE.open("w") as device:
        options = {"stdout": device, "stderr": subprocess.PIPE, "text": True, "timeout": 120}
        result = subprocess.run(
            [sys.executable, LCRC, "results", "s"], cwd=project, env=environment, **options
        )
    assert (result.returncode, result.stderr) == (1, f"{EXPECTED_ERROR}\n")
