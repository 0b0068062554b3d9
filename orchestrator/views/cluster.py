"""Files, events, and the state of the folder."""

import posixpath
from typing import Any

from orchestrator.model.diagnostics import Diagnostic, has_errors
from orchestrator.model.folder import KINDS_IN_ORDER
from orchestrator.model.records.cluster import FileRecord
from orchestrator.model.records.removals import Removal, awaiting_confirmation, effect_of, removal_of
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, iso_time


class DiagnosticView(Answer):
    file: str
    line: int
    column: int
    severity: str
    code: str
    message: str
    help: str


class FileView(Answer):
    path: str  # within the watched folder
    state: str
    objects: list[str]
    diagnostics: list[DiagnosticView]


class ChangeView(Answer):
    field: str
    old: Any
    new: Any


class EventView(Answer):
    id: int
    time: str
    kind: str
    name: str
    job_id: int | None
    reason: str
    message: str
    cause: str
    changes: list[ChangeView]  # of an edit


class HeldRemoval(Answer):
    kind: str
    name: str
    why: str
    effect: str
    cancels: int | None
    ends_schedule: bool

    @property
    def removal(self) -> Removal:
        return Removal(self.kind, self.name, self.cancels, self.ends_schedule)


def diagnostic_view(diagnostic: Diagnostic) -> DiagnosticView:
    return DiagnosticView(
        file=diagnostic.file,
        line=diagnostic.line,
        column=diagnostic.column,
        severity=diagnostic.severity,
        code=diagnostic.code,
        message=diagnostic.message,
        help=diagnostic.help,
    )


def file_views(reader: Reader) -> list[FileView]:
    root = reader.header().folder or "/"
    return [
        FileView(
            path=posixpath.relpath(file.path, root),
            state=file_state(file),
            objects=file.objects,
            diagnostics=[diagnostic_view(diagnostic) for diagnostic in file.diagnostics],
        )
        for file in reader.files()
    ]


def file_state(file: FileRecord) -> str:
    if any(diagnostic.code == "missing-file" for diagnostic in file.diagnostics):
        return "Missing"
    if has_errors(file.diagnostics):
        return "Invalid"
    if file.objects:
        return "Applied"
    return "Base" if file.is_base else "Skipped"


def event_views(reader: Reader, job_id: int | None, after: int | None, most: int | None) -> list[EventView]:
    """Returns the events that `Reader.events` selects, oldest first."""
    return [
        EventView(
            id=event_id,
            time=iso_time(event.time),
            kind=event.kind,
            name=event.name,
            job_id=event.job_id,
            reason=event.reason,
            message=event.message,
            cause=event.cause,
            changes=[ChangeView(change.field, change.old, change.new) for change in event.changes],
        )
        for event_id, event in reader.events(job_id, after, most)
    ]


def held_removals(reader: Reader) -> list[HeldRemoval]:
    """Returns all that confirming would remove, the weightiest first, and then the templates that may follow."""
    held = []
    following = []
    for declaration in awaiting_confirmation(reader.declarations().values()):
        removal = removal_of(declaration, reader.newest_run)
        entry = HeldRemoval(
            kind=removal.kind,
            name=removal.name,
            why=declaration.removal_held or declaration.file_error,
            effect=effect_of(declaration, removal),
            cancels=removal.cancels,
            ends_schedule=removal.ends_schedule,
        )
        if declaration.removal_held:
            held.append(entry)
        else:
            following.append(entry)
    held.sort(key=lambda entry: (KINDS_IN_ORDER.index(entry.kind), entry.cancels is None, not entry.ends_schedule))
    return held + following
