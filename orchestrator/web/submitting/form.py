"""What the Submit page sends, and the manifest that it stands for."""

import hashlib
import re
from typing import Literal

import msgspec
from msgspec import Struct

from orchestrator.manifest.composing import command_job
from orchestrator.manifest.findings import Findings
from orchestrator.manifest.yaml_tree import Path, locate, read_documents
from orchestrator.model.errors import BadRequest, UserError
from orchestrator.views.formats import as_yaml

LARGEST_TEXT = 2**20  # in bytes
LARGEST_FORM = 4 * LARGEST_TEXT  # JSON spells some characters out

_TASK_FIELDS = ("command", "sweep", "cores", "gpus", "memory")
_PLACES: dict[str, Path] = {
    "name": ("metadata", "name"),
    "priority": ("spec", "priority"),
    "template": ("spec", "template"),
    **{field: ("spec", "tasks", 0, field) for field in _TASK_FIELDS},
}


class Form(Struct, frozen=True, forbid_unknown_fields=True):
    """The page's fields, as they were typed."""

    mode: Literal["short", "editor"] = "short"
    key: str = ""  # the same for every request from one visit to the page
    folder: str = ""
    # The short form.
    name: str = ""
    command: str = ""
    sweep: str = ""
    cores: str = ""
    gpus: str = ""
    memory: str = ""
    priority: str = ""
    template: str = ""
    # The editor.
    text: str = ""
    original: str = ""  # the id of the job that is being copied

    @property
    def is_unnamed(self) -> bool:
        return self.mode == "short" and not self.name.strip()

    @property
    def idempotency_key(self) -> str:
        """A digest that is the same only for the same visit to the page, with the same text in every field."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()


def read_form(body: bytes) -> Form:
    try:
        return msgspec.json.decode(body, type=Form)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadRequest(f"this is not the Submit page's form: {error}", "open the page again") from None


def too_large() -> UserError:
    message = f"the manifest is larger than the {LARGEST_TEXT // 2**20} MiB that this page takes"
    return UserError(message, "use orchestrator submit or orchestrator copy")


def manifest_text(form: Form, usual_name: str, work_dir: str | None = None) -> str:
    """Returns the editor's text, or else the short form as YAML, in which a job with no name gets `usual_name`."""
    text = _with_plain_line_ends(form.text) if form.mode == "editor" else _short_form_text(form, usual_name, work_dir)
    if len(text.encode()) > LARGEST_TEXT:
        raise too_large()
    return text


def fields_by_line(text: str) -> dict[int, str]:
    """Returns the line on which each of the short form's fields starts, in the YAML that was made from it."""
    lines = {}
    for root in read_documents(Findings("", text.encode())):
        for field, path in _PLACES.items():
            key = locate(root, path).key
            if key and key.text == field:
                lines[key.at.line] = field
    return lines


def _short_form_text(form: Form, usual_name: str, work_dir: str | None) -> str:
    task_fields = {
        "sweep": form.sweep.strip() or None,
        "cores": _number_or_text(form.cores),
        "gpus": _number_or_text(form.gpus),
        "memory": form.memory.strip() or None,
    }
    job_fields = {
        "priority": _priority(form.priority),
        "template": form.template.strip() or None,
        "workDir": work_dir,
    }
    command = _with_plain_line_ends(form.command)
    return as_yaml(command_job(form.name.strip() or usual_name, command, task_fields, job_fields))


def _priority(typed: str) -> int | str | None:
    """Refuses a bare offset, which a manifest counts from Lowest although it looks like a rise."""
    if re.fullmatch(r"\+ *[0-9]{1,15}", text := typed.strip()):
        remedy = f"give a number from 0 to 4000, or a band with an offset: Normal{text}"
        raise UserError(f"the priority {text} has no band", remedy, spec_field="priority")
    return _number_or_text(text)


def _number_or_text(typed: str) -> int | str | None:
    text = typed.strip()
    return int(text) if re.fullmatch("[0-9]{1,15}", text) else text or None


def _with_plain_line_ends(text: str) -> str:
    return re.sub("\r\n?", "\n", text)
