"""Finds the job, the task and the sub-task that a node's record speaks of."""

from functools import cached_property

import msgspec

from orchestrator.core.reconciler import cron
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.protocol.work_records import GrantedSubtask, TaskVersion
from orchestrator.model.records.item_keys import key_text_of
from orchestrator.model.records.jobs import JobRecord, Origin
from orchestrator.model.records.numbering import Numbering


def find_record(world: World, version: TaskVersion) -> JobRecord | None:
    """Returns the job itself if the database has it, or else the job that its manifest has since made again."""
    same_id = world.find_record(str(version.job_id))
    if same_id and _is_like(same_id, version) and same_id.submitted_at <= version.submitted_at:
        return same_id
    again = None if version.is_submitted else world.run_for(version.job, version.scheduled_time, version.run)
    if again is None or again.source.origin is Origin.SUBMIT or not _is_like(again, version):
        return None
    # A run that the database had before this one began is an earlier run, unless both are for one scheduled time.
    return again if again.submitted_at >= version.submitted_at or version.scheduled_time is not None else None


def _is_like(record: JobRecord, version: TaskVersion) -> bool:
    is_same_run = (record.run, record.scheduled_time) == (version.run, version.scheduled_time)
    return is_same_run and record.name == version.job and record.source.owner == version.owner


def load_job(world: World, version: TaskVersion) -> Job | None:
    """Loads the job of a record. During the hold, a scheduled run that the database lacks is made first."""
    record = find_record(world, version)
    if record is None and version.scheduled_time is not None and world.header.recovery_hold:
        cron.start_forgotten_run(world, version.job, version.scheduled_time)
        record = find_record(world, version)
    return world.job_by_id(record.id) if record else None


def find_task(job: Job, version: TaskVersion) -> Task | None:
    """Returns the job's task of that name, unless a change of its `run` has since asked for all its work again."""
    tasks = (task for task in job.tasks.values() if task.spec and task.record.name == version.task)
    return next((task for task in tasks if task.record.run == version.task_run), None)


class SubtaskFinder:
    """Finds sub-tasks by their items, since a job that was made again or edited may have numbered them otherwise."""

    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering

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
        numbers = range(1, self._numbering.size + 1)
        return {key_text_of(self._numbering, self._numbering.item(number)): number for number in numbers}
