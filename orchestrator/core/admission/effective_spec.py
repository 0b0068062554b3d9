"""Validates a job's manifest and puts it in force: the first time, and after each change by file or by command."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.core.admission import sheet_writers, submission_filters
from orchestrator.core.admission.edits import apply_spec
from orchestrator.core.admission.submission_filters import Accepted, Refused, Undecided
from orchestrator.core.execution import stopping, user_limits
from orchestrator.core.state import history
from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.pending_filters import FIRST_SUBMISSION
from orchestrator.core.state.world import World
from orchestrator.model.records import overrides
from orchestrator.model.records.jobs import JobRecord, ManifestVersions, Override, Source, StopRequest
from orchestrator.model.records.revisions import STOP_FIELDS
from orchestrator.model.spec.specs import Document, digest
from orchestrator.model.states import Reason, State

_POLICY = "filters and template"  # as the cause of a revision


class Change(NamedTuple):
    """A validated manifest, with its overrides, that may be put in force."""

    declared: Document
    overrides: dict[str, Override]
    accepted: Accepted


def validate_change(
    world: World,
    job: Job,
    declared: Document,
    active_overrides: dict[str, Override],
    requester: str,
    exempt: Sequence[str] = (),
) -> Change:
    """Validates a change to a job without applying it. Raises Refused or Undecided."""
    versions = job.versions
    wanted = overrides.overlay(declared, active_overrides)
    if not job.record.is_admitted:
        return Change(declared, active_overrides, Accepted(wanted))
    before = overrides.overlay(versions.declared, versions.overrides)
    if with_stops(before, wanted["spec"]) != wanted:  # a hold or a cancel alone needs no filter or template
        accepted = run_admission(world, wanted, active_overrides, job.record, requester, exempt=exempt)
        if (owner := source_for(job, accepted.document).owner) != job.record.source.owner:
            message = f"the job runs as {job.record.source.owner}, and this would make it run as {owner}"
            remedy = "a run keeps its owner: change `run` too, or use a new name"
            raise Refused(Reason.REFUSED_BY_TEMPLATE, message, remedy)
        sheet_writers.sheets_after_edit(job, accepted.document)  # only for its refusals
        return Change(declared, active_overrides, accepted)
    if versions.effective == before:
        effective = wanted
    else:  # what the filters and the template did must stay
        changed = [field for field in STOP_FIELDS if wanted["spec"].get(field) != before["spec"].get(field)]
        stops = {field: wanted["spec"].get(field) for field in changed}
        effective = with_stops(versions.effective, versions.effective["spec"] | stops)
    return Change(declared, active_overrides, Accepted(effective, job.record.filter_message))


def validate_overrides(
    world: World, job: Job, fields: Mapping[str, object], user: str, requester: str, declared: Document | None = None
) -> Change:
    """Validates the fields that a command sets, without applying them. Raises Refused or Undecided."""
    active_overrides = overrides.with_fields(job.versions, fields, user)
    # Whatever else the template has come to forbid since, an administrator may set any priority.
    sets_only_priority = fields.keys() == {"priority"} and not declared
    exempt = list(world.template_of(job).constraints) if sets_only_priority and world.is_admin(user) else []
    change = validate_change(world, job, declared or job.versions.declared, active_overrides, requester, exempt)
    # A hold that came from a filter or a template ends when someone resumes the job, like any other.
    effective = change.accepted.document
    stops = {field: fields[field] for field in STOP_FIELDS if field in fields}
    if any(overrides.declared_value(effective, field) != value for field, value in stops.items()):
        effective = with_stops(effective, effective["spec"] | stops)
        return change._replace(accepted=Accepted(effective, change.accepted.message))
    return change


def run_admission(
    world: World,
    document: Document,
    active_overrides: dict[str, Override],
    record: JobRecord,
    requester: str,
    exempt: Sequence[str] = (),
) -> Accepted:
    """Passes a manifest through its filters and template. No constraint binds a priority that an administrator set."""
    is_set_by_admin = "priority" in active_overrides and world.is_admin(active_overrides["priority"].by)
    if is_set_by_admin:
        exempt = [*exempt, "priority"]
    return submission_filters.run_admission(world, requester, document, record, exempt)


def source_for(job: Job, document: Document) -> Source:
    """Returns the job's source, with the owner that a manifest gives it.

    A job keeps its first owner unless another is named. One that a template lent goes with the template.
    """
    source = job.record.source
    was_lent = "owner" in job.versions.effective["spec"] and "owner" not in job.versions.declared["spec"]
    submitter = source.submitter or source.owner
    owner = document["spec"].get("owner", submitter if was_lent else source.owner)
    return replace(source, owner=owner, submitter="" if submitter == owner else submitter)


def apply_change(world: World, job: Job, change: Change, may_revive: bool = True) -> list[str]:
    """Puts a validated change in force. Returns phrases that say what it did to the sub-tasks."""
    old = job.versions
    effective = change.accepted.document
    if not job.record.is_admitted or job.record.state is State.SUBMITTED:
        job.admission.set_source(source_for(job, effective))
    declared_digest = old.digest if change.declared is old.declared else digest(change.declared)
    versions = ManifestVersions(change.declared, declared_digest, effective, change.overrides, old.rejected_edit)
    for writer, sheets in sheet_writers.sheets_after_edit(job, effective).items():
        job.set_generated_sheets(writer, sheets)
    with history.revising(world, job):
        job.set_versions(versions)
    job.admission.set_filter_message(change.accepted.message)
    effects = apply_spec(world, job, job.latest_spec(), may_revive)
    world.account_table.update(job)
    if not job.record.is_admitted:
        user_limits.expect_owner(world, job)
    return effects


def admit(world: World, job: Job) -> Why | None:
    """Tries to admit a job, and returns what it still waits for, if anything. A refusal fails the job."""
    versions = job.versions
    record = job.record
    requester = f"{FIRST_SUBMISSION} {job.id}"
    if job.has_work and not record.stop_request:
        if record.is_configuring:
            return Why(Reason.NOT_SUBMITTED, f"is being put together, and waits for: job submit /id:{job.id}")
        if world.folder.admission_blocked:
            return Why(Reason.WAITING_FOR_FILTER, world.folder.admission_blocked)
        if why := user_limits.why_not_admitted(world, job):
            return why
        try:
            accepted = run_admission(world, versions.effective, versions.overrides, record, requester)
        except Undecided:
            return Why(Reason.WAITING_FOR_FILTER, "waits for a submission filter to answer")
        except Refused as refusal:
            if refusal.reason is Reason.TEMPLATE_MISSING:
                return Why(refusal.reason, f"waits, as {refusal.message} yet")
            stopping.stop_job(world, job, StopRequest(State.FAILED, refusal.reason, refusal.message))
        else:
            job.admission.admit()
            job.admission.set_filter_message(accepted.message)
            if accepted.document is not versions.effective:
                apply_change(world.because(_POLICY), job, Change(versions.declared, versions.overrides, accepted))
            world.account_table.update(job)
    submission_filters.forget(world, requester)
    return None


def with_stops(document: Document, spec: Document) -> Document:
    """Returns the document with the `desiredState` and `holdUntil` of `spec`."""
    others = {field: value for field, value in document["spec"].items() if field not in STOP_FIELDS}
    return document | {"spec": others | {field: spec[field] for field in STOP_FIELDS if spec.get(field) is not None}}
