"""Takes in a manifest as a new job, a new run, or an edit."""

from msgspec.structs import replace

from orchestrator.core.admission import effective_spec, retyping, submission_filters
from orchestrator.core.admission.differences import differences, with_differences
from orchestrator.core.admission.effective_spec import Change
from orchestrator.core.admission.submission_filters import Accepted, Refused, Undecided
from orchestrator.core.execution import node_allocations, requeueing, stopping
from orchestrator.core.execution.stopping import DESIRED_STOPS
from orchestrator.core.state import timetables
from orchestrator.core.state.job import Job
from orchestrator.core.state.pending_filters import FOLDER
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.folder import Step
from orchestrator.model.records import overrides
from orchestrator.model.records.jobs import (
    JobRecord,
    ManifestVersions,
    Origin,
    RejectedEdit,
    Source,
    StopRequest,
    StoredJob,
    StoredTask,
    TaskRecord,
)
from orchestrator.model.records.revisions import STOP_FIELDS
from orchestrator.model.spec.cluster_settings import check_against_cluster
from orchestrator.model.spec.item_types import untyped
from orchestrator.model.spec.specs import Document, TaskKind, digest, job_spec
from orchestrator.model.spec.sweeps import MatrixSweep, RangeSweep
from orchestrator.model.states import Reason, State
from orchestrator.model.values import pluralize

_SUPERSEDED = StopRequest(State.CANCELED, Reason.SUPERSEDED, "a new run took its place")


def declare_job(world: World, document: Document, source: Source, requester: str) -> tuple[Job, Step | None]:
    """Takes in a manifest as a new job, a new run or an edit. Returns the job, and what was done if anything was.

    Raises UserError if the manifest is refused, and Undecided while filters have yet to answer.
    """
    name = document["metadata"]["name"]
    job = world.newest_run(name)
    if job is None:
        check_against_cluster(document["spec"], world.cluster)
        job = start_run(world, Change(document, {}, Accepted(document)), source)
        return job, _submission(world, job)
    record = job.record
    refuse_submitted_name(record)
    validate = _validate_file if requester == FOLDER else validate_edit
    change, why_new_run = validate(world, job, document, requester)
    if job.versions.rejected_edit:
        job.set_rejected_edit(None)
    if change and why_new_run:
        job = start_run(world, change, source, job, why_new_run)
        total = pluralize(job.counts.total, "sub-task")
        return job, Step("rerun", "Job", name, f"{why_new_run}: all {total} to run")

    # A moved file leaves the job's folder alone, since its sub-tasks must agree on where their files are.
    job.admission.set_source(replace(record.source, origin=source.origin, file=source.file, blobs=source.blobs))
    before = job.versions.effective
    effects = _take_back(world, job) if record.manifest_removed else []
    if change:
        effects += _edit(world, job, change)
    if not effects:
        return job, None
    changes = differences(before, job.versions.effective)
    world.note(job, EventReason.UPDATED, with_differences("; ".join(effects), changes), changes)
    return job, Step("update", "Job", name, "; ".join(effects))


def validate_edit(world: World, job: Job, document: Document, requester: str) -> tuple[Change | None, str]:
    """Validates an edit without applying it. Returns the change, if any, and why it is a new run, if it is."""
    if digest(document) == job.versions.digest:
        return None, ""
    if change := retyping.change_of_types(job, document):
        return change, ""
    check_against_cluster(document["spec"], world.cluster)
    if why := _why_new_run(job, document):
        return validate_new_run(world, job, document, requester), why
    return _validate_in_same_run(world, job, document, requester), ""


def _validate_in_same_run(world: World, job: Job, document: Document, requester: str) -> Change:
    surviving = overrides.surviving(job.versions.overrides, document)
    return effective_spec.validate_change(world, job, document, surviving, requester)


def validate_new_run(world: World, previous: Job, document: Document, requester: str) -> Change:
    """Validates a manifest as the run after `previous`, which is given up only for one that is accepted."""
    change = unvalidated_run(previous, document)
    if not previous.record.is_admitted:
        return change
    wanted = change.accepted.document
    accepted = effective_spec.run_admission(world, wanted, change.overrides, previous.record, requester)
    return change._replace(accepted=accepted)


def unvalidated_run(previous: Job, document: Document) -> Change:
    """Returns the change that makes a manifest the run after `previous`, with the overrides that carry over."""
    surviving = overrides.surviving(previous.versions.overrides, document)
    kept = {field: entry for field, entry in surviving.items() if field not in STOP_FIELDS}  # those belong to one run
    source = previous.record.source
    if source.submitter and document["spec"].get("owner") != source.owner:
        # The new run may have another owner, who must not inherit what this one added.
        kept = {field: entry for field, entry in kept.items() if entry.by != source.owner}
    return Change(document, kept, Accepted(overrides.overlay(document, kept)))


