"""The Cluster's limits for each user: what is left of them, and which jobs they hold back.

A job at a limit stays in the queue, so that it can start in the very pass in which room appears.
"""

import math
from bisect import bisect_left

from orchestrator.core.placement.packing import Caps
from orchestrator.core.placement.start_size import size_to_start
from orchestrator.core.placement.units import holding_of
from orchestrator.core.state import timetables
from orchestrator.core.state.accounts import NOTHING_HELD, Held
from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.records.jobs import Origin
from orchestrator.model.spec.policy import DEFAULT_TEMPLATE, template_name
from orchestrator.model.spec.resources import Resources
from orchestrator.model.spec.specs import Document
from orchestrator.model.spec.user_limits import HAS_A_LIMIT, NO_LIMIT, UserLimit
from orchestrator.model.states import Reason
from orchestrator.model.values import pluralize


def limit_of(world: World, owner: str) -> UserLimit:
    limits = world.cluster.scheduling.limits
    return limits.of(owner) if limits else NO_LIMIT


def room_of(world: World, owner: str, promised: Held = NOTHING_HELD) -> UserLimit:
    """Returns what is left of a user's limits, beside what the user holds and has been promised."""
    return _less(limit_of(world, owner), world.account_table.held_by_owner(owner).plus(promised))


def has_room(job: Job, room: UserLimit) -> bool:
    """Says whether so much of its owner's limits would let a waiting job start."""
    size = job.size_to_start
    is_counted = bool(job.allocations)  # it is still leaving its last nodes
    return size.cores <= room.cores and size.gpus <= max(room.gpus, 0) and (room.running_jobs >= 1 or is_counted)


def caps_of(world: World, job: Job, promised: Held = NOTHING_HELD) -> Caps:
    """Returns the most that a job may hold beside its owner's other jobs."""
    room = room_of(world, job.account.owner, promised)
    own = world.account_table.held_by_job(job)
    return Caps(owners_cores=room.cores + own.cores, owners_gpus=max(room.gpus + own.gpus, 0))


def caps_if_alone(world: World, job: Job) -> Caps:
    """Returns the most that a job could hold if its owner had no other."""
    limit = limit_of(world, job.account.owner)
    return Caps(owners_cores=limit.cores, owners_gpus=limit.gpus)


def caps_to_keep(world: World, job: Job) -> Caps | None:
    """Returns what a job must come down to, if its owner is over a limit. It always keeps its own minimum."""
    if not world.cluster.scheduling.limits:
        return None
    caps = caps_of(world, job)
    size, least, _ = holding_of(world, job)
    cores = max(caps.owners_cores, least)
    gpus = max(caps.owners_gpus, math.ceil(size.gpus * least / max(size.cores, 1)))
    return Caps(owners_cores=cores, owners_gpus=gpus) if size.cores > cores or size.gpus > gpus else None


def never_fits(world: World, job: Job) -> Why | None:
    """Says why a job could not start even if its owner held nothing, unless it could."""
    owner = job.account.owner
    limit = limit_of(world, owner)
    if not limit.running_jobs:
        return Why(Reason.NEVER_FITS, f"it can never start, as {owner} {HAS_A_LIMIT} 0 running jobs")
    if limit == NO_LIMIT or size_to_start(world, job, limit) is not None:
        return None
    size = size_to_start(world, job, NO_LIMIT)
    assert size
    if size.cores > limit.cores:
        needs = pluralize(size.cores, "core")
        most = _counted(limit.cores, "core")
    else:
        needs = pluralize(size.gpus, "GPU")
        most = _counted(limit.gpus, "GPU")
    return Why(Reason.NEVER_FITS, f"it needs {needs} at once, but {owner} {HAS_A_LIMIT} {most}")


def shortage(world: World, job: Job) -> Why | None:
    """Says which of its owner's limits keeps a waiting job from starting now, if any does."""
    if not world.cluster.scheduling.limits:
        return None
    owner = job.account.owner
    room = room_of(world, owner)
    if has_room(job, room):
        return None
    limit = limit_of(world, owner)
    if room.running_jobs < 1:
        most = _counted(limit.running_jobs, "running job")
        return Why(Reason.USER_LIMIT, f"waits, as {owner} is at the limit of {most}")
    most = _counted(limit.cores, "core") if job.size_to_start.cores > room.cores else _counted(limit.gpus, "GPU")
    return Why(Reason.USER_LIMIT, f"waits, as it would take {owner} over the limit of {most}")


def why_no_growth(world: World, job: Job) -> str:
    """Returns a clause about the limit that keeps a running job from growing, or an empty string."""
    owner = job.account.owner
    limit = limit_of(world, owner)
    room = room_of(world, owner)
    part = job.minimum_request.part
    if room.cores < max(part.cores, 1):
        return f"it cannot grow, as {owner} has a limit of {_counted(limit.cores, 'core')}"
    if part.gpus > max(room.gpus, 0):
        return f"it cannot grow, as {owner} has a limit of {_counted(limit.gpus, 'GPU')}"
    return ""


