"""A node that has been silent for too long, and its return.

Its jobs give it up and go on. What they held there is kept with the node, so that on its return an attempt that nothing
has overtaken is adopted, and everything else is stopped and released before the node takes new work.
"""

from msgspec.structs import replace

from orchestrator.core.execution import licenses, node_allocations, node_tasks, results, stopping
from orchestrator.core.execution.dispatch import definition_of
from orchestrator.core.placement.units import units_in
from orchestrator.core.state import history
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.messages import Ended, Ending, Hello
from orchestrator.model.records import metering
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.records.nodes import LostAllocation, LostAttempt
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.resources import NOTHING
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason, State
from orchestrator.model.values import format_duration, pluralize


def lose(world: World, node: Node, how: str = "") -> None:
    """Gives up the work on a node. `how` says what became of it, if more is known than that it went silent."""
    event = how or f"was silent for {format_duration(world.cluster.node_timeout)}"
    may_be_switched_off = not node.is_in_use and (node.kept_out or node.record.availability)
    is_news = node.record.lost_at is None and not may_be_switched_off
    world.node_table.note_disconnected(node)
    world.node_table.set_lost_at(node, world.now.wall)
    if node.record.enforced.cpus:  # another node on its machine may have them now
        world.node_table.invalidate_inventory()
    if is_news:
        held = pluralize(len(node.allocations), "job")
        world.note_about("Node", node.name, EventReason.NODE_LOST, f"{event}, with {held} on it")
    for allocation in list(node.allocations.values()):
        with Blame("Job", allocation.record.job_id):
            _lose_allocation(world, node, allocation, how or "went silent")
            world.note(world.jobs[allocation.record.job_id], EventReason.NODE_LOST, f"node {node.name} {event}")


def _lose_allocation(world: World, node: Node, allocation: NodeAllocation, how: str) -> None:
    job = world.jobs[allocation.record.job_id]
    # It may not have been granted yet, if the node was already away when the job's manifest gained one.
    owes_release = not allocation.record.released and TaskKind.RELEASE in job.node_tasks
    lost = LostAllocation(replace(allocation.record), world.now.wall, owes_release=owes_release)
    adoptable = []
    failed = []
    for attempt in [*job.active_attempts.values(), *allocation.node_task_attempts.values()]:
        task = job.tasks[attempt.task_id]
        if attempt.allocation_id != allocation.record.id:
            if attempt.uses(allocation.record.id):
                world.attempt_table.drop_part(attempt, allocation.record.id)
                stopping.evict(world, attempt, Reason.NODE_LOST)
        elif task.record.kind is TaskKind.RELEASE:
            # One that is being stopped may have run all the same, and is kept unless another is owed in its place.
            if not attempt.stop_request or not (owes_release or lost.release):
                lost = replace(lost, release=replace(attempt))
            results.returned(world, messages.Returned(attempt.id))
        else:
            if task.is_work and not (attempt.stop_request or attempt.eviction or attempt.other_parts):
                adoptable.append(LostAttempt(replace(attempt), task.subtasks[attempt.subtask]))
            end_as_lost(world, attempt, f"node {attempt.node} {how}")
            if task.subtasks[attempt.subtask].state is State.FAILED:
                failed.append(attempt.id)
    world.node_table.add_lost_allocation(node, replace(lost, attempts=adoptable, failed=failed))
    node_allocations.close(world, allocation)


def end_as_lost(world: World, attempt: Attempt, why: str) -> None:
    if attempt.state is State.QUEUED and not attempt.eviction:  # it is not known to have started, so it costs no retry
        world.attempt_table.evict(attempt, Reason.NODE_LOST)
    began = attempt.started_at or world.now.wall
    now = world.now.wall
    results.ended(world, Ended(attempt.id, Ending.LOST, began, now, None, Reason.NODE_LOST, f"was lost: {why}"))


def adopt(world: World, node: Node, hello: Hello) -> None:
    """Puts back the allocations that hold something worth having, as if they had never been lost."""
    known = {*hello.held, *(r.id for r in hello.backlog.reports if isinstance(r, messages.Returned))}
    known |= {r.id for r in hello.backlog.reports if isinstance(r, Ended) and r.ending is not Ending.LOST}
    is_same_spool = hello.spool == node.record.spool
    for lost in node.record.lost:
        job = world.job_by_id(lost.allocation.job_id) if lost.attempts else None
        wanted = [
            LostAttempt(attempt, status)
            for attempt, status in lost.attempts
            if job and (attempt.id in known or (is_same_spool and attempt.id > hello.last_grant))
            if _is_still_wanted(job, attempt)
        ]
        world.node_table.update_lost_allocation(node, replace(lost, attempts=[]))
        if job and wanted and _may_return(world, job, node, lost):
            world.node_table.remove_lost_allocation(node, lost.allocation.id)
            with Blame("Job", job.id):
                _put_back(world, job, lost, wanted, hello.held)
    world.node_table.set_lost_at(node, None)


def release_lost_allocations(world: World, node: Node, hello: Hello) -> None:
    """Ends the other allocations. The runner stops what is in them, runs their releases, and answers `Left`."""
    for lost in node.record.lost:
        job = world.job_by_id(lost.allocation.job_id)
        is_held = lost.release is not None and lost.release.id in hello.held
        has_begun = lost.release is not None and lost.release.state is State.RUNNING
        if job and job.record.stop_request and job.record.stop_request.force:
            world.node_table.update_lost_allocation(node, replace(lost, owes_release=False))
            if lost.release:
                world.send(node.name, messages.Stop(lost.release.id, 0))
        elif lost.release and lost.release.stop_request:
            world.send(node.name, messages.Stop(lost.release.id, world.cluster.grace_period))
        elif job and lost.owes_release and not is_held and not has_begun:
            with Blame("Job", job.id):
                _grant_release(world, job, node, lost)
        world.send(node.name, messages.Leave(lost.allocation.id, world.cluster.grace_period))


