"""Jobs, as `get`, `describe` and `run` show them."""

from typing import Any

from msgspec import UNSET, UnsetType

from orchestrator.model.errors import NotFound, closest
from orchestrator.model.faults import quarantine_remedy
from orchestrator.model.folder import object_key
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.records.jobs import AllocationRecord, JobRecord, ManifestVersions, Origin, Override
from orchestrator.model.records.overrides import ADDED_TASK
from orchestrator.model.records.revisions import STOP_FIELDS
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.dependencies import parent_names
from orchestrator.model.spec.item_types import untyped_task
from orchestrator.model.spec.specs import API_VERSION, Document, without_sheets
from orchestrator.model.states import ENDED, WAITING, Reason, State
from orchestrator.model.targets import as_job_id
from orchestrator.model.values import as_list, local_time, pluralize
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, ManifestAnswer, iso_time
from orchestrator.views.confinement import confined

_NEEDS_A_PERSON = (
    Reason.INTERNAL_ERROR,
    Reason.SCHEDULED,
    Reason.TEMPLATE_MISSING,
    Reason.HELD,
    Reason.PARENT_FAILED,
    Reason.PARENT_MISSING,
    Reason.NEVER_FITS,
)


class Condition(Answer):
    type: str
    reason: str
    message: str


class AllocationView(Answer):
    node: str
    cores: int
    gpus: int
    memory: int


class SubtaskCounts(Answer):
    queued: int
    running: int
    finished: int
    failed: int
    canceled: int

    @property
    def total(self) -> int:
        return self.queued + self.running + self.finished + self.failed + self.canceled


class OverrideView(Answer):
    field: str
    value: Any
    declared: Any
    by: str


class JobStatus(Answer):
    id: int
    owner: str
    state: str
    reason: str
    message: str
    template: str
    project: str | None
    licenses: dict[str, int]
    priority: int
    progress: int
    progress_message: str
    excluded_nodes: list[str]
    allocation: list[AllocationView]
    conditions: list[Condition]
    counts: SubtaskCounts
    scheduled_time: str | None
    next_time: str | None
    queued_times: list[str]
    submitted_at: str | None
    started_at: str | None
    ended_at: str | None
    estimated_end: str | None
    deadline: str | None
    origin: str
    file: str | None
    folder: str
    commit: str | None
    dirty: bool | None
    revision: int | None  # of the manifest that is shown
    latest_revision: int | None
    overrides: list[OverrideView] | UnsetType = UNSET  # absent from a summary


class JobView(ManifestAnswer, kw_only=True):
    """A job's effective manifest and its status. A summary has no spec."""

    api_version: str = API_VERSION
    kind: str = "Job"
    metadata: Document
    spec: Document | UnsetType = UNSET
    status: JobStatus

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.metadata.get("labels", {}))


class NodeVerdictView(Answer):
    name: str
    reason: str
    message: str


class OtherJobView(Answer):
    id: int
    name: str
    role: str


class ExplanationView(Answer):
    id: int
    name: str
    state: str
    reason: str
    message: str
    help: str
    position: int | None
    why_this_place: str
    estimated_start: str | None  # a time, or "never"
    why_no_estimate: str
    in_the_way: list[OtherJobView]
    nodes: list[NodeVerdictView]
    templates: list[NodeVerdictView] | UnsetType = UNSET  # those that provision nodes


def look_up(reader: Reader, reference: str) -> JobRecord | None:
    job_id = as_job_id(reference)
    return reader.newest_run(reference) if job_id is None else reader.record(job_id)


def find_job(reader: Reader, reference: str) -> JobRecord:
    record = look_up(reader, reference)
    if record is None:
        similar = closest(reference, reader.job_names())
        remedy = f'did you mean "{similar}"?' if similar else "list them with: orchestrator get jobs"
        raise NotFound(f'there is no job "{reference}"', remedy)
    return record


def name_of_job(reader: Reader, job_id: int) -> str:
    return find_job(reader, str(job_id)).name


def id_of_job(reader: Reader, name: str) -> int | None:
    record = reader.newest_run(name)
    return record.id if record else None


def job_counts(reader: Reader) -> dict[str, int]:
    """Counts the jobs in history by their state."""
    return reader.job_page(states="", owner="", search="", sort="id", offset=0, limit=0).counts


def timezone_of(reader: Reader) -> str | None:
    return cluster_spec(reader.header().cluster).timezone


def email_channel_of(reader: Reader) -> str | None:
    return cluster_spec(reader.header().cluster).notifications.email_channel


