"""Renders a job's commands before it runs, for `expand` and for the dashboard's preview."""

import os
import shlex
import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

from msgspec import UNSET, UnsetType

from orchestrator.host import hardware, zones
from orchestrator.model.errors import UserError
from orchestrator.model.records.chunk_edits import with_kept_chunks
from orchestrator.model.records.jobs import JobRecord, generated_sheets
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.task_lists import ListsOfTask, NumberedTask
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.containers import Container
from orchestrator.model.spec.schedules import schedule_of, time_text
from orchestrator.model.spec.specs import Document, JobSpec, TaskKind, TaskSpec, job_spec
from orchestrator.model.spec.systems import System
from orchestrator.placeholders.parent_lists import Folders, with_parent_lists
from orchestrator.placeholders.program import CompiledProgram, Setting
from orchestrator.placeholders.requests import CompiledRequest
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer
from orchestrator.views.jobs import timezone_of
from orchestrator.views.requests import RequestView, request_view

_TIMES_SHOWN = 5


class Expansion(Answer):
    """What one sub-task would run. A path that its task does not set is left out."""

    job: str
    task: str
    index: int
    command: str | list[str]
    values: dict[str, str]  # the variables that the command refers to
    shell: list[str] | UnsetType  # only one that has placeholders
    work_dir: str | UnsetType
    stdin: str | UnsetType
    stdout: str | UnsetType
    stderr: str | UnsetType
    inputs: list[str] | UnsetType
    outputs: list[str] | UnsetType
    wrapper: list[str] | UnsetType
    secrets: dict[str, str] | UnsetType  # the path of each one's file
    scratch: bool | UnsetType
    container: Container | UnsetType
    os: System | UnsetType  # with `Any`, the command is that for Linux
    request: RequestView | UnsetType = UNSET  # of its first attempt, and only if its task's is an expression
    request_error: str | UnsetType = UNSET  # in place of a request that cannot be worked out

    def comments(self) -> list[str]:
        """Returns the lines that are shown above the command, to say how it is run."""
        lines = [] if self.request is UNSET else [f"# request: {self.request}"]
        if self.request_error is not UNSET:
            lines.append(f"# will fail: {self.request_error}")
        if self.os is not UNSET:
            lines.append(f"# os: {self.os}")
        if self.container is not UNSET:
            lines.append(f"# container: {self.container}")
        words = {"wrapper": self.wrapper, "shell": self.shell}
        lines += [f"# {name}: {shlex.join(value)}" for name, value in words.items() if value is not UNSET]
        if self.secrets is not UNSET:
            lines += [f"# secret: {name} from {path}" for name, path in self.secrets.items()]
        if self.scratch is not UNSET:
            lines.append("# scratch: a private TMPDIR")
        return lines


class ComingTimes(Answer):
    """The next times of one job's schedule, each as `job.scheduledTime` will give it."""

    job: str
    timezone: str
    next_times: list[str]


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
        request = CompiledRequest(task) if task.request_expressions else None
        for first, last in numbers:
            for number in range(first, last + 1):
                index = numbering.index(number)
                program = with_parent_lists(common, lists.of_followed_parents(number), setting, self._folders)
                rendered = program.render(index, numbering.item(number), attempt=1)
                files = program.render_files(index, numbering.item(number), attempt=1)
                expansion = Expansion(
                    job=self._name,
                    task=name,
                    index=index,
                    command=rendered.command,
                    values=rendered.values,
                    shell=rendered.shell if task.program.shell_templates else UNSET,
                    work_dir=rendered.paths.get("workDir", UNSET),
                    stdin=rendered.paths.get("stdin", UNSET),
                    stdout=rendered.paths.get("stdout", UNSET),
                    stderr=rendered.paths.get("stderr", UNSET),
                    inputs=files.input_paths or UNSET,
                    outputs=files.output_paths or UNSET,
                    wrapper=rendered.wrapper or UNSET,
                    secrets=rendered.secrets or UNSET,
                    scratch=task.program.scratch or UNSET,
                    container=rendered.container or UNSET,
                    os=UNSET if task.program.os is System.LINUX else task.program.os,
                )
                if request:
                    try:
                        expansion.request = request_view(request.render(index, numbering.item(number), attempt=1))
                    except UserError as error:
                        expansion.request_error = error.message
                yield expansion

    def _numbered(self, task: TaskSpec) -> NumberedTask:
        numbering, _ = self._earlier_numbering(task).extended(task.sweep)
        return NumberedTask(task, numbering)

    def _earlier_numbering(self, task: TaskSpec) -> Numbering:
        earlier = self._numberings.get(task.name) if task.program.kind is TaskKind.ITEMS else None
        return earlier or Numbering()


def default_timezone(reader: Reader, documents: list[Document]) -> str:
    """Returns the zone of a schedule that names none. A Cluster among the documents replaces the one in force."""
    cluster = next((document for document in documents if document["kind"] == "Cluster"), None)
    return (cluster_spec(cluster).timezone if cluster else timezone_of(reader)) or zones.local_zone()


def coming_times(documents: list[Document], timezone: str, now: float) -> list[ComingTimes]:
    """Returns the next times of those jobs that have a schedule. `timezone` is for the schedules that name none."""
    found = []
    for document in documents:
        if schedule := schedule_of(document["spec"]):
            zone = schedule.timezone or timezone
            times = islice(schedule.with_default_zone(zone).times_after(now), _TIMES_SHOWN)
            found.append(ComingTimes(document["metadata"]["name"], zone, [time_text(at, zone) for at in times]))
    return found


def expansions(reader: Reader, document: Document, folder: str, timezone: str | None = None) -> Iterator[Expansion]:
    """Yields all of a job's commands, with the indexes that its newest run has given to items."""
    name = document["metadata"]["name"]
    known = reader.newest_run(name)
    stored = reader.tasks(known.id) if known else []
    spec = with_kept_chunks(job_spec(document, generated_sheets(task.record for task in stored)), stored)
    numberings = {task.record.name: task.numbering for task in stored if task.record.kind is TaskKind.ITEMS}
    job_id = known.id if known else reader.header().next_job_id
    folders = Folders(folder, os.path.expanduser("~"))
    when = _scheduled_time(spec, known, timezone or default_timezone(reader, []))
    expander = Expander(name, job_id, spec, when, folders, numberings)
    for task in spec.tasks:
        yield from expander.of_task(task.name)


def _scheduled_time(spec: JobSpec, known: JobRecord | None, timezone: str) -> str:
    """Returns the scheduled time of the newest run, or else the schedule's next time."""
    if spec.schedule is None:
        return ""
    schedule = spec.schedule.with_default_zone(timezone)
    when = (known and known.scheduled_time) or schedule.next_after(time.time())
    return time_text(when, schedule.timezone) if when else ""