def _validate_file(world: World, job: Job, document: Document, requester: str) -> tuple[Change | None, str]:
    """Validates an edit from the folder. A refusal is stored, so that the filters do not see the file on every pass."""
    rejected = job.versions.rejected_edit
    try:
        if rejected and rejected.attempted == submission_filters.admission_digest(world, document):
            raise UserError(rejected.message, rejected.remedy, rejected.spec_field)
        return validate_edit(world, job, document, requester)
    except Refused as error:
        if error.reason is Reason.REFUSED_BY_FILTER:
            error.remedy = f"{error.remedy}; to offer it again as it is: orchestrator requeue {job.record.name}"
        if error.reason is not Reason.TEMPLATE_MISSING:
            attempted = submission_filters.admission_digest(world, document)
            job.set_rejected_edit(RejectedEdit(attempted, error.message, error.remedy, error.spec_field))
            submission_filters.drop(world, FOLDER, job.record.name)
        _stop_meanwhile(world, job, document, requester)
        raise
    except Undecided:
        if not job.is_paused and not job.has_ended:
            job.request_review()
        _stop_meanwhile(world, job, document, requester)
        raise


def _stop_meanwhile(world: World, job: Job, document: Document, requester: str) -> None:
    """Applies an edit's `desiredState` at once if it stops or holds the job, even if the rest waits or is refused."""
    declared = job.versions.declared
    desired = document["spec"].get("desiredState", "Running")
    if desired not in ("Running", declared["spec"].get("desiredState")) and not _why_new_run(job, document):
        stopped = effective_spec.with_stops(declared, declared["spec"] | {"desiredState": desired})
        _edit(world, job, _validate_in_same_run(world, job, stopped, requester))


def _submission(world: World, job: Job) -> Step:
    """Tries to admit a new job, and returns the step that reports how that went."""
    name = job.record.name
    why = effective_spec.admit(world, job)
    if job.record.stop_request:
        return Step("refuse", "Job", name, job.record.stop_request.message)
    timetables.sync_schedule(world, job)
    why = why or timetables.why_waiting(world, job)
    message = f"{pluralize(job.counts.total, 'sub-task')} to run"
    return Step("submit", "Job", name, f"{message}; it {why.message}" if why else message)


def refuse_submitted_name(record: JobRecord) -> None:
    if record.source.origin is Origin.SUBMIT:
        message = f'the name "{record.name}" belongs to job {record.id}, which came from `orchestrator submit`'
        raise UserError(message, "give this job another name")


def rerun(world: World, previous: Job, requester: str) -> Job:
    """Starts a new run of the same manifest, for the same scheduled time.

    If the manifest has been removed, the new run is marked so too. Otherwise its schedule would start again.
    """
    change = validate_new_run(world, previous, previous.versions.declared, requester)
    job = start_run(world, change, previous.record.source, previous, "rerun")
    job.admission.set_manifest_removed(previous.record.manifest_removed)
    job.schedule.set_scheduled_time(previous.record.scheduled_time if job.spec.schedule else None)
    timetables.start_now(world, job)
    return job


def repeat_run(world: World, previous: Job, why: str) -> Job:
    """Starts a run that has taken place already, and that a restore has lost. No filter is asked about it again."""
    change = unvalidated_run(previous, previous.versions.declared)
    effective = effective_spec.with_stops(previous.versions.effective, change.accepted.document["spec"])
    job = start_run(world, change._replace(accepted=Accepted(effective)), previous.record.source, previous, why)
    job.admission.set_manifest_removed(previous.record.manifest_removed, is_in_doubt=True)
    return job


def start_run(
    world: World, change: Change, source: Source, previous: Job | None = None, why: str = "", is_draft: bool = False
) -> Job:
    """Creates a run from a validated change, and supersedes the previous run.

    A first submission is admitted afterwards. A run that follows an admitted one already has been.
    """
    document = change.declared
    if previous and previous.has_work:
        stopping.stop_job(world, previous, replace(_SUPERSEDED, force=_is_forced(previous)))
    if previous:
        first = effective_spec.source_for(previous, change.accepted.document)
        source = replace(source, owner=first.owner, submitter=first.submitter)
    record = JobRecord(
        id=world.header_state.take_job_id(),
        name=document["metadata"]["name"],
        source=source,
        submitted_at=world.now.wall,
        turn=world.header_state.take_turn(),
        is_admitted=previous is not None and previous.record.is_admitted,
        is_configuring=is_draft,
        keeps_revisions=True,
        state=State.CONFIGURING if is_draft else State.SUBMITTED,
    )
    # A job starts empty and has its tasks added like any edit.
    empty: Document = document | {"spec": {"tasks": []}}
    job = world.add_job(StoredJob(record, ManifestVersions(document, digest(document), empty), _inherit(previous)))
    job.mark_new()
    effective_spec.apply_change(world, job, change)
    if previous:
        job.outlook.set_follows_failure(previous.record.follows_failure or previous.record.state is State.FAILED)
        timetables.transfer_schedule(previous, job)
        if job.spec.schedule and not previous.record.manifest_removed:
            job.schedule.set_scheduled_time(previous.record.scheduled_time)
    world.tell_dependents(job)
    message = f"{why + ': ' if why else ''}{pluralize(job.counts.total, 'sub-task')} to run"
    changes = differences(previous.versions.declared, document) if previous else []
    world.note(job, record.state, with_differences(message, changes), changes)
    return job