def job_view(reader: Reader, record: JobRecord) -> JobView:
    return confined(lambda: _whole_view(reader, record), lambda fault: _stand_in(record, fault))


def _whole_view(reader: Reader, record: JobRecord) -> JobView:
    versions = reader.versions(record.id)
    manifest = shown_manifest(reader, record, versions)
    status = job_status(reader, record)
    status.overrides = [
        OverrideView(
            field, untyped_task(entry.value) if field.startswith(ADDED_TASK) else entry.value, entry.masked, entry.by
        )
        for field, entry in versions.overrides.items()
    ]
    view = JobView(
        api_version=manifest["apiVersion"], metadata=manifest["metadata"], spec=manifest["spec"], status=status
    )
    return view.ordered_like(manifest)


def shown_revision(record: JobRecord) -> int | None:
    """Returns the revision that stands for a job: the one with which it ended, or else the one in force."""
    return (record.ran_revision if record.state in ENDED else None) or record.revision or None


def shown_manifest(reader: Reader, record: JobRecord, versions: ManifestVersions) -> Document:
    """Returns the manifest of the shown revision, with no sheets. Its labels, hold and cancel are the present ones."""
    in_force = without_sheets(versions.effective)
    revision = shown_revision(record)
    revised = reader.revised_manifest(record.id, revision, False) if revision and revision != record.revision else None
    if revised is None:
        return in_force
    stops = {field: value for field, value in in_force["spec"].items() if field in STOP_FIELDS}
    return in_force | {"spec": without_sheets(revised.document)["spec"] | stops}


def job_summary(reader: Reader, record: JobRecord) -> JobView:
    """Returns the job without its spec, which is slow to load and is its owner's business."""

    def summary() -> JobView:
        return JobView(metadata=reader.metadata(record.id), status=job_status(reader, record))

    return confined(summary, lambda fault: _stand_in(record, fault))


def fault_condition(message: str) -> Condition:
    return Condition("InternalError", "CannotBeShown", message)


def _stand_in(record: JobRecord, fault: str) -> JobView:
    """Shows only the plainest facts of a job, with the fault as a condition."""
    plain = JobRecord(record.id, record.name, record.source, 0.0, state=record.state, counts=record.counts)
    plain.reason = record.reason
    plain.message = record.message
    status = _status(plain, [], [fault_condition(fault)])
    status.submitted_at = None
    status.overrides = []
    return JobView(metadata={"name": record.name}, status=status)


def describe_override(field: str, entry: Override) -> str:
    if field.startswith(ADDED_TASK):
        return f"{field} was added by {entry.by}"
    return f"{field} is overridden to {_in_words(entry.value)} by {entry.by} (manifest: {_in_words(entry.masked)})"


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_in_words(entry)}" for key, entry in value.items())
    return "unset" if value is None else ",".join(map(str, as_list(value)))


def job_status(reader: Reader, record: JobRecord) -> JobStatus:
    allocations = reader.allocations() if record.allocated_since is not None else []
    own = [allocation for allocation in allocations if allocation.job_id == record.id]
    return _status(record, own, conditions(reader, record))


def _status(record: JobRecord, allocations: list[AllocationRecord], found_conditions: list[Condition]) -> JobStatus:
    counts = record.counts
    return JobStatus(
        id=record.id,
        owner=record.source.owner,
        state=record.state.value,
        reason=record.reason.value,
        message=full_message(record),
        template=record.template,
        project=record.project or None,
        licenses=record.licenses,
        priority=record.priority,
        progress=record.percent_done,
        progress_message=record.progress_message,
        excluded_nodes=excluded_nodes(record),
        allocation=[AllocationView(one.node, one.size.cores, one.size.gpus, one.size.memory) for one in allocations],
        conditions=found_conditions,
        counts=SubtaskCounts(counts.queued, counts.running, counts.finished, counts.failed, counts.canceled),
        scheduled_time=iso_time(record.scheduled_time),
        next_time=iso_time(record.next_time),
        queued_times=[iso_time(time) for time in record.timetable.queued] if record.timetable else [],
        submitted_at=iso_time(record.submitted_at),
        started_at=iso_time(record.started_at),
        ended_at=iso_time(record.ended_at),
        estimated_end=iso_time(record.estimated_end if record.state is State.RUNNING else None),
        deadline=iso_time(record.deadline.time if record.deadline else None),
        origin=record.source.origin.value,
        file=record.source.file,
        folder=record.source.folder,
        commit=record.source.commit,
        dirty=record.source.dirty,
        revision=shown_revision(record),
        latest_revision=record.revision or None,
    )


