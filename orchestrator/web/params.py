"""Reads a request's user, its body, and the parameters that pages and the API share. A bad one raises BadRequest."""

import re
from collections.abc import Collection

from aiohttp import web

from orchestrator.host import users
from orchestrator.model.errors import BadRequest, request_too_large, suggest
from orchestrator.model.protocol.routes import MAX_REQUEST
from orchestrator.model.states import State
from orchestrator.store.reader import Reader
from orchestrator.store.summaries import HELD, SORTS, JobPage
from orchestrator.views.tasks import TaskView
from orchestrator.web.guard import USER

LARGEST_NUMBER = 10**15


def user_of(request: web.Request) -> str:
    """Returns the user whom the guard found for an HTTP request, or else the one at the other end of the socket."""
    return str(request[USER]) if USER in request else users.peer_name(request.get_extra_info("socket"))


async def body(request: web.Request) -> bytes:
    """Reads the body. The guard refuses one that says it is too large, and this one that only turns out to be."""
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise request_too_large(MAX_REQUEST) from None


def number(request: web.Request, name: str, default: int, least: int = 0, most: int = LARGEST_NUMBER) -> int:
    """Returns the whole number that the path or the query has under this name."""
    text = request.match_info.get(name) or request.query.get(name) or str(default)
    if not re.fullmatch("-?[0-9]{1,16}", text) or not least <= int(text) <= most:
        raise BadRequest(f'{name} cannot be "{text[:40]}"', f"give a whole number from {least:,} to {most:,}")
    return int(text)


def index(request: web.Request, name: str = "index") -> int:
    """Returns a sub-task's index, which is negative for some frames."""
    return number(request, name, 1, least=-LARGEST_NUMBER)


def choices(request: web.Request, name: str, known: Collection[str]) -> list[str]:
    """Returns the known words that a parameter lists, in any letter case, with commas or by being repeated."""
    words = [word.strip() for text in request.query.getall(name, ()) for word in text.split(",") if word.strip()]
    by_lower_case = {word.lower(): str(word) for word in known}
    for word in words:
        if word.lower() not in by_lower_case:
            raise BadRequest(f'{name} cannot be "{word[:40]}"', suggest(word, known))
    return list(dict.fromkeys(by_lower_case[word.lower()] for word in words))


def choice(request: web.Request, name: str, known: Collection[str], default: str) -> str:
    return next(iter(choices(request, name, known)), default)


def is_true(request: web.Request, name: str) -> bool:
    return choice(request, name, ("true", "false"), "false") == "true"


def states(request: web.Request) -> list[str]:
    return choices(request, "state", list(State))


def job_states(request: web.Request) -> list[str]:
    """Returns the states that the parameter `state` names, among which a list of jobs also takes Held."""
    named = choices(request, "state", [*State, HELD])
    if HELD in named and len(named) > 1:
        raise BadRequest("state cannot be Held together with others", "a held job is also Queued or Running")
    return named


def job_total(page: JobPage, states: Collection[str]) -> int:
    """Counts the jobs in these states on all pages, or with no states all of them."""
    return sum(page.counts.get(state, 0) for state in states or State)


def narrowed(task: TaskView, request: web.Request) -> TaskView:
    """Returns those of a task's sub-tasks that the parameters `state` and `outdated` select."""
    chosen = task.only(states(request))
    return chosen.only_outdated() if is_true(request, "outdated") else chosen


def sort(request: web.Request, default: str) -> str:
    return choice(request, "sort", [sign + name for name in SORTS for sign in ("", "-")], default)


def chosen_jobs(reader: Reader, request: web.Request, default_sort: str, offset: int, limit: int) -> JobPage:
    """Returns a page of the jobs that the parameters `state`, `owner` and `search` select, in the order of `sort`."""
    owner = request.query.get("owner", "").strip()
    search = request.query.get("search", "").strip()
    return reader.job_page(",".join(job_states(request)), owner, search, sort(request, default_sort), offset, limit)
