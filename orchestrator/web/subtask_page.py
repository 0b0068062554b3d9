"""What the page of one sub-task shows."""

from aiohttp import web

from orchestrator.model.errors import NotFound
from orchestrator.store.reader import Reader
from orchestrator.views.details import first_subtask_attempts
from orchestrator.views.tasks import (
    subtask_views,
)
from orchestrator.web import asking
from orchestrator.web.job_context import about_job, named_task
from orchestrator.web.rendering import Context, PageTable

_ROWS = 50


def subtask(reader: Reader, request: web.Request) -> Context:
    record, one = named_task(reader, request, asking.number(request, "index", 1))
    number = one.first_number
    attempts = first_subtask_attempts(reader, one)
    wanted = asking.number(request, "attempt", attempts[-1].attempt if attempts else 0)
    shown = next((attempt for attempt in attempts if attempt.attempt == wanted), None)
    if attempts and shown is None:
        raise NotFound(f"{one.label(number)} has no attempt {wanted}")
    return about_job(reader, record) | {
        "task": one,
        "label": one.label(number),
        "row": next(subtask_views(reader, one)),
        "attempts": attempts[::-1][:_ROWS],
        "shown": shown,
    }


PAGES: PageTable = {"/jobs/{job}/tasks/{task}/{index}": ("subtask", subtask)}
