"""Jobs that a command brings, rather than the folder: `run` and `submit`."""

from collections import Counter

from msgspec.structs import replace

from orchestrator.core.admission import effective_spec, job_runs, permissions
from orchestrator.core.admission.effective_spec import Change
from orchestrator.core.admission.submission_filters import Accepted, Refused, Undecided
from orchestrator.core.commands import idempotency
from orchestrator.core.execution import user_limits
from orchestrator.core.execution.stopping import DESIRED_STOPS
from orchestrator.core.reconciler.config_objects import declare_setting
from orchestrator.core.state import history, timetables
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.folder import KINDS_IN_ORDER, object_key
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import Reply, SubmittedManifest
from orchestrator.model.records.cluster import ConfigObject
from orchestrator.model.records.jobs import Origin, Source
from orchestrator.model.records.revisions import STOP_FIELDS
from orchestrator.model.spec.cluster_settings import check_against_cluster, cluster_spec
from orchestrator.model.spec.hpc_names import GIVEN_NAME, given_name
from orchestrator.model.states import ENDED, CheckPurpose
from orchestrator.model.values import pluralize


def run(world: World, command: commands.RunJobs, user: str, requester: str) -> Reply:
    """Applies the manifests of a `run` as the folder would, and queues again what had not succeeded."""
    for submitted in command.manifests:
        permissions.check_submitted(world, submitted.document, user, submitted.has_base)
    clusters = [
        cluster_spec(submitted.document) for submitted in command.manifests if submitted.document["kind"] == "Cluster"
    ]
    for submitted in command.manifests:
        _check_may_run(world, submitted)
        if submitted.document["kind"] == "Job":
            check_against_cluster(submitted.document["spec"], next(iter(clusters), world.cluster))
    in_order = sorted(command.manifests, key=lambda submitted: KINDS_IN_ORDER.index(submitted.document["kind"]))
    manifests = [submitted for submitted in in_order if submitted.document["kind"] == "Job"]
    settings = {
        object_key(submitted.document["kind"], submitted.document["metadata"]["name"]): ConfigObject(
            submitted.document, submitted.folder
        )
        for submitted in in_order
        if submitted.document["kind"] != "Job"
    }
    reruns = _validate_all(world.supposing(settings), manifests, command, requester)
    for key, setting in settings.items():
        declare_setting(world, key, setting.document, setting.folder)
    reply = Reply()
    for submitted in manifests:
        name = submitted.document["metadata"]["name"]
        is_watched = world.folder.is_watched and object_key("Job", name) in world.folder.declarations
        origin = Origin.FOLDER if is_watched else Origin.RUN
        source = Source(origin, user, submitted.folder, submitted.file, submitted.commit, blobs=submitted.blobs)
        if name in reruns:
            job = job_runs.start_run(world, reruns[name], source, world.newest_run(name), "rerun")
        else:
            job, step = job_runs.declare_job(world, submitted.document, source, requester)
            if step is None or step.action == "update":
                reply.messages.extend(_resume_known_job(world, job, source, requester))
                if command.outdated or any(task.program.is_checkable for task in job.spec.tasks):
                    purpose = CheckPurpose.RERUN_OUTDATED if command.outdated else CheckPurpose.FIND_OUTDATED
                    job.file_checks.request(purpose)
                    world.tell_dependents(job)
        if command.rerun:
            timetables.start_now(world, job)
        reply.job_ids.append(job.id)
    return reply


def _validate_all(
    world: World, manifests: list[SubmittedManifest], command: commands.RunJobs, requester: str
) -> dict[str, Change]:
    """Validates every submitted job before any is changed. Returns the new runs that `rerun` asks for."""
    reruns = {}
    is_undecided = False
    for submitted in manifests:
        job = world.newest_run(name := submitted.document["metadata"]["name"])
        try:
            if job and command.rerun:
                reruns[name] = job_runs.validate_new_run(world, job, submitted.document, requester)
            elif job:
                job_runs.validate_edit(world, job, submitted.document, requester)
                if command.outdated:  # filters and the template must allow it to run again
                    job_runs.validate_new_run(world, job, submitted.document, requester)
        except Undecided:
            is_undecided = True
        except Refused as refusal:
            raise UserError(f"{name}: {refusal.message}", refusal.remedy) from None
    if is_undecided:
        raise Undecided
    return reruns


def _check_may_run(world: World, submitted: SubmittedManifest) -> None:
    """Raises UserError if a manifest of `run` would clash with a submitted job or with the watched folder."""
    kind = submitted.document["kind"]
    name = submitted.document["metadata"]["name"]
    if world.folder.admission_blocked:
        raise UserError(world.folder.admission_blocked, "see: orchestrator get files")
    if kind == "Job" and (record := world.newest_record(name)):
        job_runs.refuse_submitted_name(record)
    if not world.folder.is_watched:
        return
    declaration = world.folder.declarations.get(object_key(kind, name))
    if declaration and declaration.file != submitted.file:
        subject, other_way = (
            ("the Cluster", "edit it") if kind == "Cluster" else (f'{kind} "{name}"', "use another name")
        )
        raise UserError(f"{subject} is defined by {declaration.file}", f"run that file, or {other_way}")
    if declaration and submitted.has_settings:  # the file would undo it
        remedy = "edit that file, or queue a changed job with: orchestrator submit FILE --name NEW --set FIELD=VALUE"
        raise UserError(f'--set cannot change "{name}", which the controller takes from {declaration.file}', remedy)
    is_in_folder = (submitted.file or "").startswith(f"{world.header.folder}/")
    if kind != "Job" and not is_in_folder:
        raise UserError(f"the running controller takes each {kind} from its folder", f"put it in {world.header.folder}")


