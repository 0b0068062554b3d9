"""Checks an edit against the sheets that a job's tasks have already written for `sweep.from`, and reads them anew."""

from orchestrator.core.admission.submission_filters import Refused
from orchestrator.core.execution.generated_sheets import final_sheets
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.manifest.generated_sheets import check_links, read_generated_sheet, readers_of
from orchestrator.manifest.sheets import sheet_bytes
from orchestrator.model.errors import UserError
from orchestrator.model.spec.dependencies import sheet_writer
from orchestrator.model.spec.specs import SHEETS, Document, TaskKind
from orchestrator.model.spec.sweeps import generated_name
from orchestrator.model.states import Reason, State

_WHAT_SWEEPS_DEPEND_ON = ("tasks", "env", "workDir", SHEETS)


def sheets_after_edit(job: Job, document: Document) -> dict[Task, dict[str, Document]]:
    """Returns each writer's sheets as an edited manifest would read them, which may spell their columns otherwise.

    Raises Refused if a task would sweep over a sheet that was never read, or that does not suit it.
    """
    spec = document["spec"]
    in_force = job.versions.effective["spec"]
    wanted = sorted({(name, task["sweep"]["file"]) for task in spec["tasks"] if (name := sheet_writer(task))})
    if not wanted or all(spec.get(field) == in_force.get(field) for field in _WHAT_SWEEPS_DEPEND_ON):
        return {}
    runs = {task["name"]: task.get("run") for task in spec["tasks"]}
    known = {task.record.name: task for task in job.tasks.values() if task.record.kind is TaskKind.BASIC}
    sheets: dict[Task, dict[str, Document]] = {}
    final = final_sheets(job)
    for name, file in wanted:
        writer = known.get(name)
        if writer is None:
            continue
        runs_again = runs.get(name) != writer.record.run
        if not runs_again and not readers_of(in_force, name, file):
            _require_read(writer, file)
        if file not in writer.record.sheets:
            continue
        own = sheets.setdefault(writer, dict(writer.record.sheets))
        try:
            own[file] = read_generated_sheet(spec, name, file, sheet_bytes(own[file]))
        except UserError as error:
            if not runs_again:
                message = f"the sheet that {name} wrote does not suit this edit: {error.message}"
                raise Refused(Reason.INVALID_SHEET, message, f"{error.remedy}; or {_rerun(name)}", "tasks") from None
            del own[file]
        if final.pop(generated_name(name, file), None) is not None and not runs_again:
            final[generated_name(name, file)] = own[file]
    try:
        check_links(document, final)
    except UserError as error:
        raise Refused(Reason.INVALID_SHEET, error.message, error.remedy, "tasks") from None
    return sheets


def _require_read(writer: Task, file: str) -> None:
    """Raises Refused if a file that no task has swept over until now has not been read, and will not be."""
    name = writer.record.name
    if writer.active_attempts:
        message = f"{name} started before any task named {file}, so that file will not be read"
    elif writer.subtasks[1].state is State.FINISHED and file not in writer.record.sheets:
        message = f"{name} finished before any task named {file}, so that file was not read"
    else:
        return
    raise Refused(Reason.INVALID_SHEET, message, _rerun(name), "tasks")


def _rerun(name: str) -> str:
    return f"set or change `run` on the task {name} in the same edit, so that it runs again"
