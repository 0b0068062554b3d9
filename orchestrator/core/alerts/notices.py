"""Turns the events of one decision into notices, by the rules of their jobs and of the Cluster."""

from collections.abc import Iterator, Sequence
from itertools import islice

from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.records.cluster import Event
from orchestrator.model.records.item_keys import item_label
from orchestrator.model.records.notices import FAILURES_NAMED, FailedItem, JobFacts, Notice, Occurrence, notices_for
from orchestrator.model.records.subtasks import failed_by_itself
from orchestrator.model.records.trial_jobs import is_trial
from orchestrator.model.spec.notifications import NotifyEvent, NotifyRule, check_recipients
from orchestrator.model.spec.specs import digest
from orchestrator.model.states import Reason, State

_LONGEST_TEXT = 2000

_JOB_EVENTS: dict[str, NotifyEvent] = {
    State.RUNNING: NotifyEvent.STARTED,
    State.FINISHED: NotifyEvent.FINISHED,
    State.FAILED: NotifyEvent.FAILED,
    State.CANCELED: NotifyEvent.CANCELED,
    EventReason.SUB_TASK_FAILED: NotifyEvent.FIRST_FAILURE,
    EventReason.RECOVERED: NotifyEvent.RECOVERED,
    EventReason.TIME_SKIPPED: NotifyEvent.MISSED,
    EventReason.TIMES_MISSED: NotifyEvent.MISSED,
    EventReason.EDIT_REFUSED: NotifyEvent.EDIT_REFUSED,
    EventReason.AT_RISK: NotifyEvent.AT_RISK,
    EventReason.LATE: NotifyEvent.LATE,
    EventReason.QUARANTINED: NotifyEvent.CONTROLLER_TROUBLE,
}
_CLUSTER_EVENTS: dict[str, NotifyEvent] = {
    EventReason.NODE_LOST: NotifyEvent.NODE_LOST,
    EventReason.INVALID: NotifyEvent.FILE_INVALID,
    EventReason.REMOVAL_HELD: NotifyEvent.REMOVAL_HELD,
    EventReason.PAUSED: NotifyEvent.CONTROLLER_TROUBLE,
    EventReason.QUARANTINED: NotifyEvent.CONTROLLER_TROUBLE,
}


def raise_for_events(world: World) -> None:
    """Saves the notices that this decision's events call for."""
    seen = set()
    for event in list(world.outbox.events):
        what = (_JOB_EVENTS if event.job_id else _CLUSTER_EVENTS).get(event.reason)
        # One file may have ten errors, and one decision may see the first failures of several tasks.
        if what is None or (subject := (what, event.kind, event.name, event.job_id)) in seen:
            continue
        seen.add(subject)
        if event.job_id and (job := world.job_by_id(event.job_id)):
            with Blame("Job", job.id):
                _raise_for_job(world, job, event, what)
        else:
            _save(world, event, what, None, _rules_for(what, world.cluster.notifications.rules))


def settle(world: World, delivered: list[Notice], given_up: list[Notice], partly_delivered: Sequence[Notice]) -> None:
    """Saves how far notices have got. Those that need no further try go, with an event if they were given up."""
    for notice in partly_delivered:
        world.alerts.add_notice(notice)
    for notice in (*delivered, *given_up):
        world.alerts.remove_notice(notice)
    for notice in given_up:
        occurrence = notice.occurrence
        who = "not everyone" if notice.reached else "nobody"
        message = f'the channel "{notice.channel}" still failed after a day, so {who} was told of {occurrence.event}'
        if occurrence.job and (record := world.archive.record(occurrence.job.id)):
            world.note_on_record(record, EventReason.NOT_DELIVERED, message)
        else:
            world.note_about("Channel", notice.channel, EventReason.NOT_DELIVERED, message)


def note_trouble(world: World, message: str, notices: list[Notice]) -> None:
    """Records a fault of the controller's, and the notices of it that are already on their way."""
    world.note_about("Cluster", "controller", EventReason.TROUBLE, message)
    for notice in notices:
        world.alerts.add_notice(notice)


def _raise_for_job(world: World, job: Job, event: Event, what: NotifyEvent) -> None:
    rules = _rules_for(what, [*job.spec.notify, *world.cluster.notifications.rules])
    if rules and is_trial(job.versions):
        return
    if what is NotifyEvent.STARTED and event.time not in (job.record.started_at, job.start_heard_at):
        return
    if what is NotifyEvent.CANCELED and _only_waited_for_its_schedule(job):
        return
    if what is NotifyEvent.FIRST_FAILURE:
        if job.record.has_failed_subtask:
            return
        job.outlook.note_failed_subtask()
        if job.record.stop_request or not job.has_work:  # nothing runs on, so Failed will say it all
            rules = [rule for rule in rules if NotifyEvent.FAILED not in rule.events]
    if usable := [rule for rule in rules if _is_usable(world, job, rule, what)]:
        _save(world, event, what, _facts_of(job), usable)


def _only_waited_for_its_schedule(job: Job) -> bool:
    """Says whether a new run has replaced this one before its schedule's first time, so that no work was canceled."""
    record = job.record
    has_had_its_turn = record.scheduled_time is not None or record.started_at is not None
    return bool(job.spec.schedule) and record.reason is Reason.SUPERSEDED and not has_had_its_turn


def _rules_for(what: NotifyEvent, rules: list[NotifyRule]) -> list[NotifyRule]:
    return [rule for rule in rules if what in rule.events]


def _is_usable(world: World, job: Job, rule: NotifyRule, what: NotifyEvent) -> bool:
    """Checks a rule again, as it may have come from a template or a filter, and the channels may have changed."""
    try:
        check_recipients(rule.channel, rule.to, world.cluster.notifications.channels)
    except UserError as error:
        world.note(job, EventReason.NOT_DELIVERED, f"{error.message}, so nobody was told of {what} through it")
        return False
    return True


def _save(world: World, event: Event, what: NotifyEvent, facts: JobFacts | None, rules: list[NotifyRule]) -> None:
    if not rules:
        return
    # The time keeps ids apart between clusters, and after a backup has been restored.
    unique = [world.header_state.take_notice_number(), event.time, what, event.name]
    message = event.message[:_LONGEST_TEXT]
    occurrence = Occurrence(f"msg_{digest(unique)}", what, event.time, event.kind, event.name, message, facts)
    for notice in notices_for(occurrence, rules):
        world.alerts.add_notice(notice)


def _facts_of(job: Job) -> JobFacts:
    record = job.record
    return JobFacts(
        name=record.name,
        id=record.id,
        owner=record.source.owner,
        state=record.state,
        reason=record.reason,
        counts=job.counts,
        scheduled_time=record.scheduled_time,
        deadline=record.deadline.time if record.deadline else None,
        estimated_end=record.estimated_end,
        failures=list(islice(_failures(job), FAILURES_NAMED)),
    )


def _failures(job: Job) -> Iterator[FailedItem]:
    for task in job.work_tasks.values():
        if not task.subtasks.own_failures:
            continue
        for first, last, status in task.subtasks.ranges(lambda status: failed_by_itself(status) and not status.removed):
            for number in range(first, last + 1):
                label = item_label(task.numbering, number)
                key = label and label[:200]
                yield FailedItem(task.label(number), key, status.reason, task.record.id, number, status.attempts)
