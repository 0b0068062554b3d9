"""Starts one run for each scheduled time. The run and the timetable's step forward are saved together."""

import posixpath
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from orchestrator.core.admission import job_runs
from orchestrator.core.execution import node_allocations
from orchestrator.core.state import timetables
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.folder import object_key
from orchestrator.model.spec.schedules import Overlap
from orchestrator.model.states import Reason

MOST_QUEUED = 100


def start_due_runs(world: World) -> None:
    is_review_due = world.schedules.needs_review and world.folder.has_been_seen
    if not (is_review_due or world.schedules.names):
        return
    world = world.because("schedule")
    if is_review_due:
        world.schedules.needs_review = False
        _review_timetables(world)
        world.schedules.has_clock_jumped_ahead = False
    world.schedules.due |= {
        job_id: world.schedules.names[job_id] for job_id in world.schedules.next_times.take_due(world.now.wall)
    }
    owing = sorted(world.schedules.due.items()) if not world.starts_nothing else []
    due = (world.job_by_id(job_id) for job_id, name in owing if _is_in_folder(world, name))
    for job in _parents_first([job for job in due if job]):
        # Whether the last run is still at work is known only once its runners have been heard.
        if node_allocations.all_runners_connected(world, job):
            del world.schedules.due[job.id]
            with Blame("Job", job.id):
                _start_due_runs_of(world, job)


def _review_timetables(world: World) -> None:
    for job in filter(None, map(world.job_by_id, list(world.schedules.names))):
        with Blame("Job", job.id):
            timetables.sync_schedule(world, job)
            if world.schedules.has_clock_jumped_ahead:
                timetables.undo_rewind(world, job)
            timetables.follow_clock_back(world, job)


def _parents_first(jobs: list[Job]) -> list[Job]:
    by_name = {job.record.name: job for job in jobs}
    graph = {job: [by_name[name] for name in job.spec.same_run_as if name in by_name] for job in jobs}
    with suppress(CycleError):
        return list(TopologicalSorter(graph).static_order())
    return jobs


def _is_in_folder(world: World, name: str) -> bool:
    """Says whether a job's manifest is known to be in the folder.

    While it may have been edited or removed unseen, its scheduled time is kept waiting.
    """
    declaration = world.folder.declarations.get(key := object_key("Job", name)) if world.folder.has_been_seen else None
    return declaration is not None and not declaration.removal_held and key not in world.folder.missing_since


def _start_due_runs_of(world: World, job: Job) -> None:
    timetables.sync_schedule(world, job)
    if (table := job.record.timetable) is None:
        return
    if table.queued and not _overlaps(world, job):
        job = _start(world, job, job.schedule.take_queued_time())
    if table.next_time is not None and table.next_time <= world.now.wall:
        time = max(table.schedule.latest_until(world.now.wall) or 0, table.next_time)
        if time > table.next_time:
            first = timetables.text_of(world, job, table.next_time)
            world.note(job, EventReason.TIMES_MISSED, f"of the times since {first}, only the latest is run")
        job.schedule.set_next_time(table.schedule.next_after(time))
        world.tell_dependents(job)
        job = _handle_due_time(world, job, time)
    world.schedules.index(job.record)  # it may owe more runs


def _handle_due_time(world: World, job: Job, time: float) -> Job:
    """Returns the newest run."""
    table = job.record.timetable
    when = timetables.text_of(world, job, time)
    assert table
    if table.span_of(time) or time in table.queued or world.run_for(job.record.name, time, None):
        world.note(
            job, EventReason.TIME_SKIPPED, f"there is no second run for {when}, which came before the clock went back"
        )
        return job
    job.schedule.note_served(time)
    if _is_first(world, job):
        _start_first(world, job, time)
    elif table.schedule.overlap is Overlap.REPLACE or not _overlaps(world, job):
        return _start(world, job, time)
    elif table.schedule.overlap is Overlap.QUEUE and len(table.queued) < MOST_QUEUED:
        job.schedule.queue_time(time)
        world.note(job, EventReason.TIME_QUEUED, f"the run for {when} starts when this one has ended")
    else:
        why = f"{MOST_QUEUED} times are queued" if table.schedule.overlap is Overlap.QUEUE else "this one is active"
        world.note(job, EventReason.TIME_SKIPPED, f"there is no run for {when}, as {why}")
    return job


def start_forgotten_run(world: World, name: str, time: float) -> Job | None:
    """Makes the run for a scheduled time that a node has worked on, if the database still has that time to come."""
    record = world.newest_record(name)
    # A manifest that is missing for now may come back, and its schedule must then know that this time has had its run.
    is_declared = world.folder.has_been_seen and object_key("Job", name) in world.folder.declarations
    job = world.job_by_id(record.id) if record and is_declared else None
    table = job.record.timetable if job else None
    if job is None or table is None or not job.record.is_admitted:
        return None
    with Blame("Job", job.id):
        if time in table.queued:
            while job.schedule.take_queued_time() != time:
                pass
        elif table.next_time is not None and time >= table.next_time:
            job.schedule.set_next_time(table.schedule.next_after(time))
            job.schedule.note_served(time)
        else:
            return None
        if _is_first(world, job):
            _start_first(world, job, time)
        else:
            job = job_runs.repeat_run(world, job, f"for {timetables.text_of(world, job, time)}")
            _give_time(world, job, time)
        world.schedules.index(job.record)
    return job


def _is_first(world: World, job: Job) -> bool:
    return timetables.awaits_first_time(world, job) and job.has_work and not job.record.stop_request


def _start_first(world: World, job: Job, time: float) -> None:
    """Gives a time to the run that has been waiting for its schedule's first."""
    job.admission.submit(world.now.wall, world.header_state.take_turn())
    _give_time(world, job, time)
    world.note(job, EventReason.DUE, f"runs for {timetables.text_of(world, job, time)}")


def _give_time(world: World, job: Job, time: float) -> None:
    timetables.give_time(world, job, time)
    job.outlook.note_from_schedule()
    if time <= (world.header.in_doubt_until or 0) and world.header.recovery_hold is None:
        job.status.put_in_doubt(job.tasks_that_run_once)


def _overlaps(world: World, job: Job) -> bool:
    """Says whether a run would overlap the next one.

    One whose parent has failed or is missing does not count, or it would hold up every later run.
    """
    parent_failed = job.record.reason in (Reason.PARENT_FAILED, Reason.PARENT_MISSING)
    for name in job.spec.same_run_as:  # its parent may have been replaced this very moment
        parent = world.run_for(name, job.record.scheduled_time, job.record.run)
        parent_failed |= bool(parent and parent.stop_request and parent.stop_request.reason is Reason.SUPERSEDED)
    return job.has_work and not (parent_failed and not job.allocations)


def _start(world: World, previous: Job, time: float) -> Job:
    file = world.folder.declarations[object_key("Job", previous.record.name)].file
    source = replace(previous.record.source, folder=posixpath.dirname(file))
    change = job_runs.unvalidated_run(previous, previous.versions.declared)
    job = job_runs.start_run(world, change, source, previous, f"for {timetables.text_of(world, previous, time)}")
    world.schedules.last_saved_runs[job.id] = world.schedules.last_saved_runs.get(previous.id, previous.id)
    job.admission.require_admission()  # policy may have changed since the last run
    _give_time(world, job, time)
    return job
