"""What each GET route of the API takes and gives. The routes check parameters by it, and `openapi` describes it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from orchestrator.model.protocol.routes import Position
from orchestrator.model.spec.specs import Document
from orchestrator.model.states import State
from orchestrator.store.summaries import HELD, SORTS
from orchestrator.views.answers import Json, Listing, Page
from orchestrator.views.attempts import AttemptDetails
from orchestrator.views.cluster import EventView, FileView
from orchestrator.views.ended import EndedView
from orchestrator.views.invitations import InvitationView
from orchestrator.views.jobs import ExplanationView, JobView
from orchestrator.views.log_search import LONGEST_SEARCH, LogMatches
from orchestrator.views.nodes import NodeView
from orchestrator.views.pools import PoolView
from orchestrator.views.previews import Preview
from orchestrator.views.recovery import RecoveryView
from orchestrator.views.report import GROUPINGS, ReportView
from orchestrator.views.revisions import RevisionView
from orchestrator.views.shares import ShareView
from orchestrator.views.status import StatusView
from orchestrator.views.subtasks import SubtaskView
from orchestrator.views.templates import TemplateView
from orchestrator.views.tokens import TokenView
from orchestrator.web import changes, log_routes
from orchestrator.web.params import LARGEST_NUMBER

USUAL_ITEMS = 1000
MOST_ITEMS = 10_000
REPORT_FORMATS = ("json", "csv", "excel-csv")


class Operation(NamedTuple):
    id: str
    summary: str
    answer: Any  # the type of its JSON, or None if it has none
    parameters: Mapping[str, Json] = {}  # of the query, each with its JSON schema
    other_media: tuple[str, ...] = ()
    required: tuple[str, ...] = ()


def _number(description: str, least: int = 0, most: int = LARGEST_NUMBER) -> Json:
    return {"type": "integer", "minimum": least, "maximum": most, "description": description}


def _text(description: str, **limits: object) -> Json:
    return {"type": "string", "description": description, **limits}


def _choice(description: str, words: Iterable[str]) -> Json:
    return _text(description, enum=[str(word) for word in words])


def _flag(description: str) -> Json:
    return {"type": "boolean", "description": description}


def _states(words: Iterable[str]) -> Json:
    return {"type": "array", "items": _choice("A state.", words), "description": "Only those in one of these states."}


PATH_PARAMETERS = {
    "job": _text("A job's id, or a name, which means its newest run.", minLength=1),
    "task": _text("A task's name.", minLength=1),
    "index": _number("A sub-task's index. It is 1 for a task with no sweep.", least=-LARGEST_NUMBER),
    "revision": _number("A revision's number."),
    "output": _number("An output's number, as the list of previews gives it.", least=1),
}

_LIMIT = {"limit": _number(f"The most items to return. The default is {USUAL_ITEMS:,}.", most=MOST_ITEMS)}
_PAGE = {"offset": _number("How many items to skip."), **_LIMIT}
_EVENTS = {"after": _number("Return the events that follow the one with this id, not the newest."), **_LIMIT}
_ATTEMPT = {"attempt": _number("The attempt's number. The default is the latest.")}
_LOG = {"stream": _choice("The default is stdout.", ("stdout", "stderr")), **_ATTEMPT}
_JOBS = {
    "state": _states([*State, HELD]),
    "owner": _text("Only this user's jobs."),
    "search": _text("A job's id, part of its name, its project, a label's value, or KEY=VALUE."),
    "sort": _choice("With a -, the order is descending.", (sign + name for name in SORTS for sign in ("", "-"))),
    **_PAGE,
}
_SUBTASKS = {
    "task": _text("Only this task's sub-tasks."),
    "state": _states(State),
    "outdated": _flag("Only finished sub-tasks that are outdated."),
    **_PAGE,
}
_LOG_PART = {
    "offset": _number("Where to start, in bytes. A negative one counts from the end.", least=-LARGEST_NUMBER),
    "length": _number("The most bytes to return."),
    "download": _flag("Have a browser save it as a file."),
    **_LOG,
}
_LOG_SEARCH = {
    "text": _text("Plain text. Letter case makes no difference.", minLength=1, maxLength=LONGEST_SEARCH),
    "offset": _number("Where to start, in bytes."),
    "limit": _number("The most lines to return.", least=1, most=log_routes.MOST_MATCHES),
    **_LOG,
}
_REPORT = {
    "since": _text("How far back, as a duration. The default is 7d.", examples=["24h"]),
    "by": _choice("What each row is about.", GROUPINGS),
    "format": _choice("The default is json.", REPORT_FORMATS),
}
_CHANGES = {
    "after": _text("The cursor of the previous answer. Without a current one, the answer comes at once."),
    "jobs": _text("Only changes of the jobs with these ids, separated by commas.", pattern=f"^{changes.JOB_IDS}$"),
    "eventsOnly": _flag("Only changes that leave an event, as the end of a job does."),
    "wait": _number(f"In milliseconds. The default is {changes.USUAL_WAIT:,}.", most=changes.LONGEST_WAIT),
}

# By path, under /api/v1/.
OPERATIONS = {
    "status": Operation("getStatus", "The controller, the folder, the queue and the nodes", StatusView),
    "jobs": Operation("listJobs", "The jobs, without their specs", Page[JobView], _JOBS),
    "jobs/{job}": Operation("getJob", "A job's manifest and status", JobView),
    "jobs/{job}/tasks": Operation("listSubtasks", "A job's sub-tasks", Page[SubtaskView], _SUBTASKS),
    "jobs/{job}/ended": Operation("getEnded", "Which of a job's sub-tasks have ended", EndedView),
    "jobs/{job}/attempts/{task}/{index}": Operation("listAttempts", "A sub-task's attempts", Listing[AttemptDetails]),
    "jobs/{job}/events": Operation("listJobEvents", "A job's events", Listing[EventView], _EVENTS),
    "jobs/{job}/revisions": Operation("listRevisions", "A job's revisions", Listing[RevisionView]),
    "jobs/{job}/revisions/{revision}": Operation("getRevision", "The manifest of a revision", Document),
    "jobs/{job}/explain": Operation("explainJob", "Why a job waits", ExplanationView),
    "jobs/{job}/logs/{task}/{index}": Operation("getLog", "A sub-task's log", None, _LOG_PART, ("text/plain",)),
    "jobs/{job}/logs/{task}/{index}/search": Operation(
        "searchLog", "The lines of a log that contain a text", LogMatches, _LOG_SEARCH, required=("text",)
    ),
    "jobs/{job}/previews/{task}/{index}": Operation(
        "listPreviews", "Which of an attempt's outputs are images", Listing[Preview], _ATTEMPT
    ),
    "jobs/{job}/previews/{task}/{index}/{output}": Operation(
        "getPreview", "An output that is an image", None, _ATTEMPT, ("image/png", "image/jpeg")
    ),
    "events": Operation("listEvents", "The events", Listing[EventView], _EVENTS),
    "changes": Operation("awaitChange", "Answers once something has changed, or after a wait", Position, _CHANGES),
    "nodes": Operation("listNodes", "The nodes", Listing[NodeView]),
    "pools": Operation("listPools", "Each pool's guarantee and use", Listing[PoolView]),
    "shares": Operation("listShares", "Each user's recent use, entitlement and limits", Listing[ShareView]),
    "templates": Operation("listTemplates", "The job templates and node templates", Listing[TemplateView]),
    "files": Operation("listFiles", "The files of the watched folder", Listing[FileView]),
    "recovery": Operation("getRecovery", "The recovery hold", RecoveryView),
    "tokens": Operation("listTokens", "The named tokens", Listing[TokenView]),
    "invitations": Operation("listInvitations", "The nodes' invitations", Listing[InvitationView]),
    "report": Operation("getReport", "Ended work, waiting times and core-hours", ReportView, _REPORT, ("text/csv",)),
    "openapi.json": Operation("getOpenApi", "This description of the API", Json),
}
