"""Reviews each job that something has touched, until nothing more follows from it."""

import heapq
from collections import Counter

from msgspec.structs import replace

from orchestrator.core.admission import edits, effective_spec, submission_filters
from orchestrator.core.execution import (
    bad_nodes,
    due_checks,
    empty_allocations,
    exclusion,
    licenses,
    node_allocations,
    node_tasks,
    rendered_requests,
    requeueing,
    stopping,
    temporaries,
    user_limits,
)
from orchestrator.core.execution.dispatch import dispatch
from orchestrator.core.execution.results import outdate_for_parent
from orchestrator.core.execution.stopping import DESIRED_STOPS
from orchestrator.core.explain import wait_reasons
from orchestrator.core.learning import doubts, replay
from orchestrator.core.nodes import availability, quarantine, recovery
from orchestrator.core.placement.packing import could_start
from orchestrator.core.scheduler import activation_filters, granting_ahead
from orchestrator.core.scheduler.cycle import Outcome, schedule
from orchestrator.core.scheduler.queue import update_queue
from orchestrator.core.scheduler.sizing import give_back_unused
from orchestrator.core.scheduler.victims import cooldown_deadlines
from orchestrator.core.state import timetables
from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.records import metering
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.states import ENDED, Reason, State
from orchestrator.model.values import pluralize

# A job may go back and forth between these many times, so they leave no event.
_ROUTINE_REASONS = (Reason.WAITING_FOR_RESOURCES, Reason.WAITING_FOR_FILTER, Reason.USER_LIMIT)
_MOST_EXTRA_PASSES = 100  # whatever the settings, the controller must get back to its other inputs


def settle(world: World, with_pass: bool = True) -> None:
    """Reviews jobs, makes a scheduling pass and grants sub-tasks, again and again until nothing more follows."""
    due = world.reviews.timers.take_due(world.now.monotonic) + world.reviews.wall_timers.take_due(world.now.wall)
    for job_id in due:
        world.jobs[job_id].request_review()
    quarantine.review(world)
    availability.update_states(world)
    is_pass_due = world.reviews.was_pass_skipped
    world.reviews.was_pass_skipped = not with_pass
    extra_passes = 0
    passed_over: Counter[Task] = Counter()
    while world.reviews or is_pass_due:
        jobs, sized = _prepare_touched(world, passed_over)
        served, to_review, is_pass_due = _schedule(world) if with_pass else Outcome([], [], False)
        sized = sized.union(served).difference(to_review)
        for job in {**jobs, **dict.fromkeys(served + to_review)}:
            with Blame("Job", job.id):
                if not world.starts_nothing and dispatch(world, job):
                    sized.add(job)  # what it can use is known only once its lookaheads have been refilled
                bad_nodes.check_trial(world, job)  # the pass may have given its other node away
                if job not in sized:
                    is_pass_due |= give_back_unused(world, job)
                node_tasks.reconcile_node_tasks(world, job)
                if world.node_table.deferred:
                    recovery.clear_out_if_stopped(world, job)
                _conclude(world, job)
                was_queued = job.queue_key is not None
                update_queue(world, job)
                is_pass_due |= was_queued and _has_needless_claim(world, job)
        licenses.wake_waiters(world)
        if world.cluster.scheduling.limits:
            user_limits.wake_waiters(world)
        if with_pass and not (world.reviews or is_pass_due) and granting_ahead.grant_ahead(world):
            is_pass_due = len(world.nodes) > 1  # another job is now at the head of the queue
        extra_passes += is_pass_due
        is_pass_due &= extra_passes < _MOST_EXTRA_PASSES


def _has_needless_claim(world: World, job: Job) -> bool:
    """Says whether a job claims other jobs' cores, although the rest of its sub-tasks have been granted ahead."""
    if job.queue_key is not None or job.id not in world.scheduler.claims:
        return False
    return any(not allocation.granted.fits_in(allocation.record.size) for allocation in job.allocations.values())


def _schedule(world: World) -> Outcome:
    """Makes a scheduling pass, after the jobs that were granted ahead have had their turn."""
    served_first = granting_ahead.give_cores_or_recall(world)
    outcome = schedule(world)
    return outcome._replace(served=served_first + outcome.served)


