"""A progress bar for long solves."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

type ProgressCallback = Callable[[float, str], None]

_DISPLAY_DELAY_SECONDS = 1.0
_outer_callback: ContextVar[Callable[[float | None, str], None] | None] = ContextVar(
    "outer_callback", default=None
)


@contextmanager
def progress_bar(name: str) -> Iterator[ProgressCallback]:
    """Yield the callback `report_progress(fraction_done, detail)`.

    The bar appears after one second, and only if stderr is a terminal. If bars are nested, only the outermost
    appears, with the `detail` text of the inner ones.
    """
    if report_to_outer := _outer_callback.get():
        yield lambda fraction_done, detail: report_to_outer(None, detail)
        return
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda fraction_done, detail: None
        return
    start_time = time.monotonic()
    bar = None

    def report_progress(fraction_done: float | None, detail: str) -> None:
        nonlocal bar
        if bar is None:
            if time.monotonic() - start_time < _DISPLAY_DELAY_SECONDS:
                return
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress, TextColumn

            columns = (*Progress.get_default_columns()[:3], TextColumn("{task.fields[detail]}"))
            bar = exit_stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
            bar.add_task(escape(name), total=1, detail="")
        bar.update(bar.task_ids[0], completed=fraction_done, detail=detail)

    with ExitStack() as exit_stack:
        exit_stack.callback(_outer_callback.reset, _outer_callback.set(report_progress))
        yield report_progress
