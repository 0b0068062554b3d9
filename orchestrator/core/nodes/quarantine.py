"""Looks after quarantined jobs, without running any of the code that could have failed on them.

A quarantined job starts nothing more. What it runs goes on, and its runners' reports are saved unread, to be applied
when the job is released. It leaves each node once its work there has ended, so that other jobs get the cores.
"""

from orchestrator.core.state.node import Node
from orchestrator.core.state.quarantined import QuarantinedJob
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.protocol.messages import Ended, Ending, Hello
from orchestrator.model.records import metering
from orchestrator.model.records.jobs import AllocationRecord, Attempt, StopRequest
from orchestrator.model.spec.resources import NOTHING
from orchestrator.model.states import ENDED, Reason, State


def announce(world: World, job: QuarantinedJob, cause: str) -> None:
    """Records why the job is quarantined, where people will see it."""
    if job.saved.cause != cause:
        job.set_cause(cause)
        world.note(job, EventReason.QUARANTINED, f"{job.saved.message}; {job.saved.remedy}")
    if job.record.state not in ENDED:
        job.status.set_reason(Reason.INTERNAL_ERROR, job.saved.message)


def take_allocation(world: World, job: QuarantinedJob, allocation: AllocationRecord) -> None:
    """Keeps the allocation's resources from other jobs."""
    job.allocations[allocation.id] = allocation
    if node := world.nodes.get(allocation.node):
        job.held[allocation.id] = node.size if allocation.exclusive else allocation.size
        node.quarantined_allocations.add(allocation.id)
        node.hold(job.held[allocation.id])
        world.account_table.count_quarantined(job.record, job.held.values())


def take_attempt(world: World, job: QuarantinedJob, attempt: Attempt) -> None:
    """Keeps an attempt. If its job was granted ahead, the cores that its runner may hand to it are kept too."""
    job.attempts[attempt.id] = attempt
    if job.held.get(attempt.allocation_id) == NOTHING:
        job.held[attempt.allocation_id] = attempt.size
        world.nodes[attempt.node].hold(attempt.size)
        world.account_table.count_quarantined(job.record, job.held.values())


def drop_allocation(world: World, job: QuarantinedJob, allocation: AllocationRecord) -> None:
    del job.allocations[allocation.id]
    if node := world.nodes.get(allocation.node):
        node.quarantined_allocations.discard(allocation.id)
        node.hold(NOTHING - job.held.get(allocation.id, NOTHING))
    job.held.pop(allocation.id, None)
    world.account_table.count_quarantined(job.record, job.held.values())


def take_report(world: World, node: Node, report: messages.Report) -> bool:
    """Saves a report about a quarantined job's attempt or allocation on this node. Returns whether it was one."""
    for job in world.quarantined.values():
        match report:
            case messages.Left() | messages.Evicted():
                subject: AllocationRecord | Attempt | None = job.allocations.get(report.allocation_id)
            case messages.Started() | Ended() | messages.Returned() | messages.Up():
                subject = job.attempts.get(report.id)
            case _:
                return False
        if subject is None or subject.node != node.name:
            continue
        if isinstance(report, messages.Left):
            _close(world, job, job.allocations[report.allocation_id])
        else:
            job.keep_report(report)
        return True
    return False


def reconcile_with(world: World, node: Node, hello: Hello) -> set[int]:
    """Concludes the quarantined attempts that the runner no longer holds, and returns the ids of the others."""
    is_same_spool = hello.spool == node.record.spool
    held = set()
    for job in world.quarantined.values():
        job.told_to_leave -= node.quarantined_allocations
        started = {report.id: report.at for report in job.saved.reports if isinstance(report, messages.Started)}
        for attempt in (attempt for attempt in job.unfinished if attempt.node == node.name):
            job.told_to_stop.pop(attempt.id, None)
            if attempt.id in hello.held:
                held.add(attempt.id)
            elif is_same_spool and attempt.id > hello.last_grant:
                take_report(world, node, messages.Returned(attempt.id))
            else:
                began = attempt.started_at or started.get(attempt.id, world.now.wall)
                message = "was lost: the machine restarted, or its runner's records are gone"
                lost = Ended(attempt.id, Ending.LOST, began, world.now.wall, None, Reason.NODE_LOST, message)
                take_report(world, node, lost)
    return held


