"""Why a job waits, node by node, and when it may start. It reads what the scheduler left, and changes nothing."""

import math
from datetime import UTC, datetime

from orchestrator.core.execution import user_limits
from orchestrator.core.execution.node_allocations import run_time_left
from orchestrator.core.explain.ordering import why_this_place
from orchestrator.core.explain.other_jobs import jobs_in_the_way
from orchestrator.core.explain.provisioning import BACKING_OFF, template_verdicts
from orchestrator.core.explain.wait_reasons import hold_ends, no_window, outside_groups
from orchestrator.core.placement.eligibility import candidates, is_too_old, missing_runtime, suits_task, why_not
from orchestrator.core.placement.packing import could_start, fits, is_over_maximum
from orchestrator.core.placement.provisionable import templates_for
from orchestrator.core.placement.units import is_running, part_of, room_for
from orchestrator.core.scheduler.forecast import Forecast, wants_of
from orchestrator.core.scheduler.granting_ahead import waiting_jobs
from orchestrator.core.scheduler.queue import jobs_ahead_of
from orchestrator.core.scheduler.queue_order import submission_key
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.protocol.explanation import Explanation, NodeVerdict
from orchestrator.model.spec.policy import Backfill, PreemptionKind
from orchestrator.model.spec.resources import ResourceRequest
from orchestrator.model.spec.windows import Phase, moment_at
from orchestrator.model.states import NodeState, Reason, State
from orchestrator.model.values import format_duration, local_time

_JOBS_AHEAD = 200  # an estimate from further back would be slow, and a guess
_JOBS_NAMED = 3
_WINDOWS_AHEAD = 64
_LAST_DATE = datetime(9999, 1, 2, tzinfo=UTC).timestamp()

_HELP = {
    Reason.NOT_SUBMITTED: "submit it, or cancel it",
    Reason.RECOVERY_HOLD: "an administrator can let work go on with: orchestrator recover --confirm",
    Reason.HELD: "let it go now with: orchestrator resume {name}",
    Reason.SCHEDULED: "`serve` starts it then; to run it now: orchestrator rerun {name}",
    Reason.NEVER_FITS: "ask for less, let it use other nodes, or add to the cluster",
    Reason.WAITING_FOR_NODES: "let it use other nodes, or bring a node online",
    Reason.WAITING_FOR_LICENSE: "wait for the jobs that hold the licence, or ask for fewer",
    Reason.USER_LIMIT: "wait for its owner's other jobs, or hold or cancel some; an administrator can raise the limit",
    Reason.WAITING_FOR_FILTER: "the filter is an administrator's; its message may say what it wants",
    Reason.BLOCKED_BY_FILTER: "a priority above that job's would let it pass",
    Reason.WAITING_FOR_PREEMPTION: "nothing is needed: those cores are its own as they come free",
    Reason.TEMPLATE_MISSING: "add that JobTemplate to the folder, or name another",
    Reason.PARENT_MISSING: "add that job or run, or take it out of dependsOn",
    Reason.PARENT_FAILED: "requeue that job, unless a newer run has taken its place; or take it out of dependsOn",
    Reason.WAITING_FOR_PARENT: "see what that job waits for with: orchestrator explain JOB",
    Reason.WAITING_FOR_CONTROLLER: "start a controller with: orchestrator serve DIR",
    Reason.REFUSED_BY_FILTER: "edit the job, or offer it again as it is with: orchestrator requeue {name}",
    Reason.REFUSED_BY_TEMPLATE: "edit the job; or, if the template has changed: orchestrator requeue {name}",
}


