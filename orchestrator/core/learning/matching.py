"""Finds the job, the task and the sub-task that a node's record speaks of."""

from functools import cached_property

import msgspec
from msgspec.structs import replace

from orchestrator.core.admission import job_runs
from orchestrator.core.reconciler import cron
from orchestrator.core.state import timetables
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.protocol.work_records import GrantedSubtask, TaskVersion
from orchestrator.model.records.item_keys import key_text_of
from orchestrator.model.records.jobs import JobRecord, Origin

_MOST_RUNS_SEARCHED = 200


def find_record(world: World, version: TaskVersion) -> JobRecord | None:
    """Returns the job itself if the database has it, or else the run that stands for it."""
    same_id = world.find_record(str(version.job_id))
    if same_id and _is_like(same_id, version) and same_id.submitted_at <= version.submitted_at:
        return same_id
    return next((run for run in _runs_like(world, version) if _is_same_run(run, version)), None)


def _is_same_run(run: JobRecord, version: TaskVersion) -> bool:
    """Says whether a run stands for a record's job, or is the job that another controller had to make again."""
    is_original = run.id == version.stands_for and run.submitted_at <= version.submitted_at
    return is_original or run.stands_for == version.first_job_id


def load_job(world: World, version: TaskVersion) -> Job | None:
    """Loads the job of a record. If the database has lost that job, a run is chosen or made to stand for it."""
    if record := find_record(world, version):
        job = world.job_by_id(record.id)
    else:
        job = None if version.is_submitted else _stand_in_for(world, version)
    is_under_another_id = record is None or record.id != version.job_id
    if job and is_under_another_id and job.record.stands_for is None:
        job.admission.stand_for(version.first_job_id)
    return job


def _stand_in_for(world: World, version: TaskVersion) -> Job | None:
    runs = _runs_like(world, version)
    is_held = world.header.recovery_hold is not None
    if not runs:
        time = version.scheduled_time
        if time is None or not is_held or world.run_for(version.job, time, None):
            return None
        return cron.start_forgotten_run(world, version.job, time) or _give_first_time(world, version)
    newest = runs[0]
    if any((run.stands_for or 0) > version.first_job_id for run in runs):  # a later run has taken this one's place
        return None
    is_made_since = newest.submitted_at > version.submitted_at or newest.id > version.first_job_id
    if is_made_since and newest.stands_for is None:
        # After the hold, a run that follows another is one that somebody has asked for, and must really run.
        return world.job_by_id(newest.id) if is_held or len(runs) == 1 else None
    is_latest = (latest := world.newest_record(version.job)) is not None and latest.id == newest.id
    previous = world.job_by_id(newest.id) if is_held and is_latest and newest.is_admitted else None
    return previous and job_runs.repeat_run(world, previous, "rerun since the backup")


def _give_first_time(world: World, version: TaskVersion) -> Job | None:
    """Gives its scheduled time to a run that the database has from before its job had a schedule."""
    record = world.find_record(str(version.job_id))
    if record is None or record.started_at is not None or record.submitted_at > version.submitted_at:
        return None
    job = world.job_by_id(record.id) if _is_like(record, replace(version, scheduled_time=None)) else None
    if job:
        timetables.give_time(world, job, version.scheduled_time)
    return job


def _runs_like(world: World, version: TaskVersion) -> list[JobRecord]:
    """Lists the runs of a manifest that have a record's name, `run`, scheduled time and owner, newest first."""
    by_id = {run.id: run for run in world.archive.latest_runs(version.job, _MOST_RUNS_SEARCHED)}
    by_id |= {job_id: world.jobs[job_id].record for job_id in world.job_table.runs_of(version.job)}
    runs = (by_id[job_id] for job_id in sorted(by_id, reverse=True))
    return [run for run in runs if _is_like(run, version) and run.source.origin is not Origin.SUBMIT]


def _is_like(record: JobRecord, version: TaskVersion) -> bool:
    is_same_run = (record.run, record.scheduled_time) == (version.run, version.scheduled_time)
    return is_same_run and record.name == version.job and record.source.owner == version.owner


def find_task(job: Job, version: TaskVersion) -> Task | None:
    """Returns the job's task of that name, unless a change of its `run` has since asked for all its work again."""
    tasks = (task for task in job.tasks.values() if task.spec and task.record.name == version.task)
    return next(
        (task for task in tasks if (task.record.run, task.is_work) == (version.task_run, version.is_work)), None
    )


class SubtaskFinder:
    """Finds sub-tasks by their items, since a job that was made again or edited may have numbered them otherwise."""

    def __init__(self, task: Task) -> None:
        self._numbering = task.numbering
        self._subtasks = task.subtasks

    def number_of(self, subtask: GrantedSubtask) -> int | None:
        """Returns the sub-task that has the item, or whose row has the item's key and has since been corrected."""
        number = self._numbering.number(subtask.index)
        if number and self.has_item(number, subtask):
            return number
        if self._numbering.is_range or not self._numbering.size:
            return None
        return self._by_key.get(key_text_of(self._numbering, subtask.item))

    def has_item(self, number: int, subtask: GrantedSubtask) -> bool:
        item = self._numbering.item(number)
        return bool(item == subtask.item or msgspec.to_builtins(item) == subtask.item)

    @cached_property
    def _by_key(self) -> dict[str, int]:
        """After a change of key, several sub-tasks may have the same one. One that is not removed goes first."""
        numbers = sorted(range(1, self._numbering.size + 1), key=lambda number: not self._subtasks[number].removed)
        return {key_text_of(self._numbering, self._numbering.item(number)): number for number in numbers}