def cancel(world: World, job: QuarantinedJob, stop_request: StopRequest) -> None:
    if job.record.state in ENDED:
        raise UserError(f"{job.record.name} has already ended")
    job.request_cancel(stop_request)
    job.status.move_to(State.CANCELING, world.now.wall)
    world.note(job, EventReason.CANCEL, stop_request.message)


def explain(job: QuarantinedJob) -> Explanation:
    record = job.record
    saved = job.saved
    return Explanation(record.id, record.name, record.state, Reason.INTERNAL_ERROR, saved.message, saved.remedy)


def review(world: World) -> None:
    """Stops what is to be stopped, leaves the nodes where nothing runs, and ends canceled jobs."""
    for job in world.quarantined.values():
        unfinished = job.unfinished
        for attempt in unfinished:
            _stop_if_due(world, job, attempt)
        # Only work is metered. The runner ends a NodePrep or Service, and runs the NodeRelease, when the job leaves.
        busy = {part.allocation_id for attempt in unfinished if attempt.is_metered for part in attempt.parts}
        for allocation in job.allocations.values():
            node = world.nodes.get(allocation.node)
            if node and node.connected and allocation.id not in busy and allocation.id not in job.told_to_leave:
                job.begin_leaving(allocation)
                world.send(node.name, messages.Leave(allocation.id, world.cluster.grace_period))
        if job.saved.cancel and job.record.state not in ENDED and not _may_be_running(world, job):
            _end(world, job, job.saved.cancel)


def _stop_if_due(world: World, job: QuarantinedJob, attempt: Attempt) -> None:
    node = world.nodes.get(attempt.node)
    if node is None or not (node.connected or node.name in world.node_table.deferred):
        return
    stop_request = job.saved.cancel or attempt.stop_request
    if node.record.is_forced_offline and attempt.is_metered and attempt.eviction is None:
        world.attempt_table.evict(attempt, Reason.NODE_OFFLINE)
    if stop_request and stop_request.force:
        grace_period = 0.0
    elif (
        attempt.stop_request or attempt.eviction or (stop_request and not stop_request.graceful and attempt.is_metered)
    ):
        grace_period = world.cluster.grace_period
    else:
        return
    if job.told_to_stop.get(attempt.id) != grace_period:
        job.told_to_stop[attempt.id] = grace_period
        world.send(node.name, messages.Stop(attempt.id, grace_period))


def _may_be_running(world: World, job: QuarantinedJob) -> bool:
    """Says whether the job holds anything on a node that is not lost."""
    nodes = (world.nodes.get(allocation.node) for allocation in job.allocations.values())
    return any(node and node.record.lost_at is None for node in nodes)


def _close(world: World, job: QuarantinedJob, allocation: AllocationRecord) -> None:
    """Frees what the job held on a node that it has left."""
    if allocation.id not in job.told_to_leave:  # an answer to an earlier controller, which may have granted more since
        return
    drop_allocation(world, job, allocation)
    job.note_left(allocation)
    if not job.allocations:
        world.licenses.set_held(job, {})
        job.run_time.stop(world.now)
        job.count_running_as_queued()
        if job.record.state is State.RUNNING:
            job.status.move_to(State.QUEUED, world.now.wall)
    world.node_table.invalidate_states()
    world.request_review_of_all()


def _end(world: World, job: QuarantinedJob, stop_request: StopRequest) -> None:
    job.status.move_to(State.CANCELED, world.now.wall)
    job.status.set_reason(stop_request.reason, stop_request.message)
    job.count_unfinished_as_canceled()
    metering.enter_end(world.outbox.usage, job.record, world.now.wall)
    world.note(job, State.CANCELED, stop_request.message)
    world.tell_dependents(job)
