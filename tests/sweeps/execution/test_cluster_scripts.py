"""The Slurm and Ray Jobs scripts, with stand-ins for the commands that they call."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from ray._private.runtime_env.packaging import create_package
from ray._private.runtime_env.working_dir import upload_working_dir_if_needed

SCRIPTS = Path(__file__).parents[3] / "scripts"


def run_script(directory, name, arguments, commands, environment):
    """Run a script with `commands`, shell code by name, in front of PATH. Return its stdout and stderr."""
    (directory / "bin").mkdir()
    for command, code in commands.items():
        (directory / "bin" / command).write_text(f"#!/bin/bash\n{code}\n")
        (directory / "bin" / command).chmod(0o755)
    path = os.pathsep.join([str(directory / "bin"), str(Path(sys.executable).parent), os.defpath])
    environment = {"PATH": path, "HOME": str(directory), "TMPDIR": str(directory), **environment}
    command = ["bash", SCRIPTS / name, *arguments]
    return subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT, text=True, timeout=60)


@pytest.mark.parametrize(
    ("memory_variables", "limit_mb"),
    [
        ({"SLURM_MEM_PER_NODE": "8000"}, 8000),
        ({"SLURM_MEM_PER_CPU": "500"}, 2000),
        ({"SLURM_MEM_PER_NODE": "0"}, 0),
        ({}, 0),
    ],
)
def test_the_slurm_script_keeps_ray_within_the_jobs_memory(tmp_path, memory_variables, limit_mb):
    commands = {
        "scontrol": "echo 127.0.0.1",
        "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
        "ray": '[[ $1 == start ]] && echo "$@" && touch "$TMPDIR/started"; test -e "$TMPDIR/started"',
        "lcrc": "true",
    }
    environment = {"SLURM_JOB_NODELIST": "node", "SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "4"}
    commands["sleep"] = "exec /bin/sleep 0.2"
    output = run_script(tmp_path, "slurm_sweep.sh", ["sweep.toml"], commands, environment | memory_variables)
    assert "--num-cpus=4" in output
    memory_bytes = sum(int(option.partition("=")[2]) for option in output.split() if "memory=" in option)
    assert 0.8 * limit_mb * 2**20 <= memory_bytes <= limit_mb * 2**20


def test_the_ray_job_script_uploads_git_ignored_data_but_no_results(tmp_path):
    project = tmp_path / "project"
    for name in ("sweep.toml", "data/faces.npz", "lcrc-runs/mlflow.db", ".venv-uv/bin/uv"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    (project / ".gitignore").write_text("data/\n")
    commands = {"ray": 'printf "%s\\n" "$RAY_RUNTIME_ENV_IGNORE_GITIGNORE" "$@"'}
    arguments = ["http://127.0.0.1:8265", project / "sweep.toml", "/results"]
    lines = run_script(tmp_path, "submit_ray_job.sh", arguments, commands, {}).splitlines()
    runtime_env = json.loads(lines[lines.index("--runtime-env-json") + 1])

    def package_directory(directory, excludes, **_):
        create_package(
            directory, tmp_path / "upload.zip", include_gitignore=lines[0] != "1", excludes=excludes
        )

    runtime_env["working_dir"] = lines[lines.index("--working-dir") + 1]
    upload_working_dir_if_needed(runtime_env, include_gitignore=lines[0] != "1", upload_fn=package_directory)
    with zipfile.ZipFile(tmp_path / "upload.zip") as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
    assert names == {".gitignore", "sweep.toml", "data/faces.npz"}
