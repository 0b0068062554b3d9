"""The properties of a task or a sub-task."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

from orchestrator.hpcpack.properties import task_settings_as_text, time_text
from orchestrator.hpcpack.states import subtask_state, task_state
from orchestrator.hpcpack.task_ids import OUTPUT_KEPT, instance_id, task_id_text
from orchestrator.model.protocol.commands import GetLogEnds
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.dependencies import parent_names
from orchestrator.model.spec.hpc_names import given_task_name
from orchestrator.model.spec.specs import Document, TaskKind
from orchestrator.model.states import ENDED, Reason, State
from orchestrator.store.job_lists import ListedJob
from orchestrator.store.reader import Reader
from orchestrator.views.attempt_batches import BATCH_SIZE, attempts_in
from orchestrator.views.subtasks import sentence
from orchestrator.views.tasks import TaskView
from orchestrator.web.hpc.calls import Call

_WITH_INDEX = ("CommandLine", "WorkDirectory", "StdInFilePath", "StdOutFilePath", "StdErrFilePath")
_STREAMS: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")
_OUTPUTS_WITHIN = 30.0


class Row(NamedTuple):
    """A whole task, or one of its sub-tasks. A Basic task is always given as its one sub-task."""

    task: TaskView
    number: int | None = None
    status: SubtaskStatus | None = None
    attempt: Attempt | None = None  # the one that its state comes from

    @property
    def state(self) -> State:
        if self.status is not None:
            return subtask_state(self.task.job, self.status)
        return task_state(
            self.task.job, self.task.stored.record.kind, (status for status, _ in self.task.ranges.tally())
        )


def has_attempt(status: SubtaskStatus) -> bool:
    """Says whether a sub-task's state comes from an attempt. One that is queued again has left its attempts behind."""
    return status.attempts > 0 and status.state is not State.QUEUED and not status.ended_in_queue


def latest_possible_change(job: ListedJob, task: TaskView, status: SubtaskStatus | None) -> float:
    """Returns the ChangeTime of a sub-task that has no attempt to date it or, with no status, of a whole sweep.

    The true time is not stored. This one is never too early, so a client that polls by it misses no change.
    """
    if status and status.state is State.QUEUED and not status.attempts:
        return job.changed_at
    # A result can queue a sub-task for a retry, end a sweep, or fail the tasks that depend on it.
    times = [job.changed_at, job.record.last_result_at or 0]
    if status is None:
        times += [attempt.started_at or 0 for attempt in task.active_attempts.values()]
    return max(times)


def subtask_rows(reader: Reader, task: TaskView) -> Iterator[Row]:
    for batch in task.ranges.batches(BATCH_SIZE):
        started = attempts_in(reader, task, batch) if any(has_attempt(status) for _, _, status in batch) else {}
        for first, last, status in batch:
            for number in range(first, last + 1):
                attempts = started.get(number, []) if has_attempt(status) else []
                yield Row(task, number, status, attempts[-1] if attempts else None)


def whole_row(reader: Reader, task: TaskView) -> Row:
    return next(subtask_rows(reader, task)) if task.stored.record.kind is TaskKind.BASIC else Row(task)


