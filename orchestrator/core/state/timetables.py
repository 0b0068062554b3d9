"""Keeps each scheduled job's next time in step with its spec."""

import math

from msgspec.structs import replace

from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.records.jobs import Origin, Timetable
from orchestrator.model.spec.schedules import Schedule, time_text
from orchestrator.model.states import Reason
from orchestrator.model.values import pluralize


def schedule_in_force(world: World, job: Job) -> Schedule | None:
    if job.spec.schedule is None or job.record.source.origin is Origin.SUBMIT:  # no manifest could ever end it
        return None
    return replace(job.spec.schedule, timezone=timezone_of(world, job))


def awaits_first_time(world: World, job: Job) -> bool:
    """Says whether a run is waiting for its schedule's first time.

    A scheduled job's first run exists from the start, so that it can be seen, checked and depended on.
    """
    return job.record.scheduled_time is None and job.record.started_at is None and bool(schedule_in_force(world, job))


def why_waiting(world: World, job: Job) -> Why | None:
    if not awaits_first_time(world, job):
        return None
    time = job.record.next_time
    return Why(Reason.SCHEDULED, "waits for its first time" + (f", {text_of(world, job, time)}" if time else ""))


def sync_schedule(world: World, job: Job) -> None:
    """Makes, amends or drops a run's timetable, to match the schedule that is in force."""
    record = job.record
    old = record.timetable
    schedule = schedule_in_force(world, job)
    if schedule is None and (old is None or not (record.is_admitted or record.stop_request)):
        return  # its template may yet give it one
    is_declared_running = job.versions.declared["spec"].get("desiredState", "Running") == "Running"
    if schedule is None or record.manifest_removed or not is_declared_running:
        job.schedule.set_timetable(None)
    elif old and old.schedule.recurs_like(schedule):
        job.schedule.set_timetable(_amended(old, schedule, world.now.wall))
    elif world.newest_record(record.name) is record:
        next_time = schedule.next_after(world.now.wall)
        queued = old.queued if old else []
        served = old.served if old else []
        job.schedule.set_timetable(Timetable(schedule, next_time, queued, served))
    if old and old.queued and record.timetable is None:
        message = f"{pluralize(len(old.queued), 'queued time')} dropped, as the schedule has stopped"
        world.note(job, EventReason.TIME_SKIPPED, message)
    if record.timetable != old:
        world.tell_dependents(job)


def _amended(table: Timetable, schedule: Schedule, now: float) -> Timetable:
    """Returns a timetable under a schedule that recurs as its own does. A time that is due stays so, unless skipped."""
    if (schedule.except_dates, schedule.timezone) == (table.schedule.except_dates, table.schedule.timezone):
        return replace(table, schedule=schedule)
    handled_until = now if table.next_time is None else min(now, table.next_time - 1)
    return Timetable(schedule, schedule.next_after(handled_until), table.queued, table.served)


def follow_clock_back(world: World, job: Job) -> None:
    """Brings the next time forward if it was worked out while the clock was ahead."""
    table = job.record.timetable
    if table is None or table.next_time is None:
        return
    next_time = table.schedule.next_after(world.now.wall)
    while next_time is not None and (span := table.span_of(next_time)):
        next_time = table.schedule.next_after(span.last)
    if next_time is not None and next_time < table.next_time:
        earlier = text_of(world, job, next_time)
        later = text_of(world, job, table.next_time)
        world.note(
            job, EventReason.CLOCK_WENT_BACK, f"the clock has gone back, so the next time is {earlier}, not {later}"
        )
        job.schedule.set_next_time(next_time, before_rewind=table.next_time_before_rewind or table.next_time)


def undo_rewind(world: World, job: Job) -> None:
    """Drops the times that only seemed to lie ahead while the clock was behind. It has now jumped forward again."""
    table = job.record.timetable
    if table is None or table.next_time_before_rewind is None:
        return
    next_time = table.schedule.next_after(world.now.wall) or math.inf
    job.schedule.set_next_time(min(next_time, table.next_time_before_rewind))


def transfer_schedule(previous: Job, job: Job) -> None:
    job.schedule.set_timetable(previous.record.timetable)
    previous.schedule.set_timetable(None)


def give_time(world: World, job: Job, time: float | None) -> None:
    """Makes a run the one for a scheduled time, and has it and its dependents check their parents again."""
    job.schedule.set_scheduled_time(time)
    job.parents_to_check.update(job.spec.depends_on)
    world.tell_dependents(job)


def start_now(world: World, job: Job) -> None:
    """Lets a run start before its schedule's first time. It then stands for the latest time that has passed."""
    if awaits_first_time(world, job) and (schedule := schedule_in_force(world, job)):
        give_time(world, job, schedule.latest_until(world.now.wall))


def text_of(world: World, job: Job, time: float | None) -> str:
    """Returns a time as text, in the zone of the job's schedule."""
    return "" if time is None else time_text(time, timezone_of(world, job))


def timezone_of(world: World, job: Job) -> str:
    return (job.spec.schedule and job.spec.schedule.timezone) or world.timezone
