"""The revisions of a job: each manifest that has been in force, with when and why it came to be.

A manifest is stored in parts: one for each task, one for each sheet, and one for the rest. A revision stores only the
parts that it changed, so the room that it takes follows the size of the edit and not that of the job.
"""

from typing import Any

from msgspec import Struct

from orchestrator.model.spec.specs import SHEETS, Document

STOP_FIELDS = ("desiredState", "holdUntil")  # they say whether a job runs, and not what it runs
SHEET_PART = "sheet "

_TASK_PART = "task "
_REST = "job"

Parts = dict[str, Any]


class Revision(Struct, frozen=True):
    """One revision of a job. The time and cause are None if its manifest was in force before any were kept."""

    job_id: int
    number: int
    folder: str
    time: float | None = None
    cause: str | None = None
    commit: str | None = None
    dirty: bool | None = None


class RevisedManifest(Struct, frozen=True):
    revision: Revision
    document: Document


def parts_of(document: Document) -> Parts:
    """Splits a job's manifest into parts, and leaves out its hold or cancel."""
    spec = {field: value for field, value in document["spec"].items() if field not in STOP_FIELDS}
    parts: Parts = {f"{_TASK_PART}{position}": task for position, task in enumerate(spec["tasks"])}
    spec["tasks"] = len(spec["tasks"])
    if SHEETS in spec:
        parts |= {SHEET_PART + name: sheet for name, sheet in spec[SHEETS].items()}
        spec[SHEETS] = list(spec[SHEETS])
    return parts | {_REST: document | {"spec": spec}}


def changed_parts(old: Parts, new: Parts) -> Parts:
    return {name: part for name, part in new.items() if part is not old.get(name) and part != old.get(name)}


def manifest_from(parts: Parts, with_sheets: bool) -> Document:
    """Puts a manifest together. Parts that it no longer has are ignored."""
    rest: Document = parts[_REST]
    spec = dict(rest["spec"])
    spec["tasks"] = [parts[f"{_TASK_PART}{position}"] for position in range(spec["tasks"])]
    names = spec.pop(SHEETS, [])
    if names and with_sheets:
        spec[SHEETS] = {name: parts[SHEET_PART + name] for name in names}
    return rest | {"spec": spec}