def explain(world: World, job: Job, user: str) -> Explanation:
    record = job.record
    message = record.message
    advice = _HELP.get(record.reason, "").format(name=record.name)
    is_waiting = record.state in (State.SUBMITTED, State.QUEUED)
    granted_ahead = waiting_jobs(world)
    is_in_line = job.queue_key is not None or job in granted_ahead
    ahead = [other for other in granted_ahead if is_in_line and submission_key(other) < submission_key(job)]
    ahead += jobs_ahead_of(world, job) if job.queue_key else []
    if record.reason is Reason.WAITING_FOR_RESOURCES and job.queue_key:
        message, advice = _in_queue(world, job, ahead)
    elif record.reason is Reason.USER_LIMIT and not record.is_admitted:
        advice = "wait until its owner's queued jobs start, or cancel some; an administrator can raise the limit"
    elif record.reason is Reason.USER_LIMIT and job.queue_key and not user_limits.shortage(world, job):
        message = f"waits, as other jobs are in line for what is left of {job.account.owner}'s limits"
    elif record.reason is Reason.NEVER_FITS and user_limits.never_fits(world, job):
        advice = "ask for less, or have an administrator raise the limit in the Cluster's scheduling.limits"
    elif record.reason is Reason.WAITING_FOR_LICENSE:
        holders = [other for other in world.holders.values() if other.record.licenses.keys() & job.spec.licenses.keys()]
        message += f": {_named(holders)}"
    elif record.reason is Reason.NEVER_FITS and could_start(world, job, now=False):
        advice = "check the licence's name and number, or add to the Cluster's licenses"
    elif record.reason is Reason.NEVER_FITS and any(is_too_old(job, node) for node in world.nodes.values()):
        advice = "upgrade its nodes and restart them; each one's runner is then replaced once nothing runs there"
    elif record.reason is Reason.NEVER_FITS and (missing := _runtime_that_all_lack(world, job)):
        advice = f"install {' or '.join(missing)} on a node, on the PATH that it starts with, and restart it"
    elif record.reason is Reason.NEVER_FITS and is_over_maximum(world, job):
        advice = "raise resources.max, which its template may have set, or ask for less"
    elif record.reason is Reason.WAITING_FOR_NODES and any(node.record.health_error for node in candidates(world, job)):
        advice = "put right what has paused its nodes, such as a full disk; they then resume by themselves"
    elif job.ceiling:
        message += "; it is giving up cores to another job"
    elif job.queue_key and not is_waiting and (why := user_limits.why_no_growth(world, job)):
        message += f"; {why}"
    elif (activation := world.scheduler.activations.get(job.id)) and activation.message and not is_waiting:
        message += f"; {activation.message}"
    wants_nodes = job.may_start_work and (is_waiting or job.queue_key) and world.provisioning.templates
    templates = template_verdicts(world, job, world.is_admin(user)) if wants_nodes else []
    if record.reason is Reason.WAITING_FOR_NODES and any(verdict.reason == "Starting" for verdict in templates):
        advice = "nothing is needed: it starts when enough nodes have joined"
    elif record.reason is Reason.WAITING_FOR_NODES and any(verdict.reason == BACKING_OFF for verdict in templates):
        advice = "an administrator can put right what the deployer reports; it is tried again by itself"
    starts_at = _within_calendar(_estimated_start(world, job, ahead)) if is_waiting else record.started_at
    never_starts = is_waiting and record.reason is Reason.NEVER_FITS
    return Explanation(
        id=job.id,
        name=record.name,
        state=record.state,
        reason=record.reason,
        message=message,
        help=advice,
        position=len(ahead) + 1 if is_in_line else None,
        why_this_place=why_this_place(world, job) if job.queue_key else "",
        starts_at=starts_at,
        never_starts=never_starts,
        in_the_way=jobs_in_the_way(world, job, ahead) if is_waiting else [],
        why_no_estimate=_why_no_estimate(world, job, ahead) if is_waiting and not (starts_at or never_starts) else "",
        nodes=[] if job.has_ended else [_verdict(world, job, world.nodes[name]) for name in sorted(world.nodes)],
        templates=templates,
    )


def _runtime_that_all_lack(world: World, job: Job) -> tuple[str, ...]:
    missing = [missing_runtime(job, node) for node in world.nodes.values() if node.is_member]
    return missing[0] if missing and all(missing) else ()


