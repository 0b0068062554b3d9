"""Takes in a manifest as a new job, a new run, or an edit."""

from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.core import allocation, inventory, overrides, stopping
from orchestrator.core.edits import apply_spec
from orchestrator.core.job import Job
from orchestrator.core.lifecycle import DESIRED_HALTS
from orchestrator.core.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.folder import CLUSTER_KEY
from orchestrator.model.records import (
    Described,
    Halt,
    JobForms,
    JobRecord,
    Origin,
    Override,
    Source,
    StoredJob,
    StoredTask,
)
from orchestrator.model.specs import Document, Family, check_release_limit, cluster_spec, digest, job_spec
from orchestrator.model.states import Reason, State
from orchestrator.model.subtasks import Mark
from orchestrator.model.sweeps import MatrixSweep, RangeSweep
from orchestrator.model.values import count

_SUPERSEDED = Halt(State.CANCELED, Reason.SUPERSEDED, "a new run took its place")


class Step(NamedTuple):
    """One thing that was done to bring the state in line with a manifest. `plan` prints these."""

    action: str
    kind: str
    name: str
    message: str


def declare_job(world: World, document: Document, source: Source) -> tuple[Job, Step | None]:
    name = document["metadata"]["name"]
    job = world.newest_run(name)
    if job is None or digest(document) != job.forms.attempted:
        check_release_limit(document["spec"]["tasks"], world.cluster)
    if job is None:
        job = start_run(world, document, source)
        return job, Step("submit", "Job", name, f"{count(job.record.counts.total, 'sub-task')} to run")
    refuse_submitted_name(job.record)
    forms, record = job.forms, job.record
    is_same = digest(document) == forms.attempted
    why_new_run = None if is_same else _why_new_run(job, document)
    if why_new_run:
        job = start_run(world, document, source, job, why_new_run)
        return job, Step(
            "rerun", "Job", name, f"{why_new_run}: all {count(job.record.counts.total, 'sub-task')} to run"
        )

    # A moved file leaves the job's folder alone, since its sub-tasks must agree on where their files are.
    commit = record.source.commit if is_same else source.commit
    moved = replace(record.source, origin=source.origin, file=source.file, commit=commit)
    if moved != record.source:
        record.source = moved
        world.touch(job)
    effects = _take_back(world, job) if record.manifest_removed else []
    if not is_same:
        effects += _edit(world, job, document)
    if not effects:
        return job, None
    world.note(job, "Updated", "; ".join(effects))
    return job, Step("update", "Job", name, "; ".join(effects))


def refuse_submitted_name(record: JobRecord) -> None:
    if record.source.origin is Origin.SUBMIT:
        message = f'the name "{record.name}" belongs to job {record.id}, which came from `orchestrator submit`'
        raise UserError(message, "give this job another name")


def start_run(world: World, document: Document, source: Source, previous: Job | None = None, why: str = "") -> Job:
    kept: dict[str, Override] = {}
    if previous:
        if previous.has_work:
            stopping.halt_job(world, previous, replace(_SUPERSEDED, force=_is_forced(previous)))
        if source.origin is not Origin.SUBMIT or document is previous.forms.declared:
            kept = overrides.surviving(previous.forms.overrides, document)
            kept.pop("desiredState", None)  # a cancel, hold or finish belongs to one run
            kept.pop("holdUntil", None)
    record = JobRecord(world.header.next_job_id, document["metadata"]["name"], source, world.now.wall)
    world.header.next_job_id += 1
    world.save_header()
    # A job starts empty and has its tasks added like any edit.
    empty: Document = document | {"spec": {"tasks": []}}
    job = world.add_job(StoredJob(record, JobForms(document, digest(document), empty, kept), _inherit(previous)))
    for task in job.tasks.values():
        task.definition_unsaved = True
        task.subtasks.grow(task.numbering.size, Mark(removed=True))
        job.note_changed(task)
    readmit(world, job)
    world.note(job, "Submitted", f"{why + ': ' if why else ''}{count(record.counts.total, 'sub-task')} to run")
    return job


def readmit(world: World, job: Job) -> list[str]:
    """Puts the declared manifest, under its overrides, in force."""
    job.forms.admitted = overrides.overlay(job.forms.declared, job.forms.overrides)
    world.changes.forms[job.id] = job.forms
    return apply_spec(world, job, job_spec(job.forms.admitted))


