"""A job's manifest as it stands now, and as a copy of the job takes it."""

from typing import NamedTuple

from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.records.overrides import overlay
from orchestrator.model.records.revisions import STOP_FIELDS
from orchestrator.model.spec.hpc_names import require_parents
from orchestrator.model.spec.specs import Document
from orchestrator.store.reader import Reader


class Copy(NamedTuple):
    document: Document
    scheduled_time: float | None


def present_manifest(reader: Reader, job: JobRecord) -> Document:
    """Returns a job's manifest as declared and overridden now, without a command's cancel, hold or finish."""
    versions = reader.versions(job.id)
    document = overlay(versions.declared, versions.overrides)
    spec = dict(document["spec"])
    require_parents(spec["tasks"], job.named_parents)
    for field in versions.overrides.keys() & STOP_FIELDS:
        spec.pop(field, None)
    return document | {"spec": spec}


def copy_of(job: JobRecord, document: Document, now: float) -> Copy:
    """Returns what a copy takes from a job and its manifest. The copy is never held or canceled."""
    scheduled_time = job.scheduled_time or (job.timetable.schedule.latest_until(now) if job.timetable else None)
    # A copy starts no runs of its own, but its schedule gives the zone of the time that it keeps.
    dropped = (*STOP_FIELDS, "schedule") if scheduled_time is None else STOP_FIELDS
    spec = {field: value for field, value in document["spec"].items() if field not in dropped}
    return Copy(document | {"spec": spec}, scheduled_time)
