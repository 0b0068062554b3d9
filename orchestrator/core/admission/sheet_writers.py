"""Checks an edit against the sheets that a job's tasks have already written for `sweep.from`, and reads them anew."""

from orchestrator.core.admission.submission_filters import Refused
from orchestrator.core.execution.generated_sheets import final_sheets
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.manifest.generated_sheets import check_links, readings_of, reread_generated_sheet
from orchestrator.model.errors import UserError
from orchestrator.model.spec.dependencies import sheet_writer
from orchestrator.model.spec.sheet_names import sheet_name
from orchestrator.model.spec.specs import SHEETS, Document, TaskKind
from orchestrator.model.spec.sweeps import generated_name
from orchestrator.model.states import Reason, State

_WHAT_SWEEPS_DEPEND_ON = ("tasks", "env", "workDir", "vars", SHEETS)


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
        readings_before = readings_of(in_force, name, file)
        for reading, readers in readings_of(spec, name, file).items():
            if not runs_again and reading not in readings_before:
                _require_read(writer, reading, is_file_read=bool(readings_before))
            if reading not in writer.record.sheets:
                continue
            own = sheets.setdefault(writer, dict(writer.record.sheets))
            try:
                parts = reread_generated_sheet(spec, readers, own[reading])
            except UserError as error:
                if not runs_again:
                    message = f"the sheet that {name} wrote does not suit this edit: {error.message}"
                    remedy = f"{error.remedy}; or {_rerun(name)}"
                    raise Refused(Reason.INVALID_SHEET, message, remedy, "tasks") from None
                parts = {}
            is_final = generated_name(name, reading) in final and not runs_again
            for part in {reading, *(sheet_name(task["sweep"]) for task in readers)}:
                own.pop(part, None)
                final.pop(generated_name(name, part), None)
            own |= parts
            if is_final:
                final |= {generated_name(name, part): data for part, data in parts.items()}
    try:
        check_links(document, final)
    except UserError as error:
        raise Refused(Reason.INVALID_SHEET, error.message, error.remedy, "tasks") from None
    return sheets


def _require_read(writer: Task, file: str, is_file_read: bool) -> None:
    """Raises Refused if the writer has gone too far for its file to be read with the options that an edit names."""
    name = writer.record.name
    if writer.active_attempts and not is_file_read:
        message = f"{name} started before any task named {file}, so that file will not be read"
    elif writer.subtasks[1].state is State.FINISHED and file not in writer.record.sheets:
        message = f"{name} finished before any task named {file}, so that file was not read"
    else:
        return
    raise Refused(Reason.INVALID_SHEET, message, _rerun(name), "tasks")


def _rerun(name: str) -> str:
    return f"set or change `run` on the task {name} in the same edit, so that it runs again"
