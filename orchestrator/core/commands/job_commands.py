"""Checks the user's rights for each command, and carries out those that stop, hold, resume or requeue a job."""

from collections.abc import Mapping

from orchestrator.core.admission import effective_spec, job_runs, permissions
from orchestrator.core.admission.differences import differences, with_differences
from orchestrator.core.commands import drafts, modifying, retries, selecting, submit
from orchestrator.core.commands.selecting import require_newest
from orchestrator.core.execution import file_questions, node_allocations, requeueing, stopping
from orchestrator.core.execution.stopping import DESIRED_STOPS
from orchestrator.core.explain.wait_reasons import hold_ends
from orchestrator.core.nodes import by_hand, quarantine, recovery
from orchestrator.core.state import item_dependencies
from orchestrator.core.state.job import Job
from orchestrator.core.state.upstream import Upstream
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Culprit, culprits_of
from orchestrator.model.number_sets import Numbers
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import Reply
from orchestrator.model.records import overrides
from orchestrator.model.records.file_questions import FilesQuestion
from orchestrator.model.records.jobs import StopRequest
from orchestrator.model.records.subtasks import failed_by_itself
from orchestrator.model.states import DesiredState, Reason, State
from orchestrator.model.targets import Target
from orchestrator.model.values import parse_time, pluralize, to_timestamp

_ON_TASKS_TOO = commands.Cancel | commands.Finish | commands.Requeue | commands.Rerun


class _NoChange(Exception):
    """Raised when a command would change nothing. The user gets its message as an ordinary reply, not as an error."""


def execute(world: World, command: commands.JobCommand, user: str, requester: str) -> Reply:
    """Carries out a command. `requester` identifies it to the submission filters, each time that it is given."""
    retries.release_for(world, command, user)
    if isinstance(command, commands.Recover):
        permissions.require_admin(world, user, "end the recovery hold")
        return Reply(messages=[recovery.confirm(world, user)])
    if isinstance(command, commands.RunJobs):
        return submit.run(world, command, user, requester)
    if isinstance(command, commands.Submit):
        return submit.submit(world, command, user)
    if isinstance(command, commands.Follow):
        return Reply([job.id for job in map(world.job_by_id, command.job_ids) if job])
    if isinstance(command, commands.SetNodeState):
        permissions.require_admin(world, user, "take nodes online or offline")
        return Reply(messages=by_hand.set_state(world, command, user))
    if quarantined := world.find_quarantined(command.target.job):
        permissions.require_own(world, quarantined.record, user)  # first, since a refusal would quote the exception
        if isinstance(command, commands.Cancel) and command.target.is_whole_job:
            stop_request = _cancellation(command, user)
            quarantine.cancel(world, quarantined, stop_request)
            return Reply([quarantined.record.id], [f"{quarantined.record.name}: {stop_request.message}"])
    job = world.find_job(command.target.job)
    permissions.require_own(world, job.record, user)
    if isinstance(command, commands.Rerun) and job.record.is_configuring:
        raise UserError(f"{job.record.name} has never been submitted", f"submit it: job submit /id:{job.id}")
    if not command.target.is_whole_job and not isinstance(command, _ON_TASKS_TOO):
        raise UserError("this command takes a whole job", f"write {command.target.job}")
    try:
        return _change_job(world, job, command, user, requester)
    except _NoChange as no_change:
        world.note(job, EventReason(type(command).__name__), str(no_change))
        return Reply([job.id], [f"{job.record.name}: {no_change}"], is_unchanged=True)


