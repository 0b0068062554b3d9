"""Answers the buttons of the Submit page."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from aiohttp import web
from msgspec import Struct

from orchestrator.controller.api.encoding import refusal_of
from orchestrator.controller.api.requests import Requests
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Reply
from orchestrator.model.records.jobs import JobRecord
from orchestrator.views.jobs import find_job
from orchestrator.views.verdicts import VERDICT_WITHIN, is_with_filter
from orchestrator.web.params import user_of
from orchestrator.web.rendering import Context, render
from orchestrator.web.submitting.check_queue import CheckQueue
from orchestrator.web.submitting.checking import Checked, check_form
from orchestrator.web.submitting.form import LARGEST_FORM, Form, manifest_text, read_form, too_large
from orchestrator.web.submitting.surroundings import surroundings_of

_CHECK_WITHIN = 30.0
_VERDICT_INTERVAL = 0.1


class Outcome(Struct, rename="camel", omit_defaults=True):
    """What the page is to do."""

    report: str = ""  # HTML to show
    location: str = ""  # a page to go to
    text: str = ""  # a manifest, to save if it has a file name and otherwise to edit
    file_name: str = ""


_Button = Callable[[Form, web.Request], Awaitable[Outcome]]


class _Receipt(NamedTuple):
    job_ids: list[int]  # of the jobs that were not refused
    refused: list[JobRecord]
    is_repeat: bool


class _Invalid(Exception):
    def __init__(self, checked: Checked) -> None:
        self.checked = checked


class SubmitRoutes:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._checks = CheckQueue(_CHECK_WITHIN)

    def routes(self) -> list[web.RouteDef]:
        buttons = {"check": self._check, "edit": self._edit, "download": self._download, "submit": self._submit}
        return [web.post(f"/submit/{name}", partial(self._answer, button)) for name, button in buttons.items()]

    async def _answer(self, button: _Button, request: web.Request) -> web.Response:
        status = 200
        try:
            outcome = await button(read_form(await _body_of(request)), request)
        except _Invalid as invalid:
            outcome = Outcome(_report(request, checked=invalid.checked))
            status = web.HTTPConflict.status_code
        except Exception as error:
            refusal = error if isinstance(error, UserError) else self._requests.explain_fault(error)
            outcome = Outcome(_report(request, error=refusal))
            status = refusal_of(refusal).status
        return web.Response(body=msgspec.json.encode(outcome), status=status, content_type="application/json")

    async def _check(self, form: Form, request: web.Request) -> Outcome:
        return Outcome(_report(request, checked=await self._valid(form, request)))

    async def _edit(self, form: Form, request: web.Request) -> Outcome:
        return Outcome(text=await self._checks.run(user_of(request), partial(manifest_text, form, _dated_name())))

    async def _download(self, form: Form, request: web.Request) -> Outcome:
        """Gives the manifest as a file. The editor's text is given even with errors, so that it can be kept."""
        if form.mode == "editor":
            checked = await self._checked(form, request)
            text = checked.text
            name = checked.documents[0]["metadata"]["name"] if checked.documents else "job"
        else:
            checked = await self._valid(form, request)
            work_dir = _as_work_dir(checked.folder)
            name = form.name.strip() or _dated_name()
            text = await self._checks.run(user_of(request), partial(manifest_text, form, name, work_dir))
        file_name = f"{name}.yaml"
        report = _report(request, checked=checked, saved=file_name, keeps_folder=form.mode == "short")
        return Outcome(report, text=text, file_name=file_name)

    async def _submit(self, form: Form, request: web.Request) -> Outcome:
        user = user_of(request)
        checked = await self._valid(form, request)
        reply = await self._requests.answer(checked.submit, user)
        assert isinstance(reply, Reply)
        refused: dict[int, JobRecord] = {}
        with suppress(UserError):  # the jobs exist all the same
            records = await self._once_admitted_or_refused(reply.job_ids, user)
            refused = {record.id: record for record in records if record.is_refused}
        if reply.is_unchanged or refused:
            accepted = [job_id for job_id in reply.job_ids if job_id not in refused]
            return Outcome(_report(request, receipt=_Receipt(accepted, list(refused.values()), reply.is_unchanged)))
        return Outcome(location=f"/jobs/{reply.job_ids[0]}" if len(reply.job_ids) == 1 else "/")

    async def _checked(self, form: Form, request: web.Request) -> Checked:
        user = user_of(request)
        requester = await self._requests.requester(user)
        original = form.original if form.mode == "editor" else ""
        surroundings = await self._requests.read_as(user, lambda reader: surroundings_of(reader, original))
        return await self._checks.run(user, partial(check_form, form, requester, surroundings))

    async def _valid(self, form: Form, request: web.Request) -> Checked:
        checked = await self._checked(form, request)
        if not checked.documents:
            raise _Invalid(checked)
        return checked

    async def _once_admitted_or_refused(self, job_ids: list[int], user: str) -> list[JobRecord]:
        give_up_at = time.monotonic() + VERDICT_WITHIN
        while True:
            records = await self._requests.read_as(user, lambda reader: [find_job(reader, str(one)) for one in job_ids])
            if not any(map(is_with_filter, records)) or time.monotonic() > give_up_at:
                return records
            await asyncio.sleep(_VERDICT_INTERVAL)


async def _body_of(request: web.Request) -> bytes:
    try:
        return await request.clone(client_max_size=LARGEST_FORM).read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large() from None


def _dated_name() -> str:
    """Returns a name for a manifest that may be kept. `job-ID` would clash with the next job to be submitted."""
    return time.strftime("job-%Y%m%d-%H%M%S")


def _as_work_dir(folder: str) -> str:
    """Returns the folder as a `workDir`. Raises UserError if a part of it could be read there as a placeholder."""
    if re.search(r"\*|\{\{|%\w+%", folder):
        message = "a file cannot name this folder as it is, because a part of it looks like a placeholder"
        raise UserError(message, "continue in the editor, and write workDir there", spec_field="folder")
    return folder


def _report(request: web.Request, **facts: object) -> str:
    absent: Context = dict.fromkeys(("error", "checked", "saved", "receipt"))
    return render("submit_report.html", request, absent | facts)
