"""Grants the next jobs of the queue to a full node, so that its cores need not wait for the controller between jobs.

A job that is granted ahead has an **empty allocation** with one grant in it, and is still Queued. It gets its cores in
one of two ways. When another such job succeeds, the runner hands that job's cores on. When cores come free in any
other way, the controller gives them. Both serve the oldest grant first, so they may choose the same job. The order
therefore also says how many cores the node has given out, and the runner serves further jobs until it has as many in
use. The pass is offered nothing of a node until all such grants have started or come back.

Jobs are granted ahead only while it is certain that the pass would start just them, in that order and on that node.
So they are alike, they are at the head of the queue, no other node suits them, and no policy has a say. As soon as
that is in doubt, all are recalled, and those that had not started go back to their places in the queue.
"""

from orchestrator.core.execution import dispatch, node_allocations
from orchestrator.core.execution.stopping import recall_grants
from orchestrator.core.placement.eligibility import open_options
from orchestrator.core.scheduler import queue_order
from orchestrator.core.scheduler.queue import update_queue
from orchestrator.core.state import history
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.faults import Blame
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.spec.policy import Order, PreemptionKind
from orchestrator.model.spec.resources import NOTHING, Resources, Unit

_MOST_PER_SLOT = 24
_MOST = 256  # the runner looks at each in every turn


def give_cores_or_recall(world: World) -> list[Job]:
    """Gives free cores to the jobs that were granted ahead, or else recalls them all. Returns those that got cores."""
    waiting = _waiting_allocations(world)
    if not waiting:
        return []
    served = []
    if _are_still_next(world, waiting):
        node = world.nodes[waiting[0].record.node]
        while waiting and waiting[0].granted.fits_in(node.free):
            allocation = waiting.pop(0)
            job = world.jobs[allocation.record.job_id]
            job.run_time.note_joined_node(world.now, is_first=True)
            world.allocation_table.resize(allocation, allocation.granted)
            node_allocations.announce(world, job, allocation, cores_given=node.held.cores)
            served.append(job)
        if not node.free.cores:
            return served
    for allocation in waiting:
        recall_grants(world, _attempts_in(world, allocation))
    return served


