"""Chooses the cores on which a helper thread of this process runs."""

import ctypes
import os
from contextlib import suppress

_libc = ctypes.PyDLL(None)  # its calls keep the interpreter's lock, and so hand nothing to another thread


class ThreadPlace:
    """Keeps one thread on its caller's core, or lets it run wherever its caller may. No other thread is affected."""

    def __init__(self, native_id: int) -> None:
        self._native_id = native_id
        self._core: int | None = None

    def bring_here(self) -> None:
        core = int(_libc.sched_getcpu())
        if core != self._core and core >= 0:
            self._core = core
            with suppress(OSError):
                os.sched_setaffinity(self._native_id, [core])

    def let_go(self) -> None:
        if self._core is not None:
            self._core = None
            with suppress(OSError):
                os.sched_setaffinity(self._native_id, os.sched_getaffinity(0))
