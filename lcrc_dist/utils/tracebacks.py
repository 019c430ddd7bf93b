"""Formatting a job's traceback, without the frames of the sweep engine."""

import itertools
import traceback
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_ENGINE_PATHS = tuple(str(_PACKAGE_DIRECTORY / name) for name in ("workers", "tasks", "utils/cache.py"))
_MAX_LENGTH = 8000


def format_traceback(error: BaseException) -> str:
    """Format `error` and its causes, from the first frame outside the engine, such as an estimator's `fit`.

    An error that the engine itself raised keeps all its frames.
    """
    summary = traceback.TracebackException.from_exception(error)
    frames = list(itertools.dropwhile(_is_engine_frame, summary.stack))
    # The handler of a timeout's signal is the last frame, after the line that was running.
    while frames and frames[-1].filename.startswith(_ENGINE_PATHS[0]):
        frames.pop()
    summary.stack = traceback.StackSummary.from_list(frames or summary.stack)
    text = "".join(summary.format()).rstrip()
    if len(text) > _MAX_LENGTH:
        return f"{text[: _MAX_LENGTH // 2]}\n…\n{text[-_MAX_LENGTH // 2 :]}"
    return text


def _is_engine_frame(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith(_ENGINE_PATHS)
