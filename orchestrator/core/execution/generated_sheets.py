"""Takes in the sheets that a task has written for others to sweep over.

They come with the task's result, and are saved with it, so the two are never apart. The job's next review then applies
them like any edit of a sheet.
"""

from msgspec.structs import replace

from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.manifest.generated_sheets import check_links, read_generated_sheets
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.protocol.messages import Ended, Ending
from orchestrator.model.records.jobs import Attempt, generated_sheets
from orchestrator.model.spec.specs import Document
from orchestrator.model.spec.sweeps import generated_name
from orchestrator.model.states import Reason, State

_MOST_WARNINGS = 10


def take_from(world: World, job: Job, task: Task, attempt: Attempt, report: Ended) -> Ended:
    """Keeps the sheets of a successful attempt. Returns its report, turned into a failure if one cannot be used."""
    is_discarded = attempt.stop_request is not None and attempt.stop_request.discard
    if task.spec is None or report.ending is not Ending.SUCCEEDED or is_discarded:
        return report
    # Those that it wrote before and no task now names are dropped, as they may no longer be true.
    sheets: dict[str, Document] = {}
    warnings: list[str] = []
    try:
        for name in task.spec.program.sheets:
            if name not in report.sheets:  # as from a runner of the first release
                raise UserError(f"{name} was not read", "run the task again")
            read = read_generated_sheets(job.versions.effective["spec"], task.record.name, name, report.sheets[name])
            sheets |= read.by_name
            warnings += read.warnings
        if sheets:
            own = {generated_name(task.record.name, name): data for name, data in sheets.items()}
            check_links(job.versions.effective, final_sheets(job) | own)
    except UserError as error:
        message = f"wrote a sheet that cannot be used: {error.message} ({error.remedy})"
        return replace(report, ending=Ending.FAILED, reason=Reason.INVALID_SHEET, message=message)
    job.set_generated_sheets(task, sheets)
    for warning in warnings[:_MOST_WARNINGS]:
        world.note(job, EventReason.WARNING, f"{task.record.name} wrote {warning}")
    return report


def final_sheets(job: Job) -> dict[str, Document]:
    """Returns the sheets of the writers that have finished. The others are about to be replaced."""
    writers = (task for task in job.work_tasks.values() if task.record.sheets)
    return generated_sheets(task.record for task in writers if task.subtasks[1].state is State.FINISHED)
