"""Finds the jobs that a waiting job waits for."""

from collections.abc import Iterable, Iterator
from itertools import islice

from orchestrator.core.execution.user_limits import owner_once_admitted
from orchestrator.core.placement.eligibility import candidates
from orchestrator.core.scheduler import activation_filters
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.protocol.explanation import OtherJob
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import Reason
from orchestrator.model.values import first_names

_MOST_OF_A_ROLE = 5
_JOBS_NAMED = 3


def jobs_in_the_way(world: World, job: Job, ahead: list[Job]) -> list[OtherJob]:
    """Lists the first few jobs of each role. One that has several roles is listed with the first."""
    found: dict[int, OtherJob] = {}
    for role, records in _by_role(world, job, ahead).items():
        for record in islice((record for record in records if record.id != job.id), _MOST_OF_A_ROLE):
            found.setdefault(record.id, OtherJob(record.id, record.name, role))
    return list(found.values())


def _by_role(world: World, job: Job, ahead: list[Job]) -> dict[str, Iterator[JobRecord]]:
    holders = [one for one in world.holders.values() if one.holds_cores]
    match job.record.reason:
        case Reason.WAITING_FOR_RESOURCES | Reason.WAITING_FOR_PREEMPTION if job.queue_key:
            usable = {node.name for node in candidates(world, job)}
            return {
                "holds nodes that it could use": (one.record for one in holders if usable & one.allocations.keys()),
                "is ahead in the queue": (one.record for one in ahead),
            }
        case Reason.USER_LIMIT:
            theirs: Iterable[Job] = (one for one in holders if one.account.owner == job.account.owner)
            if not job.record.is_admitted:
                owner = owner_once_admitted(world, job.versions.effective, job.account.owner)
                theirs = world.account_table.queued(owner)
            return {"counts towards its owner's limit": (one.record for one in theirs)}
        case Reason.WAITING_FOR_LICENSE:
            wanted = job.spec.licenses.keys()
            return {"holds a licence": (one.record for one in holders if wanted & one.record.licenses.keys())}
        case Reason.WAITING_FOR_PARENT | Reason.PARENT_FAILED:
            parents = (_parent_run(world, job, name) for name in sorted(job.unfinished_parents))
            return {"must finish first": filter(None, parents)}
        case Reason.WAITING_FOR_PREVIOUS_RUN:
            runs = (world.jobs[job_id] for job_id in sorted(world.job_table.runs_of(job.record.name)))
            return {"is its previous run": (one.record for one in runs if one.id < job.id and not one.has_ended)}
        case Reason.BLOCKED_BY_FILTER if blocker := activation_filters.first_blocker(world):
            return {"blocks the queue": iter([world.jobs[blocker.job_id].record])}
    return {}


def _parent_run(world: World, job: Job, name: str) -> JobRecord | None:
    if name in job.spec.same_run_as:
        return world.run_for(name, job.record.scheduled_time, job.record.run)
    return world.newest_record(name)


def job_names(jobs: list[Job]) -> str:
    """Names the first few of these jobs, each with its id and its owner."""
    names = [f"{job.record.name} (job {job.id}, {job.record.source.owner})" for job in jobs]
    return first_names(names, _JOBS_NAMED)