def excluded_nodes(record: JobRecord) -> list[str]:
    """Returns the nodes that a job is kept off, first by request and then automatically."""
    return list(dict.fromkeys([*record.excluded_by_request, *record.excluded_automatically]))


def full_message(record: JobRecord) -> str:
    return record.message + (f"; a filter said: {record.filter_message}" if record.filter_message else "")


def explanation_view(explanation: Explanation) -> ExplanationView:
    return ExplanationView(
        id=explanation.id,
        name=explanation.name,
        state=explanation.state,
        reason=explanation.reason,
        message=explanation.message,
        help=explanation.help,
        position=explanation.position,
        why_this_place=explanation.why_this_place,
        estimated_start="never" if explanation.never_starts else iso_time(explanation.starts_at),
        why_no_estimate=explanation.why_no_estimate,
        in_the_way=[OtherJobView(other.id, other.name, other.role) for other in explanation.in_the_way],
        nodes=[NodeVerdictView(node.name, node.reason, node.message) for node in explanation.nodes],
        templates=[NodeVerdictView(one.name, one.reason, one.message) for one in explanation.templates] or UNSET,
    )


def conditions(reader: Reader, record: JobRecord, rerun_command: str = "") -> list[Condition]:
    """Returns a job's conditions. `rerun_command` replaces the usual advice on how to run outdated work."""
    found = []
    if record.reason is Reason.INTERNAL_ERROR and record.state not in ENDED:
        found.append(Condition("InternalError", "Quarantined", quarantine_remedy(record.name)))
    if (outdated := record.counts.outdated) and id_of_job(reader, record.name) == record.id:
        command = rerun_command or record.command_for_outdated
        message = (
            f"{pluralize(outdated, 'finished sub-task')} out of date (see: orchestrator get tasks {record.name} "
            f"--outdated); to run that work again: {command}"
        )
        found.append(Condition("Outdated", "ChangedSinceItRan", message))
    declaration = reader.declaration(object_key("Job", record.name)) if record.source.origin is Origin.FOLDER else None
    if declaration and declaration.file_error and id_of_job(reader, record.name) == record.id:
        message = f"the last accepted version stays in force: {declaration.file_error}"
        found.append(Condition("ManifestInvalid", "FileFault", message))
    if declaration and declaration.removal_held:
        message = f"its manifest is gone, but {declaration.removal_held}; to go ahead: orchestrator prune --confirm"
        message += f" (for an administrator), or orchestrator cancel {record.name}"
        found.append(Condition("ManifestMissing", "RemovalHeld", message))
    if record.deadline and record.deadline.is_met is False:
        message = f"it had not Finished by its deadline, {local_time(record.deadline.time, None)}"
        found.append(Condition("Late", "DeadlineMissed", message))
    elif record.deadline and record.deadline.is_at_risk and record.state not in ENDED:
        message = f"it is not expected to finish by its deadline, {local_time(record.deadline.time, None)}"
        found.append(Condition("AtRisk", "EstimateAfterDeadline", message))
    if record.manifest_removed:
        found.append(Condition("ManifestMissing", "Removed", "its manifest was removed from the folder"))
    if record.excluded_automatically:
        found.append(Condition("NodesExcluded", "Automatically", "; ".join(record.excluded_automatically.values())))
    if record.release_failure:
        found.append(Condition("NodeReleaseFailed", "NodeReleaseFailed", record.release_failure))
    if record.purged:
        found.append(Condition("Purged", "HistoryRetention", "its attempts, events and logs have been purged"))
    return found


def is_stuck(reader: Reader, record: JobRecord) -> bool:
    """Says whether the job is queued for something that running other work will not bring about."""
    seen: set[int] = set()
    while record.state is State.QUEUED and record.reason is Reason.WAITING_FOR_PARENT and record.id not in seen:
        seen.add(record.id)
        if record.is_withheld:
            return False
        spec = reader.versions(record.id).effective["spec"]
        same_run = parent_names(spec, "sameRun")
        parents = (
            reader.run_for(name, record.scheduled_time, record.run) if name in same_run else reader.newest_run(name)
            for name in parent_names(spec)
        )
        unfinished = [parent for parent in parents if parent and parent.state is not State.FINISHED]
        if not unfinished:
            return False
        record = unfinished[0]
    if record.reason in (Reason.RECOVERY_HOLD, Reason.INTERNAL_ERROR) and record.state in (State.QUEUED, State.RUNNING):
        return True
    is_waiting = record.state in WAITING and record.reason in _NEEDS_A_PERSON
    return is_waiting or record.id in seen or record.state is State.CONFIGURING
