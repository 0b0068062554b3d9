"""What the check of a form needs to know of the state."""

import time
from typing import NamedTuple

from orchestrator.host import hardware, zones
from orchestrator.model.folder import object_key
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.specs import Document
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import find_job, timezone_of
from orchestrator.views.manifests import Copy, copy_of, present_manifest


class Original(NamedTuple):
    """A job that is being copied."""

    job: JobRecord
    copy: Copy


class Surroundings(NamedTuple):
    known: set[str]  # the keys of the objects that are in force
    cluster: Document | None
    timezone: str
    next_job_id: int
    original: Original | None


def surroundings_of(reader: Reader, original: str) -> Surroundings:
    """Reads the state. `original` names the job that is being copied, or is empty."""
    header = reader.header()
    known = {object_key("Node", hardware.host_name()), *reader.config_objects()}
    known.update(object_key("Job", name) for name in reader.job_names())
    timezone = timezone_of(reader) or zones.local_zone()
    copied = original_named(reader, original) if original else None
    return Surroundings(known, header.cluster, timezone, header.next_job_id, copied)


def original_named(reader: Reader, reference: str) -> Original:
    job = find_job(reader, reference)
    return Original(job, copy_of(job, present_manifest(reader, job), time.time()))
