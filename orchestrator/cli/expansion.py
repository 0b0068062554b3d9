"""Renders a job's commands for `expand`, with the indexes that its state has given to items."""

import os
import time
from collections.abc import Iterator

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from orchestrator.host import hardware, zones
from orchestrator.model.records.jobs import JobRecord, generated_sheets
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.task_lists import ListsOfTask, NumberedTask
from orchestrator.model.spec.schedules import time_text
from orchestrator.model.spec.specs import Document, JobSpec, TaskKind, job_spec
from orchestrator.placeholders.parent_lists import Folders, with_parent_lists
from orchestrator.placeholders.program import CompiledProgram, Setting
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer
from orchestrator.views.jobs import timezone_of


class Expansion(Answer):
    """What one sub-task would run. A path that its task does not set is left out."""

    job: str
    task: str
    index: int
    command: str | list[str]
    values: dict[str, str]  # the variables that the command refers to
    work_dir: str | UnsetType
    stdin: str | UnsetType
    stdout: str | UnsetType
    stderr: str | UnsetType
    inputs: list[str] | UnsetType
    outputs: list[str] | UnsetType


def expansions(reader: Reader, document: Document, folder: str) -> Iterator[Expansion]:
    name = document["metadata"]["name"]
    known = reader.newest_run(name)
    stored = reader.tasks(known.id) if known else []
    spec = job_spec(document, generated_sheets(task.record for task in stored))
    numberings = {task.record.name: task.numbering for task in stored if task.record.kind is TaskKind.ITEMS}
    job_id = known.id if known else reader.header().next_job_id
    host = hardware.host_name()
    when = _scheduled_time(reader, spec, known)
    folders = Folders(folder, os.path.expanduser("~"))
    tasks = {}
    numbers = {}
    for task in spec.tasks:
        earlier = numberings.get(task.name) if task.program.kind is TaskKind.ITEMS else None
        numbering, numbers[task.name] = (earlier or Numbering()).extended(task.sweep)
        tasks[task.name] = NumberedTask(task, numbering)
    for task, numbering in tasks.values():
        setting = Setting(name, job_id, spec.run, task.name, host, when)
        lists = ListsOfTask.among(task.name, tasks)
        common = with_parent_lists(CompiledProgram(task.program, setting), lists.of_whole_parents(), setting, folders)
        for first, last in numbers[task.name]:
            for number in range(first, last + 1):
                index = numbering.index(number)
                program = with_parent_lists(common, lists.of_followed_parents(number), setting, folders)
                rendered = program.render(index, numbering.item(number), attempt=1)
                files = program.render_files(index, numbering.item(number), attempt=1)
                yield Expansion(
                    job=name,
                    task=task.name,
                    index=index,
                    command=rendered.command,
                    values=rendered.values,
                    work_dir=rendered.paths.get("workDir", UNSET),
                    stdin=rendered.paths.get("stdin", UNSET),
                    stdout=rendered.paths.get("stdout", UNSET),
                    stderr=rendered.paths.get("stderr", UNSET),
                    inputs=files.input_paths or UNSET,
                    outputs=files.output_paths or UNSET,
                )


def _scheduled_time(reader: Reader, spec: JobSpec, known: JobRecord | None) -> str:
    """Returns the scheduled time of the newest run, or else the schedule's next time."""
    if spec.schedule is None:
        return ""
    timezone = spec.schedule.timezone or timezone_of(reader) or zones.local_zone()
    when = (known and known.scheduled_time) or replace(spec.schedule, timezone=timezone).next_after(time.time())
    return time_text(when, timezone) if when else ""