def _in_queue(world: World, job: Job, ahead: list[Job]) -> tuple[str, str]:
    settings = world.cluster.scheduling
    reserver = world.jobs.get(world.scheduler.reserver or 0)
    keepers = {
        other: None for node in world.nodes.values() if _has_room(job, node) for other in _keepers(world, job, node)
    }
    if not keepers and (reserver is job or not ahead):
        advice = "ask for less"
        if settings.preemption is not PreemptionKind.NONE:
            advice += ", or raise its priority above that of preemptable jobs that run"
        is_outranked = any(other.spec.priority >= job.spec.priority for other in world.holders.values())
        if settings.preemption is PreemptionKind.GRACEFUL and world.holders and not is_outranked:
            advice = "ask for less; it outranks the jobs that run, but Graceful preemption lets their sub-tasks end"
        place = "is the first in line that could start" if ahead else "is first in line"
        return f"{place}, and waits for resources to come free", advice
    message = f"waits behind {_named(ahead)}" if ahead else "waits"
    message += f"; what is free is reserved for {_named([*keepers])}" if keepers else ""
    reserver = None if reserver is job else reserver
    advice = "raise its priority"
    if reserver and settings.backfill is not Backfill.NONE:
        forecast = Forecast(world, {}, leave_out=reserver)
        if forecast.advance_until_fit(reserver, wants_of(world, reserver)) and 1 <= forecast.time < run_time_left(
            world, job
        ):
            advice += f", or give it a runTime under {format_duration(forecast.time)} so that it can be backfilled"
    return message, advice


def _within_calendar(estimate: float | None) -> float | None:
    """Drops an estimate that no date can express, as comes from a runTime that stands for "no limit"."""
    return estimate if estimate is not None and estimate < _LAST_DATE else None


def _estimated_start(world: World, job: Job, ahead: list[Job]) -> float | None:
    """Estimates when a job starts, if the jobs ahead start in order and every job uses its whole runTime."""
    now = world.now.wall
    reason = job.record.reason
    if reason is Reason.SCHEDULED:
        return job.record.next_time
    if reason is Reason.HELD:
        return None if job.spec.desired_state == "Held" else hold_ends(world, job)
    if reason is Reason.WAITING_FOR_NODES:
        return min(filter(None, (_opens_at(world, job, node) for node in world.nodes.values())), default=None)
    if reason is not Reason.WAITING_FOR_RESOURCES or not job.queue_key or len(ahead) >= _JOBS_AHEAD:
        return None
    forecast = Forecast(world, {})
    wants = wants_of(world, job, user_limits.caps_if_alone(world, job))
    nodes = {node for want in wants for node in want.nodes}
    for other in ahead:
        if is_running(other) or other.record.reason in (Reason.WAITING_FOR_LICENSE, Reason.USER_LIMIT):
            continue
        theirs = wants_of(world, other, user_limits.caps_if_alone(world, other))
        if any(not nodes.isdisjoint(want.nodes) for want in theirs):
            if (parts := forecast.advance_until_fit(other, theirs)) is None:
                return None
            forecast.occupy(parts, run_time_left(world, other))
    return now + forecast.time if forecast.advance_until_fit(job, wants) else None


def _why_no_estimate(world: World, job: Job, ahead: list[Job]) -> str:
    if job.record.reason is Reason.HELD:
        return "it is held until someone resumes it"
    if job.record.reason is Reason.WAITING_FOR_NODES and templates_for(world, job, job.ready):
        return "a deployer does not say when its nodes will start"
    if job.record.reason is Reason.WAITING_FOR_NODES:
        return "no node that suits it is due to open"
    if job.record.reason is Reason.WAITING_FOR_RESOURCES and job.empty_allocations:
        return "its node has it already, and starts it as soon as earlier jobs have ended"
    if job.record.reason is not Reason.WAITING_FOR_RESOURCES or not job.queue_key:
        return "only a wait for resources, for a node's window or for a set time can be estimated"
    if len(ahead) >= _JOBS_AHEAD:
        return f"only the first {_JOBS_AHEAD} jobs in the queue get an estimate"
    return "an estimate needs a runTime on the jobs that run or are ahead"


def _opens_at(world: World, job: Job, node: Node) -> float | None:
    """Returns the start of the node's next window that is long enough for one of the job's ready sub-tasks."""
    policy = node.record.availability
    timed = node.record.timed_offline
    at = timed.until if timed else node.changes_at
    if why_not(job, node) or _too_small(world, job, node) or node.record.provisioned:
        return None
    if policy is None:
        return None if node.kept_out else at
    for _ in range(_WINDOWS_AHEAD):
        if at is None:
            break
        moment = moment_at(policy, at)
        if moment.phase is Phase.OPEN and at + job.shortest_run_time <= (moment.closes_at or math.inf):
            return at
        at = moment.changes_at
    return None