def _prepare_touched(world: World, passed_over: Counter[Task]) -> tuple[dict[Job, None], set[Job]]:
    """Returns the jobs, and those of them that have been cut down to size."""
    jobs: dict[Job, None] = {}
    sized: set[Job] = set()
    while world.reviews:
        for job_id in world.reviews.take_batch():
            job = world.jobs[job_id]
            with Blame("Job", job.id):
                _prepare(world, job)
                world.reviews.withdraw(job.id)
                if job.record.name in world.learning.unapplied:
                    replay.apply_to(world, job.record.name)
                if job.record.tasks_in_doubt or world.header.runs_in_doubt:
                    doubts.fail_work_in_doubt(world, job)
                if job.tasks_with_lookahead:
                    rendered_requests.fill_lookaheads(world, job, passed_over)
                    update_queue(world, job)
            jobs[job] = None
            sized.discard(job)
        if world.reviews:
            continue
        # A job with nothing to start gives back first, so that no other is preempted for want of those cores.
        for job in [job for job in jobs if job.allocations and not job.ready and job not in sized]:
            sized.add(job)
            with Blame("Job", job.id):
                give_back_unused(world, job)
                node_allocations.leave_unused_allocations(world, job)
                update_queue(world, job)
    return jobs, sized


def _prepare(world: World, job: Job) -> None:
    """Makes the first half of a job's review: all that comes before the scheduling pass.

    The order matters. Work that is due is queued first, so that an ended job is seen to have work again. The job is
    then admitted or stopped, and only after that is it known what it waits for and whether it belongs in the queue.
    """
    if job.empty_allocations:
        empty_allocations.review(world, job)
    if job.spec.depends_on and world.empty_allocations:
        granting_ahead.recall_parents(world, job)
    if job.has_new_sheets:
        edits.apply_new_sheets(world, job)
    if job.retries_due:
        _release_due_retries(world, job)
    if job.may_hold_remakes:
        temporaries.release_remakes(job)
    record = job.record
    if record.checks_due:
        due_checks.start_full_checks(world, job)
    is_stopped = record.stop_request and record.stop_request.state is not State.FAILED
    may_rerun = not is_stopped and not record.manifest_removed and job.spec.desired_state not in DESIRED_STOPS
    # A job that failed early is given another go only by an edit, or it would start again the moment it stopped.
    is_due = job.counts.outdated and job.spec.rerun_on_change and (not record.stop_request or job.was_edited)
    job.was_edited = False
    if is_due and may_rerun and world.newest_record(record.name) is record:
        requeueing.clear_stop_request(world, job)
        requeueing.rerun_all_outdated(world, job, "as onChange is Rerun")
    if job.has_ended and job.has_work and not record.stop_request:
        job.run_time.forget_earlier_periods()
        job.status.reopen()
        job.outlook.note_reopened(had_failed=record.state is State.FAILED)
        job.admission.set_filter_hold(None)
        job.node_health.forget_failures()  # or a third try by hand would count against the node
        # Its last node may have been excluded just as its work ran out.
        if record.excluded_automatically and not could_start(world, job, now=False):
            job.node_health.set_automatic_exclusions({})
        _move(world, job, job.waiting_state)
    job.resuming = False
    job.waits_for = None
    if not job.has_ended:
        _enforce_limits(world, job)
        if record.state is State.CONFIGURING and not record.is_configuring:
            _move(world, job, State.SUBMITTED)
        if not record.is_admitted:
            job.waits_for = effective_spec.admit(world, job)
            _enforce_limits(world, job)
        if record.is_admitted and record.state is State.SUBMITTED:
            _move(world, job, State.QUEUED)
        licenses.recount(world, job)
        exclusion.enforce(world, job)
        bad_nodes.check_trial(world, job)
    if record.stop_request:
        stopping.cancel_waiting(job)
    timetables.sync_schedule(world, job)
    if record.is_admitted and job.has_work and not record.stop_request:
        job.waits_for = wait_reasons.obstacle(world, job)
        if job.spec.depends_on and world.cluster.scheduling.limits:
            user_limits.wake_parents(world, job)
    if record.checks_due:
        due_checks.start_check_before_queued_work(world, job)
    job.is_paused = submission_filters.is_filtering_edit(world, record.name) or world.pending_checks.is_awaited(job.id)
    if job.waits_for:
        stopping.recall_grants(world, job.active_attempts.values())
    update_queue(world, job)


def _release_due_retries(world: World, job: Job) -> None:
    while job.retries_due and job.retries_due[0].due <= world.now.monotonic:
        retry = heapq.heappop(job.retries_due)

        def release(status: SubtaskStatus, attempts: int = retry.attempts) -> SubtaskStatus:
            is_this_delay = status.reason is Reason.RETRY_DELAY and status.attempts == attempts
            return replace(status, reason=Reason.WAITING_FOR_RESOURCES) if is_this_delay else status

        job.change(job.tasks[retry.task_id], release, (retry.first, retry.last))


