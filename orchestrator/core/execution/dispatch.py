"""Fills a job's allocation by granting sub-tasks to runners.

A grant permits one attempt at one sub-task. It is saved before it is sent, and its id is higher than every earlier one,
so a runner can refuse a repeat. Short sub-tasks are granted ahead of the free cores, so that no core waits for a
commit.

Because of that, a granted sub-task may or may not have started. An edit, hold or cancel therefore recalls grants
(`stopping.recall_grants`), and only the runner's answer says which of them never started. Work whose limits a grant
made ahead could break, such as `maxParallel`, is never granted ahead.
"""

from msgspec.structs import replace

from orchestrator.core.execution.node_allocations import announce, join_ahead, release_time
from orchestrator.core.execution.user_limits import caps_to_keep
from orchestrator.core.placement.eligibility import open_options
from orchestrator.core.placement.packing import NO_CAPS, Layout
from orchestrator.core.placement.units import ResourcesByNode, held_units, least_units
from orchestrator.core.state import history, timetables
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.work_records import TaskVersion
from orchestrator.model.records.jobs import Attempt, AttemptPart, Origin
from orchestrator.model.spec.hpc_names import given_name
from orchestrator.model.spec.resources import ResourceRequest, Resources, Unit
from orchestrator.model.spec.specs import TaskKind

# Short sub-tasks are granted ahead, so that no core waits for a round trip and a commit.
SHORT_SECONDS = 0.3
AHEAD_SECONDS = 0.5
MAX_AHEAD_PER_SLOT = 512


def usable_allocations(world: World, job: Job) -> dict[Node, NodeAllocation]:
    """Returns the allocations in which the job may still start something, in its order of preference."""
    if not job.allocations or not job.may_start_work:
        return {}
    nodes = [
        node for _, nodes in open_options(world, job, map(world.nodes.__getitem__, job.allocations)) for node in nodes
    ]
    # A node holds more than its size when that has just been lowered.
    return {node: job.allocations[node.name] for node in nodes if node.held.fits_in(node.size)}


def allowed_size(job: Job, allocation: NodeAllocation) -> Resources:
    ceiling = job.ceiling.get(allocation.record.node)
    return allocation.record.size if ceiling is None else allocation.record.size.at_most(ceiling)


def dispatch(world: World, job: Job) -> bool:
    """Grants the sub-tasks that fit. Returns whether any came from a lookahead, which a review must now refill."""
    if (
        not job.ready
        or not job.allocations
        or job.is_paused
        or not world.scheduler.has_scheduled
        or held_units(world, job) < least_units(job)
        or not history.knows_checkout(world, job)
    ):
        return False
    allocations = {
        node: allocation for node, allocation in usable_allocations(world, job).items() if allocation.record.prepared
    }
    limits = {
        node: allowed_size(job, allocation)
        for node, allocation in allocations.items()
        if allocation.granted.fits_in(allocation.record.size)
    }
    has_used_lookahead = False
    caps = caps_to_keep(world, job)
    for task, avoid, parts, number, candidate in Layout(world, job, limits, caps or NO_CAPS).pack():
        if candidate is None:
            _grant(world, job, task, avoid, parts, number)
        else:
            job.mark_granted(task, candidate.number, candidate.number)
            grant(world, job, task, candidate.number, parts, candidate.needs)
            has_used_lookahead = True
    if caps is None:
        for node, allocation in allocations.items():
            _grant_subtasks_ahead(world, job, node, allocation)
    if has_used_lookahead:
        job.request_review()
    return has_used_lookahead


def _grant_subtasks_ahead(world: World, job: Job, node: Node, allocation: NodeAllocation) -> None:
    """Grants ready sub-tasks beyond an allocation's size, task by task, as long as all ask for the same."""
    while len(job.ready) == 1:
        needs, tasks = next(iter(job.ready.items()))
        task = next(iter(tasks.values()))
        number = min(_room_ahead(job, allocation, task), task.subtasks.ready.get("", 0))
        if not number or not needs.os.includes(node.record.os):
            return
        _grant(world, job, task, "", {node: Resources(needs.amount, memory=needs.memory)}, number)


def number_ahead(typical_duration: float | None, most: int) -> int:
    """Returns how many attempts of a typical duration are to wait behind each one that runs."""
    if typical_duration is None or typical_duration > SHORT_SECONDS:
        return 0
    return min(int(AHEAD_SECONDS / max(typical_duration, 1e-6)), most)


def may_be_granted_ahead(job: Job, task: Task) -> bool:
    """Says whether a task's sub-tasks may be granted before there is room for them."""
    spec = task.spec
    assert spec
    # Each of these promises that something will not start, which a grant already made could break.
    has_limits = spec.max_parallel or spec.fail_job_after or job.spec.fail_on_task_failure or not spec.rerunnable
    is_plain = (
        spec.needs == ResourceRequest(amount=spec.max_amount, memory=spec.needs.memory, os=spec.needs.os)
        and job.spec.placement.max is None
    )
    return is_plain and not (has_limits or task.lookahead or job.record.trial or job.ceiling)


def grant_job_ahead(world: World, job: Job, node: Node, size: Resources) -> None:
    """Grants a job's only sub-task in an empty allocation, where it waits for another job's cores."""
    (task,) = job.tasks.values()
    announce(world, job, join_ahead(world, job, node))
    _grant(world, job, task, "", {node: size}, 1)