class TaskDescriber:
    """Works out the properties of one job's tasks, other than `Output`."""

    def __init__(self, reader: Reader, job: ListedJob) -> None:
        self._job = job
        self._spec = reader.versions(job.record.id).effective["spec"]
        self.declared: dict[str, Document] = {task["name"]: task for task in self._spec["tasks"]}
        self.settings = cache(self._settings)

    def properties(self, row: Row, names: Sequence[str]) -> dict[str, str]:
        known = self.settings(row.task.name) | self._of_run(row)
        if row.number is not None and row.task.has_indexes:
            index = row.task.stored.numbering.index(row.number)
            known |= {name: _with_index(known[name], index) for name in _WITH_INDEX if name in names}
        return {name: known.get(name, "") for name in names}

    def times(self, row: Row) -> dict[str, float | None]:
        job = self._job.record
        attempt = row.attempt
        started_at = attempt.started_at if attempt else None
        ended_at = attempt.ended_at if attempt else None
        return {
            "CreateTime": self._job.created_at,
            "SubmitTime": None if job.is_configuring else job.submitted_at,
            "StartTime": started_at,
            "EndTime": ended_at,
            "ChangeTime": ended_at or started_at or latest_possible_change(self._job, row.task, row.status),
        }

    def _settings(self, name: str) -> dict[str, str]:
        declared = self.declared[name]
        # Until a job is submitted, a task may name parents that have yet to be added.
        parents = self._job.record.named_parents.get(name) or parent_names(declared)
        given = (given_task_name(self.declared[parent]) if parent in self.declared else parent for parent in parents)
        names = {"Name": given_task_name(declared), "DependsOn": ",".join(dict.fromkeys(given))}
        return task_settings_as_text(self._spec, declared) | names

    def _of_run(self, row: Row) -> dict[str, str]:
        job = self._job.record
        task_id = row.task.stored.record.id
        instance = instance_id(row.task.stored, row.number)
        status = row.status or SubtaskStatus()
        attempt = row.attempt
        state = row.state
        return {name: time_text(time) for name, time in self.times(row).items()} | {
            "TaskId": task_id_text(job.id, task_id, instance),
            "ParentJobId": str(job.id),
            "JobTaskId": str(task_id),
            "InstanceId": str(instance),
            "State": state.value,
            "PreviousState": _previous_state(row, state).value,
            "ErrorMessage": _error_message(row),
            "ExitCode": "" if attempt is None or attempt.exit_code is None else str(attempt.exit_code),
            "AllocatedNodes": ",".join(part.node for part in attempt.parts) if attempt else "",
            "RequeueCount": str(status.attempts - has_attempt(status)),
            "ExecutionFailureRetryCount": str(status.failures),
            "AutoRequeueCount": str(status.losses),
            "IsServiceConcluded": str(row.task.stored.record.kind is TaskKind.SERVICE and job.state in ENDED),
            "ExitIfPossible": "False",
        }


def _with_index(text: str, index: int) -> str:
    from orchestrator.placeholders.scan import scan  # it loads Jinja, which is slow

    pieces = scan(text, stars=True, expressions=False)
    return "".join(piece if isinstance(piece, str) else piece.expression.render({"index": index}) for piece in pieces)


def _previous_state(row: Row, state: State) -> State:
    if state in ENDED:
        statuses = [row.status] if row.status else [status for status, _ in row.task.ranges.tally()]
        return State.RUNNING if any(map(has_attempt, statuses)) else State.QUEUED
    return {State.RUNNING: State.QUEUED, State.QUEUED: State.SUBMITTED}.get(state, State.CONFIGURING)


def _error_message(row: Row) -> str:
    status = row.status
    if row.number is None or status is None:
        counts = row.task.counts()
        phrases = (f"{counts[state]:,} {state.lower()}" for state in (State.FAILED, State.CANCELED) if counts[state])
        return ", ".join(f"{phrase} of {counts.total():,} sub-tasks" for phrase in phrases)
    if status.state not in ENDED or status.reason is Reason.SUCCEEDED:
        return ""
    if row.attempt and row.attempt.reason is status.reason and row.attempt.message:
        return row.attempt.message
    for stop in row.task.stored.record.stop_messages:
        if stop.first <= row.number <= stop.last and stop.reason is status.reason:
            return stop.message
    stop_request = row.task.job.stop_request
    if stop_request and status.state is State.CANCELED and status.reason in (stop_request.reason, Reason.JOB_FAILED):
        return stop_request.message
    return row.task.request_failure(row.number, status) or sentence(row.task, status.reason)


async def outputs(call: Call, rows: Sequence[Row]) -> list[str]:
    """Returns the end of each row's output: its standard output and then its standard error, unless files have them.

    What a node does not give in time is left out.
    """
    batches: defaultdict[tuple[int, int], list[Attempt]] = defaultdict(list)
    for attempt in filter(None, (row.attempt for row in rows)):
        batches[attempt.task_id, attempt.subtask // BATCH_SIZE].append(attempt)
    found: defaultdict[int, bytes] = defaultdict(bytes)
    with suppress(TimeoutError):
        async with asyncio.timeout(_OUTPUTS_WITHIN):
            for (task_id, _), attempts in batches.items():
                numbers = [attempt.subtask for attempt in attempts]
                for stream in _STREAMS:
                    ids = [attempt.id for attempt in attempts if stream not in attempt.files]
                    order = GetLogEnds(call.job_id, task_id, min(numbers), max(numbers), ids, stream, OUTPUT_KEPT)
                    for attempt_id, end in (await call.requests.logs.ends(order, call.caller.name)).items():
                        found[attempt_id] += end.data
    return [found[row.attempt.id][-OUTPUT_KEPT:].decode(errors="replace") if row.attempt else "" for row in rows]
