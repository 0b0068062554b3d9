"""Checks a form as `validate` checks a file. It may read files and take seconds, so it runs in a thread."""

import io
import posixpath
from typing import NamedTuple

from orchestrator.controller.api.requester import Requester
from orchestrator.host.users import home_of
from orchestrator.manifest.reading import read_stream, unusable_file
from orchestrator.manifest.requests import check_folder
from orchestrator.manifest.together import check_together
from orchestrator.model.diagnostics import Diagnostic, has_errors
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Submit, SubmittedManifest
from orchestrator.model.spec.schedules import schedule_of, time_text
from orchestrator.model.spec.specs import SHEETS, Document
from orchestrator.placeholders.parent_lists import Folders
from orchestrator.web.submitting.form import Form, fields_by_line, manifest_text
from orchestrator.web.submitting.preview import MOST_TASKS, TaskPreview, previews
from orchestrator.web.submitting.sheets import UsersSheets
from orchestrator.web.submitting.surroundings import Surroundings

TYPED_FILE = "<editor>"


class Problem(NamedTuple):
    diagnostic: Diagnostic
    field: str  # the field of the page that it is about, or empty if it is about a sheet


class Checked(NamedTuple):
    """A form's manifest and all that was found in it. If there is an error, it has no documents."""

    text: str
    folder: str
    problems: list[Problem]
    documents: list[Document]
    previews: list[TaskPreview]
    submit: Submit


def check_form(form: Form, requester: Requester, surroundings: Surroundings) -> Checked:
    home = home_of(requester.user)
    folders = Folders(_folder_of(form, home), home)
    usual_name = f"job-{surroundings.next_job_id}"
    text = manifest_text(form, usual_name)
    original = surroundings.original
    kept: Document = {}
    commit = None
    if original and posixpath.normpath(original.job.source.folder) == posixpath.normpath(folders.job):
        kept = original.copy.document["spec"].get(SHEETS, {})
        commit = original.job.source.commit
    sheets = UsersSheets(requester.user, requester.is_admin, folders.job, kept)
    file = read_stream(TYPED_FILE, io.BytesIO(text.encode()), sheets)
    diagnostics = check_together([file], surroundings.known, surroundings.cluster)
    if not (file.manifests or has_errors(diagnostics)):
        remedy = "a manifest starts with apiVersion and kind"
        diagnostics += unusable_file(TYPED_FILE, "no-manifest", "no manifest was found", remedy).diagnostics
    documents = [] if has_errors(diagnostics) else [manifest.document for manifest in file.manifests]
    to_submit = [document | {"metadata": {}} if form.is_unnamed else document for document in documents]
    manifests = [SubmittedManifest(document, folders.job, commit=commit) for document in to_submit]
    scheduled_time = original.copy.scheduled_time if original else None
    submit = Submit(manifests, scheduled_time=scheduled_time, idempotency_key=form.idempotency_key)
    shown = _previews(documents, submit.scheduled_time, folders, surroundings)
    return Checked(text, folders.job, _problems(form, text, diagnostics), documents, shown, submit)


def _folder_of(form: Form, home: str) -> str:
    folder = form.folder.strip()
    if home and folder.partition("/")[0] == "~":
        folder = home + folder[1:]
    try:
        check_folder(folder)
    except UserError as error:
        raise UserError(error.message, "start it with / or ~/", spec_field="folder") from None
    return folder


def _problems(form: Form, text: str, diagnostics: list[Diagnostic]) -> list[Problem]:
    if form.mode == "editor":
        return [Problem(one, "text" if one.file == TYPED_FILE else "") for one in diagnostics]
    fields = fields_by_line(text)
    problems = []
    for one in diagnostics:
        start = max((line for line in fields if line <= one.line), default=0)
        problems.append(Problem(one, fields.get(start, "")))
    return problems


def _previews(
    documents: list[Document], scheduled_time: float | None, folders: Folders, surroundings: Surroundings
) -> list[TaskPreview]:
    found: list[TaskPreview] = []
    jobs = [document for document in documents if document["kind"] == "Job"]
    for job_id, document in enumerate(jobs[:MOST_TASKS], surroundings.next_job_id):
        schedule = schedule_of(document["spec"])
        when = ""
        if schedule and scheduled_time:
            when = time_text(scheduled_time, schedule.timezone or surroundings.timezone)
        found += previews(document, job_id, when, folders, MOST_TASKS - len(found))
    return found
