"""Keeps work that is not rerunnable from starting, where it may have run although the database cannot show that."""

from msgspec.structs import replace

from orchestrator.core.learning import matching
from orchestrator.core.learning.replay import count_of, expire, note_in_doubt
from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.protocol.work_records import TaskVersion
from orchestrator.model.records.jobs import Origin
from orchestrator.model.records.recovery import UnknownJob

_MOST_UNKNOWN_JOBS = 1000


def fail_work_in_doubt(world: World, job: Job) -> None:
    """Fails the waiting sub-tasks of a job's tasks that are in doubt."""
    record = job.record
    if not record.is_admitted:
        return
    run = (record.name, record.run)
    if run in world.header.runs_in_doubt and record.source.origin is not Origin.SUBMIT:
        world.header_state.set_runs_in_doubt([other for other in world.header.runs_in_doubt if other != run])
        job.status.put_in_doubt(job.tasks_that_run_once)
    for task in filter(None, map(job.work_tasks.get, record.tasks_in_doubt)):
        job.change(task, subtask_transitions.fail_as_in_doubt)
    writers = (task for task in job.work_tasks.values() if task.spec and task.spec.program.sheets)
    has_items_to_come = job.has_new_sheets or any(not writer.record.sheets for writer in writers)
    if not has_items_to_come:
        job.status.lift_doubt(record.tasks_in_doubt)


def summarize(world: World) -> None:
    """Lists in the hold the jobs that nodes have run and the database lacks. After the hold, stores what may count."""
    learning = world.learning
    hold = world.header.recovery_hold
    unknown: dict[int, UnknownJob] = {}
    for versions in list(learning.unapplied.values()):
        for version, waiting in list(versions.items()):
            if waiting.has_expired(world.now.wall):
                expire(world, version)
            elif matching.find_record(world, version) is None:
                job = unknown.get(version.job_id) or UnknownJob(version.job_id, version.job, version.owner)
                unknown[job.id] = replace(job, work=sum(map(count_of, waiting.attempts.values()), job.work))
                if hold is None:
                    _await_manifest(world, version)
    if hold:
        jobs = [unknown[job_id] for job_id in sorted(unknown)[-_MOST_UNKNOWN_JOBS:]]
        world.header_state.set_recovery_hold(replace(hold, unknown_jobs=jobs))
    else:
        learning.latest_ids.clear()
        learning.keep_results(until=world.now.wall + world.cluster.history_retention)
    learning.is_summary_due = False


def _await_manifest(world: World, version: TaskVersion) -> None:
    """Drops a lost job's attempts unless a manifest may bring it back. If they may not be all, its work is in doubt."""
    if not version.is_from_manifest or world.run_for(version.job, None, version.run):
        world.learning.drop(version)
        return
    # Of several lost runs, the returning manifest makes only one again.
    lost_runs = {other.first_job_id for other in world.learning.unapplied[version.job] if other.run == version.run}
    if len(lost_runs) > 1 or version.submitted_at <= (world.header.in_doubt_until or 0):
        note_in_doubt(world, version)
