"""The JSON API. Its answers are the views that commands print with `-o json`."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
from aiohttp import web

from orchestrator.controller.api.encoding import refusal_of
from orchestrator.controller.api.requests import Requests
from orchestrator.model.errors import BadRequest, NotFound, UserError, suggest
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.routes import API
from orchestrator.model.targets import Target
from orchestrator.model.values import parse_duration
from orchestrator.store.reader import Reader
from orchestrator.views import cluster
from orchestrator.views.answers import Answer, Listing, Page
from orchestrator.views.attempts import AttemptDetails
from orchestrator.views.details import first_subtask_attempts
from orchestrator.views.ended import ended_view
from orchestrator.views.formats import report_csv, report_excel_csv
from orchestrator.views.invitations import invitation_views
from orchestrator.views.jobs import JobView, explanation_view, find_job, job_summary, job_view
from orchestrator.views.nodes import node_views
from orchestrator.views.pools import pool_views
from orchestrator.views.recovery import recovery_view
from orchestrator.views.report import GROUPINGS, report_view
from orchestrator.views.revisions import RevisionView, manifest_at, revision_views
from orchestrator.views.shares import share_views
from orchestrator.views.status import status_view
from orchestrator.views.subtasks import SubtaskView, subtask_views
from orchestrator.views.tasks import select_tasks, select_with_removed
from orchestrator.views.templates import template_views
from orchestrator.views.tokens import token_view
from orchestrator.web import log_routes, openapi, params, preview_routes, remote_commands
from orchestrator.web.changes import ChangeFeed
from orchestrator.web.guard import refuse
from orchestrator.web.operations import MOST_ITEMS, OPERATIONS, REPORT_FORMATS, USUAL_ITEMS, Operation
from orchestrator.web.params import user_of

_commands: msgspec.json.Decoder[commands.PublicCommand] = msgspec.json.Decoder(commands.PublicCommand)

_View = Callable[[Reader, web.Request], Answer]
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Api:
    def __init__(self, requests: Requests, state_dir: Path) -> None:
        self._requests = requests
        self._state_dir = state_dir
        self.changes = ChangeFeed()

    def routes(self) -> list[web.RouteDef]:
        views: dict[str, _View] = {
            "jobs": _jobs,
            "jobs/{job}": lambda reader, request: job_view(reader, find_job(reader, request.match_info["job"])),
            "jobs/{job}/tasks": _subtasks,
            "jobs/{job}/ended": lambda reader, request: ended_view(reader, find_job(reader, request.match_info["job"])),
            "jobs/{job}/attempts/{task}/{index}": _attempts,
            "jobs/{job}/events": _events,
            "jobs/{job}/revisions": _revisions,
            "events": _events,
            "nodes": lambda reader, _: Listing(node_views(reader, has_controller=True)),
            "pools": lambda reader, _: Listing(pool_views(reader, has_controller=True)),
            "shares": lambda reader, _: Listing(share_views(reader, time.time())),
            "templates": lambda reader, _: Listing(template_views(reader)),
            "recovery": lambda reader, _: recovery_view(reader, reader.header().recovery_hold),
            "files": lambda reader, _: Listing(cluster.file_views(reader)),
        }
        handlers: dict[str, _Handler] = {path: partial(self._view, view) for path, view in views.items()}
        handlers |= {"status": self._status, "report": self._report, "jobs/{job}/explain": self._explain}
        handlers["jobs/{job}/logs/{task}/{index}"] = partial(log_routes.log, self._requests)
        handlers["jobs/{job}/logs/{task}/{index}/search"] = partial(log_routes.search, self._requests)
        handlers["jobs/{job}/previews/{task}/{index}"] = partial(preview_routes.previews, self._requests)
        handlers["jobs/{job}/previews/{task}/{index}/{output}"] = partial(preview_routes.image, self._requests)
        handlers["tokens"] = self._tokens
        handlers["invitations"] = self._invitations
        handlers["jobs/{job}/revisions/{revision}"] = self._revision
        handlers["changes"] = self.changes.answer
        handlers["openapi.json"] = _description
        checked: dict[str, _Handler] = {
            path: partial(_with_known_parameters, OPERATIONS[path], handler) for path, handler in handlers.items()
        }
        checked["{rest:.*}"] = _no_route
        return [web.get(f"{API}/{path}", partial(_or_refusal, handler)) for path, handler in checked.items()]

    async def health(self, _: web.Request) -> web.Response:
        """Says whether the controller is healthy. Anyone may ask, so it names only the kind of trouble."""
        if health_error := self._requests.health_error():
            return web.json_response({"status": "trouble", "reason": health_error.reason}, status=503)
        return web.json_response({"status": "ok"})

    async def command(self, request: web.Request) -> web.StreamResponse:
        return await _or_refusal(self._command, request)

    async def remote_command(self, request: web.Request) -> web.StreamResponse:
        return await _or_refusal(partial(remote_commands.answer, self._requests), request)

    async def _command(self, request: web.Request) -> web.Response:
        try:
            command = _commands.decode(await params.body(request))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadRequest(f"this is not a command: {error}", "see the manual's page on the API") from None
        unchecked = msgspec.structs.replace(command, is_checked=False)
        return _json(await self._requests.answer(unchecked, user_of(request)))

    async def _view(self, view: _View, request: web.Request) -> web.Response:
        return await self._requests.read_as(user_of(request), lambda reader: _json(view(reader, request).as_data()))

    async def _revision(self, request: web.Request) -> web.Response:
        def read(reader: Reader) -> web.Response:
            job = find_job(reader, request.match_info["job"])
            return _json(manifest_at(reader, job, params.number(request, "revision", 1)))

        return await self._requests.read_as(user_of(request), read)

    async def _explain(self, request: web.Request) -> web.Response:
        explanation = await self._requests.explain(request.match_info["job"], user_of(request))
        return _json(explanation_view(explanation).as_data())

    async def _status(self, request: web.Request) -> web.StreamResponse:
        requester = await self._requests.requester(user_of(request))
        controller = self._requests.status(is_admin=requester.is_admin)
        return await self._view(lambda reader, _: status_view(reader, self._state_dir, controller), request)

    async def _tokens(self, request: web.Request) -> web.Response:
        tokens = self._requests.tokens.visible_to(await self._requests.requester(user_of(request)))
        return _json(Listing([token_view(token) for token in tokens]).as_data())

    async def _invitations(self, request: web.Request) -> web.Response:
        invitations = await self._requests.answer(commands.ListInvitations(), user_of(request))
        assert isinstance(invitations, list)
        return _json(Listing(invitation_views(invitations)).as_data())

    async def _report(self, request: web.Request) -> web.Response:
        by = params.choice(request, "by", GROUPINGS, "owner")
        style = params.choice(request, "format", REPORT_FORMATS, "json")
        try:
            period = parse_duration(request.query.get("since", "7d"))
        except UserError as error:
            raise BadRequest(f"since: {error.message}", error.remedy) from None
        view = await self._requests.read_as(
            user_of(request), lambda reader: report_view(reader, period, by, time.time())
        )
        if style == "json":
            return _json(view.as_data())
        headers = {"Content-Disposition": f'attachment; filename="report-by-{by}.csv"'}
        body = report_excel_csv(view) if style == "excel-csv" else report_csv(view).encode()
        return web.Response(body=body, content_type="text/csv", charset="utf-8", headers=headers)


async def _or_refusal(handler: _Handler, request: web.Request) -> web.StreamResponse:
    try:
        return await handler(request)
    except UserError as error:
        return refuse(refusal_of(error))


async def _with_known_parameters(operation: Operation, handler: _Handler, request: web.Request) -> web.StreamResponse:
    """Refuses unknown parameters, since a misspelt filter would get an answer that looks right."""
    known = operation.parameters
    for name in request.query:
        if name not in known and name != "token":
            raise BadRequest(f'there is no parameter "{name[:40]}" here', suggest(name, known))
    return await handler(request)


async def _description(_: web.Request) -> web.StreamResponse:
    return _json(openapi.description())


async def _no_route(request: web.Request) -> web.StreamResponse:
    raise NotFound(f"the API has no GET {request.path[:200]}", "see the manual's page on the API")


def _json(data: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(data), content_type="application/json")


def _limit(request: web.Request) -> int:
    return params.number(request, "limit", USUAL_ITEMS, most=MOST_ITEMS)


def _jobs(reader: Reader, request: web.Request) -> Page[JobView]:
    page = params.chosen_jobs(reader, request, "id", params.number(request, "offset", 0), _limit(request))
    total = params.job_total(page, params.job_states(request))
    return Page([job_summary(reader, job) for job in page.jobs], total)


def _subtasks(reader: Reader, request: web.Request) -> Page[SubtaskView]:
    job = find_job(reader, request.match_info["job"])
    tasks = select_tasks(reader, job, Target(job.name, request.query.get("task")))
    offset = params.number(request, "offset", 0)
    rows: list[SubtaskView] = []
    total = 0
    for task in tasks:
        chosen = params.narrowed(task, request)
        rows += islice(subtask_views(reader, chosen.after(max(offset - total, 0))), _limit(request) - len(rows))
        total += chosen.counts().total()
    return Page(rows, total)


def _attempts(reader: Reader, request: web.Request) -> Listing[AttemptDetails]:
    job = find_job(reader, request.match_info["job"])
    target = Target(job.name, request.match_info["task"], params.index(request))
    present, removed = select_with_removed(reader, job, target)
    return Listing(first_subtask_attempts(reader, (present or removed)[0]))


def _revisions(reader: Reader, request: web.Request) -> Listing[RevisionView]:
    return Listing(revision_views(reader, find_job(reader, request.match_info["job"])))


def _events(reader: Reader, request: web.Request) -> Listing[cluster.EventView]:
    job = find_job(reader, request.match_info["job"]) if "job" in request.match_info else None
    after = params.number(request, "after", 0) if "after" in request.query else None
    return Listing(cluster.event_views(reader, job.id if job else None, after, _limit(request)))
