"""Chooses the CPUs on which threads and processes run."""

import ctypes
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

if sys.platform != "win32":
    _libc = ctypes.PyDLL(None)  # its calls keep the interpreter's lock, and so hand nothing to another thread


class ThreadAffinity:
    """Keeps one thread on its caller's core, or lets it run wherever its caller may. No other thread is affected."""

    def __init__(self, native_id: int) -> None:
        self._native_id = native_id
        self._core: int | None = None

    def pin_to_callers_core(self) -> None:
        if sys.platform == "win32":
            return
        core = int(_libc.sched_getcpu())
        if core != self._core and core >= 0:
            self._core = core
            with suppress(OSError):
                os.sched_setaffinity(self._native_id, [core])

    def unpin(self) -> None:
        if self._core is not None:
            self._core = None
            with suppress(OSError):
                os.sched_setaffinity(self._native_id, os.sched_getaffinity(0))


class OwnCpus:
    """The CPUs of the calling thread, which the processes that it starts inherit."""

    def __init__(self) -> None:
        self._usual: set[int] = set()
        self._narrowed_to: frozenset[int] = frozenset()

    def narrow_to(self, cpus: frozenset[int]) -> None:
        """Keeps the thread on these CPUs or, given none, gives it back its usual ones. Raises OSError."""
        if cpus == self._narrowed_to:
            return
        if not self._narrowed_to:
            self._usual = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cpus or self._usual)
        self._narrowed_to = cpus

    def restore(self) -> None:
        with suppress(OSError):  # those CPUs have been taken away, and the kernel has chosen others
            self.narrow_to(frozenset())


def own_cpus() -> frozenset[int]:
    """Returns the CPUs on which the calling thread may run."""
    return frozenset(os.sched_getaffinity(0))


def keep_within(pids: Iterable[int], cpus: frozenset[int]) -> None:
    """Resets the affinity of each thread of these processes that may run outside `cpus`. A narrower one is kept."""
    for pid in pids:
        threads = []
        with suppress(OSError):
            threads = os.listdir(f"/proc/{pid}/task")
        for thread in map(int, threads):
            with suppress(OSError):  # it has exited, or is another user's
                if not os.sched_getaffinity(thread) <= cpus:
                    os.sched_setaffinity(thread, cpus)
