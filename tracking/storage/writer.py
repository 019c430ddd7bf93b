"""Writing a sweep directory. A file is synced before the journal line that announces it is written."""

import errno
import heapq
import io
import os
import time
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from lcrc_dist.errors import InputError, SweepError
from tracking.storage import files
from tracking.storage.encoding import encode_event
from tracking.storage.migrations import migrate_format_1
from tracking.storage.reader import MissingManifestError, SweepStorage
from tracking.storage.schema import (
    FORMAT_VERSION,
    Event,
    FileRange,
    Manifest,
    RefitEvent,
    StatusEvent,
    StopEvent,
    SweepStatus,
    TrialEvent,
    WeightsEvent,
)
from tracking.storage.segments import SegmentWriter
from tracking.storage.state import StudyState

_SYNC_INTERVAL_SECONDS = 1.0
_FLUSH_TIME_FRACTION = 0.03  # of the driver's time, at most
_MAX_SEGMENT_BYTES = 32e6
_GARBAGE_FRACTION = 0.25  # of the weights budget: dropped weights that may await compaction


@contextmanager
def lock_sweep_directory(directory: Path) -> Iterator[None]:
    """Hold the sweep's lock. The operating system releases it if the driver is killed."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / "driver.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"another driver is running the sweep in {directory}") from None
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from None
    with lock:
        yield


class JournalWriter(SweepStorage):
    """A sweep directory that its driver appends to, under `lock_sweep_directory`.

    Opening it migrates an older format and records `manifest` if that is a new revision. A manifest with
    another id starts a new sweep. Trials are buffered until `flush`.

    Weights take at most `weights_budget_bytes`, in equal parts per study and repeat, for their best trials.
    """

    def __init__(self, directory: Path, manifest: Manifest, weights_budget_bytes: float) -> None:
        self._open_journal(directory, manifest)
        self._pending_lines: list[bytes] = []
        self._last_sync_time = self._next_flush_time = time.monotonic()
        self._errors_with_traceback = {
            trial.error
            for state in self.states.values()
            for trial in state.trials.values()
            if trial.traceback
        }
        self._budget_bytes = weights_budget_bytes
        self._stored_bytes = dict.fromkeys(self.states, 0)
        self._eviction_heaps: dict[tuple[str, int], list[tuple[float, int]]] = defaultdict(list)
        self._garbage_bytes = 0
        self._segments = SegmentWriter(
            directory,
            min(_MAX_SEGMENT_BYTES, weights_budget_bytes * _GARBAGE_FRACTION),
            {location.path for state in self.states.values() for location in state.weights.values()},
        )
        self._archive_restarted_refits()
        for state in self.states.values():
            for number in list(state.weights):
                if number in state.trials:
                    self._enforce_budget(state, state.trials[number])
                else:  # the trial's own line is corrupt, so it runs again
                    del state.weights[number]

    def add_trial(self, trial: TrialEvent, weights: Mapping[str, np.ndarray]) -> None:
        state = self.states[trial.study, trial.repeat]
        if trial.error in self._errors_with_traceback:
            trial = replace(trial, traceback=None)
        elif trial.traceback:
            self._errors_with_traceback.add(trial.error)
        content = _encode_npz(weights) if weights else None
        location = self._segments.append(content) if content and self._fits_budget(trial, content) else None
        self._append_event(replace(trial, weights=location, revision=self.manifest.revision))
        if location:
            self._enforce_budget(state, trial)
        elif content:
            self._set_weights(state, trial.number, None)

    def replace_weights(self, trial: TrialEvent, weights: Mapping[str, np.ndarray]) -> None:
        """Store recomputed weights of a recorded trial. Empty `weights` mark them as dropped."""
        state = self.states[trial.study, trial.repeat]
        if previous := state.weights.get(trial.number):
            location = self._segments.append(_encode_npz(weights)) if weights else None
            self._stored_bytes[state.key] += (location.size if location else 0) - previous.size
            self._set_weights(state, trial.number, location)

    def add_refit(self, refit: RefitEvent, arrays: Mapping[str, np.ndarray], model: bytes | None) -> None:
        self._check_journal_path()  # mkdir would recreate a removed sweep directory
        previous = self.states[refit.study, refit.repeat].last_refit
        refit_directory = files.get_refit_directory(refit.study, refit.repeat, refit.number)
        (self.directory / refit_directory).mkdir(parents=True, exist_ok=True)

        def write_file(name: str, content: bytes) -> FileRange:
            files.write_atomically(self.directory / refit_directory / name, content)
            return FileRange(f"{refit_directory}/{name}", 0, len(content), zlib.crc32(content))

        self._append_event(
            replace(
                refit,
                revision=self.manifest.revision,
                arrays=write_file(files.ARRAYS_FILE, _encode_npz(arrays)),
                model=None if model is None else write_file(files.MODEL_FILE, model),
            )
        )
        self.flush()
        if previous and previous.number != refit.number:
            outdated = self.directory / files.get_refit_directory(refit.study, refit.repeat, previous.number)
            for name in (files.ARRAYS_FILE, files.MODEL_FILE):
                (outdated / name).unlink(missing_ok=True)
            with suppress(OSError):  # it is missing, or contains a user's file
                outdated.rmdir()

    def add_stop(self, stop: StopEvent) -> None:
        self._append_event(replace(stop, revision=self.manifest.revision))

    def set_status(self, status: SweepStatus) -> None:
        if status is not SweepStatus.RUNNING:
            self._compact_segments(0)
        self._append_event(StatusEvent(status, time.time()))
        self.flush(sync=True)

    @property
    def is_flush_due(self) -> bool:
        """Whether enough time has passed that a `flush`, which syncs the weights, costs the driver little."""
        return time.monotonic() >= self._next_flush_time

    def flush(self, sync: bool = False) -> None:
        """Write the buffered events. The journal itself is synced once per second, or if `sync` is set."""
        if not self._pending_lines:
            return
        started = time.monotonic()
        self._check_journal_path()
        self._segments.sync()
        content = b"".join(self._pending_lines)
        files.write_at_offset(self._journal, content, self._journal_size)
        self._journal_size, self._pending_lines = self._journal_size + len(content), []
        delay = (time.monotonic() - started) / _FLUSH_TIME_FRACTION
        self._next_flush_time = started + min(delay, _SYNC_INTERVAL_SECONDS)
        if sync or started - self._last_sync_time > _SYNC_INTERVAL_SECONDS:
            os.fsync(self._journal)
            self._last_sync_time = time.monotonic()

    def close(self) -> None:
        """Flush and close the journal. Raises SweepError if it is no longer in the sweep directory."""
        try:
            self._check_journal_path()
            self.flush(sync=True)
        except FileNotFoundError:
            raise SweepError(
                f"{self.directory} or its journal was removed, moved or replaced while the sweep ran"
            ) from None
        finally:
            os.close(self._journal)
            with suppress(OSError):
                self._segments.close()

    def _check_journal_path(self) -> None:
        """Writes to the descriptor of a removed file succeed, so only its path shows that they are lost."""
        path = self.directory / files.JOURNAL_FILE
        if not os.path.samestat(path.stat(), os.fstat(self._journal)):
            raise FileNotFoundError(errno.ENOENT, "the journal was replaced", path)

    def _open_journal(self, directory: Path, manifest: Manifest) -> None:
        journal_path = directory / files.JOURNAL_FILE
        try:
            super().__init__(directory)
            is_new_sweep = self.manifest.id != manifest.id
        except MissingManifestError:
            is_new_sweep = True
        if is_new_sweep:
            files.write_atomically(journal_path, encode_event(manifest))
        else:
            if self.stored_format < FORMAT_VERSION:
                migrate_format_1(directory, self.manifest)
                self._load()
            with journal_path.open("ab") as journal:
                journal.truncate(self._journal_size)  # removes an incomplete last line
                if manifest != self.manifest or not self.is_manifest_in_journal:
                    journal.write(encode_event(manifest))
                    journal.flush()
                    os.fsync(journal.fileno())
        files.write_atomically(directory / files.MANIFEST_FILE, encode_event(manifest, indent=1))
        if is_new_sweep:
            super().__init__(directory)
        else:
            self.refresh()
        self._journal = os.open(journal_path, os.O_WRONLY)

    def _archive_restarted_refits(self) -> None:
        """Move the files of archived refits out of best/, which a restarted study writes to again."""
        for event in reversed(self.archived_events):
            if isinstance(event, RefitEvent):
                name = files.get_refit_directory(event.study, event.repeat, event.number)
                state = self.states.get((event.study, event.repeat))
                target = self.directory / files.ARCHIVE_DIRECTORY / f"revision-{event.revision}" / name
                if (
                    not (state and state.last_refit)
                    and (self.directory / name).exists()
                    and not target.exists()
                ):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    (self.directory / name).rename(target)

    def _append_event(self, event: Event) -> None:
        self._pending_lines.append(encode_event(event))
        self._apply_event(self._pack_event(event))

    def _set_weights(self, state: StudyState, number: int, location: FileRange | None) -> None:
        self._append_event(WeightsEvent(*state.key, number, location, self.manifest.revision))

    def _fits_budget(self, trial: TrialEvent, content: bytes) -> bool:
        """Whether `_enforce_budget` would keep these weights, so that others are not written at all."""
        state = self.states[trial.study, trial.repeat]
        if self._stored_bytes[state.key] + len(content) <= self._budget_bytes / len(self.states):
            return True
        heap = self._eviction_heaps[state.key]
        return bool(heap) and _get_eviction_key(state, trial) > heap[0]

    def _enforce_budget(self, state: StudyState, trial: TrialEvent) -> None:
        heap = self._eviction_heaps[state.key]
        heapq.heappush(heap, _get_eviction_key(state, trial))
        self._stored_bytes[state.key] += state.weights[trial.number].size
        while self._stored_bytes[state.key] > self._budget_bytes / len(self.states):
            number = -heapq.heappop(heap)[1]
            if location := state.weights.get(number):
                self._stored_bytes[state.key] -= location.size
                self._garbage_bytes += location.size
                self._set_weights(state, number, None)
        if self._garbage_bytes > _GARBAGE_FRACTION * self._budget_bytes:
            self._compact_segments(_GARBAGE_FRACTION / 2)

    def _compact_segments(self, garbage_fraction: float) -> None:
        """Delete unused segments, and rewrite others until the total exceeds the budget by that fraction."""
        entries = defaultdict(list)
        garbage = dict(self._segments.sizes)
        for state in self.states.values():
            for number, location in state.weights.items():
                if location.path in garbage:
                    entries[location.path].append((state, number, location))
                    garbage[location.path] -= location.size
        excess = sum(self._segments.sizes.values()) - (1 + garbage_fraction) * self._budget_bytes
        self._segments.close()
        for path in sorted(garbage, key=lambda path: (bool(entries[path]), -garbage[path])):
            if entries[path] and (excess <= 0 or garbage[path] <= 0):
                break
            for state, number, location in entries[path]:
                if content := files.read_range(self.directory, location):
                    self._set_weights(state, number, self._segments.append(content))
            self.flush(sync=True)
            self._segments.delete(path)
            excess -= garbage[path]
        self._garbage_bytes = 0


def _get_eviction_key(state: StudyState, trial: TrialEvent) -> tuple[float, int]:
    loss, number = state.get_sort_key(trial)
    return -loss, -number


def _encode_npz(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Unlike `np.savez`, accept the names of its own parameters, such as "file"."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()
