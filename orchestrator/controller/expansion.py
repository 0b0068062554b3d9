"""Renders a job's commands before it runs, for `expand` and for the dashboard's preview."""

import os
import time
from collections.abc import Iterator, Mapping
from functools import partial

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from orchestrator.host import hardware, zones
from orchestrator.model.records.chunk_edits import with_kept_chunks
from orchestrator.model.records.jobs import JobRecord, generated_sheets
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.task_lists import ListsOfTask, NumberedTask
from orchestrator.model.spec.schedules import time_text
from orchestrator.model.spec.specs import Document, JobSpec, TaskKind, TaskSpec, job_spec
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


class Expander:
    """Renders the commands of one job. `numberings` hold the indexes that its tasks have already given to items."""

    def __init__(
        self, name: str, job_id: int, spec: JobSpec, when: str, folders: Folders, numberings: Mapping[str, Numbering]
    ) -> None:
        self._setting = partial(Setting, name, job_id, spec.run)
        self._name = name
        self._host = hardware.host_name()
        self._when = when
        self._folders = folders
        self._tasks = {task.name: task for task in spec.tasks}
        self._numberings = numberings

    def of_task(self, name: str) -> Iterator[Expansion]:
        task = self._tasks[name]
        numbering, numbers = self._earlier_numbering(task).extended(task.sweep)
        setting = self._setting(name, self._host, self._when)
        # Numbering a large sweep takes a megabyte, so only the tasks that this one lists are numbered.
        parents = {parent: self._numbered(self._tasks[parent]) for parent in task.program.lists}
        lists = ListsOfTask.among(name, parents | {name: NumberedTask(task, numbering)})
        compiled = CompiledProgram(task.program, setting)
        common = with_parent_lists(compiled, lists.of_whole_parents(), setting, self._folders)
        for first, last in numbers:
            for number in range(first, last + 1):
                index = numbering.index(number)
                program = with_parent_lists(common, lists.of_followed_parents(number), setting, self._folders)
                rendered = program.render(index, numbering.item(number), attempt=1)
                files = program.render_files(index, numbering.item(number), attempt=1)
                yield Expansion(
                    job=self._name,
                    task=name,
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

    def _numbered(self, task: TaskSpec) -> NumberedTask:
        numbering, _ = self._earlier_numbering(task).extended(task.sweep)
        return NumberedTask(task, numbering)

    def _earlier_numbering(self, task: TaskSpec) -> Numbering:
        earlier = self._numberings.get(task.name) if task.program.kind is TaskKind.ITEMS else None
        return earlier or Numbering()


def expansions(reader: Reader, document: Document, folder: str) -> Iterator[Expansion]:
    """Yields all of a job's commands, with the indexes that its newest run has given to items."""
    name = document["metadata"]["name"]
    known = reader.newest_run(name)
    stored = reader.tasks(known.id) if known else []
    spec = with_kept_chunks(job_spec(document, generated_sheets(task.record for task in stored)), stored)
    numberings = {task.record.name: task.numbering for task in stored if task.record.kind is TaskKind.ITEMS}
    job_id = known.id if known else reader.header().next_job_id
    folders = Folders(folder, os.path.expanduser("~"))
    expander = Expander(name, job_id, spec, _scheduled_time(reader, spec, known), folders, numberings)
    for task in spec.tasks:
        yield from expander.of_task(task.name)


def _scheduled_time(reader: Reader, spec: JobSpec, known: JobRecord | None) -> str:
    """Returns the scheduled time of the newest run, or else the schedule's next time."""
    if spec.schedule is None:
        return ""
    timezone = spec.schedule.timezone or timezone_of(reader) or zones.local_zone()
    when = (known and known.scheduled_time) or replace(spec.schedule, timezone=timezone).next_after(time.time())
    return time_text(when, timezone) if when else ""
