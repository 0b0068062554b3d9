"""What the page of one sub-task shows."""

from aiohttp import web

from orchestrator.model.errors import NotFound
from orchestrator.model.records.jobs import Attempt
from orchestrator.store.reader import Reader
from orchestrator.views.attempts import AttemptHistory
from orchestrator.views.details import started_attempts
from orchestrator.views.log_search import LONGEST_SEARCH
from orchestrator.views.previews import LARGEST_IMAGE
from orchestrator.views.subtasks import attempt_view, subtask_views
from orchestrator.web import params
from orchestrator.web.job_context import about_job, named_task
from orchestrator.web.paging import Paging, paging
from orchestrator.web.rendering import Context, PageTable

_ROWS = 50


def subtask(reader: Reader, request: web.Request) -> Context:
    record, one = named_task(reader, request, params.index(request))
    label = one.label(one.first_number)
    attempts = started_attempts(reader, one)[::-1]
    shown = chosen_attempt(request, attempts, label) if attempts else None
    page = paging(request, _ROWS, len(attempts))
    if shown and "page" not in request.query:
        page = Paging(attempts.index(shown) // _ROWS + 1, _ROWS, len(attempts))
    return about_job(reader, record) | {
        "task": one,
        "label": label,
        "row": next(subtask_views(reader, one)),
        "attempts": [attempt_view(one, attempt) for attempt in attempts[page.span]],
        "page": page,
        "shown": AttemptHistory(reader, record).details(one, shown) if shown else None,
        "largest_image": LARGEST_IMAGE,
        "longest_search": LONGEST_SEARCH,
    }


def chosen_attempt(request: web.Request, attempts: list[Attempt], label: str) -> Attempt:
    """Returns the attempt that the parameter `attempt` names, or else the latest. Raises NotFound."""
    by_number = {attempt.number: attempt for attempt in attempts}
    wanted = params.number(request, "attempt", max(by_number, default=1))
    if wanted not in by_number:
        raise NotFound(f"{label} has no attempt {wanted}")
    return by_number[wanted]


PAGES: PageTable = {"/jobs/{job}/tasks/{task}/{index}": ("subtask", subtask)}