def owner_once_admitted(world: World, document: Document, submitter: str) -> str:
    """Returns the user whom a manifest's job will run as, which its template or the default one may decide."""
    templates = (world.templates.get(name) for name in (template_name(document).lower(), DEFAULT_TEMPLATE))
    specs = (document["spec"], *(template.defaults for template in templates if template))
    return next((str(spec["owner"]) for spec in specs if "owner" in spec), submitter)


def expect_owner(world: World, job: Job) -> str:
    """Counts a job that is not yet admitted among the jobs of the user whom it will run as. Returns that user."""
    owner = owner_once_admitted(world, job.versions.effective, job.record.source.owner)
    world.account_table.expect_owner(job, owner)
    return owner


def require_room_in_queue(world: World, owner: str, jobs: int) -> None:
    """Raises UserError if so many more jobs would take a user beyond `queuedJobs`."""
    most = limit_of(world, owner).queued_jobs
    queued = len(world.account_table.queued(owner))
    if queued + jobs > most:
        message = f"{owner} has {pluralize(queued, 'queued job')} and a limit of {most:,.0f}"
        message += f", so {pluralize(jobs, 'more job')} cannot be submitted"
        remedy = "wait until some have started, cancel some, or put the work into one job as a sweep"
        raise UserError(message, remedy)


def why_not_admitted(world: World, job: Job) -> Why | None:
    """Holds back a job from a manifest while its owner has `queuedJobs` in the queue."""
    owner = expect_owner(world, job)
    most = limit_of(world, owner).queued_jobs
    is_full = len(world.account_table.queued(owner)) >= most
    if not is_full or job.record.source.origin is Origin.SUBMIT:
        return None
    if world.mode.scope is not None:  # `run` without `serve` would wait for ever behind jobs that it does not run
        return None
    if timetables.awaits_first_time(world, job) or _is_awaited(world, job):
        return None
    return Why(Reason.USER_LIMIT, f"waits to be admitted, as {owner} is at the limit of {_counted(most, 'queued job')}")


def wake_waiters(world: World) -> None:
    """Has each job reviewed for which its owner's limits have just made room, or run out."""
    accounts = world.account_table
    held_before = accounts.take_changed_owners()
    for owner in dict.fromkeys([*held_before, *accounts.waiters.take_changed_owners()]):
        _wake_queued(world, owner)
    for owner, held in held_before.items():
        limit = limit_of(world, owner)
        if held.cores > limit.cores or held.gpus > limit.gpus:
            _wake_running(world, owner)
    for owner, jobs in accounts.unadmitted.items():
        if not jobs:
            continue
        room = limit_of(world, owner).queued_jobs - len(accounts.queued(owner))
        for job in jobs:
            if room <= 0:
                break
            if job.record.reason is Reason.USER_LIMIT:
                job.request_review()
                room -= 1


def wake_parents(world: World, job: Job) -> None:
    """Has the jobs reviewed that an admitted job depends on, if they wait to be admitted themselves."""
    for name in job.spec.depends_on:
        for parent in map(world.jobs.__getitem__, world.job_table.runs_of(name)):
            if not parent.record.is_admitted and parent.record.reason is Reason.USER_LIMIT:
                parent.request_review()


def _wake_queued(world: World, owner: str) -> None:
    """Has the jobs reviewed whose reason no longer agrees with what is left of their owner's limits."""
    room = room_of(world, owner)
    for size, (at_limit, for_resources) in world.account_table.waiters.of(owner).items():
        most = _how_many_fit(size, room)
        to_review = [] if most else list(for_resources)
        # Only as many are woken as could start, or thousands would be saved each time that one job ends.
        for place, key in enumerate(at_limit):
            if place + bisect_left(for_resources, key) >= most:
                break
            to_review.append(key)
        for key in to_review:
            world.jobs[key.job_id].request_review()


def _wake_running(world: World, owner: str) -> None:
    """Has a user's running jobs reviewed that may have left cores idle, since the user was over a limit."""
    for job in world.holders.values():
        if job.ready and job.account.owner == owner:
            job.request_review()


def _how_many_fit(size: Resources, room: UserLimit) -> float:
    """Returns how many jobs of one size could start within what is left of a user's limits."""
    if size.cores > room.cores or room.running_jobs < 1:
        return 0
    amounts = (room.cores, size.cores), (room.gpus, size.gpus)
    return min([room.running_jobs, *(max(left, 0) // each for left, each in amounts if each and left < math.inf)])


def held_at_start(size: Resources) -> Held:
    return Held(size.cores, size.gpus, 1)


def _is_awaited(world: World, job: Job) -> bool:
    """Says whether an admitted job depends on this one. If it were held back, the two would wait for each other."""
    children = filter(None, map(world.jobs.get, world.job_table.children_of(job.record.name)))
    return any(
        child.record.is_admitted and not child.has_ended and job.record.name in child.spec.depends_on
        for child in children
    )


def _less(limit: UserLimit, held: Held) -> UserLimit:
    return UserLimit(limit.cores - held.cores, limit.gpus - held.gpus, limit.running_jobs - held.jobs)


def _counted(limit: float, noun: str) -> str:
    return pluralize(int(limit), noun)
