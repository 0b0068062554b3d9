"""The changes that a sub-task's status can go through, other than by starting and ending."""

from collections.abc import Callable

from msgspec.structs import replace

from orchestrator.model.records.jobs import StopRequest
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.states import ENDED, Outdating, Reason, State

StatusChange = Callable[[SubtaskStatus], SubtaskStatus]


def afresh(status: SubtaskStatus) -> SubtaskStatus:
    """Returns the status of a sub-task that is queued again with all its retries."""
    return SubtaskStatus(attempts=status.attempts, removed=status.removed)


def requeue_if(wanted: Callable[[SubtaskStatus], bool]) -> StatusChange:
    return lambda status: afresh(status) if status.state in ENDED and not status.removed and wanted(status) else status


def requeue_because(reason: Reason) -> StatusChange:
    return requeue_if(lambda status: status.reason is reason)


# Work in doubt must be asked for by name, so neither an edit nor another `run` queues it.
requeue_failed = requeue_if(lambda status: status.state is State.FAILED and status.reason is not Reason.IN_DOUBT)
requeue_finished = requeue_if(lambda status: status.state is State.FINISHED)
requeue_ended = requeue_if(lambda status: True)
# For outdated work and what is downstream of it. What lacked one of its outputs can then run too.
requeue_for_outdated = requeue_if(
    lambda status: status.state is State.FINISHED or status.reason is Reason.DEPENDENCY_OUTPUT_GONE
)


def requeue_unsuccessful(status: SubtaskStatus) -> SubtaskStatus:
    """Queues a sub-task that failed or was canceled, unless it is in doubt.

    If it was to run only in order to remake its temporary outputs, that remains its purpose.
    """
    if status.state in (State.FAILED, State.CANCELED) and not status.removed and status.reason is not Reason.IN_DOUBT:
        return replace(afresh(status), remakes=status.remakes)
    return status


def is_waiting(status: SubtaskStatus) -> bool:
    """Says whether a sub-task is queued, and has not been granted to any node."""
    return status.state is State.QUEUED and status.reason is not Reason.STARTING and not status.removed


def afresh_if_waiting(status: SubtaskStatus) -> SubtaskStatus:
    return afresh(status) if is_waiting(status) else status


def grant(status: SubtaskStatus) -> SubtaskStatus:
    return replace(status, reason=Reason.STARTING)


def stopped_by(status: SubtaskStatus, stop_request: StopRequest, command_hash: str) -> SubtaskStatus:
    """Returns the status in which a stop request leaves a sub-task. A request to stop as Queued queues it afresh."""
    if stop_request.state is State.QUEUED:
        return afresh(status)
    return replace(
        status,
        state=stop_request.state,
        reason=stop_request.reason,
        command_hash=command_hash if stop_request.state is State.FINISHED else "",
    )


def stopped_in_queue(status: SubtaskStatus, stop_request: StopRequest, command_hash: str) -> SubtaskStatus:
    stopped = stopped_by(status, stop_request, command_hash)
    return replace(stopped, ended_in_queue=True) if stopped.attempts and stopped.state in ENDED else stopped


def end_waiting(stop_request: StopRequest, command_hash: str = "") -> StatusChange:
    return lambda status: stopped_in_queue(status, stop_request, command_hash) if is_waiting(status) else status


fail_for_dependency = end_waiting(StopRequest(State.FAILED, Reason.DEPENDENCY_FAILED))
fail_as_in_doubt = end_waiting(StopRequest(State.FAILED, Reason.IN_DOUBT))
fail_for_gone_output = end_waiting(StopRequest(State.FAILED, Reason.DEPENDENCY_OUTPUT_GONE))


def outdate(cause: Outdating) -> StatusChange:
    """Returns the change that marks a finished sub-task as outdated, unless it already is."""

    def change(status: SubtaskStatus) -> SubtaskStatus:
        if status.state is State.FINISHED:
            return status if status.stale else replace(status, stale=True, stale_for=cause)
        return replace(status, remakes="") if status.remakes else status  # what it makes will now be new

    return change


def remake(status: SubtaskStatus) -> SubtaskStatus:
    """Queues a sub-task whose result stands, so that it puts its temporary outputs back."""
    return replace(afresh(status), remakes=status.command_hash)


def forget_findings(status: SubtaskStatus) -> SubtaskStatus:
    """Forgets what a check of the sub-task's inputs and outputs found."""
    return replace(status, files=None) if status.files else status


def forget_removed(status: SubtaskStatus) -> SubtaskStatus:
    """Forgets the result of a removed sub-task, so that it runs like the rest if it comes back."""
    return afresh(status) if status.removed and status.state in ENDED else status


def remove(status: SubtaskStatus) -> SubtaskStatus:
    is_held_back = status.reason in (Reason.RETRY_DELAY, Reason.WAITING_FOR_DEPENDENCY, Reason.WAITING_FOR_READERS)
    return replace(afresh(status) if is_held_back else status, removed=True)


def restore(status: SubtaskStatus) -> SubtaskStatus:
    """Brings back a removed sub-task. It keeps a success, and otherwise runs like a new one."""
    return requeue_unsuccessful(replace(status, removed=False)) if status.removed else status
