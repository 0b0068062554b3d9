"""What XML cannot express about a job. It is found by reading the XML back, so no field can be overlooked."""

import io
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from orchestrator.hpcpack.importing import job_document
from orchestrator.hpcpack.settings import NameOfJob, system_of
from orchestrator.hpcpack.xml_files import read_xml
from orchestrator.model.errors import UserError
from orchestrator.model.spec.item_types import untyped_task
from orchestrator.model.spec.specs import INHERITED_FIELDS, SHEETS, Document, job_spec, task_spec
from orchestrator.model.values import first_names, parse_time, to_timestamp

_TASKS_NAMED = 3
_COMPARED_IN_TASKS = ("tasks", "env", SHEETS, *INHERITED_FIELDS)
_ONLY_IN_THE_MANIFEST = ("project", "owner", "vars")


def export_warnings(
    document: Document, xml: bytes, name_of_job: NameOfJob, timezone: str | None, email_channel: str | None = None
) -> list[str]:
    try:
        element = read_xml("the XML", io.BytesIO(xml))
        back = job_document(element, name_of_job, "job", True, email_channel, system_of(document["spec"]))["spec"]
    except UserError as error:
        return [f"this cannot be imported again: {error.message}"]
    spec = document["spec"]
    warnings = []

    def meaning(settings: Document) -> object:
        until = to_timestamp(parse_time(settings["holdUntil"]), timezone) if "holdUntil" in settings else None
        typed = replace(job_spec({"spec": settings | {"tasks": []}}), hold_until=None)
        return typed, until, [settings.get(field) or None for field in _ONLY_IN_THE_MANIFEST]

    settings = ({f: value for f, value in one.items() if f not in _COMPARED_IN_TASKS} for one in (spec, back))
    if lost := list(_lost_fields(meaning, *settings)):
        warnings.append(f"XML cannot express the job's {', '.join(lost)}")
    tasks_by_loss: dict[str, list[str]] = {}
    for before, after in zip(spec["tasks"], back["tasks"], strict=True):
        if lost := list(
            _lost_fields(partial(_task_meaning, spec.get(SHEETS, {})), _whole(before, spec), _whole(after, back))
        ):
            tasks_by_loss.setdefault(", ".join(lost), []).append(before["name"])
    for fields, names in tasks_by_loss.items():
        warnings.append(f"XML cannot express the {fields} of task {first_names(names, _TASKS_NAMED)}")
    return warnings


def _lost_fields(meaning: Callable[[Document], object], before: Document, after: Document) -> Iterator[str]:
    for field in before | after:
        if before.get(field) != after.get(field):
            swapped = {name: value for name, value in (before | {field: after.get(field)}).items() if value is not None}
            if meaning(swapped) != meaning(before):
                yield field


def _whole(task: Document, spec: Document) -> Document:
    inherited = {field: spec[field] for field in INHERITED_FIELDS if field in spec}
    whole = inherited | untyped_task(task) | {"env": spec.get("env", {}) | task.get("env", {})}
    # Neither matters to a task that it cannot reach.
    idle = []
    if "{{" not in str(whole):
        idle.append("templating")
    if spec.get("singleNode") or "cores" not in task:
        idle.append("spread")
    return {field: value for field, value in whole.items() if field not in idle}


def _task_meaning(sheets: Document, task: Document) -> object:
    return replace(task_spec(task, {SHEETS: sheets}), command_hash="")
