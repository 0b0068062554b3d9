"""A handle on one run of a job."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from orchestrator.client._api import PAGE_SIZE, Api, Json, as_job_status, as_type, public_errors
from orchestrator.client._types import ENDED_STATES, JobStatus, OrchestratorError, Subtask
from orchestrator.model.errors import ErrorCode
from orchestrator.transport.changes import Changes

_COMPLETION_INTERVAL = 0.1  # a look at a large job's sub-tasks takes time from the controller


class Job:
    """One run of a job. Get one from a `Client`."""

    def __init__(self, api: Api, job_id: int, status: JobStatus | None = None) -> None:
        self._api = api
        self._id = job_id
        self._status = status

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    @property
    def id(self) -> int:
        return self._id

    @property
    def name(self) -> str:
        return self.last_status.name

    @property
    def last_status(self) -> JobStatus:
        """The status when it was last fetched, which for a job from a list is when it was listed."""
        return self._status or self.status()

    def status(self) -> JobStatus:
        """Fetches the present status."""
        return self._fetch_status(math.inf)

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Returns the status once the job has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        deadline = _deadline_after(timeout)
        changes = Changes(self._api.transport)
        with self._timing_out_at(deadline):
            while not (status := self._fetch_status(deadline)).has_ended:
                self._wait_for_change(changes, deadline, only_events=True)
        return status

    def tasks(self, task: str | None = None, *, state: str | None = None) -> Iterator[Subtask]:
        """Yields the sub-tasks, of one task or of all. `state` may list several, as in "Failed,Canceled"."""
        found = self._api.pages("jobs", self.id, "tasks", key=_identity, task=task, state=state)
        return (as_type(Subtask, item) for item in found)

    def as_completed(self, timeout: float | None = None) -> Iterator[Subtask]:
        """Yields each sub-task once, when it has ended, until the job has. Raises TimeoutError as `wait` does."""
        deadline = _deadline_after(timeout)
        with self._timing_out_at(deadline):
            yield from self._completions(deadline)

    def _completions(self, deadline: float) -> Iterator[Subtask]:
        changes = Changes(self._api.transport, _COMPLETION_INTERVAL)
        yielded = set()
        shape = None
        is_seen = bytearray()  # for each offset in the list of sub-tasks
        while True:
            ended = self._api.get("jobs", self.id, "ended", give_up_at=deadline)
            if shape != (ended["revision"], ended["total"]):  # an edit may have moved sub-tasks
                shape = ended["revision"], ended["total"]
                is_seen = bytearray(ended["total"])
            for page in _pages_with_news(ended["items"], is_seen):
                found = self._api.get("jobs", self.id, "tasks", offset=page.start, limit=len(page), give_up_at=deadline)
                for offset, item in zip(page, found["items"], strict=False):
                    is_seen[offset] = item["state"] in ENDED_STATES
                    if is_seen[offset] and _identity(item) not in yielded:
                        yielded.add(_identity(item))
                        yield as_type(Subtask, item)
            if ended["jobHasEnded"]:
                return
            self._wait_for_change(changes, deadline, only_events=False)

    def logs(
        self, task: str, index: int = 1, *, stream: Literal["stdout", "stderr"] = "stdout", attempt: int | None = None
    ) -> str:
        """Returns what a sub-task has written so far, in its latest attempt unless one is named."""
        log = self._api.read("jobs", self.id, "logs", task, index, stream=stream, attempt=attempt)
        return log.decode(errors="replace")

    def cancel(
        self,
        task: str | None = None,
        index: int | None = None,
        *,
        mode: Literal["plain", "force", "graceful"] = "plain",
        message: str = "",
    ) -> None:
        """Cancels the job, a task or a sub-task. It does not wait for the processes to end."""
        self._api.send("Cancel", target=self._target(task, index), mode=mode, message=message)

    def requeue(self, task: str | None = None, index: int | None = None) -> None:
        """Queues again what failed or was canceled, of the job, a task or a sub-task."""
        self._api.send("Requeue", target=self._target(task, index))

    def modify(
        self,
        *,
        priority: int | str | None = None,
        run_time: str | None = None,
        progress: int | None = None,
        message: str | None = None,
        add_tasks: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        """Changes the job, as `orchestrator modify` does. `run_time` is a duration such as "2h"."""
        given = {"priority": priority, "runTime": run_time}
        fields = {name: value for name, value in given.items() if value is not None}
        changes = {"fields": fields, "progress": progress, "message": message, "tasks": list(add_tasks)}
        self._api.send("Modify", target=self._target(None, None), **changes)

    def _target(self, task: str | None, index: int | None) -> Json:
        return {"job": str(self.id), "task": task, "index": index}

    def _fetch_status(self, deadline: float) -> JobStatus:
        try:
            job = self._api.get("jobs", self.id, give_up_at=deadline)
        except OrchestratorError as error:
            if error.code != ErrorCode.NOT_PERMITTED:
                raise
            # Another user's job has a spec that we may not read, but everyone sees it in the list.
            listed = self._api.get("jobs", search=f"#{self.id}", give_up_at=deadline)["items"]
            if not listed:
                raise
            job = listed[0]
        self._status = as_job_status(job)
        return self._status

    @contextmanager
    def _timing_out_at(self, deadline: float) -> Iterator[None]:
        """Raises TimeoutError if the time runs out while the controller is away, so that a caller can wait again."""
        try:
            yield
        except OrchestratorError as error:
            if error.code == ErrorCode.NO_CONTROLLER and time.monotonic() >= deadline:
                raise TimeoutError(f"job {self.id} is not known to have ended: {error.message}") from error
            raise

    def _wait_for_change(self, changes: Changes, deadline: float, only_events: bool) -> None:
        if time.monotonic() >= deadline:
            raise TimeoutError(f"job {self.id} has not ended yet")
        with public_errors():
            changes.wait([self.id], only_events, until=deadline, give_up_at=deadline)


def _deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _identity(subtask: Json) -> tuple[str, int]:
    return subtask["task"], subtask["index"]


def _pages_with_news(ended_spans: list[Json], is_seen: bytearray) -> list[range]:
    """Returns pages of offsets that cover the sub-tasks which have ended, and have not been seen yet."""
    pages: list[range] = []
    for span in ended_spans:
        end = span["offset"] + span["count"]
        start = is_seen.find(0, span["offset"], end)
        while start >= 0:
            if pages and start < pages[-1].start + PAGE_SIZE:
                start = pages.pop().start
            stop = is_seen.rfind(0, start, min(start + PAGE_SIZE, end)) + 1
            pages.append(range(start, stop))
            start = is_seen.find(0, stop, end)
    return pages
