"""`modify`: changes a job's settings, labels and excluded nodes, adds tasks to it, and records its progress."""

from orchestrator.core.admission import effective_spec, job_runs
from orchestrator.core.commands.selecting import require_newest
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.errors import NotFound, UserError, suggest
from orchestrator.model.protocol import commands
from orchestrator.model.records import overrides
from orchestrator.model.records.jobs import Origin
from orchestrator.model.spec.cluster_settings import check_against_cluster
from orchestrator.model.spec.dependencies import parent_names
from orchestrator.model.spec.specs import NODE_TASKS, Document, lower_names


def modify(world: World, job: Job, command: commands.Modify, user: str, requester: str) -> list[str]:
    """Modifies a job, and returns a phrase for each change other than to its progress."""
    check_against_cluster({"tasks": command.tasks, "notify": command.fields.get("notify") or []}, world.cluster)
    _check_added_tasks(world, job, command.tasks)
    fields = command.fields | {overrides.ADDED_TASK + task["name"]: task for task in command.tasks}
    changes = [_phrase_for(field, value) for field, value in command.fields.items()]
    automatic = job.record.excluded_automatically
    if command.add_excluded or command.remove_excluded or command.clear_excluded:
        requested, automatic = _new_exclusions(world, job, command)
        fields["excludedNodes"] = requested or None
        changes.append(f"excluded nodes: {', '.join([*requested, *automatic]) or 'none'}")
    changes += [f"label {name} set to {value}" for name, value in command.labels.items()]
    if fields or command.labels:
        if job_runs.was_refused(job):  # it would be submitted again
            require_newest(world, job)
        change = effective_spec.validate_overrides(
            world, job, fields, user, requester, _relabelled(job, command.labels)
        )
        effective = change.accepted.document["spec"]
        job.node_health.set_automatic_exclusions(automatic)
        changes += [
            f"a filter made {f} {effective.get(f, 'unset')}" for f, v in command.fields.items() if effective.get(f) != v
        ]
        # A script goes on to `requeue`, so failed work that a changed setting revived would run twice.
        changes += effective_spec.apply_change(world, job, change, may_revive=bool(command.tasks))
        if job_runs.was_refused(job):
            job_runs.resume(world, job)
            changes.append("submitted again")
    job.status.report_progress(command.progress, command.message)
    return changes


def _check_added_tasks(world: World, job: Job, tasks: list[Document]) -> None:
    """Raises UserError unless these tasks can be added to the job as it is now."""
    names = {task.name for task in job.spec.tasks}
    for task in tasks:
        require_newest(world, job)
        if task["name"] in names:
            raise UserError(f'{job.record.name} already has a task "{task["name"]}"', "give the new task another name")
        names.add(task["name"])
    # The command was checked against the job before it came here, but an edit may have come in between.
    possible_parents = names - {task.record.name for task in job.node_tasks.values()}
    types_in_use = {task.get("type") for task in job.versions.effective["spec"]["tasks"]}.intersection(NODE_TASKS)
    for task in tasks:
        if task.get("type") in types_in_use or not possible_parents.issuperset(parent_names(task)):
            raise UserError(f"{job.record.name} has just been edited", "try again")


def _phrase_for(field: str, value: object) -> str:
    if value is None:
        return f"{field} unset"
    return f"{field} changed" if field == "env" else f"{field} set to {value}"


def _relabelled(job: Job, labels: dict[str, str]) -> Document | None:
    """Returns the job's declared manifest with these labels added, or None if there are none."""
    if not labels:
        return None
    if job.record.source.origin is not Origin.SUBMIT:
        raise UserError(f"the name and labels of {job.record.name} come from its manifest", "edit that")
    metadata = job.versions.declared["metadata"]
    return job.versions.declared | {"metadata": metadata | {"labels": metadata.get("labels", {}) | labels}}


def _new_exclusions(world: World, job: Job, command: commands.Modify) -> tuple[list[str], dict[str, str]]:
    """Returns the job's new `excludedNodes`, and the automatic exclusions that remain."""
    record = job.record
    known = {name.lower(): name for name in (*record.excluded_by_request, *record.excluded_automatically, *world.nodes)}
    for name in (*command.add_excluded, *command.remove_excluded):
        if name.lower() not in known:
            raise NotFound(f'there is no node "{name}"', suggest(name, world.nodes))
    lifted = known if command.clear_excluded else lower_names(command.remove_excluded)
    automatic = {name: why for name, why in record.excluded_automatically.items() if name.lower() not in lifted}
    kept = [name for name in lower_names(record.excluded_by_request) if name not in lifted]
    return [known[name] for name in dict.fromkeys(kept + lower_names(command.add_excluded))], automatic
