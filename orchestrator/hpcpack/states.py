"""What HPC Pack calls the state of a task, a sub-task or a node. A job's states have the same names there as here."""

from collections.abc import Iterable

from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import ENDED, NodeState, Reason, State

# A filter may name any of these. Nothing here is ever in those that `State` lacks.
JOB_STATES = (*State, "Validating", "ExternalValidation")
TASK_STATES = (*State, "Validating", "Dispatching")
NODE_STATES = (
    *("Unknown", "Provisioning", "Offline", "Starting", "Online"),
    *("Draining", "Rejected", "Removing", "NotDeployed", "Stopping"),
)
NODE_HEALTHS = ("OK", "Warning", "Error", "Transitional", "Unapproved")

_BEFORE_THE_QUEUE = (State.CONFIGURING, State.SUBMITTED)
_ORDERLY_ENDS = (Reason.NOT_NEEDED, Reason.FINISHED_BY_REQUEST)


def subtask_state(job: JobRecord, status: SubtaskStatus) -> State:
    """Returns the state of a sub-task or a Basic task. One that was canceled while it ran is Failed."""
    if status.state is State.QUEUED and job.state in _BEFORE_THE_QUEUE:
        return job.state
    was_running = status.attempts and not status.ended_in_queue
    if status.state is State.CANCELED and was_running and status.reason not in _ORDERLY_ENDS:
        return State.FAILED
    return status.state


def task_state(job: JobRecord, kind: TaskKind, statuses: Iterable[SubtaskStatus]) -> State:
    """Returns the state of a whole task, given the statuses that its sub-tasks have."""
    if kind is TaskKind.BASIC:
        return subtask_state(job, next(iter(statuses)))
    if job.state in _BEFORE_THE_QUEUE:
        return job.state
    states = {status.state for status in statuses}
    is_under_way = job.state is State.RUNNING and State.QUEUED in states and len(states) > 1
    if State.RUNNING in states or is_under_way:
        return State.RUNNING
    found = (state for state in (State.QUEUED, State.FAILED, State.CANCELED, State.FINISHED) if state in states)
    return next(found, job.state if job.state in ENDED else State.QUEUED)


def node_state(node: NodeRecord, is_set_offline: bool) -> str:
    """Returns a node's state. One that cannot be reached keeps its state, and only its health shows that."""
    if node.state is not NodeState.UNREACHABLE:
        return node.state.value
    if not node.size.cores:
        return "Provisioning" if node.provisioned else "NotDeployed"
    return "Offline" if is_set_offline else "Online"


def node_health(node: NodeRecord) -> str:
    if node.state is not NodeState.UNREACHABLE:
        return "Warning" if node.health_error else "OK"
    if not node.size.cores:
        return "Transitional" if node.provisioned else "Unapproved"
    return "Error"
