"""The first commands that a job would run."""

import shlex
from itertools import islice
from typing import NamedTuple

from orchestrator.controller.expansion import Expander, Expansion
from orchestrator.model.errors import UserError
from orchestrator.model.spec.specs import Document, JobSpec, TaskSpec, job_spec
from orchestrator.placeholders.parent_lists import Folders

MOST_TASKS = 20

_COMMANDS_PER_TASK = 5
_LONGEST_COMMAND = 2000
_LONGEST_LIST = 10_000  # a list of a parent's items is built whole, even for one command


class TaskPreview(NamedTuple):
    job: str
    task: str
    size: int
    commands: dict[int, str]  # by index
    note: str  # why commands are missing


def previews(
    document: Document, job_id: int, scheduled_time: str, folders: Folders, most_tasks: int
) -> list[TaskPreview]:
    """Returns the first commands of a new job's first tasks."""
    name = document["metadata"]["name"]
    spec = job_spec(document)
    expander = Expander(name, job_id, spec, scheduled_time, folders, {})
    return [_preview(expander, name, spec, task) for task in spec.tasks[:most_tasks]]


def _preview(expander: Expander, job: str, spec: JobSpec, task: TaskSpec) -> TaskPreview:
    commands: dict[int, str] = {}
    note = ""
    listed = sum(parent.sweep.size for parent in spec.tasks if parent.name in task.program.lists)
    if not task.sweep.size:
        is_written = any(other.program.sheets for other in spec.tasks if other.name in task.depends_on)
        note = "its items are not known until the job runs" if is_written else "it has no items"
    elif task.program.lists and max(listed, task.sweep.size) > _LONGEST_LIST:
        note = "it lists too many items of another task to be shown here; use orchestrator expand"
    else:
        try:
            for expansion in islice(expander.of_task(task.name), _COMMANDS_PER_TASK):
                commands[expansion.index] = _text_of(expansion)
        except UserError as error:
            note = f"a command cannot be made: {error.message}"
    return TaskPreview(job, task.name, task.sweep.size, commands, note)


def _text_of(expansion: Expansion) -> str:
    command = expansion.command
    lines = [*expansion.comments, *(f"{name}={shlex.quote(value)}" for name, value in expansion.values.items())]
    lines.append(command.rstrip("\n") if isinstance(command, str) else shlex.join(command))
    text = "\n".join(lines)
    return text if len(text) <= _LONGEST_COMMAND else f"{text[:_LONGEST_COMMAND]}…"