def grace_period(world: World, node: Node) -> float:
    """Returns the grace period for what a returning runner holds and no job wants.

    It is 0 only if every job that was lost there has been force-canceled.
    """
    stop_requests = [
        job.record.stop_request if (job := world.job_by_id(lost.allocation.job_id)) else None
        for lost in node.record.lost
    ]
    return (
        0
        if stop_requests and all(stop_request and stop_request.force for stop_request in stop_requests)
        else world.cluster.grace_period
    )


def take_report(world: World, node: Node, report: messages.Report) -> None:
    """Applies a report about an attempt or an allocation that its job has given up."""
    if node.strays and isinstance(report, Ended | messages.Returned):
        node.strays.discard(report.id)
        world.node_table.invalidate_states()
    for lost in node.record.lost:
        release = lost.release
        if isinstance(report, messages.Left) and report.allocation_id == lost.allocation.id:
            world.node_table.remove_lost_allocation(node, lost.allocation.id)
        elif isinstance(report, messages.Started) and release and report.id == release.id:
            world.node_table.update_lost_allocation(node, replace(lost, release=replace(release, state=State.RUNNING)))
        elif isinstance(report, Ended) and release and report.id == release.id:
            with Blame("Job", release.job_id):
                _record_release(world, release, report)
            world.node_table.update_lost_allocation(node, replace(lost, release=None, owes_release=False))


def _is_still_wanted(job: Job, attempt: Attempt) -> bool:
    task = job.tasks[attempt.task_id]
    status = task.subtasks[attempt.subtask]
    is_overtaken = status.attempts != attempt.number or attempt.subtask in task.active_attempts
    is_open = status.state is State.QUEUED or (status.state is State.FAILED and status.reason is Reason.NODE_LOST)
    return is_open and not (is_overtaken or status.removed) and attempt.revision == task.record.revision


def _may_return(world: World, job: Job, node: Node, lost: LostAllocation) -> bool:
    placement = job.spec.placement
    record = job.record
    if (
        record.stop_request
        or record.purged
        or record.manifest_removed
        or world.newest_record(record.name) is not record
    ):
        return False
    if job.allocations and (placement.single_node or placement.group_op == "Uniform"):
        return False
    return licenses.has_room_for(world, job, units_in(placement.unit, node, lost.allocation.size))


def _put_back(world: World, job: Job, lost: LostAllocation, wanted: list[LostAttempt], held: list[int]) -> None:
    record = job.record
    if not job.holds_cores and lost.allocation.size != NOTHING:
        has_run_all_along = any(entry.attempt.id in held for entry in wanted)
        job.run_time.resume(world.now, lost.since if has_run_all_along else None)
    if job.has_ended:  # as a revival would start its runTime over
        world.tell_dependents(job)
        metering.enter_end(world.outbox.usage, record, record.ended_at or lost.since, sign=-1)
        job.status.move_to(State.QUEUED, world.now.wall)
    for attempt, _ in wanted:  # reports count it again when it really ends
        outcome = State.FAILED if attempt.id in lost.failed else None
        metering.enter_attempt(world.outbox.usage, record, attempt, lost.since, outcome, sign=-1)
    world.allocation_table.add(lost.allocation)
    if lost.release:
        reason = Reason.RUNNING if lost.release.state is State.RUNNING else Reason.WAITING_FOR_RELEASE
        wanted = [*wanted, LostAttempt(lost.release, SubtaskStatus(lost.release.state, reason))]
    for attempt, status in wanted:
        world.attempt_table.reopen(attempt)
        job.set_subtask_status(job.tasks[attempt.task_id], attempt.subtask, status)
    licenses.recount(world, job)
    world.note(
        job, EventReason.ADOPTED, f"node {lost.allocation.node} came back before its work had been given to another"
    )


def _grant_release(world: World, job: Job, node: Node, lost: LostAllocation) -> None:
    """Grants a NodeRelease that a returning runner owes but has forgotten, as after a reboot."""
    task = job.node_tasks.get(TaskKind.RELEASE)
    if task is None or task.spec is None:
        return
    if lost.release and lost.release.task_id == task.record.id:
        subtask = lost.release.subtask
    else:
        subtask = job.add_node_subtask(task, SubtaskStatus(State.CANCELED, Reason.NOT_NEEDED, removed=True))
    allocation_id = lost.allocation.id
    size = node_tasks.size_of_release(lost.allocation)
    release = Attempt(
        world.header_state.take_grant_id(),
        job.id,
        task.record.id,
        subtask,
        1,
        task.record.revision,
        task.spec.command_hash,
        node.name,
        allocation_id,
        size,
        is_remote=not node.record.hosted,
    )
    history.stamp(world, job, release)
    world.node_table.update_lost_allocation(node, replace(lost, release=release))
    world.send(node.name, messages.SetAllocation(allocation_id, lost.allocation.size, None))
    world.send(node.name, definition_of(world, job, allocation_id, task))
    world.send(node.name, messages.Grant(release.id, allocation_id, task.record.id, subtask, subtask, subtask, 1, size))


def _record_release(world: World, attempt: Attempt, report: Ended) -> None:
    job = world.job_by_id(attempt.job_id)
    if job and not job.record.purged:
        task = job.tasks[attempt.task_id]
        world.attempt_table.end(attempt, report)
        node_tasks.conclude(world, job, task, attempt, report)
        job.set_subtask_status(task, attempt.subtask, SubtaskStatus(attempt.state, attempt.reason, attempts=1))