def _change_job(world: World, job: Job, command: commands.JobChange, user: str, requester: str) -> Reply:
    """Carries out a command on one job, and records it as an event. Raises _NoChange."""
    task_id = None
    is_event = True
    before = job.versions.effective
    match command:
        case commands.SubmitDraft():
            message = drafts.submit(world, job)
        case commands.EditTask():
            require_newest(world, job)
            message = f"task {drafts.edit_task(world, job, command, user, requester)} changed"
        case commands.AddTask():
            require_newest(world, job)
            added = drafts.add_task(world, job, command, user, requester).record
            task_id = added.id
            message = f"task {added.name} added"
        case commands.Cancel():
            message = _cancel(world, job, command, user, requester)
        case commands.Finish():
            message = f"finished by {user}" + (f": {command.message}" if command.message else "")
            stop_request = StopRequest(State.FINISHED, Reason.FINISHED_BY_REQUEST, message)
            message = _stop(world, job, command.target, stop_request, user, requester)
        case commands.Rerun() if command.target.is_whole_job and not command.outdated:
            job = job_runs.rerun(world, require_newest(world, job), requester)
            message = f"{job.record.name} runs afresh as job {job.id}"
            return Reply([job.id], [message], is_submission=not job.record.is_admitted)
        case commands.Rerun():
            message = _rerun_part(world, job, command, user, requester)
        case commands.Requeue():
            message = _requeue(world, job, command, user, requester)
        case commands.Hold():
            message = _hold(world, job, command.until, user, requester)
        case commands.Resume():
            message = _resume(world, job, command.only_if_held, user, requester)
        case commands.Modify():
            phrases = modifying.modify(world, job, command, user, requester)
            message = "; ".join(phrases) or "progress noted"
            is_event = bool(phrases)  # a task may report its progress every second
    if is_event:
        is_edit = isinstance(command, commands.Modify | commands.AddTask)
        changes = differences(before, job.versions.effective) if is_edit else []
        world.note(job, EventReason(type(command).__name__), with_differences(message, changes), changes)
    is_submission = job.has_ended and not job.record.is_admitted and not job.record.stop_request
    return Reply([job.id], [f"{job.record.name}: {message}"], is_submission=is_submission, task_id=task_id)


def files_question(world: World, reference: str, user: str) -> FilesQuestion | None:
    """Returns what a check of a job would ask, or None if it has nothing to look at. It changes nothing."""
    if quarantined := world.find_quarantined(reference):
        permissions.require_own(world, quarantined.record, user)  # first, since a refusal would quote the exception
    job = world.find_job(reference)
    permissions.require_own(world, job.record, user)
    return file_questions.about_job(world, require_newest(world, job))


def _cancel(world: World, job: Job, command: commands.Cancel, user: str, requester: str) -> str:
    try:
        return _stop(world, job, command.target, _cancellation(command, user), user, requester)
    except (UserError, _NoChange):
        raise
    except Exception as error:
        if command.target.is_whole_job:  # in quarantine it is canceled by a way that needs none of this code
            culprits_of(error).append(Culprit("Job", job.id))
        raise


def _cancellation(command: commands.Cancel, user: str) -> StopRequest:
    force = command.mode == "force"
    message = f"canceled by {user}" + (f": {command.message}" if command.message else "")
    reason = Reason.FORCE_CANCELED if force else Reason.CANCELED
    return StopRequest(State.CANCELED, reason, message, force, graceful=command.mode == "graceful")


def _stop(world: World, job: Job, target: Target, stop_request: StopRequest, user: str, requester: str) -> str:
    """Cancels or finishes the target, and returns the message for the reply."""
    if not target.is_whole_job:
        if stop_request.graceful:
            raise UserError("--graceful is for whole jobs", f"cancel {job.record.name}, or leave --graceful out")
        chosen = selecting.select(job, target)
        stopped = sum(stopping.stop_subtasks(world, job, task, some, stop_request) for task, some in chosen.items())
        if not stopped:
            raise UserError(f"{target} has already ended")
        of_task = "" if target.task is None else f" {'of' if target.item is None else 'in'} {target.task}"
        return f"{selecting.counted(stopped, target)}{of_task} {stop_request.message}"
    makes_it_final = stop_request.state is State.CANCELED and _resumes_with_its_manifest(world, job)
    if not makes_it_final:
        _require_stoppable(job, stop_request)
    desired = DesiredState.FORCE_CANCELED if stop_request.force else DesiredState(stop_request.state.value)
    _override(world, job, {"desiredState": desired.value}, user, requester)
    stopping.stop_job(world, job, stop_request)
    return stop_request.message


