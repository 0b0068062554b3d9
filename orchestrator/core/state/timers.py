"""Time as the core is told it. Durations use the monotonic reading, so a jump of the wall clock cannot touch them."""

import heapq
from typing import NamedTuple


class Now(NamedTuple):
    wall: float
    monotonic: float


class Timers:
    """At most one due time for each job."""

    def __init__(self) -> None:
        self._due: dict[int, float] = {}
        self._heap: list[tuple[float, int]] = []

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._due

    def bring_forward(self, job_id: int, due: float) -> None:
        """Sets a job's due time, unless it has an earlier one."""
        self.set(job_id, min(due, self._due.get(job_id, due)))

    def set(self, job_id: int, due: float | None) -> None:
        if due is None:
            self._due.pop(job_id, None)
        elif self._due.get(job_id) != due:
            self._due[job_id] = due
            heapq.heappush(self._heap, (due, job_id))

    def earliest(self) -> float | None:
        while self._heap:
            due, job_id = self._heap[0]
            if self._due.get(job_id) == due:
                return due
            heapq.heappop(self._heap)  # it has since been moved or cleared
        return None

    def take_due(self, now: float) -> list[int]:
        job_ids = []
        while (due := self.earliest()) is not None and due <= now:
            _, job_id = heapq.heappop(self._heap)
            job_ids.append(job_id)
            del self._due[job_id]
        return job_ids