def move_if_ended(world: World, job: Job, folder: str) -> bool:
    """Gives an ended job the folder from which `run` is now given its manifest. Returns whether that is a change."""
    source = job.record.source
    if source.folder == folder or not job.has_ended:
        return False
    world.note(job, EventReason.MOVED, f"from {source.folder} to {folder}")
    with history.revising(world, job):
        job.admission.set_source(replace(source, folder=folder))
    return True


def _resume_known_job(world: World, job: Job, source: Source, requester: str) -> list[str]:
    """Queues what has not succeeded, for `run` on a job that is already known."""
    notes = []
    record = job.record
    old_folder = record.source.folder
    if move_if_ended(world, job, source.folder):
        known = f"{record.name} is job {job.id}, which has run before from {old_folder}"
        notes.append(f"{known}; if this is other work, give it another name")
    active_overrides = job.versions.overrides
    kept = {
        field: e for field, e in active_overrides.items() if field not in STOP_FIELDS or e.value in ("Running", None)
    }
    if kept != active_overrides:
        effective_spec.apply_change(
            world, job, effective_spec.validate_change(world, job, job.versions.declared, kept, requester)
        )
    job.admission.set_filter_hold(None)
    has_more_to_do = record.stop_request or job.counts.failed or job.counts.canceled
    if has_more_to_do and job.spec.desired_state not in DESIRED_STOPS:
        world.note(job, EventReason.REQUEUE, f"{pluralize(job_runs.resume(world, job), 'sub-task')} queued again")
    return notes


def submit(world: World, command: commands.Submit, user: str) -> Reply:
    """Makes a new job of each manifest, unless the idempotency key has already made them."""
    if earlier := idempotency.earlier_jobs(world, command, user):
        return Reply(list(earlier), is_unchanged=True)
    manifests = command.manifests
    if command.names_may_repeat:
        manifests = [
            _under_free_name(world, submitted, world.header.next_job_id + n) for n, submitted in enumerate(manifests)
        ]
    if world.folder.admission_blocked:
        raise UserError(world.folder.admission_blocked, "see: orchestrator get files")
    for submitted in manifests:
        if submitted.document["kind"] != "Job":
            raise UserError("only jobs can be submitted", "put other manifests in the watched folder")
        permissions.check_submitted(world, submitted.document, user)
        if "schedule" in submitted.document["spec"] and command.scheduled_time is None:
            raise UserError("a job with a schedule needs a manifest in the watched folder", "put it there")
        check_against_cluster(submitted.document["spec"], world.cluster)
        name = submitted.document["metadata"].get("name")
        record = world.newest_record(name) if name else None
        if record and (record.source.origin is not Origin.SUBMIT or record.state not in ENDED):
            whose = "is still active" if record.source.origin is Origin.SUBMIT else "belongs to a manifest"
            raise UserError(f'the job "{name}" {whose}', f"use another name, or: orchestrator rerun {name}")
    reply = Reply()
    names = [name for submitted in manifests if (name := submitted.document["metadata"].get("name"))]
    if len(set(names)) < len(names):
        raise UserError("two of these jobs have the same name", "rename one of them")
    owners = Counter(user_limits.owner_once_admitted(world, submitted.document, user) for submitted in manifests)
    for owner, number in owners.items():
        user_limits.require_room_in_queue(world, owner, number)
    for submitted in manifests:
        metadata = {"name": _unused_name(world, f"job-{world.header.next_job_id}")} | submitted.document["metadata"]
        source = Source(Origin.SUBMIT, user, submitted.folder, commit=submitted.commit, blobs=submitted.blobs)
        document = submitted.document | {"metadata": metadata}
        change = Change(document, {}, Accepted(document))
        job = job_runs.start_run(world, change, source, is_draft=command.is_draft)
        job.schedule.set_scheduled_time(command.scheduled_time)
        reply.job_ids.append(job.id)
    idempotency.remember(world, command, user, list(reply.job_ids))
    return reply


def _under_free_name(world: World, submitted: SubmittedManifest, job_id: int) -> SubmittedManifest:
    """Renames a job whose name is taken, and keeps the given name in a label, as HPC Pack's names may repeat."""
    metadata = submitted.document["metadata"]
    if "name" not in metadata or not world.newest_record(metadata["name"]):
        return submitted
    labels = metadata.get("labels", {}) | {GIVEN_NAME: given_name(metadata)}
    metadata = {"name": _unused_name(world, f"{metadata['name'][:100]}-{job_id}"), "labels": labels}
    return replace(submitted, document=submitted.document | {"metadata": metadata})


def _unused_name(world: World, name: str) -> str:
    while world.newest_record(name):
        name += "x"
    return name
