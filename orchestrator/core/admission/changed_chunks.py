"""What an edit does to the chunks that keep their first frame, and so their index, but get other frames."""

from msgspec.structs import replace

from orchestrator.core.execution import stopping
from orchestrator.core.execution.requeueing import RUN_AGAIN
from orchestrator.core.execution.results import outdate
from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.records.chunk_edits import changed_chunks
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.states import Outdating, State


def apply_changed_chunks(world: World, job: Job, task: Task, before: Numbering, may_revive: bool) -> int:
    """Acts on a task's new numbering, and returns how many sub-tasks that has queued again.

    A new frame is new work, so its chunk runs whatever `onChange` says. A chunk that has only lost frames is outdated.
    """
    if task.numbering.chunk_history == before.chunk_history:
        return 0
    changed, with_new_frames = changed_chunks(before, task.numbering, task.subtasks.where(task.numbers, _has_begun))
    outdate(world, job, task, changed, Outdating.EDITED)
    queued = job.change(task, subtask_transitions.requeue_ended, with_new_frames)
    if may_revive:
        queued += job.change(task, subtask_transitions.requeue_failed, changed)
    for attempt in task.active_attempts_in(changed):
        if attempt.stop_request is None or attempt.stop_request.state is State.QUEUED:
            stopping.stop_attempt(world, attempt, RUN_AGAIN)
            queued += 1
    # One that is being canceled or finished may still succeed first, and would then pass for having the new frames.
    for attempt in task.active_attempts_in(with_new_frames):
        if attempt.stop_request and attempt.stop_request.state is not State.QUEUED:
            if job.record.stop_request:
                stopping.stop_attempt(world, attempt, replace(attempt.stop_request, discard=True))
            else:
                stopping.stop_attempt(world, attempt, RUN_AGAIN)
                queued += 1
    return queued


def _has_begun(status: SubtaskStatus) -> bool:
    return not status.removed and (status.attempts > 0 or not subtask_transitions.is_waiting(status))