def was_refused(job: Job) -> bool:
    stop_request = job.record.stop_request
    return stop_request is not None and stop_request.reason in (Reason.REFUSED_BY_FILTER, Reason.REFUSED_BY_TEMPLATE)


def resume(world: World, job: Job) -> int:
    """Takes back a job's stop, gives it its whole run time again, and returns how many sub-tasks that queued."""
    requeueing.clear_stop_request(world, job)
    node_allocations.reset_run_time(world, job)
    return requeueing.requeue(world, job, job.work_tasks.values())


def _is_forced(job: Job) -> bool:
    return job.record.stop_request is not None and job.record.stop_request.force


def _inherit(previous: Job | None) -> list[StoredTask]:
    """Returns the previous run's sweeps over items, with their numberings and no sub-tasks.

    Items thus keep their indexes from run to run, so that a new run overwrites no other item's output.
    """
    if previous is None:
        return []
    with_items = [task for task in previous.tasks.values() if task.record.kind is TaskKind.ITEMS]
    return [
        StoredTask(
            TaskRecord(number, task.record.name, task.record.kind, revision=0, in_spec=False, run=task.record.run),
            task.numbering,
            [],
        )
        for number, task in enumerate(with_items, 1)
    ]


def _why_new_run(job: Job, document: Document) -> str | None:
    declared = job.versions.declared
    if document["spec"].get("run") != declared["spec"].get("run"):
        return "`run` changed"
    if job.record.is_removal_in_doubt:  # this may be the very run that the manifest made when it came back
        return None
    if job.record.manifest_removed and _tasks_of(declared) != _tasks_of(document):
        return "the manifest came back with other tasks"
    return None


def _tasks_of(document: Document) -> dict[str, object]:
    """Returns a manifest's tasks in a form that ignores the order of tasks and of a matrix's axes."""
    tasks: dict[str, object] = {}
    for task in job_spec(untyped(document)).tasks:
        if isinstance(task.sweep, MatrixSweep):
            tasks[task.name] = replace(task, sweep=RangeSweep(1, 1)), dict(task.sweep.axes)
        else:
            tasks[task.name] = task
    return tasks


def _take_back(world: World, job: Job) -> list[str]:
    """Undoes the removal of a job's manifest. Returns phrases that say what that did."""
    job.admission.set_manifest_removed(False)
    if job.record.stop_request is None or job.record.stop_request.reason is not Reason.MANIFEST_REMOVED:
        return ["the manifest came back"]
    requeueing.clear_stop_request(world, job)
    queued = requeueing.requeue(world, job, job.work_tasks.values(), only=Reason.MANIFEST_REMOVED)
    return [f"the manifest came back: {pluralize(queued, 'sub-task')} resumed"]


def _edit(world: World, job: Job, change: Change) -> list[str]:
    """Applies a validated edit to a run. Returns phrases that say what it did."""
    versions = job.versions
    if untyped(change.declared) == untyped(versions.declared):  # see `retyping`
        return effective_spec.apply_change(world, job, change, may_revive=False)
    is_retry = was_refused(job)
    was_stopped = job.spec.desired_state in DESIRED_STOPS or is_retry
    effects = [_changed_fields(versions.declared, change.declared)]
    effects += [f"the override of {field} ends" for field in versions.overrides if field not in change.overrides]
    effects += effective_spec.apply_change(world, job, change)
    job.was_edited = True
    if was_stopped and job.spec.desired_state not in DESIRED_STOPS:
        queued = resume(world, job)
        effects.append(f"{pluralize(queued, 'sub-task')} {'submitted again' if is_retry else 'resumed'}")
    if outdated := job.counts.outdated:
        remedy = "to run again" if job.spec.rerun_on_change else f"({job.record.command_for_outdated})"
        effects.append(f"{pluralize(outdated, 'sub-task')} outdated {remedy}")
    return effects


def _changed_fields(old: Document, new: Document) -> str:
    fields = [name for name in old["spec"] | new["spec"] if old["spec"].get(name) != new["spec"].get(name)]
    return f"{', '.join(fields) or 'labels'} changed"
