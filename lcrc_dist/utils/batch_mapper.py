"""The type of a `map` that may run on other processes."""

from collections.abc import Callable, Iterable
from typing import Any

# Like the builtin `map`: lazy and in order. The function, the batches and the results must be picklable.
type BatchMapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
