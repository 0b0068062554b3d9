"""The phases of a sub-task, and the transitions between them that are allowed.

Every change to a sub-task is checked here. What matters most is that no sub-task is granted while it runs, and that a
success is never replaced by anything but a request to run again.
"""

from enum import StrEnum

from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.states import IllegalTransition, Reason, State


class SubtaskPhase(StrEnum):
    """A sub-task's state as the core sees it. Users see both Waiting and Granted as Queued."""

    WAITING = "Waiting"
    GRANTED = "Granted"  # a runner has it, and has yet to say that it has started
    RUNNING = "Running"
    FINISHED = "Finished"
    FAILED = "Failed"
    CANCELED = "Canceled"


_ENDED = {SubtaskPhase.FINISHED, SubtaskPhase.FAILED, SubtaskPhase.CANCELED}
_ADOPTED = {SubtaskPhase.GRANTED, SubtaskPhase.RUNNING}  # a lost node has come back, and still has the attempt

TRANSITIONS: dict[SubtaskPhase, set[SubtaskPhase]] = {
    SubtaskPhase.WAITING: {SubtaskPhase.GRANTED} | _ADOPTED | _ENDED,
    SubtaskPhase.GRANTED: {SubtaskPhase.WAITING, SubtaskPhase.RUNNING} | _ENDED,
    SubtaskPhase.RUNNING: {SubtaskPhase.WAITING} | _ENDED,
    SubtaskPhase.FINISHED: {SubtaskPhase.WAITING},
    SubtaskPhase.FAILED: {SubtaskPhase.WAITING} | _ADOPTED,
    SubtaskPhase.CANCELED: {SubtaskPhase.WAITING},
}
# The NodeRelease of a lost node counts as Canceled, until the node comes back and runs it after all.
NODE_TASK_TRANSITIONS = TRANSITIONS | {SubtaskPhase.CANCELED: _ADOPTED | _ENDED}

_PHASES = {
    State.RUNNING: SubtaskPhase.RUNNING,
    State.FINISHED: SubtaskPhase.FINISHED,
    State.FAILED: SubtaskPhase.FAILED,
    State.CANCELED: SubtaskPhase.CANCELED,
}
_GRANTED_REASONS = (Reason.STARTING, Reason.WAITING_FOR_RELEASE)


def phase_of(status: SubtaskStatus) -> SubtaskPhase:
    if status.state in _PHASES:
        return _PHASES[status.state]
    return SubtaskPhase.GRANTED if status.reason in _GRANTED_REASONS else SubtaskPhase.WAITING


def check_transition(task: str, is_work: bool, old: SubtaskStatus, new: SubtaskStatus) -> None:
    """Raises IllegalTransition unless a sub-task of the named task may change in this way."""
    before = phase_of(old)
    after = phase_of(new)
    allowed = TRANSITIONS if is_work else NODE_TASK_TRANSITIONS
    if after is not before and after not in allowed[before]:
        raise IllegalTransition(f"a sub-task of {task}", before, after)
