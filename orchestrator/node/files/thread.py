"""The thread on which a slot looks at files. A call to a file system may never return, and nothing interrupts it."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from orchestrator.host.affinity import ThreadAffinity
from orchestrator.host.file_trees import Heartbeat

T = TypeVar("T")


class _GivenUp(Exception):
    """Ends an operation for which nobody is waiting."""


class FileOperation(Generic[T]):
    """One piece of work on files. The work calls the heartbeat that it is given before each of its steps."""

    def __init__(self, work: Callable[[Heartbeat], T]) -> None:
        self.last_step_at = time.monotonic()
        self.is_given_up = False
        self._work = work
        self._is_done = False
        self._under_way = threading.Lock()
        self._under_way.acquire()
        self._error: Exception | None = None

    def ends_within(self, seconds: float) -> bool:
        self._is_done = self._is_done or self._under_way.acquire(timeout=max(seconds, 0))
        return self._is_done

    def result(self) -> T:
        """Returns what the work returned, or raises what it raised. The operation must have ended."""
        if self._error:
            raise self._error
        return self._result

    def run(self) -> None:
        try:
            self._result = self._work(self._heartbeat)
        except Exception as error:
            self._error = error
        self._under_way.release()

    def _heartbeat(self) -> None:
        if self.is_given_up:
            raise _GivenUp
        self.last_step_at = time.monotonic()


class FileThread:
    """Runs one `FileOperation` at a time. It starts its thread only when the first one comes."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[FileOperation[Any] | None] | None = None
        self._affinity: ThreadAffinity | None = None

    def start(self, work: Callable[[Heartbeat], T]) -> FileOperation[T]:
        """Begins an operation on the caller's core, which the caller leaves idle while it waits for the result."""
        if self._queue is None or self._affinity is None:
            self._queue = SimpleQueue()
            thread = threading.Thread(target=_serve, args=[self._queue], daemon=True)
            thread.start()
            assert thread.native_id
            self._affinity = ThreadAffinity(thread.native_id)
        self._affinity.pin_to_callers_core()  # on another core it would wait behind a task
        operation = FileOperation(work)
        self._queue.put(operation)
        return operation

    def note_slow(self) -> None:
        """Lets the operation that is under way use any core."""
        if self._affinity:
            self._affinity.unpin()

    def give_up(self, operation: FileOperation[Any]) -> None:
        """Leaves an operation to end when it can. Its thread may be stuck, so the next operation gets another."""
        operation.is_given_up = True
        if self._queue:
            self._queue.put(None)
        self._queue = None


def _serve(queue: SimpleQueue[FileOperation[Any] | None]) -> None:
    while operation := queue.get():
        operation.run()