def grant_ahead(world: World) -> bool:
    """Grants as many jobs ahead as a node will get through in a moment. Returns whether there were any."""
    queue = world.scheduler.queue
    if not queue or not _is_first_come_first_served(world):
        return False
    first = world.jobs[queue[0].job_id]
    size = _size_of(world, first)
    node = _only_node(world, first) if size else None
    if size is None or node is None or node.free.cores:
        return False
    per_slot = dispatch.number_ahead(node.typical_job_duration, _MOST_PER_SLOT)
    if not per_slot:
        return False
    waiting = _waiting_allocations(world)
    if waiting and not (_is_like(first, world.jobs[waiting[0].record.job_id]) and _are_still_next(world, waiting)):
        return False
    if not _may_pass_cores_on(world, node, first):
        return False
    room = min(per_slot * (node.size.cores // size.cores), _MOST) - len(waiting)
    granted = 0
    while granted < room and queue:
        job = world.jobs[queue[0].job_id]
        with Blame("Job", job.id):
            if not (_is_like(job, first) and _size_of(world, job) == size and history.knows_checkout(world, job)):
                break
            dispatch.grant_job_ahead(world, job, node, size)
            update_queue(world, job)
        granted += 1
    return granted > 0


def recall_parents(world: World, job: Job) -> None:
    """Recalls the jobs that were granted ahead before this one came to depend on them, since it may come next."""
    for name in job.spec.depends_on:
        for parent in map(world.jobs.__getitem__, sorted(world.job_table.runs_of(name))):
            if parent.empty_allocations:
                recall_grants(world, parent.active_attempts.values())


def waiting_jobs(world: World) -> list[Job]:
    """Returns the jobs that have been granted ahead and have yet to be given cores, in the order of their turns."""
    return [world.jobs[allocation.record.job_id] for allocation in _waiting_allocations(world)]


def _waiting_allocations(world: World) -> list[NodeAllocation]:
    """Returns the empty allocations that hold a grant, oldest first."""
    waiting = (allocation for allocation in world.empty_allocations.values() if allocation.granted != NOTHING)
    return sorted(waiting, key=lambda allocation: allocation.record.id)


def _attempts_in(world: World, allocation: NodeAllocation) -> list[Attempt]:
    attempts = world.jobs[allocation.record.job_id].active_attempts.values()
    return [attempt for attempt in attempts if attempt.allocation_id == allocation.record.id]


def _are_still_next(world: World, waiting: list[NodeAllocation]) -> bool:
    """Says whether the pass would still give these jobs the next free cores of their node.

    Whatever concerns one of them, its node or the settings has it reviewed, and that recalls its grant.
    """
    if world.starts_nothing or world.scheduler.claims:
        return False
    for allocation in waiting:
        if allocation.record.leaving or any(attempt.recalled for attempt in _attempts_in(world, allocation)):
            return False
    queue = world.scheduler.queue
    if queue and queue[0] < queue_order.submission_key(world.jobs[waiting[-1].record.job_id]):
        return False
    return _may_pass_cores_on(world, world.nodes[waiting[0].record.node], world.jobs[waiting[0].record.job_id])


def _is_first_come_first_served(world: World) -> bool:
    """Says whether the head of the queue gets the next free cores, whatever ends meanwhile."""
    settings = world.cluster.scheduling
    has_policy = settings.is_balanced or settings.limits or any(settings.pools.values())
    is_decided = not (world.starts_nothing or world.scheduler.claims or world.node_table.awaits_runners)
    return settings.order is Order.SUBMITTED and not has_policy and is_decided


def _may_pass_cores_on(world: World, node: Node, first: Job) -> bool:
    """Says whether a node is at work, and the end of a job there could not lead to work that comes first."""
    if not (node.connected and node.is_open) or node.record.availability or node.strays or node.quarantined_allocations:
        return False
    if node.runner_warning:  # a runner of an earlier release hands nothing on, and counts the wait as run time
        return False
    holders = [allocation.record for allocation in node.allocations.values() if not allocation.is_empty]
    if any(_may_be_preempted(world, world.jobs[holder.job_id], first) for holder in holders):
        return False
    return node.held.fits_in(node.size) and all(
        not holder.exclusive and _is_last_work(world, world.jobs[holder.job_id]) for holder in holders
    )


def _may_be_preempted(world: World, job: Job, waiting: Job) -> bool:
    """Says whether a running job has a lower priority than a waiting job, and could be stopped or lose a retry.

    A job that is granted ahead reserves nothing, so a smaller one behind it would stop the running job in vain.
    """
    if job.spec.priority >= waiting.spec.priority:
        return False
    stops_work = world.cluster.scheduling.preemption in (PreemptionKind.IMMEDIATE, PreemptionKind.TASK_LEVEL)
    has_retries = any(task.spec and task.spec.retries for task in job.work_tasks.values())
    return has_retries or (stops_work and job.spec.preemptable)


def _is_last_work(world: World, job: Job) -> bool:
    """Says whether a job has been granted all its sub-tasks, and no other job or run waits for it to end."""
    counts = job.counts
    has_more = counts.queued + counts.running > len(job.active_attempts)
    return not (has_more or job.ceiling or _has_followers(world, job))


def _has_followers(world: World, job: Job) -> bool:
    name = job.record.name
    has_other_runs = job.record.scheduled_time is not None or len(world.job_table.runs_of(name)) > 1
    return has_other_runs or bool(world.job_table.children_of(name))


def _size_of(world: World, job: Job) -> Resources | None:
    """Returns what a job's only sub-task takes, or None unless the job is simple enough to be granted ahead."""
    if job.allocations or not job.is_single_subtask or not job.ready or job.is_open_ended:
        return None
    (task,) = job.tasks.values()
    placement = job.spec.placement
    if placement.unit is not Unit.CORE or placement.min or placement.exclusive:
        return None
    has_policy = job.spec.licenses or world.activation_filters(job)
    has_bad_nodes = job.record.failures_in_a_row or "" not in task.subtasks.ready
    if has_policy or has_bad_nodes or _has_followers(world, job) or not dispatch.may_be_granted_ahead(job, task):
        return None
    assert task.spec
    return Resources(task.spec.needs.amount, memory=task.spec.needs.memory)


def _only_node(world: World, job: Job) -> Node | None:
    """Returns the node that a job will run on, if there is no choice. With a choice, a later job could overtake it."""
    nodes = (node for option in open_options(world, job) for node in option.nodes)
    first = next(nodes, None)
    return first if all(node is first for node in nodes) else None


def _is_like(job: Job, other: Job) -> bool:
    return job.minimum_request.shape == other.minimum_request.shape
