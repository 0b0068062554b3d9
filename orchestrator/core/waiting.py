"""Why a job may not start work, whatever is free."""

from datetime import datetime

from orchestrator.core.job import Job
from orchestrator.core.scheduling import possible_needs
from orchestrator.core.world import World
from orchestrator.model.states import DesiredState, Reason, State
from orchestrator.model.values import to_timestamp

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
    return None if job.stays and not job.waits_for else _parent_obstacle(world, job)


def why_queued(world: World, job: Job) -> Why:
    if job.waits_for:
        return job.waits_for
    if not job.ready:
        return Reason.RETRY_DELAY, "waits for a retryDelay to pass"
    if possible_needs(world, job):
        return Reason.WAITING_FOR_RESOURCES, "waits for its turn, or for resources to come free"
    needs, tasks = next(iter(job.ready.items()))
    offers = "; ".join(f"{name} has {node.record.size}" for name, node in world.nodes.items())
    return Reason.NEVER_FITS, f"task {next(iter(tasks.values())).record.name} needs {needs}, but {offers}"


def _parent_obstacle(world: World, job: Job) -> Why | None:
    waiting = None
    for name in job.spec.depends_on:
        parent = world.newest_record(name)
        if parent is None:
            return Reason.PARENT_MISSING, f'depends on the job "{name}", which does not exist yet'
        if parent.state in (State.FAILED, State.CANCELED):
            return Reason.PARENT_FAILED, f'depends on the job "{name}", which is {parent.state}'
        if parent.state is not State.FINISHED:
            waiting = waiting or (Reason.WAITING_FOR_PARENT, f'waits for the job "{name}" to finish')
    return waiting
