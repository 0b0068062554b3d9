"""Passes a job's manifest through the submission filters and its template.

A filter takes time, so `run_admission` raises `Undecided` until all have answered. Whoever asked must have changed
nothing yet, and asks again later. A different manifest starts over, which drops any verdict on the one before.
"""

from collections.abc import Collection
from typing import NamedTuple

from orchestrator.core.state.pending_filters import FIRST_SUBMISSION, FOLDER, FilterStep, PendingAdmission
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.filter_calls import REWROTE, FilterResult, describe_answer
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.constraints import apply_template
from orchestrator.model.spec.policy import DEFAULT_TEMPLATE, JobTemplate, template_name
from orchestrator.model.spec.specs import Document, digest
from orchestrator.model.states import Reason

_VIOLATIONS_SHOWN = 5


class Undecided(Exception):
    """A filter has yet to answer."""


class Refused(UserError):
    def __init__(self, reason: Reason, message: str, remedy: str, spec_field: str = "") -> None:
        super().__init__(message, remedy, spec_field)
        self.reason = reason


class Accepted(NamedTuple):
    document: Document
    message: str = ""  # what the filters printed


def run_admission(
    world: World, requester: str, document: Document, record: JobRecord, exempt: Collection[str] = ()
) -> Accepted:
    """Passes a manifest through its filters and template, and returns it as accepted.

    Raises Refused, or Undecided while a filter runs. The template's constraints do not apply to the `exempt` fields.
    """
    pending = world.pending_admissions.get(requester, {}).get(record.name)
    accepted = Accepted(document)
    if pending or _chain(world, document):
        accepted = _filter(world, _pending_admission(world, requester, document, record), record)
    name = template_name(accepted.document)
    template = world.templates.get(name.lower())
    if template is None:
        raise Refused(Reason.TEMPLATE_MISSING, f'the template "{name}" does not exist', "add it, or name another")
    if world.mode.knows_owners:
        _check_right(world, template, _user_of(document, record))
    effective, violations = apply_template(accepted.document, template, world.templates[DEFAULT_TEMPLATE], exempt)
    if (owner := effective["spec"].get("owner", "root")) not in ("root", world.machine.account_for(owner)):
        message = f"the job is to run as {owner}, but the controller is {world.machine.user}, not root"
        raise Refused(Reason.REFUSED_BY_TEMPLATE, message, "take `owner` out")
    if violations:
        shown = violations[:_VIOLATIONS_SHOWN]
        message = "; ".join(dict.fromkeys(violation.message for violation in shown))
        remedy = "; ".join(dict.fromkeys(violation.remedy for violation in shown))
        raise Refused(Reason.REFUSED_BY_TEMPLATE, message, remedy, violations[0].field.partition(".")[0])
    return Accepted(effective, accepted.message)


def admission_digest(world: World, document: Document) -> str:
    """Returns a digest of a manifest, and of the filters and templates that could change the verdict on it."""
    templates = sorted(world.templates.items())
    return digest([document, repr(world.cluster.submission_filters), repr(templates)])


def answered(world: World, pending: PendingAdmission, result: FilterResult) -> None:
    """Records a filter's answer, and has the folder or the first submission that waits for it tried again."""
    assert pending.current
    pending.call = None
    if result.exit_code in (0, REWROTE) and not result.fault:
        pending.passed.add(pending.current)
        pending.document = result.rewritten or pending.document
        if result.output:
            pending.outputs.append(result.output)
    else:
        pending.refusal = describe_answer("submission", pending.current.program, result, "refused it")
    if pending.requester == FOLDER:
        world.outbox.request_scan()
    if pending.requester.startswith(FIRST_SUBMISSION):
        world.jobs[pending.job_id].request_review()


def forget(world: World, requester: str, keep: Collection[str] = ()) -> None:
    """Drops the requester's pending admissions, except those of the jobs named."""
    for name in sorted(world.pending_admissions.get(requester, {}).keys() - keep):
        drop(world, requester, name)


def drop(world: World, requester: str, name: str) -> None:
    if requester == FOLDER:
        end_pause(world, name)
    if pending := world.pending_admissions.get(requester, {}).pop(name, None):
        world.filter_calls.cancel(pending.call)
        if not world.pending_admissions[requester]:
            del world.pending_admissions[requester]


def is_filtering_edit(world: World, name: str) -> bool:
    """Says whether an edit of a job's file is on its way through the filters, which pauses the job."""
    pending = world.pending_admissions.get(FOLDER, {}).get(name)
    return pending is not None and pending.pauses_job


def end_pause(world: World, name: str) -> None:
    """Lets a job that was paused while filters checked its edit start work again. Their answers are kept."""
    pending = world.pending_admissions.get(FOLDER, {}).get(name)
    if pending and pending.pauses_job:
        pending.pauses_job = False
        # A command may have made a new run since the filter was asked.
        for job_id in world.job_table.runs_of(name):
            world.jobs[job_id].request_review()


def _pending_admission(world: World, requester: str, document: Document, record: JobRecord) -> PendingAdmission:
    asked = world.pending_admissions.setdefault(requester, {})
    pending = asked.get(record.name)
    if pending is None or pending.offered != document or pending.job_id != record.id:
        world.filter_calls.cancel(pending.call if pending else None)
        was_paused = pending is not None and pending.pauses_job
        pending = asked[record.name] = PendingAdmission(requester, record.id, document, document, pauses_job=was_paused)
    return pending


def _filter(world: World, pending: PendingAdmission, record: JobRecord) -> Accepted:
    if pending.refusal:
        raise Refused(Reason.REFUSED_BY_FILTER, pending.refusal, "change the job, or ask an administrator")
    step = next((step for step in _chain(world, pending.document) if step not in pending.passed), None)
    if step != pending.current:  # also when the filter has been taken out of the policy meanwhile
        world.filter_calls.cancel(pending.call)
        pending.current = step
        pending.call = world.filter_calls.start(pending, step.program, pending.document, record) if step else None
    if step:
        pending.pauses_job = True
        raise Undecided
    return Accepted(pending.document, "; ".join(pending.outputs))


def _chain(world: World, document: Document) -> list[FilterStep]:
    """Returns the submission filters that a manifest must pass, in order."""
    if not world.mode.runs_filters:
        return []
    template = world.templates.get(template_name(document).lower())
    own = [FilterStep(template.name, *entry) for entry in enumerate(template.submission_filters)] if template else []
    return [FilterStep("", 0, program) for program in world.cluster.submission_filters] + own


def _user_of(document: Document, record: JobRecord) -> str:
    """Returns the user whose right to a template counts, which is never an account that a template has lent."""
    return str(document["spec"].get("owner") or record.source.submitter or record.source.owner)


def _check_right(world: World, template: JobTemplate, owner: str) -> None:
    if not (template.users or template.groups) or owner in template.users:
        return
    if not template.groups or world.machine.groups_of(owner).isdisjoint(template.groups):
        who = [*template.users, *(f"the group {group}" for group in template.groups)]
        message = f'{owner} may not use the template "{template.name}", which is for {", ".join(who[:10])}'
        raise Refused(Reason.REFUSED_BY_TEMPLATE, message, "use another template, or ask an administrator")
