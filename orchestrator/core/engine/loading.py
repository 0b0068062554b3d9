"""Fills a new core from the store."""

from msgspec.json import encode

from orchestrator.core.engine import timekeeping
from orchestrator.core.nodes import quarantine, recovery, releasing
from orchestrator.core.state.world import World
from orchestrator.model.faults import Blame
from orchestrator.model.records.jobs import StoredJob
from orchestrator.model.records.transfers import Snapshot


def load(world: World, snapshot: Snapshot, boot: str) -> None:
    """Fills the world from a snapshot, and tries again the jobs that an earlier controller quarantined."""
    world.quarantines.add_unreadable_jobs(snapshot.unreadable_jobs)
    for job_id in sorted({*world.quarantines.jobs, *snapshot.quarantines}):
        if record := world.archive.record(job_id):
            world.quarantine_table.add(record, snapshot.quarantines.get(job_id))
    for stored in snapshot.jobs:
        if stored.record.id not in world.quarantined:
            with Blame("Job", stored.record.id):
                _load_job(world, stored, is_newest=stored.record.id in snapshot.newest_runs)
                world.checkout_table.look_up(stored.record.source)  # so that one run of git serves them all
    for run in snapshot.scheduled:
        world.schedules.index(run)
    _load_allocations(world, snapshot)
    timekeeping.follow_reboot(world, boot)
    recovery.note_grant_ceilings(world)
    for job_id, job in list(world.quarantined.items()):
        if job_id in world.quarantines.jobs:
            quarantine.announce(world, job, world.quarantines.jobs[job_id])
        else:
            releasing.release_job(world, job)


def _load_job(world: World, stored: StoredJob, is_newest: bool) -> None:
    as_stored = encode(stored.record)  # before loading works out its counts again
    job = world.add_job(stored)
    job.note_stored_as(as_stored)
    job.is_known_newest = is_newest
    job.request_review()


def _load_allocations(world: World, snapshot: Snapshot) -> None:
    for allocation in snapshot.allocations:
        if job := world.quarantined.get(allocation.job_id):
            quarantine.take_allocation(world, job, allocation)
            continue
        with Blame("Job", allocation.job_id):
            world.allocation_table.load(allocation)
    for attempt in snapshot.attempts:
        if job := world.quarantined.get(attempt.job_id):
            quarantine.take_attempt(world, job, attempt)
            continue
        with Blame("Job", attempt.job_id):
            world.attempt_table.load(attempt)
