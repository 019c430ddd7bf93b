"""Reading a sweep directory of any format, also while its driver writes to it. Nothing here writes."""

import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from lcrc_dist.errors import InputError
from tracking.storage import packing
from tracking.storage.encoding import decode_event, parse_verified_json
from tracking.storage.files import JOURNAL_FILE, MANIFEST_FILE, read_range, resolve_path
from tracking.storage.migrations import convert_format_1_line, convert_format_1_manifest
from tracking.storage.schema import (
    FORMAT_VERSION,
    Event,
    FileRange,
    Manifest,
    RefitEvent,
    StatusEvent,
    StopEvent,
    Study,
    StudyEvent,
    SweepStatus,
    TrialEvent,
)
from tracking.storage.state import StudyState

if TYPE_CHECKING:
    import numpy as np


class MissingManifestError(InputError):
    """Neither sweep.json nor the journal has an intact manifest."""


class MissingFileError(InputError):
    """A file that the journal announces is missing or corrupt."""


def is_sweep_directory(directory: Path) -> bool:
    return (directory / MANIFEST_FILE).is_file() or (directory / JOURNAL_FILE).is_file()


class SweepStorage:
    """The state of a sweep directory.

    Attributes
    ----------
    manifest : Manifest
        The latest revision.
    revisions : list of Manifest
        Every revision, oldest first.
    states : dict
        The StudyState of each (study id, repeat).
    archived_events : list
        The events of studies that were restarted or removed.
    corrupt_line_count : int
        Journal lines that failed their checksum. They count as absent.
    stored_format : int
        The format on disk. Events of an older one are converted as they are read.
    """

    manifest: Manifest

    def __init__(self, directory: Path | str) -> None:
        self.directory = Path(directory)
        self._load()

    def refresh(self) -> list[Event]:
        """Apply and return the events written since the last call.

        After a new revision all `states` are new objects, and the result is that Manifest alone.
        """
        events = self._read_new_events()
        if events is not None and not any(isinstance(event, Manifest) for event in events):
            for event in events:
                self._apply_event(event)
            return events
        self._load()
        return [self.manifest]

    def get_repeats(self, study: Study) -> list[StudyState]:
        repeat_count = self.manifest.get_dataset(study).repeat_count
        return [self.states[study.id, repeat] for repeat in range(repeat_count)]

    def read_weights_file(self, trial: TrialEvent) -> bytes | None:
        """Return a trial's weights as an .npz file, or None if it has none, or they are dropped or lost."""
        location = self.states[trial.study, trial.repeat].weights.get(trial.number)
        return read_range(self.directory, location) if location else None

    def read_weights(self, trial: TrialEvent) -> dict[str, np.ndarray] | None:
        """Return the columns "split", "index" and "weight" of `read_weights_file`."""
        content = self.read_weights_file(trial)
        return None if content is None else parse_npz(content)

    def read_arrays(self, refit: RefitEvent) -> dict[str, np.ndarray]:
        """Return what a refit learned and predicted. Raises MissingFileError."""
        return parse_npz(self.read_file(refit.arrays)) if refit.arrays else {}

    def read_file(self, location: FileRange) -> bytes:
        """Return the verified content of a refit's file. Raises MissingFileError."""
        content = read_range(self.directory, location)
        if content is None:
            raise MissingFileError(
                f"{self.directory / location.path} is missing or corrupt. "
                "Run the sweep's `lcrc run` command again to rebuild it"
            )
        return content

    def get_verified_path(self, location: FileRange) -> Path:
        """Return the path of a refit's file, after verifying its checksum. Raises MissingFileError."""
        self.read_file(location)
        return resolve_path(self.directory, location)

    def _load(self) -> None:
        self.states: dict[tuple[str, int], StudyState] = {}  # frees the previous ones before reading
        self.stored_format = FORMAT_VERSION
        events = self._read_all_events()
        self.revisions = [event for event in events if isinstance(event, Manifest)]
        stored = self._read_manifest_file()
        if stored and self.stored_format < FORMAT_VERSION:
            self.manifest = stored
            events = self._read_all_events()
        # The journal is written first, so sweep.json is ahead only if a journal line was lost.
        latest = self.revisions[-1] if self.revisions else None
        self.is_manifest_in_journal = True
        if stored and (latest is None or (stored.id == latest.id and stored.revision > latest.revision)):
            self.revisions.append(stored)
            self.is_manifest_in_journal = False
        if not self.revisions:
            if is_sweep_directory(self.directory):
                raise MissingManifestError(f"{self.directory / MANIFEST_FILE} is missing or corrupt")
            raise MissingManifestError(
                f"{self.directory} is not a sweep directory: it has no {MANIFEST_FILE}"
            )
        self.manifest = self.revisions[-1]
        self.status = SweepStatus.NOT_STARTED
        self.archived_events: list[StudyEvent] = []
        secondary_maximize = tuple(objective.maximize for objective in self.manifest.objectives[1:])
        self.states = {
            (study.id, repeat): StudyState(study, repeat, self.manifest.maximize, secondary_maximize)
            for study in self.manifest.studies
            for repeat in range(self.manifest.get_dataset(study).repeat_count)
        }
        for event in events:
            self._apply_event(event)

    def _read_manifest_file(self) -> Manifest | None:
        try:
            content = (self.directory / MANIFEST_FILE).read_bytes()
        except FileNotFoundError, NotADirectoryError, IsADirectoryError:
            return None
        except OSError as error:
            raise InputError(f"cannot read {self.directory / MANIFEST_FILE}: {error.strerror}") from None
        if values := parse_verified_json(content.rstrip()):
            manifest = self._decode_event(values)
            return manifest if isinstance(manifest, Manifest) else None
        try:
            values = json.loads(content)
            if self.revisions or "crc32" in values:
                return None
            self._check_format(values["format"])
            manifest, self.stored_format = convert_format_1_manifest(values), 1
        except InputError:
            raise
        except ValueError, KeyError, TypeError, AttributeError:
            return None
        return manifest

    def _read_all_events(self) -> list[Event]:
        self._journal_size = self._journal_inode = self._trial_count = self.corrupt_line_count = 0
        return self._read_new_events() or []

    def _read_new_events(self) -> list[Event] | None:
        """Return the events after the last call's, or None if the journal was replaced."""
        path = self.directory / JOURNAL_FILE
        try:
            with path.open("rb") as journal:
                status = os.fstat(journal.fileno())
                if self._journal_inode not in (0, status.st_ino) or status.st_size < self._journal_size:
                    return None
                self._journal_inode = status.st_ino
                journal.seek(self._journal_size)
                return list(self._decode_journal(journal, status.st_size))
        except FileNotFoundError, NotADirectoryError:
            return []
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    def _decode_journal(self, journal: BinaryIO, size: int) -> Iterator[Event]:
        """Decode the complete lines up to `size`. A driver may append faster than they are decoded."""
        for line in journal:
            if self._journal_size >= size or not line.endswith(b"\n"):
                return
            event = self._decode_line(line[:-1])
            self._journal_size += len(line)
            if event is None:
                self.corrupt_line_count += 1
            else:
                yield self._pack_event(event)

    def _pack_event(self, event: Event) -> Event:
        if not isinstance(event, TrialEvent):
            return event
        self._trial_count += 1
        return event if self._trial_count <= packing.MAX_UNPACKED_TRIALS else packing.PackedTrial(event)

    def _decode_line(self, line: bytes) -> Event | None:
        if self.stored_format < FORMAT_VERSION:
            return convert_format_1_line(line, self.manifest, self.directory)
        values = parse_verified_json(line.rstrip(b"\r"))
        return self._decode_event(values) if values else None

    def _decode_event(self, values: dict[str, Any]) -> Event:
        self._check_format(values.get("format", FORMAT_VERSION))
        try:
            return decode_event(values)
        except KeyError, TypeError, ValueError:  # its checksum is valid, so a newer release wrote it
            raise InputError(f"{self.directory} has events from a newer release: upgrade lcrc-dist") from None

    def _check_format(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.directory} has format {version}, from a newer release: upgrade lcrc-dist"
            )

    def _apply_event(self, event: Event) -> None:
        if isinstance(event, StatusEvent):
            self.status = event.status
        elif not isinstance(event, Manifest):
            state = self.states.get((event.study, event.repeat))
            if state is None or event.revision < state.study.first_revision:
                self.archived_events.append(event)
            elif not isinstance(event, StopEvent) or event.revision == self.manifest.revision:
                state.apply_event(event)


def parse_npz(content: bytes) -> dict[str, np.ndarray]:
    import numpy as np

    with np.load(io.BytesIO(content)) as archive:
        return dict(archive)
