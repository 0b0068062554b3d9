"""Gives a time limit to calls that may never return, such as those to a dead file system or directory service."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class LimitedCall(Generic[T]):
    """Starts a call in a daemon thread, which is abandoned if it takes too long."""

    def __init__(self, call: Callable[[], T], seconds: float) -> None:
        self._results: list[T] = []
        self._error: Exception = TimeoutError()
        self._give_up_at = time.monotonic() + seconds
        self._thread = threading.Thread(target=self._run, args=[call], daemon=True)
        self._thread.start()

    def result(self) -> T:
        """Returns or raises what the call did. Raises TimeoutError once its time is up."""
        self._thread.join(max(self._give_up_at - time.monotonic(), 0))
        if not self._results:
            raise self._error
        return self._results[0]

    def _run(self, call: Callable[[], T]) -> None:
        try:
            self._results.append(call())
        except Exception as error:
            self._error = error
