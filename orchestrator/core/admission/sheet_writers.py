"""Checks an edit against the sheets that a job's tasks have already written for `sweep.from`."""

from orchestrator.core.admission.submission_filters import Refused
from orchestrator.core.state.job import Job
from orchestrator.manifest.generated_sheets import read_generated_sheet
from orchestrator.manifest.sheets import sheet_bytes
from orchestrator.model.errors import UserError
from orchestrator.model.spec.dependencies import sheet_writer
from orchestrator.model.spec.specs import Document, TaskKind
from orchestrator.model.states import Reason, State


def check_edit(job: Job, document: Document) -> None:
    """Raises Refused if a task would sweep over a sheet that was never read, or that does not suit it."""
    tasks = {task["name"]: task for task in document["spec"]["tasks"]}
    in_force = {task["name"]: task.get("sweep") for task in job.versions.effective["spec"]["tasks"]}
    known = {task.record.name: task for task in job.tasks.values() if task.record.kind is TaskKind.BASIC}
    for task in tasks.values():
        name = sheet_writer(task)
        if name not in known or task["sweep"] == in_force.get(task["name"]):
            continue
        writer = known[name]
        file = task["sweep"]["file"]
        runs_again = tasks[name].get("run") != writer.record.run
        remedy = f"set or change `run` on the task {name} in the same edit, so that it runs again"
        if runs_again:
            continue
        if writer.active_attempts and not (writer.spec and file in writer.spec.program.sheets):
            message = f"{name} started before any task named {file}, so that file will not be read"
            raise Refused(Reason.INVALID_SHEET, message, remedy, "tasks")
        if file in writer.record.sheets:
            try:
                read_generated_sheet(document["spec"], name, file, sheet_bytes(writer.record.sheets[file]))
            except UserError as error:
                message = f"the sheet that {name} wrote does not suit {task['name']}: {error.message}"
                raise Refused(Reason.INVALID_SHEET, message, f"{error.remedy}; or {remedy}", "tasks") from None
        elif writer.subtasks[1].state is State.FINISHED:
            message = f"{name} finished before any task named {file}, so that file was not read"
            raise Refused(Reason.INVALID_SHEET, message, remedy, "tasks")