def _resumes_with_its_manifest(world: World, job: Job) -> bool:
    """Says whether the removal of a job's manifest has canceled it, and the manifest's return would resume it."""
    current = job.record.stop_request
    if current is None or current.reason is not Reason.MANIFEST_REMOVED:
        return False
    newest = world.newest_record(job.record.name)
    return newest is not None and newest.id == job.id


def _require_stoppable(job: Job, stop_request: StopRequest) -> None:
    """Raises _NoChange if a job is already stopped in this way, and UserError if it is too late for that."""
    current = job.record.stop_request
    if job.has_ended and job.record.state is stop_request.state:
        raise _NoChange(f"is already {stop_request.state}")
    if current and job.allocations and not job.has_work and not stop_request.force:
        raise _NoChange(f"is already {job.record.state}")
    if not job.has_work and not (stop_request.force and job.allocations):
        raise UserError(f"{job.record.name} has already ended")
    if current and current.state is State.CANCELED and stop_request.state is State.FINISHED:
        raise UserError(f"{job.record.name} is being canceled")
    if current and current.force:
        raise _NoChange("is already being canceled by force")


def _rerun_part(world: World, job: Job, command: commands.Rerun, user: str, requester: str) -> str:
    """Runs the target's sub-tasks again, or only the outdated ones, within the same run."""
    chosen = _to_run_again(world, job, command.target)
    if job.record.is_admitted:  # this is work that no filter has yet been asked about
        wanted = overrides.overlay(job.versions.declared, job.versions.overrides)
        effective_spec.run_admission(world, wanted, job.versions.overrides, job.record, requester)
    rerun = requeueing.rerun_outdated if command.outdated else requeueing.rerun
    job.status.lift_doubt([task.record.name for task in chosen])
    queued = rerun(world, job, chosen)
    if not queued:
        raise _NoChange(_queued_again(0, command.target))
    requeueing.clear_stop_request(world, job)
    if job.spec.desired_state in DESIRED_STOPS:
        _clear_holds_and_stops(world, job, user, requester)
    return _queued_again(queued, command.target)


def _requeue(world: World, job: Job, command: commands.Requeue, user: str, requester: str) -> str:
    """Queues the target's sub-tasks that did not succeed, and takes back whatever has stopped or held the job."""
    chosen = _to_run_again(world, job, command.target)
    if command.alike:
        chosen = _failed_alike(world, job, command.target)
    job.status.lift_doubt([task.record.name for task in chosen])
    queued = sum(requeueing.requeue(world, job, [task], numbers) for task, numbers in chosen.items())
    queued += sum(requeueing.requeue(world, job, [task], numbers, Reason.IN_DOUBT) for task, numbers in chosen.items())
    phrases = [_queued_again(queued, command.target)]
    is_changed = bool(queued)
    if queued or job.has_work or job.is_open_ended:
        was_stopped = job.record.stop_request is not None
        is_held = _is_held(world, job)
        keeps_hold = is_held and command.keep_hold
        if was_stopped and not queued:
            phrases = ["queued again"]
        if is_held:
            phrases.append("it stays held" if keeps_hold else "its hold is released")
        requeueing.clear_stop_request(world, job)
        if not keeps_hold or job.spec.desired_state in DESIRED_STOPS:
            _clear_holds_and_stops(world, job, user, requester)
        node_allocations.reset_run_time(world, job)
        is_changed |= was_stopped or (is_held and not keeps_hold) or job.spec.run_time is not None
    if job.versions.rejected_edit:
        job.set_rejected_edit(None)
        world.outbox.request_scan()
        is_changed = True
        phrases.append("the edit that was refused is offered again")
    if not is_changed:
        raise _NoChange("; ".join(phrases))
    return "; ".join(phrases)


def _to_run_again(world: World, job: Job, target: Target) -> item_dependencies.Selection:
    """Returns the target's sub-tasks. Raises UserError if they cannot run again."""
    require_newest(world, job)
    return item_dependencies.all_of(job.work_tasks.values()) if target.is_whole_job else _unblocked(job, target)


def _queued_again(number: int, target: Target) -> str:
    return f"{selecting.counted(number, target)} queued again" if number else "nothing to queue again"


