"""Why a job may not start work, whatever is free."""

from datetime import datetime

from orchestrator.core.candidates import why_not
from orchestrator.core.job import Job
from orchestrator.core.placement import could_start
from orchestrator.core.world import World
from orchestrator.model.states import DesiredState, Reason, State
from orchestrator.model.values import to_timestamp

_NODES_SHOWN = 5

Why = tuple[Reason, str]


def hold_ends(world: World, job: Job) -> float | None:
    """When `holdUntil` passes, if that is still to come."""
    if job.spec.hold_until is None:
        return None
    until = to_timestamp(job.spec.hold_until, world.cluster.timezone)
    return until if until > world.now.wall else None


def obstacle(world: World, job: Job) -> Why | None:
    name = job.record.name
    for earlier in world.runs[name]:
        if earlier < job.id and not world.jobs[earlier].has_ended:
            return Reason.WAITING_FOR_PREVIOUS_RUN, f"waits for its previous run, job {earlier}, to end"
    if job.spec.desired_state is DesiredState.HELD:
        return Reason.HELD, "is held"
    if hold_ends(world, job):
        assert isinstance(job.spec.hold_until, datetime)
        return Reason.HELD, f"is held until {job.spec.hold_until.isoformat(sep=' ')}"
    if world.scope is not None and name not in world.scope:
        return Reason.WAITING_FOR_CONTROLLER, "waits for `orchestrator serve`, or a `run` that names it"
    return _parent_obstacle(world, job)


def why_queued(world: World, job: Job) -> Why:
    if job.waits_for:
        return job.waits_for
    if not job.ready and not job.runs_until_stopped:
        return Reason.RETRY_DELAY, "waits for a retryDelay to pass"
    if could_start(world, job, now=True):
        return Reason.WAITING_FOR_RESOURCES, "waits for its turn, or for resources to come free"
    nodes = list(world.nodes.values())[:_NODES_SHOWN]
    if could_start(world, job, now=False):
        if any(node.record.reason == "RunnerAway" for node in nodes):
            return Reason.WAITING_FOR_RESOURCES, "waits for a runner to start"
        states = (f"{node.name} {node.record.message or 'is ' + node.record.state}" for node in nodes)
        return Reason.WAITING_FOR_NODES, f"no node that suits it is open for long enough: {'; '.join(states)}"
    placement = job.spec.placement
    wants = [f"task {next(iter(tasks.values())).record.name} needs {needs}" for needs, tasks in job.ready.items()][:1]
    wants += [f"the job needs at least {placement.unit.counted(placement.min)}"] if placement.min else []
    offers = "; ".join(f"{node.name} {why_not(job, node) or f'has {node.size}'}" for node in nodes)
    return Reason.NEVER_FITS, f"{' and '.join(wants) or 'it needs a node'}, but {offers or 'there are no nodes'}"


def _parent_obstacle(world: World, job: Job) -> Why | None:
    unfinished = job.unfinished_parents
    for name in sorted(job.parents_to_check.intersection(job.spec.depends_on)) if job.parents_to_check else ():
        parent = world.newest_record(name)
        unfinished[name] = parent.state if parent else None
        if unfinished[name] is State.FINISHED:
            del unfinished[name]
    job.parents_to_check.clear()
    for name, state in unfinished.items():
        if state is None:
            return Reason.PARENT_MISSING, f'depends on the job "{name}", which does not exist yet'
        if state in (State.FAILED, State.CANCELED):
            return Reason.PARENT_FAILED, f'depends on the job "{name}", which is {state}'
    return (Reason.WAITING_FOR_PARENT, f'waits for the job "{min(unfinished)}" to finish') if unfinished else None
