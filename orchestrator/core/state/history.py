"""Keeps a job's revisions, and says under which revision and commit its work is granted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from msgspec.structs import replace

from orchestrator.core.state import timetables
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.checkouts import Checkout, JobFolder, Provenance
from orchestrator.model.records.jobs import Attempt, Source
from orchestrator.model.records.revisions import Revision, changed_parts, parts_of
from orchestrator.model.spec.specs import Document


class _Before(NamedTuple):
    effective: Document
    source: Source


@contextmanager
def revising(world: World, job: Job) -> Iterator[None]:
    """Adds a revision if the code inside it changes the job's folder or its manifest in force. A draft has none."""
    before = _Before(job.versions.effective, job.record.source)
    yield
    record = job.record
    if record.is_configuring:
        return
    is_first = record.keeps_revisions and record.revision == 0
    parts = changed_parts({} if is_first else parts_of(before.effective), parts_of(job.versions.effective))
    if not parts and record.source.folder == before.source.folder:
        return
    _start_keeping(world, job, before)
    if _has_run_and_ended(job) and record.ran_revision is None:
        job.admission.set_ran_revision(record.revision)
    job.admission.set_revision(record.revision + 1)
    revision = Revision(job.id, record.revision, record.source.folder, world.now.wall, world.cause)
    world.outbox.save_revision(revision)
    world.outbox.save_revision_parts(revision, parts)
    _add_commit(world, revision, record.source)


def knows_checkout(world: World, job: Job) -> bool:
    """Says whether the commit in the job's folder is known. If it is not, the job is reviewed as soon as it is."""
    return world.checkout_table.provenance(job.id, job.record.source) is not None


def stamp(world: World, job: Job, attempt: Attempt, item: Any = None) -> None:
    """Notes on an attempt that is being granted all that is needed to tell later what it ran."""
    record = job.record
    if not record.keeps_revisions:
        _start_keeping(world, job, _Before(job.versions.effective, record.source))
    if record.ran_revision is not None:
        job.admission.set_ran_revision(None)
    provenance = world.checkout_table.provenance(job.id, record.source) or Provenance()
    job.admission.set_provenance(provenance)
    attempt.job_revision = record.revision
    attempt.commit = provenance.commit
    attempt.dirty = provenance.dirty
    if record.scheduled_time is not None:
        attempt.scheduled_for = timetables.text_of(world, job, record.scheduled_time)
    is_chunk = job.tasks[attempt.task_id].numbering.chunked_sweep is not None
    if isinstance(item, dict) or is_chunk:  # any other item is its own key, so no edit can correct it
        attempt.item = item


def checkouts_seen(world: World, checkouts: Mapping[JobFolder, Checkout]) -> None:
    """Takes the answers about checkouts that could not be given at once."""
    for folder, checkout in checkouts.items():
        waiters = world.checkout_table.take_seen(folder, checkout)
        for revision, source in waiters.revisions:
            _add_commit(world, revision, source)
        for job_id in waiters.job_ids:
            if job_id in world.jobs:
                world.jobs[job_id].request_review()


def _add_commit(world: World, revision: Revision, source: Source) -> None:
    provenance = world.checkout_table.look_up(source)
    if provenance is None:
        world.checkout_table.add_open_revision(revision, source)
    elif provenance.commit is not None:
        world.outbox.save_revision(replace(revision, commit=provenance.commit, dirty=provenance.dirty))
        job = world.jobs.get(revision.job_id)
        if job and not _has_run_and_ended(job):
            job.admission.set_provenance(provenance)


def _start_keeping(world: World, job: Job, before: _Before) -> None:
    """Saves the manifest of a job whose revisions have been purged, or that an earlier release accepted."""
    record = job.record
    if record.keeps_revisions:
        return
    job.admission.set_revision(record.revision or 1)
    source = before.source
    revision = Revision(job.id, record.revision, source.folder, commit=source.commit, dirty=source.dirty)
    world.outbox.save_revision(revision)
    world.outbox.save_revision_parts(revision, parts_of(before.effective))


def _has_run_and_ended(job: Job) -> bool:
    return job.has_ended and job.record.started_at is not None
