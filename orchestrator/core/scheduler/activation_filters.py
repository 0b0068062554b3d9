"""Activation filters: asking them when resources are ready for a job, and what their answers mean."""

import math
from collections.abc import Container
from enum import Enum, IntEnum, auto

from orchestrator.core.execution.stopping import stop_job
from orchestrator.core.placement.units import held_units, is_running
from orchestrator.core.scheduler import queue_order
from orchestrator.core.scheduler.queue import position_of
from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.pending_filters import Activation
from orchestrator.core.state.queue_entries import QueueKey
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.protocol.filter_calls import FilterResult, describe_answer
from orchestrator.model.records.jobs import FilterHold, StopRequest
from orchestrator.model.states import Reason, State

ASK_AGAIN_AFTER = 3.0
# Until its first answer a filter may yet block the queue, so the jobs behind wait, but not for one that hangs.
FIRST_ANSWER_TIMEOUT = 5.0
_UNUSED_YES_PAUSE = 1.0


class _Verdict(IntEnum):
    """An activation filter's exit code, with the meaning that it has in HPC Pack."""

    START = 0
    BLOCK = 1
    RESERVE = 2
    HOLD = 3
    FAIL = 4


_MEANINGS = {
    _Verdict.BLOCK: "stopped the queue at this job",
    _Verdict.RESERVE: "has not let it start",
    _Verdict.HOLD: "held it",
    _Verdict.FAIL: "refused it",
}


class QueueAction(Enum):
    """What the scheduling pass does about a job that its filters have not let start or grow."""

    AWAIT = auto()  # the pass ends here
    BLOCK = auto()  # it keeps what is on offer, and nothing of equal or lower priority starts
    RESERVE = auto()  # it keeps what is on offer, and the pass goes on
    YIELD = auto()  # later jobs may have what is on offer


def approved_units(world: World, job: Job) -> float | None:
    """Returns how large an allocation the filters have just allowed, or None if they have not."""
    if not world.activation_filters(job):
        return math.inf
    state = world.scheduler.activations.get(job.id)
    return (
        state.units if state and state.verdict == _Verdict.START and state.document == job.versions.effective else None
    )


def keep_approval(world: World, job: Job) -> None:
    """Keeps a filter's approval valid while other jobs leave the cores that it was given for."""
    if state := world.scheduler.activations.get(job.id):
        state.wanted_in = world.scheduler.passes


def ask(world: World, job: Job, units: int, is_backfill: bool) -> QueueAction:
    state = world.scheduler.activations.setdefault(
        job.id, Activation(job.versions.effective, world.now.monotonic + FIRST_ANSWER_TIMEOUT)
    )
    state.wanted_in = world.scheduler.passes
    if state.call is None and (state.verdict in (None, _Verdict.START) or state.ask_at <= world.now.monotonic):
        offer = units - held_units(world, job)
        state.arguments = [
            str(world.scheduler.passes),
            str(position_of(world, job)),
            str(is_backfill).lower(),
            str(offer),
        ]
        state.document = job.versions.effective
        state.units = units
        state.to_ask = list(world.activation_filters(job))
        state.verdict = None if state.verdict == _Verdict.START else state.verdict
        _call_next(world, job, state)
    return _queue_action(world, job, state)


def first_blocker(world: World) -> QueueKey | None:
    """Returns the place in the queue of the job whose filter has stopped it."""
    jobs = ((world.jobs.get(job_id), state) for job_id, state in world.scheduler.activations.items())
    blockers = [
        job for job, state in jobs if job and job.queue_key and _queue_action(world, job, state) is QueueAction.BLOCK
    ]
    return min(filter(None, (job.queue_key for job in blockers)), default=None)


def is_blocked(job: Job, blocker: QueueKey | None) -> bool:
    """Says whether a filter that has stopped the queue at another job holds this one back too."""
    if blocker is None or job.id == blocker.job_id:
        return False
    return queue_order.priority_rank(job) >= blocker.rank


