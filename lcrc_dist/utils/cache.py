"""Caches for intermediate results that several fits on one split have in common."""

import math
import sys
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

_ENTRY_OVERHEAD_BYTES = 2000  # so that entries without arrays also count against the budget


class Cache(ABC):
    """A cache for one training set and its queries. It may evict any entry; values are never mutated.

    Attributes
    ----------
    retains_values : bool
        Whether a later fit can reuse a value. If False, an estimator should skip work that only pays off
        across several fits.
    budget_bytes : float
        The configured size. It is the same on every node, so a choice of algorithm may depend on it.
    """

    retains_values = True
    budget_bytes = 0.0

    @abstractmethod
    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value stored under `key`, calling `compute` if there is none."""

    def with_namespace(self, *namespace: Hashable) -> Cache:
        """Return a view of this cache whose keys cannot collide with those of another namespace."""
        return _NamespacedCache(self, namespace)


class NullCache(Cache):
    """A cache that stores nothing, for a single fit."""

    retains_values = False

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        return compute()


NULL_CACHE = NullCache()


class _NamespacedCache(Cache):
    def __init__(self, parent: Cache, namespace: tuple[Hashable, ...]) -> None:
        self._parent, self._namespace = parent, namespace
        self.retains_values, self.budget_bytes = parent.retains_values, parent.budget_bytes

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        return self._parent.get_or_compute((*self._namespace, key), compute)

    def with_namespace(self, *namespace: Hashable) -> Cache:
        return _NamespacedCache(self._parent, (*self._namespace, namespace))


class LRUCache(Cache):
    """Evicts the least recently used entries beyond `budget_bytes`, except those of the current job.

    On a node with little memory, `max_bytes` makes it evict earlier.
    """

    def __init__(self, budget_bytes: float, max_bytes: float = math.inf) -> None:
        self.compute_seconds = 0.0  # spent on cache misses in the current job
        self.budget_bytes, self._max_bytes = budget_bytes, min(budget_bytes, max_bytes)
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._pinned_keys: set[Hashable] = set()
        self.total_bytes = 0

    def start_job(self) -> None:
        """Unpin the previous job's entries, and reset `compute_seconds`."""
        self._pinned_keys.clear()
        self.compute_seconds = 0.0

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        self._pinned_keys.add(key)
        if key in self._entries:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        # Computations nest, and the outer one's duration includes the inner ones'.
        previous_seconds, started = self.compute_seconds, time.perf_counter()
        value = compute()
        self.compute_seconds = previous_seconds + time.perf_counter() - started
        size = _ENTRY_OVERHEAD_BYTES + _count_bytes(value, {})
        self._entries[key] = value, size
        self.total_bytes += size
        while self.total_bytes > self._max_bytes and next(iter(self._entries)) not in self._pinned_keys:
            self.total_bytes -= self._entries.popitem(last=False)[1][1]
        return value


def _count_bytes(value: Any, visited: dict[int, Any]) -> int:
    """Estimate the memory of `value` and of what it holds."""
    if id(value) in visited or isinstance(value, type | FunctionType | ModuleType | Cache):
        return 0
    visited[id(value)] = value  # the reference prevents the reuse of its id
    if hasattr(type(value), "iloc"):
        return int(np.sum(value.memory_usage(deep=True)))
    if hasattr(type(value), "estimated_size"):  # Polars
        return int(value.estimated_size())
    size = value.nbytes if hasattr(type(value), "nbytes") else sys.getsizeof(value)
    children: Iterable[Any] = ()
    if isinstance(value, np.ndarray):
        children = value.flat if value.dtype == object else ()
    elif isinstance(value, dict):
        children = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset):
        children = value
    elif not isinstance(value, str | bytes | int | float):
        children = [getattr(value, "__dict__", None)]
        with suppress(Exception):  # a compiled object, such as a tree, shows its arrays only in its state
            children.append(value.__getstate__())
    return int(size) + sum(_count_bytes(child, visited) for child in children)
