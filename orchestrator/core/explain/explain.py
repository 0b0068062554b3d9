"""Answers `explain` for one job. It reads what the last scheduling pass left, and changes nothing."""

from orchestrator.core.execution import user_limits
from orchestrator.core.execution.node_allocations import run_time_left
from orchestrator.core.explain.node_verdicts import has_room, node_verdict, reserved_for
from orchestrator.core.explain.ordering import why_this_place
from orchestrator.core.explain.other_jobs import job_names, jobs_in_the_way
from orchestrator.core.explain.provisioning import advice_on_templates, template_verdicts
from orchestrator.core.explain.start_times import estimated_start, why_no_estimate
from orchestrator.core.placement.eligibility import candidates, is_too_old, missing_runtime
from orchestrator.core.placement.packing import could_start, is_over_maximum
from orchestrator.core.scheduler.forecast import Forecast, wants_of
from orchestrator.core.scheduler.granting_ahead import waiting_jobs
from orchestrator.core.scheduler.queue import jobs_ahead_of
from orchestrator.core.scheduler.queue_order import submission_key
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.spec.policy import Backfill, PreemptionKind
from orchestrator.model.states import WAITING, Reason
from orchestrator.model.values import format_duration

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
    """Says why a job is in its state, what would help, when it may start, and what each node can do for it."""
    record = job.record
    is_waiting = record.state in WAITING
    granted_ahead = waiting_jobs(world)
    is_in_line = job.queue_key is not None or job in granted_ahead
    ahead = [other for other in granted_ahead if is_in_line and submission_key(other) < submission_key(job)]
    ahead += jobs_ahead_of(world, job) if job.queue_key else []
    message, advice = _message_and_advice(world, job, ahead)
    wants_nodes = job.may_start_work and (is_waiting or job.queue_key) and world.provisioning.templates
    templates = template_verdicts(world, job, world.is_admin(user)) if wants_nodes else []
    if record.reason is Reason.WAITING_FOR_NODES:
        advice = advice_on_templates(templates) or advice
    starts_at = estimated_start(world, job, ahead) if is_waiting else record.started_at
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
        why_no_estimate=why_no_estimate(world, job, ahead) if is_waiting and not (starts_at or never_starts) else "",
        nodes=[] if job.has_ended else [node_verdict(world, job, world.nodes[name]) for name in sorted(world.nodes)],
        templates=templates,
    )


def _message_and_advice(world: World, job: Job, ahead: list[Job]) -> tuple[str, str]:
    """Returns the job's stored message and the usual advice for its reason, or better ones where more is known."""
    record = job.record
    message = record.message
    advice = _HELP.get(record.reason, "").format(name=record.name)
    is_waiting = record.state in WAITING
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
        message += f": {job_names(holders)}"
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
    return message, advice


def _runtime_that_all_lack(world: World, job: Job) -> tuple[str, ...]:
    """Returns the container runtimes that the job needs one of, if no node has any. Otherwise it is empty."""
    missing = [missing_runtime(job, node) for node in world.nodes.values() if node.is_member]
    return missing[0] if missing and all(missing) else ()


def _in_queue(world: World, job: Job, ahead: list[Job]) -> tuple[str, str]:
    """Returns the message and the advice for a job that waits for resources."""
    settings = world.cluster.scheduling
    reserver = world.jobs.get(world.scheduler.reserver or 0)
    owed = {
        other: None for node in world.nodes.values() if has_room(job, node) for other in reserved_for(world, job, node)
    }
    if not owed and (reserver is job or not ahead):
        advice = "ask for less"
        if settings.preemption is not PreemptionKind.NONE:
            advice += ", or raise its priority above that of preemptable jobs that run"
        is_outranked = any(other.spec.priority >= job.spec.priority for other in world.holders.values())
        if settings.preemption is PreemptionKind.GRACEFUL and world.holders and not is_outranked:
            advice = "ask for less; it outranks the jobs that run, but Graceful preemption lets their sub-tasks end"
        place = "is the first in line that could start" if ahead else "is first in line"
        return f"{place}, and waits for resources to come free", advice
    message = f"waits behind {job_names(ahead)}" if ahead else "waits"
    message += f"; what is free is reserved for {job_names([*owed])}" if owed else ""
    reserver = None if reserver is job else reserver
    advice = "raise its priority"
    if reserver and settings.backfill is not Backfill.NONE:
        forecast = Forecast(world, {}, leave_out=reserver)
        has_start = forecast.advance_until_fit(reserver, wants_of(world, reserver))
        if has_start and 1 <= forecast.time < run_time_left(world, job):
            advice += f", or give it a runTime under {format_duration(forecast.time)} so that it can be backfilled"
    return message, advice