def resume(world: World, job: Job) -> int:
    stopping.lift_halt(world, job)
    allocation.reset_run_time(world, job)
    return stopping.requeue(world, job, job.named.values())


def declare_setting(world: World, key: str, document: Document | None, folder: str = "") -> Step | None:
    """Any kind but Job. With no document, it is taken out of force."""
    if key == CLUSTER_KEY:
        return _declare_cluster(world, document)
    old = world.described.get(key)
    about = document or (old.document if old else None)
    if about is None or not inventory.describe(world, key, Described(document, folder) if document else None):
        return None
    if old and old.document == document:  # only its file has moved
        return None
    kind, name = about["kind"], about["metadata"]["name"]
    message = "settings applied" if document else "manifest removed"
    world.note_about(kind, name, "Updated", message)
    return Step("update" if document else "remove", kind, name, message)


def _declare_cluster(world: World, document: Document | None) -> Step | None:
    if document == world.header.cluster:
        return None
    name = (document or world.header.cluster or {})["metadata"]["name"]
    world.header.cluster, world.cluster = document, cluster_spec(document)
    world.inventory_changed = True
    world.save_header()
    for job in world.jobs.values():
        allocation.announce_stays(world, job)
    world.touch_all()
    message = "settings applied" if document else "manifest removed: settings are back to their defaults"
    world.note_about("Cluster", name, "Updated", message)
    return Step("update" if document else "remove", "Cluster", name, message)


def _is_forced(job: Job) -> bool:
    return job.record.halt is not None and job.record.halt.force


def _inherit(previous: Job | None) -> list[StoredTask]:
    """Items keep their indexes from run to run, so that a new run overwrites no other item's output."""
    if previous is None:
        return []
    with_items = [task for task in previous.tasks.values() if task.record.family is Family.ITEMS]
    return [
        StoredTask(replace(task.record, id=number, revision=0, in_spec=False), task.numbering, [])
        for number, task in enumerate(with_items, 1)
    ]


def _why_new_run(job: Job, document: Document) -> str | None:
    declared = job.forms.declared
    if document["spec"].get("run") != declared["spec"].get("run"):
        return "`run` changed"
    if job.record.manifest_removed:
        before, after = (_tasks_of(form) for form in (declared, document))
        if before != after:
            return "the manifest came back with other tasks"
    return None


def _tasks_of(document: Document) -> dict[str, object]:
    """For comparing, so without the order of tasks or of a matrix's axes."""
    return {
        task.name: (replace(task, sweep=RangeSweep(1, 1)), dict(task.sweep.axes))
        if isinstance(task.sweep, MatrixSweep)
        else task
        for task in job_spec(document).tasks
    }


def _take_back(world: World, job: Job) -> list[str]:
    job.record.manifest_removed = False
    world.touch(job)
    if job.record.halt is None or job.record.halt.reason is not Reason.MANIFEST_REMOVED:
        return ["the manifest came back"]
    stopping.lift_halt(world, job)
    queued = stopping.requeue(world, job, job.named.values(), only=Reason.MANIFEST_REMOVED)
    return [f"the manifest came back: {count(queued, 'sub-task')} resumed"]


def _edit(world: World, job: Job, document: Document) -> list[str]:
    forms, was_stopped = job.forms, job.spec.desired_state in DESIRED_HALTS
    effects = [_changed_fields(forms.declared, document)]
    kept = overrides.surviving(forms.overrides, document)
    effects += [f"the override of {field} ends" for field in forms.overrides if field not in kept]
    forms.declared, forms.attempted, forms.overrides = document, digest(document), kept
    effects += readmit(world, job)
    job.was_edited = True
    if was_stopped and job.spec.desired_state not in DESIRED_HALTS:
        effects.append(f"{count(resume(world, job), 'sub-task')} resumed")
    job.refresh()
    if outdated := job.record.counts.outdated:
        remedy = "to run again" if job.spec.rerun_on_change else f"(orchestrator rerun {job.record.name} --outdated)"
        effects.append(f"{count(outdated, 'sub-task')} outdated {remedy}")
    return effects


def _changed_fields(old: Document, new: Document) -> str:
    fields = [name for name in old["spec"] | new["spec"] if old["spec"].get(name) != new["spec"].get(name)]
    return f"{', '.join(fields) or 'labels'} changed"