def answered(world: World, job_id: int, result: FilterResult) -> None:
    job = world.jobs[job_id]
    state = world.scheduler.activations[job_id]
    program = state.to_ask.pop(0)
    state.call = None
    job.request_review()
    if state.document != job.versions.effective or job.record.stop_request:
        del world.scheduler.activations[job_id]
        return
    verdict = next((known for known in _Verdict if known == result.exit_code), _Verdict.RESERVE)
    if verdict == _Verdict.START:
        job.admission.set_filter_message(result.output or job.record.filter_message)
        if state.to_ask:
            _call_next(world, job, state)
        else:
            state.verdict = _Verdict.START
            state.message = ""
        return
    message = describe_answer(
        "activation", program, result, "denied it more" if is_running(job) else _MEANINGS[verdict]
    )
    if message != state.message and (is_running(job) or verdict in (_Verdict.BLOCK, _Verdict.RESERVE)):
        world.note(job, EventReason.ACTIVATION_DENIED, message)
    state.verdict = verdict
    state.message = message
    state.ask_at = world.now.monotonic + ASK_AGAIN_AFTER
    if not is_running(job) and verdict in (_Verdict.HOLD, _Verdict.FAIL):
        del world.scheduler.activations[job_id]
        if verdict == _Verdict.FAIL:
            stop_job(world, job, StopRequest(State.FAILED, Reason.REFUSED_BY_FILTER, message))
        else:
            job.admission.set_filter_hold(FilterHold(world.now.wall + world.cluster.default_hold, message))


def tidy(world: World, served: Container[Job], was_cut_short: bool) -> bool:
    """Forgets the answers that this pass had no use for. Returns whether that calls for another pass."""
    is_due = False
    for job_id, state in list(world.scheduler.activations.items()):
        job = world.jobs.get(job_id)
        is_asked_for = job and job.has_work and not job.record.stop_request
        if state.call is not None and job and is_asked_for and state.to_ask[0] in world.activation_filters(job):
            continue
        if (
            job
            and state.verdict == _Verdict.START
            and not (job in served or was_cut_short or state.wanted_in == world.scheduler.passes)
        ):
            # What was on offer has gone. Asking again at once could go on for ever.
            state.verdict = _Verdict.RESERVE
            state.ask_at = world.now.monotonic + _UNUSED_YES_PAUSE
            is_due = True
            job.request_review()
        is_standing = (
            was_cut_short
            or state.wanted_in == world.scheduler.passes
            or (state.verdict and state.ask_at > world.now.monotonic)
        )
        if state.call is not None or not (job and is_asked_for and is_standing and world.activation_filters(job)):
            world.filter_calls.cancel(state.call)
            del world.scheduler.activations[job_id]
            is_due = True
            if job:
                job.request_review()
    if (blocker := first_blocker(world)) != world.scheduler.blocker:
        world.scheduler.blocker = blocker
        world.request_review_of_all()
    return is_due


def why_waiting(world: World, job: Job) -> Why | None:
    if (state := world.scheduler.activations.get(job.id)) and state.verdict != _Verdict.START:
        return Why(Reason.WAITING_FOR_FILTER, state.message or "waits for its activation filter to answer")
    if world.scheduler.blocker and is_blocked(job, world.scheduler.blocker):
        return Why(
            Reason.BLOCKED_BY_FILTER,
            f"waits behind job {world.scheduler.blocker.job_id}, where a filter has stopped the queue",
        )
    return None


def due_time(world: World, job: Job) -> float | None:
    state = world.scheduler.activations.get(job.id)
    if state is None or state.verdict == _Verdict.START:
        return None
    due = state.awaited_until if state.verdict is None else state.ask_at
    return due if due > world.now.monotonic else None


def _call_next(world: World, job: Job, state: Activation) -> None:
    state.call = world.filter_calls.start(job.id, state.to_ask[0], state.document, job.record, state.arguments)


def _queue_action(world: World, job: Job, state: Activation) -> QueueAction:
    is_awaited = state.verdict is None and world.now.monotonic < state.awaited_until
    if is_running(job):
        return QueueAction.RESERVE if is_awaited else QueueAction.YIELD
    if is_awaited:
        return QueueAction.AWAIT
    return QueueAction.BLOCK if state.verdict == _Verdict.BLOCK else QueueAction.RESERVE
