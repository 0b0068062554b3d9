"""Finds the job and the task that a page's address names."""

from aiohttp import web

from orchestrator.model.errors import NotFound
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import ENDED
from orchestrator.model.targets import Target
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import find_job
from orchestrator.views.tasks import TaskView, removed_tasks, select_tasks
from orchestrator.web.rendering import Context


def named_task(reader: Reader, request: web.Request, index: int | None) -> tuple[JobRecord, TaskView]:
    """Returns the job and the task of the address. A task or a sub-task that an edit has removed is found too."""
    record = find_job(reader, request.match_info["job"])
    target = Target(record.name, request.match_info["task"], index)
    try:
        return record, select_tasks(reader, record, target)[0]
    except NotFound:
        if removed := removed_tasks(reader, record, target):
            return record, removed[-1]
        raise


def about_job(reader: Reader, record: JobRecord) -> Context:
    """Returns the variables that every page of a job has."""
    newest = reader.newest_run(record.name)
    return {"job": record, "has_ended": record.state in ENDED, "newest": newest or record}
