"""The recovery hold, what nodes have told during it, and the work that is still in doubt."""

import time

from orchestrator.model.records.jobs import JobRecord, Origin
from orchestrator.model.records.recovery import LearnedWork, NodeAccount, RecoveryHold
from orchestrator.model.states import ENDED
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, iso_time
from orchestrator.views.confinement import confined
from orchestrator.views.tasks import select_tasks


class HoldView(Answer):
    since: str
    findings: list[str]
    superseded: bool  # a newer controller has taken over, so the hold cannot be confirmed


class JobInDoubt(Answer):
    """A job whose remaining work might run a second time."""

    id: int
    name: str
    owner: str
    sub_tasks: int
    not_rerunnable: int | None  # None if the job's tasks cannot be read
    schedule_is_due: bool


class NodeReport(Answer):
    name: str
    state: NodeAccount


class LearnedJob(Answer):
    """The attempts that nodes have run for a job, and that the database had lost."""

    id: int
    name: str
    owner: str
    succeeded: int
    unsuccessful: int
    adopted: int


class RecoveryView(Answer):
    hold: HoldView | None
    items: list[JobInDoubt]  # none once every node has reported
    nodes: list[NodeReport]
    learned: list[LearnedJob]
    unknown_jobs: list[LearnedJob]


def hold_view(hold: RecoveryHold | None) -> HoldView | None:
    return HoldView(iso_time(hold.since), hold.findings, bool(hold.superseded_by)) if hold else None


def recovery_view(reader: Reader, hold: RecoveryHold | None) -> RecoveryView:
    if hold is None:
        return RecoveryView(None, items=[], nodes=[], learned=[], unknown_jobs=[])
    records = filter(None, map(reader.record, sorted(hold.learned)))
    return RecoveryView(
        hold_view(hold),
        items=[_item(reader, job) for job in reader.jobs() if hold.has_gaps and _is_in_doubt(job, hold)],
        nodes=[NodeReport(name, account) for name, account in sorted(hold.nodes.items())],
        learned=[_learned(job.id, job.name, job.source.owner, hold.learned[job.id]) for job in records],
        unknown_jobs=[_learned(job.id, job.name, job.owner, job.work) for job in hold.unknown_jobs],
    )


def _learned(job_id: int, name: str, owner: str, work: LearnedWork) -> LearnedJob:
    return LearnedJob(job_id, name, owner, work.succeeded, work.unsuccessful, work.adopted)


def _is_in_doubt(job: JobRecord, hold: RecoveryHold) -> bool:
    if job.source.origin is Origin.SUBMIT and job.submitted_at >= hold.since:
        return False
    return (job.state not in ENDED and not job.stop_request) or _is_due(job)


def _is_due(job: JobRecord) -> bool:
    return job.next_time is not None and job.next_time <= time.time()


def _item(reader: Reader, job: JobRecord) -> JobInDoubt:
    once_only = None if job.is_withheld else confined(lambda: _once_only(reader, job), lambda fault: None)
    return JobInDoubt(
        id=job.id,
        name=job.name,
        owner=job.source.owner,
        sub_tasks=job.counts.queued + job.counts.running,
        not_rerunnable=once_only,
        schedule_is_due=_is_due(job),
    )


def _once_only(reader: Reader, job: JobRecord) -> int:
    """Counts the sub-tasks that have not ended and are not rerunnable."""
    declared = reader.versions(job.id).effective["spec"]["tasks"]
    names = {task["name"] for task in declared if not task.get("rerunnable", True)}
    counts = (task.counts() for task in select_tasks(reader, job) if task.name in names)
    return sum(number for by_state in counts for state, number in by_state.items() if state not in ENDED)
