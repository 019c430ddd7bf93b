"""Changing process-wide state from threads that overlap."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


def share_context(
    create_context: Callable[[], AbstractContextManager[object]],
) -> Callable[[], AbstractContextManager[None]]:
    """Decorate a context manager, so that the first of overlapping callers enters it and the last exits it.

    If each thread saved and restored the state itself, a later one would restore an earlier one's change.
    """
    lock, stack, callers = threading.RLock(), ExitStack(), set[object]()

    @contextmanager
    def enter_context() -> Iterator[None]:
        caller = object()
        try:
            with lock:
                if not callers:
                    stack.enter_context(create_context())
                callers.add(caller)
            yield
        finally:
            with lock:
                callers.discard(caller)
                if not callers:
                    stack.close()

    return enter_context
