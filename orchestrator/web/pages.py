"""The dashboard's routes, and what every page has around it."""

import time
from collections.abc import Callable
from functools import partial

from aiohttp import web

from orchestrator.controller.api.encoding import refusal_of
from orchestrator.controller.api.requests import Requests
from orchestrator.model.errors import NotFound, UserError
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.states import WAITING
from orchestrator.store.reader import Reader
from orchestrator.views.invitations import InvitationView, invitation_views
from orchestrator.views.jobs import find_job
from orchestrator.web import assets, folder_page, job_list_page, job_pages, node_pages, report_page, subtask_page
from orchestrator.web.params import user_of
from orchestrator.web.rendering import Context, render
from orchestrator.web.submitting import page as submit_page

_Facts = Callable[[Reader, web.Request], Context]

_PAGES = job_list_page.PAGES | job_pages.PAGES | subtask_page.PAGES
_PAGES |= node_pages.PAGES | folder_page.PAGES | report_page.PAGES | submit_page.PAGES


class Pages:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests

    def routes(self) -> list[web.RouteDef]:
        pages = _PAGES | {"/{rest:.*}": ("error", _no_page)}
        handlers = [web.get(path, partial(self._page, *page)) for path, page in pages.items()]
        return [web.get("/static/{name}", assets.serve), *handlers]

    async def _page(self, name: str, facts_of: _Facts, request: web.Request) -> web.Response:
        user = user_of(request)
        requester = await self._requests.requester(user)
        controller = self._requests.status(is_admin=requester.is_admin)
        frame = {
            "user": user,
            "is_admin": requester.is_admin,
            "health_error": controller.health_error,
            "channels": controller.channels,
            "backup": controller.backup,
            "tokens": self._requests.tokens.visible_to(requester) if name == "folder" else [],
            "invitations": self._invitations() if name == "nodes" and requester.is_admin else [],
            "explanation": await self._explanation(request) if name == "job" else None,
        }

        def respond(reader: Reader) -> web.Response:
            began = time.thread_time()
            try:
                facts = facts_of(reader, request)
                template = name
                status = 200
            except UserError as error:
                facts = {"error": error}
                template = "error"
                status = refusal_of(error).status
            text = render(f"{template}.html", request, frame | _badges(reader) | facts)
            headers = {"Server-Timing": f"page;dur={1000 * (time.thread_time() - began):.1f}"}  # it paces the updates
            return web.Response(text=text, status=status, content_type="text/html", headers=headers)

        try:
            return await self._requests.read_as(user, respond)
        except UserError as error:  # the state cannot be read, so the page must do without it
            text = render("error.html", request, frame | {"invalid_files": 0, "held_removals": 0, "error": error})
            return web.Response(text=text, status=refusal_of(error).status, content_type="text/html")

    def _invitations(self) -> list[InvitationView]:
        try:
            return invitation_views(self._requests.invitations.entries(self._requests.network))
        except UserError:  # the list is damaged, which must not hide the nodes
            return []

    async def _explanation(self, request: web.Request) -> Explanation | None:
        """Asks why the job waits. Other jobs get None, to spare the controller the work."""
        user = user_of(request)
        reference = request.match_info["job"]
        try:
            job = await self._requests.read_as(user, lambda reader: find_job(reader, reference))
            is_waiting = job.state in WAITING
            return await self._requests.explain(str(job.id), user) if is_waiting else None
        except UserError:
            return None


def _badges(reader: Reader) -> Context:
    return {"invalid_files": len(reader.invalid_files()), "held_removals": reader.held_removal_count()}


def _no_page(_: Reader, request: web.Request) -> Context:
    raise NotFound(f"there is no page {request.path[:200]}")