def _failed_alike(world: World, job: Job, target: Target) -> item_dependencies.Selection:
    """Returns the target's sub-task, with those of its task that failed in the same way and are still Failed."""
    if target.index is None:
        raise UserError("alike needs one sub-task as its target", "give the target a task and an index")
    ((task, one),) = selecting.select(job, target).items()
    number = one.first
    alike = Numbers.among(world.archive.failures_like(job.id, task.record.id, number))
    still_failed = task.subtasks.where(alike, failed_by_itself)
    if not still_failed:
        raise _NoChange(f"nothing is Failed as {task.label_and_key(number)} was")
    return {task: still_failed}


def _is_held(world: World, job: Job) -> bool:
    return job.spec.desired_state is DesiredState.HELD or hold_ends(world, job) is not None


def _unblocked(job: Job, target: Target) -> item_dependencies.Selection:
    """Returns the target's sub-tasks that could run again. Raises UserError if failed parents block them all."""
    chosen = selecting.select(job, target)
    unblocked = {}
    for task, numbers in chosen.items():
        parts = item_dependencies.upstream_of(task, numbers, job.spec.fail_dependent_tasks)
        parts.pop(Upstream.FAILED, None)
        if parts and not job.is_blocked(task):
            unblocked[task] = Numbers.union(parts.values())
    if not unblocked:
        task, numbers = next(iter(chosen.items()))
        first, _ = next(iter(numbers), task.whole)
        label = task.label_and_key(first) if target.names_subtasks else task.record.name
        message = f"{label} depends on a task that did not succeed"
        raise UserError(message, f"requeue that one, or the whole job: orchestrator requeue {job.record.name}")
    # An item's later stages are blocked only until its earlier ones, which are chosen too, have been queued.
    return chosen if target.task is None else unblocked


def _hold(world: World, job: Job, until: str | None, user: str, requester: str) -> str:
    if job.record.stop_request or not job.has_work:
        raise UserError(f"{job.record.name} is {job.record.state}, so there is nothing to hold")
    if until and to_timestamp(parse_time(until), world.timezone) <= world.now.wall:
        raise UserError(f"{until} has already passed", "give a later time, or leave --until out")
    fields = {"desiredState": "Running", "holdUntil": until} if until else {"desiredState": "Held"}
    _override(world, job, fields, user, requester)
    return f"held until {until}" if until else "held"


def _resume(world: World, job: Job, only_if_held: bool, user: str, requester: str) -> str:
    require_newest(world, job)
    stop_request = job.record.stop_request
    was_stopped = job.spec.desired_state in DESIRED_STOPS or (stop_request and stop_request.state is State.CANCELED)
    if only_if_held and (was_stopped or not job.has_work):
        raise _NoChange(f"is {job.record.state}, not held")
    if not was_stopped and not job.has_work:
        name = job.record.name
        again = "rerun" if job.record.state is State.FINISHED else "requeue"
        raise UserError(f"{name} is {job.record.state}, not held or canceled", f"try: orchestrator {again} {name}")
    if not was_stopped and job.spec.desired_state is DesiredState.RUNNING and not _is_held(world, job):
        raise _NoChange("is not held")
    _clear_holds_and_stops(world, job, user, requester)
    return f"resumed: {pluralize(job_runs.resume(world, job), 'sub-task')} queued again" if was_stopped else "resumed"


def _clear_holds_and_stops(world: World, job: Job, user: str, requester: str) -> None:
    """Sets a job's desiredState to Running, and ends any hold until a time, its own or a filter's."""
    fields: dict[str, object] = {"holdUntil": None} if hold_ends(world, job) else {}
    job.admission.set_filter_hold(None)
    _override(world, job, fields | {"desiredState": "Running"}, user, requester)


def _override(world: World, job: Job, fields: Mapping[str, object], user: str, requester: str) -> list[str]:
    """Validates and applies overrides of the fields of a job. Returns a phrase for each effect."""
    return effective_spec.apply_change(
        world, job, effective_spec.validate_overrides(world, job, fields, user, requester)
    )
