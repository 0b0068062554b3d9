"""A job's revisions: the manifests that have been in force."""

from orchestrator.model.errors import NotFound
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.specs import Document, without_sheets
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, iso_time


class RevisionView(Answer):
    revision: int
    time: str | None
    cause: str | None
    commit: str | None
    dirty: bool | None
    folder: str


def revision_views(reader: Reader, job: JobRecord) -> list[RevisionView]:
    """Returns the job's revisions, oldest first."""
    return [
        RevisionView(one.number, iso_time(one.time), one.cause, one.commit, one.dirty, one.folder)
        for one in reader.revisions(job.id)
    ]


def why_no_revisions(job: JobRecord) -> str:
    """Says why a job that has no revisions has none."""
    if job.is_configuring:
        why = "it is a draft, and gets its first when it is submitted"
    elif job.purged:
        why = "its history has been purged, after the Cluster's historyRetention"
    else:
        why = "an earlier release accepted it, and kept none. They are kept from when it is next edited or starts work"
    return f"{job.name} (job {job.id}) has no revisions: {why}."


def manifest_at(reader: Reader, job: JobRecord, revision: int, with_sheets: bool = False) -> Document:
    """Returns the manifest that was in force at a revision. Raises NotFound if there is none."""
    found = reader.revised_manifest(job.id, revision, with_sheets)
    if found is None:
        remedy = f"list them with: orchestrator get revisions {job.id}"
        raise NotFound(f"{job.name} (job {job.id}) has no revision {revision}", remedy)
    return found.document if with_sheets else without_sheets(found.document)
