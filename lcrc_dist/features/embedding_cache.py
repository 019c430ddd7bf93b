"""A persistent cache of image embeddings: one SQLite file per model revision, keyed by image content."""

import os
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

_LOCK_TIMEOUT_SECONDS = 30


def get_cache_directory() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("LCRC_CACHE") or user_cache_path("lcrc-dist")) / "embeddings"


class EmbeddingCache:
    """Maps content hashes to float32 vectors. If the file is unusable, it warns and caches nothing."""

    def __init__(self, revision: str, version: int, is_enabled: bool = True) -> None:
        self._path = get_cache_directory() / f"{revision}.v{version}.sqlite"
        self._connection: sqlite3.Connection | None = None
        if not is_enabled:
            return
        with self._disable_on_error():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self._path, timeout=_LOCK_TIMEOUT_SECONDS)
            self._connection.execute(
                "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)"
            )

    def read(self, key: bytes) -> np.ndarray | None:
        if self._connection:
            with self._disable_on_error():
                query = "SELECT vector FROM embeddings WHERE key = ?"
                if row := self._connection.execute(query, (key,)).fetchone():
                    return np.frombuffer(row[0], "<f4")
        return None

    def write(self, keys: Sequence[bytes], vectors: np.ndarray) -> None:
        """Store a batch in one transaction, so that an interrupted run keeps the finished batches."""
        if self._connection:
            rows = zip(keys, (vector.astype("<f4").tobytes() for vector in vectors), strict=True)
            with self._disable_on_error(), self._connection:
                self._connection.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self.close()
            warnings.warn(
                f"Embeddings are not cached, because {self._path} is unusable: {error}. "
                "Delete it, or set LCRC_CACHE to a writable directory.",
                stacklevel=2,
            )