def _verdict(world: World, job: Job, node: Node) -> NodeVerdict:
    if node.record.provisioned and not node.is_member:
        return NodeVerdict(node.name, node.record.reason, node.record.message)
    reason, message = (
        why_not(job, node) or no_window(job, node) or _too_small(world, job, node) or _state_of(world, job, node)
    )
    return NodeVerdict(node.name, reason, message)


def _too_small(world: World, job: Job, node: Node) -> tuple[str, str] | None:
    all_needs = list(job.ready) or [ResourceRequest()]
    if outside := outside_groups(all_needs, node):
        return outside
    all_needs = [needs for needs in all_needs if suits_task(needs, node)]
    if all(n.required_nodes and node.key not in n.required_nodes and not n.spans_nodes for n in all_needs):
        return "NotRequired", "is not in its tasks' requiredNodes"
    if job.spec.placement.single_node:
        is_enough = any(fits(world, job, {node: node.size}, needs, any_time=True) for needs in all_needs)
    else:
        is_enough = any(room_for(n, node, node.size) >= (1 if n.spans_nodes else n.amount) for n in all_needs)
    if is_enough:
        return None
    least = job.spec.placement.min if job.spec.placement.single_node else None
    wanted = f"{job.spec.placement.unit.counted(least)} on one node" if least else all_needs[0]
    return "TooSmall", f"is too small: it has {node.size}, and the job needs {wanted}"


def _state_of(world: World, job: Job, node: Node) -> tuple[str, str]:
    record = node.record
    allocation = job.allocations.get(node.name)
    if allocation and allocation.is_empty:
        return "Busy", "has the job already, and starts it as soon as earlier jobs have ended"
    if allocation:
        return "InUse", f"the job {'is leaving it' if allocation.record.leaving else f'holds {allocation.record.size}'}"
    if not node.is_open:
        is_paused = record.state is NodeState.ONLINE
        return "Paused" if is_paused else record.reason, record.health_error if is_paused else record.message
    if node.closes_at is not None and world.now.wall + job.shortest_run_time > node.closes_at:
        closes = local_time(node.closes_at, (record.availability and record.availability.timezone) or world.timezone)
        return "WindowTooShort", f"closes at {closes}, before a sub-task's runTime would end"
    others = [world.jobs[other.record.job_id] for other in node.allocations.values() if not other.is_empty]
    if not _has_room(job, node):
        return "Busy", f"is busy with {_named(others) or 'a quarantined job'}"
    if (keepers := _keepers(world, job, node)) and job.record.reason is Reason.WAITING_FOR_RESOURCES:
        return "Reserved", f"has {node.free} free, which is reserved for {_named(keepers)}"
    is_short = job.record.reason is Reason.WAITING_FOR_RESOURCES or not could_start(world, job, now=False)
    is_short &= not is_over_maximum(world, job)
    if is_short:
        return "Free", f"has {node.free} free, which is not enough by itself"
    return "Free", f"has {node.free} free"


def _keepers(world: World, job: Job, node: Node) -> list[Job]:
    """Returns the other jobs for which the last pass kept something of this node."""
    reserver = world.jobs.get(world.scheduler.reserver or 0) if world.scheduler.is_reserved(node) else None
    return [
        other
        for other in dict.fromkeys([*world.scheduler.set_aside.get(node, ()), reserver])
        if other and other is not job
    ]


def _has_room(job: Job, node: Node) -> bool:
    if not node.is_open or why_not(job, node) or (job.spec.placement.exclusive and node.allocations):
        return False
    all_needs = [needs for needs in job.ready or [ResourceRequest()] if suits_task(needs, node)]
    return any(part_of(n, node, 1 if n.spans_nodes else n.amount).fits_in(node.free) for n in all_needs)


def _named(jobs: list[Job]) -> str:
    names = [f"{job.record.name} (job {job.id}, {job.record.source.owner})" for job in jobs[:_JOBS_NAMED]]
    return ", ".join(names) + (f" and {len(jobs) - _JOBS_NAMED:,} more" if len(jobs) > _JOBS_NAMED else "")