def _enforce_limits(world: World, job: Job) -> None:
    current = job.record.stop_request
    desired = DESIRED_STOPS.get(job.spec.desired_state)
    is_hurried = current and current.graceful and "desiredState" not in job.versions.overrides
    needs_forcing = desired and desired.force and job.allocations and not (current and current.force)
    if desired and (needs_forcing or (job.has_work and (not current or current.state is State.FAILED or is_hurried))):
        stopping.stop_job(world, job, desired)
    elif (
        job.has_work
        and (left := node_allocations.time_left(world, job)) is not None
        and left <= 0
        and node_allocations.all_runners_connected(world, job)
    ):
        stopping.run_out_of_time(world, job)


def _conclude(world: World, job: Job) -> None:
    """Makes the second half of a job's review: sets its state, its reason and its timers."""
    record = job.record
    before = record.state, record.reason
    if record.stop_request or not job.has_work:
        state, why = _ending(job)
        if job.allocations:
            state = State.CANCELING if state is State.CANCELED else State.FINISHING
    elif job.holds_cores:
        state = State.RUNNING
        running = Why(Reason.RUNNING, f"on {', '.join(sorted(job.allocations)[:5])}")
        why = job.waits_for or recovery.why_held(world) or running
        if record.started_at is None:
            job.status.note_started(world.now.wall)
            metering.enter_start(world.outbox.usage, record, world.now.wall)
    else:
        state = job.waiting_state
        why = wait_reasons.why_queued(world, job)
    job.status.set_reason(why.reason, why.message)
    if job.has_ended and state is not record.state:
        _move(world, job, job.waiting_state)
    _move(world, job, state)
    is_routine = state is State.FINISHING or record.reason in _ROUTINE_REASONS
    if (state, record.reason) != before and not is_routine:
        world.note(job, state, record.message)
    if state is State.FINISHED and record.follows_failure:
        job.outlook.set_follows_failure(False)
        if record.scheduled_time is not None:
            world.note(job, EventReason.RECOVERED, "has succeeded for the first time since it failed")
    if state is State.FINISHED and record.has_new_results:
        job.status.note_children_told()
        _outdate_children(world, job)
    _set_timers(world, job)


def _ending(job: Job) -> tuple[State, Why]:
    stop_request = job.record.stop_request
    counts = job.counts
    if stop_request:
        return stop_request.state, Why(stop_request.reason, stop_request.message)
    of_all = f"of {pluralize(counts.total, 'sub-task')}"
    if counts.failed:
        return State.FAILED, Why(Reason.TASK_FAILED, f"{counts.failed:,} {of_all} failed")
    if counts.canceled:
        return State.FAILED, Why(Reason.TASK_CANCELED, f"{counts.canceled:,} {of_all} canceled")
    return State.FINISHED, Why(Reason.SUCCEEDED, f"{pluralize(counts.total, 'sub-task')} succeeded")


def _move(world: World, job: Job, state: State) -> None:
    record = job.record
    if state is record.state:
        return
    concerns_others = state in ENDED or record.state in ENDED
    job.status.move_to(state, world.now.wall)
    if state in ENDED:
        metering.enter_end(world.outbox.usage, record, world.now.wall)
    if concerns_others:
        world.tell_dependents(job)
        if job.spec.template in world.folder.kept_templates:
            world.outbox.request_scan()


def _outdate_children(world: World, job: Job) -> None:
    name = job.record.name
    loaded = (world.jobs[job_id].record.name for job_id in world.job_table.children_of(name) if job_id in world.jobs)
    for child_name in sorted({*world.archive.children(name), *loaded}):
        if quarantined := world.find_quarantined(child_name):
            quarantined.note_parent_ran(job.record)
        elif child := world.newest_run(child_name):
            outdate_for_parent(world, child, job.record)


def _set_timers(world: World, job: Job) -> None:
    dues = []
    if not job.has_ended and not job.record.stop_request:
        dues += [
            *node_tasks.due_times(world, job),
            *cooldown_deadlines(world, job),
            *filter(None, [activation_filters.due_time(world, job)]),
        ]
        if job.retries_due:
            dues.append(job.retries_due[0].due)
        if job.tasks_with_lookahead and rendered_requests.is_behind(job):
            dues.append(world.now.monotonic)
        left = node_allocations.time_left(world, job)
        if job.has_work and job.allocations and left is not None and node_allocations.all_runners_connected(world, job):
            dues.append(world.now.monotonic + left + 1e-6)  # a hair late, so that rounding cannot leave time over
    world.reviews.timers.set(job.id, min(dues, default=None))
    world.reviews.wall_timers.set(job.id, None if job.has_ended else wait_reasons.hold_ends(world, job))