def _room_ahead(job: Job, allocation: NodeAllocation, task: Task) -> int:
    spec = task.spec
    assert spec
    per_slot = number_ahead(task.typical_duration, MAX_AHEAD_PER_SLOT)
    if not per_slot or not may_be_granted_ahead(job, task):
        return 0
    if job.spanning_attempts or allocation.record.node in job.record.failures_in_a_row:
        return 0
    slots = allocation.record.size.cores // spec.max_amount
    if spec.needs.memory:
        slots = min(slots, allocation.record.size.memory // spec.needs.memory)
    granted = -(-allocation.granted.cores // spec.max_amount)
    return max(slots * (1 + per_slot) - granted, 0)


def _grant(world: World, job: Job, task: Task, avoid: str, parts: ResourcesByNode, number: int) -> None:
    while number:
        first, last = task.next_ready(avoid)
        last = min(last, first + number - 1)
        job.mark_granted(task, first, last)
        for subtask in range(first, last + 1):
            grant(world, job, task, subtask, parts)
        number -= last - first + 1


def grant(
    world: World, job: Job, task: Task, subtask: int, parts: ResourcesByNode, own_needs: ResourceRequest | None = None
) -> None:
    """Grants one sub-task. `own_needs` is what it asks for, if its task's request is an expression."""
    assert task.spec
    (node, size), *others = parts.items()
    allocation = job.allocations[node.name]
    define(world, job, allocation, task)
    attempt = Attempt(
        id=world.header_state.take_grant_id(),
        job_id=job.id,
        task_id=task.record.id,
        subtask=subtask,
        number=task.subtasks[subtask].attempts + 1,
        revision=task.record.revision,
        command_hash=task.spec.command_hash,
        node=node.name,
        allocation_id=allocation.record.id,
        size=size,
        other_parts=[AttemptPart(job.allocations[other.name].record.id, other.name, part) for other, part in others],
        stated_memory=_stated_memory(own_needs or task.spec.needs),
        is_metered=task.is_work or (task.record.kind is TaskKind.SERVICE and not job.work_tasks),
        is_remote=not node.record.hosted,
        windows_encoding=task.spec.program.output_encoding(node.record.os),
    )
    item = task.numbering.item(subtask)
    history.stamp(world, job, attempt, item)
    world.attempt_table.add(attempt)
    index = task.numbering.index(subtask)
    order = messages.Grant(attempt.id, allocation.record.id, task.record.id, subtask, index, item, attempt.number, size)
    if allocation.is_empty and task.is_work:
        order = replace(order, is_ahead=True)
    if attempt.stated_memory is not None:
        order = replace(order, stated_memory=attempt.stated_memory)
    if own_needs and own_needs.run_time is not None:
        order = replace(order, run_time=own_needs.run_time)
    if task.spec.item_types:
        order = replace(order, item_mask=task.spec.item_types.mask_of(item))
    if task.spec.program.lists:
        order = replace(order, lists=job.lists_of(task).of_followed_parents(subtask))
    if others:
        closes_at = min((other.closes_at for other, _ in others if other.closes_at), default=None)
        hosts = [
            (n.name, n.record.joined.host if n.record.joined else world.machine.name, part.cores) for n, part in others
        ]
        order = replace(order, elsewhere=hosts, closes_elsewhere=closes_at)
    for other, _ in others:
        announce(world, job, job.allocations[other.name])
    world.send(node.name, order)


def _stated_memory(needs: ResourceRequest) -> int | None:
    """Returns a sub-task's own `memory` if it takes whole nodes. Any other sub-task's is the memory of its size."""
    return needs.memory if needs.exclusive or needs.unit is Unit.NODE else None


def define(world: World, job: Job, allocation: NodeAllocation, task: Task) -> None:
    if allocation.defined.get(task.record.id) != task.record.revision:
        allocation.defined[task.record.id] = task.record.revision
        world.send(allocation.record.node, definition_of(world, job, allocation.record.id, task))


def definition_of(world: World, job: Job, allocation_id: int, task: Task) -> messages.Define:
    assert task.spec
    program = task.spec.program
    return messages.Define(
        allocation_id=allocation_id,
        task_id=task.record.id,
        task=task.record.name,
        job=job.record.name,
        job_id=job.id,
        run=job.spec.run,
        folder=job.record.source.folder,
        program=replace(program, run_time=release_time(world, job)) if program.kind is TaskKind.RELEASE else program,
        cluster_env=world.cluster.env,
        grace_period=world.cluster.grace_period,
        account=world.machine.account_for(job.record.source.owner),
        given_name=given_name(job.versions.effective["metadata"]),
        template=job.record.template,
        job_run_time=job.spec.run_time,
        controller_host=world.machine.name,
        scheduled_time=timetables.text_of(world, job, job.record.scheduled_time),
        max_log_size=world.cluster.max_log_size,
        lists=job.lists_of(task).of_whole_parents() if program.lists else {},
        version=_version_of(job, task),
    )


def _version_of(job: Job, task: Task) -> TaskVersion:
    assert task.spec
    record = job.record
    return TaskVersion(
        job=record.name,
        job_id=job.id,
        owner=record.source.owner,
        submitted_at=record.submitted_at,
        task=task.record.name,
        command_hash=task.spec.command_hash,
        run=record.run,
        task_run=task.record.run,
        scheduled_time=record.scheduled_time,
        is_submitted=record.source.origin is Origin.SUBMIT,
        is_rerunnable=task.spec.rerunnable,
        stands_for=record.stands_for,
        is_work=task.is_work,
    )
