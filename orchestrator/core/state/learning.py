"""What a recovering controller has read in its nodes' work logs, and has yet to apply. None of it is stored."""

from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.model.protocol.messages import Ended, Ending, Started
from orchestrator.model.protocol.work_records import GrantedSubtask, Launched, Position, TaskVersion
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.spec.resources import Resources


class NodeAttempt(NamedTuple):
    """An attempt as its node tells of it."""

    node: str
    launch: Launched
    subtask: GrantedSubtask
    result: Ended | None = None  # None while the node still holds it
    started: Started | None = None
    allocation_size: Resources | None = None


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


class Learning:
    def __init__(self) -> None:
        self.readers: dict[str, LogReader] = {}  # by node
        self.unapplied: dict[str, dict[TaskVersion, Unapplied]] = {}  # by the job's name
        self.is_summary_due = False
        # By job and task, and then by sub-task: the id of its latest attempt that has succeeded or is running.
        self.latest_ids: dict[tuple[int, int], dict[int, int]] = {}

    def add(self, attempt: NodeAttempt) -> None:
        version = attempt.launch.task
        waiting = self.unapplied.setdefault(version.job, {}).setdefault(version, Unapplied())
        waiting.attempts[attempt.subtask.attempt_id] = attempt
        waiting.tried_with = None
        self.is_summary_due = True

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
        for waiting in (waiting for versions in self.unapplied.values() for waiting in versions.values()):
            for key, one in waiting.attempts.items():
                if one.node == node and one.result is None:
                    waiting.attempts[key] = one._replace(result=Ended(key, Ending.STOPPED, one.launch.at, now))

    def stop_reading(self, node: str) -> None:
        """Forgets a node's reader, and what the node was said to hold."""
        if self.readers.pop(node, None) is None:
            return
        for waiting in (waiting for versions in self.unapplied.values() for waiting in versions.values()):
            waiting.attempts = {key: one for key, one in waiting.attempts.items() if one.result or one.node != node}
