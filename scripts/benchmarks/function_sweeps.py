"""Running `lcrc` on a function that only sleeps, and sampling its processes' CPU time and memory."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import tomlkit

LCRC = str(Path(sys.executable).with_name("lcrc"))
SPLIT_COUNT = 4
SWEEP_DIRECTORY = Path("lcrc-runs", "bench")
# With any option, a long search does not continue with Rustuna. This one has its default value.
OPTUNA_TPE = {"sampler": "tpe", "sampler_options": {"n_startup_trials": 0}}
_OBJECTIVE_SOURCE = """
import math, time

def evaluate(params, split):
    if params["seconds"]:
        time.sleep(params["seconds"])
    x, y = params["x"], params["y"]
    return (x - 0.3) ** 2 + (y - 0.6) ** 2 + 0.02 * math.sin(40 * x + split.index)
"""


@contextmanager
def create_project(
    job_seconds: float, search: Mapping[str, Any], study_count: int = 1, **tables: Any
) -> Iterator[Path]:
    """Yield a directory with a sweep.toml that searches two parameters, without MLflow by default."""
    unit_range = {"low": 0.0, "high": 1.0}
    model = {"kind": "objective:evaluate", "x": unit_range, "y": unit_range, "seconds": job_seconds}
    sweep = {
        "name": "bench",
        "splits": {"count": SPLIT_COUNT},
        "model": model | {"study": list(range(study_count))},
        "search": {"direction": "minimize", "sampler": "qmc", "trials": 1_000_000 // study_count, **search},
        "tracking": {"mlflow": False},
    }
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "objective.py").write_text(_OBJECTIVE_SOURCE)
        (Path(name) / "sweep.toml").write_text(tomlkit.dumps(sweep | tables))
        yield Path(name)


@contextmanager
def start_command(
    project: Path, *arguments: str, environment: Mapping[str, str] | None = None
) -> Iterator[psutil.Popen]:
    """Yield a running `lcrc`, and interrupt it afterwards."""
    process = psutil.Popen(
        [LCRC, *arguments], cwd=project, env=os.environ | dict(environment or {}), stdout=subprocess.DEVNULL
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGINT)
        process.wait()


@dataclass(frozen=True)
class CpuSample:
    time: float
    driver_seconds: float
    gateway_seconds: float

    def format_cost(self, start: CpuSample, trial_count: int) -> str:
        driver_ms = 1e3 * (self.driver_seconds - start.driver_seconds) / trial_count
        gateway_ms = 1e3 * (self.gateway_seconds - start.gateway_seconds) / trial_count
        return f"CPU per trial: {driver_ms:.2f} ms in the driver, {gateway_ms:.2f} ms in the gateway"


def find_gateway(driver: psutil.Process) -> psutil.Process | None:
    return next((each for each in driver.children() if "gateway" in " ".join(each.cmdline())), None)


def sample_cpu(driver: psutil.Process, gateway: psutil.Process) -> CpuSample:
    return CpuSample(time.time(), sum(driver.cpu_times()[:2]), sum(gateway.cpu_times()[:2]))


@dataclass(frozen=True)
class CommandProfile:
    seconds: float
    peak_mb: float  # of all its processes together
    cpu_samples: list[CpuSample]  # while it had a gateway


def profile_command(project: Path, *arguments: str) -> CommandProfile:
    """Run `lcrc` to its end."""
    started, peak_bytes, samples, gateway = time.perf_counter(), 0, [], None
    next_memory_time = started
    with start_command(project, *arguments) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                if time.perf_counter() > next_memory_time:  # reading it takes about 10 ms per GB
                    next_memory_time = time.perf_counter() + 1
                    processes = [process, *process.children(recursive=True)]
                    peak_bytes = max(peak_bytes, sum(each.memory_full_info().pss for each in processes))
                    gateway = gateway or find_gateway(process)
                if gateway:
                    samples.append(sample_cpu(process, gateway))
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return CommandProfile(time.perf_counter() - started, peak_bytes / 1e6, samples)
