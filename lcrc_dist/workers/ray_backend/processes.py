"""Killing a gateway's processes. They share its POSIX session, also after their parent has died."""

import os
import time
from contextlib import suppress

import psutil

_EXIT_TIMEOUT_SECONDS = 5.0
_REAP_TIMEOUT_SECONDS = 0.02


def kill_session(session_id: int) -> None:
    """Kill every process of the session except the calling one, and wait until they have exited."""
    killed: set[psutil.Process] = set()
    while processes := _list_session(session_id) - killed:  # again, since one may have started meanwhile
        # Newest first, so that each process is reaped by its parent and does not remain as a zombie.
        for process in sorted(processes, key=lambda each: (each.create_time(), each.pid), reverse=True):
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                process.kill()
                _wait_for_exit(process)
        killed |= processes


def _list_session(session_id: int) -> set[psutil.Process]:
    processes = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid != os.getpid() and os.getsid(pid) == session_id:
                processes.add(psutil.Process(pid))
    return processes


def _wait_for_exit(process: psutil.Process) -> None:
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(psutil.TimeoutExpired):
            process.wait(timeout=_REAP_TIMEOUT_SECONDS)
            return
        if process.status() == psutil.STATUS_ZOMBIE:  # the init process of a container may never reap it
            return
