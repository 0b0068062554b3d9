"""What becomes of the allocations that hold no cores: those of jobs that are granted ahead, or that have handed on.

`scheduler/granting_ahead.py` says how such a job gets its cores. The runner may have run it to its end before the
controller hears of it, so its start is recorded after the fact.
"""

from orchestrator.core.execution import node_allocations
from orchestrator.core.execution.stopping import recall_grants
from orchestrator.core.state.job import Job
from orchestrator.core.state.timers import Now
from orchestrator.core.state.world import World
from orchestrator.model.protocol.messages import Ended, Started
from orchestrator.model.records import metering
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.spec.resources import NOTHING
from orchestrator.model.states import Reason, State


def review(world: World, job: Job) -> None:
    """Leaves the empty allocations that have no grant, and recalls the grants of the others."""
    for allocation in job.empty_allocations.values():
        if allocation.granted != NOTHING:
            recall_grants(world, job.active_attempts.values())
        elif not allocation.record.leaving:
            world.allocation_table.give_up(allocation)
    node_allocations.leave_unused_allocations(world, job)


def note_started(world: World, job: Job, attempt: Attempt, report: Started) -> None:
    """Gives an empty allocation the cores that its runner has handed to it."""
    _record_start(world, job, attempt, report.at, max(world.now.wall - report.at, 0.0))
    node_allocations.resize(world, job, world.allocations[attempt.allocation_id], attempt.size)


def note_ended(world: World, job: Job, attempt: Attempt, report: Ended) -> None:
    """Accounts for an attempt that has started and ended in an allocation that was still thought to be empty."""
    _record_start(world, job, attempt, report.started_at, max(report.ended_at - report.started_at, 0.0))
    job.run_time.note_result(world.now.wall)  # its period was made to end now, so none of it is idle time to refund


def _record_start(world: World, job: Job, attempt: Attempt, started_at: float, seconds: float) -> None:
    """Records that a job has had cores for some seconds, from a time that is by its node's clock."""
    record = job.record
    now = world.now
    started_at = min(max(started_at, record.submitted_at), now.wall)
    seconds = min(seconds, now.wall - started_at)
    began = Now(now.wall - seconds, now.monotonic - seconds)
    job.run_time.note_joined_node(began, is_first=True)
    world.use_table.refund(job, -seconds, now, attempt.size)
    if record.started_at is None:
        job.status.note_started(started_at)
        job.start_heard_at = now.wall
        metering.enter_start(world.outbox.usage, record, started_at)
    if record.state is State.QUEUED:
        job.status.set_reason(Reason.RUNNING, f"on {attempt.node}")
        job.status.move_to(State.RUNNING, started_at)
        world.note(job, State.RUNNING, record.message)  # not backdated, as clients poll for changes by time
