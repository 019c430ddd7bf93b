"""The `lcrc` command. Subcommands import heavy libraries only when they run, so that `--help` is fast."""

import atexit
import errno
import gc
import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from lcrc_dist.errors import InputError, SweepError
from sweeps.execution.signals import Stopped
from tracking.output.formatting import escape_control_characters

# The module of sweeps.cli that defines each command, in the order of the help text. A colon precedes the
# name of the function, if that is not the command's.
_COMMAND_MODULES = {
    "init": "init",
    "check": "run",
    "run": "run",
    "results": "results",
    "report": "results",
    "compare": "results",
    "export": "results",
    "list": "manage:list_sweeps",
    "delete": "manage",
    "examples": "manage",
    "ui": "mlflow",
    "sync": "mlflow",
    "weights": "results",
    "predict": "predict",
    "separate": "vision",
    "align": "vision",
    "rectify": "vision",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module, _, function = _COMMAND_MODULES.get(cmd_name, "").partition(":")
        return getattr(import_module(f"sweeps.cli.{module}"), function or cmd_name) if module else None

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)  # it also prints the help, and handles a broken pipe
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            # Python would flush the buffered output again at exit, and print that error too.
            sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
            click.echo(f"Error: cannot write the output: {error.strerror}", err=True)
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                print(end="", flush=True)  # a short output is still buffered, and writing it can fail
        except (InputError, SweepError) as error:
            click.echo(f"Error: {escape_control_characters(str(error))}", err=True)
            sys.exit(2 if isinstance(error, InputError) else 1)
        except MemoryError as error:
            click.echo(f"Error: out of memory. {error}".rstrip(), err=True)
            sys.exit(1)
        except Stopped as stop:
            click.echo(f"\nSweep {stop}. Run the same command to continue.", err=True)
            sys.exit(128 + stop.signal_number)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="lcrc-dist")
def main() -> None:
    """Hyperparameter sweeps for collaborative representation classifiers and low-rank + sparse models.

    Start with `lcrc init DATA > sweep.toml`, then `lcrc run sweep.toml`.
    """
    # Imports make millions of long-lived objects, and scanning them for garbage slows startup and exit.
    gc.set_threshold(200_000)
    # Triton, which PyTorch imports, prints a leak report if its objects are not collected.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
