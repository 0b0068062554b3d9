"""What a recovering controller has read in its nodes' work logs, and has yet to apply.

During the hold none of it is stored, since a new controller reads the logs again. What is left afterwards is stored.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.core.state.outbox import Outbox
from orchestrator.model.protocol.messages import Ended, Ending
from orchestrator.model.protocol.work_records import Launched, Position, TaskVersion
from orchestrator.model.records.learned_attempts import KeptResult, NodeAttempt
from orchestrator.model.records.numbering import Numbering


class LoggedAllocation(NamedTuple):
    """What a work log shows of one allocation."""

    first_launch: Launched
    tasks: set[str]  # the names of those that were launched in it


@dataclass(eq=False, slots=True)
class LogReader:
    """How far one node's work log has been read on its present connection."""

    first_id: int
    is_same_log: bool  # as that of which the database knows
    position: Position | None = None
    is_awaiting_page: bool = False
    has_met_damage: bool = False
    launched: dict[int, NodeAttempt] = field(default_factory=dict)  # those with no result so far, by id
    last_allocations: dict[int, LoggedAllocation] = field(default_factory=dict)  # by the first id of their job


@dataclass(eq=False, slots=True)
class Unapplied:
    """The attempts of one task version that are waiting for their job or their items."""

    attempts: dict[int, NodeAttempt] = field(default_factory=dict)
    tried_with: Numbering | None = None  # the task's items, when none of these was among them
    kept_until: float | None = None  # the wall time at which they stop counting, once they are stored

    def has_expired(self, now: float) -> bool:
        return self.kept_until is not None and self.kept_until <= now


class Learning:
    def __init__(self, kept: dict[str, KeptResult], outbox: Outbox) -> None:
        self._outbox = outbox
        self._kept_keys = set(kept)
        self.readers: dict[str, LogReader] = {}  # by node
        self.unapplied: dict[str, dict[TaskVersion, Unapplied]] = {}  # by the job's name
        self.is_summary_due = False
        # By job and task, and then by sub-task: the id of its latest attempt that has succeeded or is running.
        self.latest_ids: dict[tuple[int, int], dict[int, int]] = {}

        for result in kept.values():
            self.add(result.attempt).kept_until = result.until

    def add(self, attempt: NodeAttempt) -> Unapplied:
        version = attempt.launch.task
        waiting = self.unapplied.setdefault(version.job, {}).setdefault(version, Unapplied())
        waiting.attempts[attempt.subtask.attempt_id] = attempt
        waiting.tried_with = None
        self.is_summary_due = True
        return waiting

    def keep_results(self, until: float) -> None:
        """Stores the results that are waiting, and deletes from the store those that no longer are."""
        keys = set()
        for waiting in self._all_waiting():
            waiting.kept_until = waiting.kept_until or until
            for attempt in waiting.attempts.values():
                if not attempt.result:
                    continue
                key = _key_of(attempt)
                keys.add(key)
                if key not in self._kept_keys:
                    alone = attempt._replace(launch=replace(attempt.launch, subtasks=[]))
                    self._outbox.save_kept_result(key, KeptResult(alone, waiting.kept_until))
        for key in sorted(self._kept_keys - keys):
            self._outbox.save_kept_result(key, None)
        self._kept_keys = keys

    def drop(self, version: TaskVersion) -> None:
        versions = self.unapplied[version.job]
        del versions[version]
        if not versions:
            del self.unapplied[version.job]
        self.is_summary_due = True

    def drop_attempt(self, attempt: NodeAttempt) -> None:
        """Forgets an attempt that turns out never to have started."""
        version = attempt.launch.task
        if waiting := self.unapplied.get(version.job, {}).get(version):
            waiting.attempts.pop(attempt.subtask.attempt_id, None)

    def request_summary(self) -> None:
        self.is_summary_due = True

    def start_reading(self, node: str, reader: LogReader) -> None:
        self.readers[node] = reader

    def give_up_unadopted(self, node: str, now: float) -> None:
        """Counts as stopped what a node holds and no job has adopted, since answering its hello will stop that."""
        if node not in self.readers:
            return
        for waiting in self._all_waiting():
            for key, one in waiting.attempts.items():
                if one.node == node and one.result is None:
                    waiting.attempts[key] = one._replace(result=Ended(key, Ending.STOPPED, one.launch.at, now))
                    self.is_summary_due = True

    def note_late_success(self, node: str, result: Ended) -> None:
        """Corrects an attempt that was counted as stopped, and that succeeded before the stop reached it."""
        for waiting in self._all_waiting():
            attempt = waiting.attempts.get(result.id)
            if attempt and attempt.node == node:
                waiting.attempts[result.id] = attempt._replace(result=result)
                key = _key_of(attempt)
                self._kept_keys.discard(key)  # so that it is stored again
                self._outbox.save_kept_result(key, None)
                self.is_summary_due = True

    def stop_reading(self, node: str) -> None:
        """Forgets a node's reader, and what the node was said to hold."""
        if self.readers.pop(node, None) is None:
            return
        for waiting in self._all_waiting():
            waiting.attempts = {key: one for key, one in waiting.attempts.items() if one.result or one.node != node}

    def _all_waiting(self) -> Iterator[Unapplied]:
        return (waiting for versions in self.unapplied.values() for waiting in versions.values())


def _key_of(attempt: NodeAttempt) -> str:
    return f"{attempt.node}/{attempt.subtask.attempt_id}"
