"""The file that a filter with `format: Xml` gets, and what its rewrite of that file means."""

import io
from typing import BinaryIO

from orchestrator.hpcpack.exporting import Run, job_element
from orchestrator.hpcpack.settings import NameOfJob, job_settings, without_unset
from orchestrator.hpcpack.xml_files import read_xml, write_xml
from orchestrator.manifest.fragments import validated
from orchestrator.model.errors import UserError
from orchestrator.model.spec.constraints import BUILT_IN, with_defaults
from orchestrator.model.spec.policy import DEFAULT_TEMPLATE, JobTemplate, template_name
from orchestrator.model.spec.specs import Document


def filter_file(job: Document, run: Run, templates: dict[str, JobTemplate]) -> bytes:
    """Writes a job's XML with the defaults that will apply, since a filter may take an attribute for granted."""
    spec = job["spec"]
    for name in (template_name(job).lower(), DEFAULT_TEMPLATE):
        spec = with_defaults(spec, templates[name].defaults) if name in templates else spec
    return write_xml(job_element(job | {"spec": BUILT_IN | spec}, run))


def read_xml_rewrite(
    path: str, stream: BinaryIO, given: bytes, job: Document, name_of_job: NameOfJob, email_channel: str | None = None
) -> Document:
    """Returns `job` with only the settings that the filter changed, so that what XML cannot express stays as it was."""
    before = read_xml(path, io.BytesIO(given))
    after = read_xml(path, stream)
    if after.tag != "Job":
        raise UserError(f"{path} no longer holds a <Job>")
    if after.text("Priority") == before.text("Priority") and after.text("ExpandedPriority").strip():
        after.put("Priority", "")  # or the band would undo a change to ExpandedPriority alone
    old = without_unset(job_settings(before, name_of_job, email_channel))
    new = without_unset(job_settings(after, name_of_job, email_channel))
    return validated(job | {"spec": _with_changes(job["spec"], old, new)})


def _with_changes(fields: Document, old: Document, new: Document) -> Document:
    changed = dict(fields)
    for field in (field for field in old | new if old.get(field) != new.get(field)):
        if isinstance((old | new)[field], dict):
            changed[field] = _with_changes(*(one.get(field, {}) for one in (fields, old, new)))
        elif field in new:
            changed[field] = new[field]
        else:
            changed.pop(field, None)
    return changed
