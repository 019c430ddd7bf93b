"""Progress on stderr: a bar in a terminal, and lines at growing intervals elsewhere."""

import logging
import sys
import time
from datetime import timedelta
from typing import Any, Self

from sweeps.execution.console import is_quiet
from tracking.output.formatting import escape_control_characters, format_score
from tracking.storage.reader import SweepStorage

log = logging.getLogger("lcrc")

_BAR_INTERVAL_SECONDS = 0.2
_MIN_LINE_INTERVAL_SECONDS, _MAX_LINE_INTERVAL_SECONDS = 2.0, 60.0


class ProgressDisplay:
    def __init__(self, storage: SweepStorage) -> None:
        self._storage = storage
        self._start_time, self._initial_count = time.monotonic(), self._count_ended_trials()
        self._rate_origin: tuple[float, int] | None = None  # a time and count after the workers' startup
        self._next_update_time = self._start_time + _MIN_LINE_INTERVAL_SECONDS
        self._bar: Any = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO) and not is_quiet.get():
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=Console(stderr=True),
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._task_id = self._bar.add_task("", completed=self._initial_count)
            self._bar.start()
            self._next_update_time = self._start_time
        return self

    def __exit__(self, *_: object) -> None:
        self._render()
        if self._bar:
            self._bar.stop()

    def update(self) -> None:
        now = time.monotonic()
        if now >= self._next_update_time:
            self._render()
            line_interval = min(now - self._start_time, _MAX_LINE_INTERVAL_SECONDS)
            self._next_update_time = now + (_BAR_INTERVAL_SECONDS if self._bar else line_interval)

    def _render(self) -> None:
        count, best = self._count_ended_trials(), self._format_best_score()
        total = sum(state.trial_count for state in self._storage.states.values())
        if self._bar:
            self._bar.update(self._task_id, completed=count, total=total, description=best, refresh=True)
            return
        line = f"{count}/{total} trials, {best}"
        if self._rate_origin and count < total:
            origin_time, origin_count = self._rate_origin
            seconds_per_trial = (time.monotonic() - origin_time) / max(1, count - origin_count)
            line += f", about {timedelta(seconds=round(seconds_per_trial * (total - count)))} left"
        elif count > self._initial_count:
            self._rate_origin = time.monotonic(), count
        log.info("%s", line)

    def _count_ended_trials(self) -> int:
        return sum(len(state.trials) for state in self._storage.states.values())

    def _format_best_score(self) -> str:
        manifest, states = self._storage.manifest, self._storage.states.values()
        scores = [(state.best_score, state.study.id) for state in states if state.best_score is not None]
        if not scores:
            return "no score yet"
        score, study_id = (max if manifest.maximize else min)(scores, key=lambda pair: pair[0])
        text = format_score(manifest.metric, score)
        return f"best {manifest.metric} {text} ({escape_control_characters(study_id)})"
