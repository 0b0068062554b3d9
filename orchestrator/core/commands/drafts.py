"""Jobs that are built up command by command, as HPC Pack's scripts and applications do it.

While a job is Configuring its changes are overrides like any others. Submitting it makes them its manifest.
"""

from collections.abc import Container, Iterable
from itertools import count

from orchestrator.core.admission import effective_spec, job_runs, permissions
from orchestrator.core.admission.submission_filters import Accepted
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.errors import NotFound, UserError
from orchestrator.model.protocol.commands import AddTask, EditTask
from orchestrator.model.records import overrides
from orchestrator.model.records.jobs import Origin
from orchestrator.model.spec.cluster_settings import check_release_limit
from orchestrator.model.spec.dependencies import find_cycle, parent_name, parent_names
from orchestrator.model.spec.hpc_names import namesake, require_parents, shared_name
from orchestrator.model.spec.specs import (
    NODE_TASKS,
    Document,
    TaskKind,
    TaskSpec,
    sheet_of,
    task_spec,
    tasks_needed_by,
)
from orchestrator.model.states import State
from orchestrator.model.values import as_list

_Tasks = dict[str, Document]  # by name, in the manifest's order
_NamedParents = dict[str, list[str]]  # by task: the names that it is to depend on


def add_task(world: World, job: Job, command: AddTask, user: str, requester: str) -> Task:
    """Adds a task to a job under a name that is free.

    Until the job is submitted, the task's parents need not have been added yet.
    """
    record = job.record
    kind = command.task.get("type")
    if record.stop_request:
        raise UserError(f"{record.name} is {record.state}", f"requeue it first: job requeue {job.id}")
    if kind in NODE_TASKS and TaskKind(kind) in job.node_tasks:
        raise UserError(f"{record.name} already has a {kind} task", "put both commands in one")
    _check_node_task(world, command)
    tasks = {task["name"]: task for task in _present_spec(job)["tasks"]}
    name = _free_name(command.task.get("name", f"task-{len(job.tasks) + 1}"), tasks)
    tasks[name] = {"name": name} | command.task | {"name": name}
    named = record.named_parents | ({name: command.parents} if command.parents else {})
    if not record.is_configuring:
        require_parents(list(tasks.values()), named)
    # Only this task, and those that have been waiting for its name.
    relinked = {child: parents for child, parents in named.items() if child == name or _is_among(name, parents)}
    _link(tasks, relinked)
    if relinked.keys() - {name}:
        _refuse_cycle(tasks)
    fields = {overrides.ADDED_TASK + one: tasks[one] for one in (*relinked, name)}
    effective_spec.apply_change(world, job, effective_spec.validate_overrides(world, job, fields, user, requester))
    job.admission.set_named_parents(named if record.is_configuring else {})
    return next(task for task in job.tasks.values() if task.spec and task.spec.name == name)


def edit_task(world: World, job: Job, command: EditTask, user: str, requester: str) -> str:
    """Replaces one of a job's tasks with another that keeps its id and its place. Returns its name."""
    record = job.record
    task = _editable_task(world, job, command, user)
    spec = _present_spec(job)
    tasks = {one["name"]: one for one in spec["tasks"]}
    old = tasks[task.record.name]
    name = _free_name(command.task.get("name", old["name"]), tasks.keys() - {old["name"]})
    kept = {"dependsOn": old["dependsOn"]} if command.keeps_parents and "dependsOn" in old else {}
    new = {"name": name} | kept | command.task | {"name": name}
    _refuse_tied(spec, old["name"])
    tasks = _replaced(tasks, old["name"], new)
    named = {name if child == old["name"] else child: parents for child, parents in record.named_parents.items()}
    if not command.keeps_parents:
        named.pop(name, None)
        named |= {name: command.parents} if command.parents else {}
    if not record.is_configuring:
        require_parents(list(tasks.values()), named)
    concerned = (
        child for child, parents in named.items() if _is_among(name, parents) or _is_among(old["name"], parents)
    )
    _link(tasks, {child: named[child] for child in (*concerned, name) if child in named})
    _refuse_cycle(tasks)
    new_spec = task_spec(tasks[name], spec)
    is_reshaped = _check_edit(job, task, new_spec, old, tasks[name])
    declared = job.versions.declared | {"spec": job.versions.declared["spec"] | {"tasks": list(tasks.values())}}
    others = {f: entry for f, entry in job.versions.overrides.items() if not f.startswith(overrides.ADDED_TASK)}
    change = effective_spec.validate_change(world, job, declared, others, requester)
    if is_reshaped:
        job.empty_task(task, new_spec)
    effective_spec.apply_change(world, job, change, may_revive=False)  # the client goes on to requeue what failed
    job.admission.set_named_parents(named if record.is_configuring else {})
    return name


def submit(world: World, job: Job) -> str:
    """Submits a job that is Configuring, whose overrides become its manifest. Returns the message for the reply."""
    record = job.record
    if not record.is_configuring or job.has_ended:
        remedy = f"to run what did not succeed: job requeue {job.id}" if job.has_ended else "it is already submitted"
        if record.state is State.FINISHED:
            remedy = f"to run it again: job clone {job.id}"
        elif job_runs.was_refused(job):
            remedy = f"job modify {job.id} changes it and submits it again"
        raise UserError(f"job {job.id} is {record.state}, not Configuring", remedy)
    if not (job.work_tasks or job.runs_until_stopped):
        raise UserError(f"job {job.id} has no task to run", f"add one: job add {job.id} COMMAND")
    stops = {field: entry for field, entry in job.versions.overrides.items() if field == "desiredState"}
    document = overrides.overlay(
        job.versions.declared, {f: e for f, e in job.versions.overrides.items() if f not in stops}
    )
    require_parents(document["spec"]["tasks"], record.named_parents)
    job.admission.submit(world.now.wall, world.header_state.take_turn())
    effective_spec.apply_change(
        world, job, effective_spec.Change(document, stops, Accepted(overrides.overlay(document, stops)))
    )
    return "submitted"


def _present_spec(job: Job) -> Document:
    spec: Document = overrides.overlay(job.versions.declared, job.versions.overrides)["spec"]
    return spec


def _check_node_task(world: World, command: AddTask) -> None:
    if (kind := command.task.get("type")) in NODE_TASKS and command.parents:
        raise UserError(f"a {kind} task cannot depend on others", "it starts by itself on each node")
    check_release_limit([command.task], world.cluster)


def _editable_task(world: World, job: Job, command: EditTask, user: str) -> Task:
    record = job.record
    task = job.tasks.get(command.task_id)
    if task is None or task.spec is None:
        raise NotFound(f"there is no task {job.id}.{command.task_id}")
    if record.source.origin is not Origin.SUBMIT:
        raise UserError(f"the tasks of {record.name} come from its manifest", "edit that")
    if record.source.submitter not in ("", user):  # a later run may fall back to the submitter's account
        permissions.require_admin(world, user, f"change a task that {record.source.submitter} submitted")
    new_type = command.task.get("type")
    if (new_type if new_type in NODE_TASKS else None) != (None if task.is_work else task.record.kind):
        raise UserError("a task cannot become a NodePrep, NodeRelease or Service, or cease to be one", "add a new task")
    if sheet_of(command.task):
        raise UserError("a task that reads a sheet cannot be changed by a command", "submit the job again")
    _check_node_task(world, command)
    return task


def _refuse_tied(spec: Document, name: str) -> None:
    """Refuses to change a task that shares its items or lists with another, which could then become invalid."""
    for task in spec["tasks"]:
        ties = [*tasks_needed_by(task, spec), *parent_names(task, "each")]
        if name in ties or (ties and task["name"] == name):
            raise UserError(f"{name} shares its items with another task", "submit the job again with the change")


def _check_edit(job: Job, task: Task, new_spec: TaskSpec, old: Document, new: Document) -> bool:
    """Raises UserError if it is too late for an edit. Returns whether it changes the task's name, kind or sweep."""
    assert task.spec
    counts = task.subtasks.counts
    has_work_at_stake = bool(task.subtasks.in_flight or counts[State.FINISHED])
    if has_work_at_stake and old | {"labels": {}} != new | {"labels": {}}:
        message = f"{task.record.name} is running or has finished work, so only its labels can change"
        raise UserError(message, "add a new task")
    before = task.spec.name, task.spec.program.kind, task.spec.sweep
    if before == (new_spec.name, new_spec.program.kind, new_spec.sweep):
        return False
    if not job.record.is_configuring or counts[State.QUEUED] != task.subtasks.size or not new_spec.sweep.size:
        raise UserError("a task's name, type and range can change only while it is Configuring", "add a new task")
    return True


def _free_name(wanted: str, taken: Container[str]) -> str:
    return next(name for number in count(1) if (name := namesake(wanted, number)) not in taken)


def _replaced(tasks: _Tasks, old_name: str, new: Document) -> _Tasks:
    """Returns the tasks with a new one in the place of another, whose children now depend on the new one."""
    replaced: _Tasks = {}
    for name, task in tasks.items():
        if old_name != new["name"] and old_name in parent_names(task):
            entries = as_list(task["dependsOn"])  # the others are kept as they are, since they may have `each`
            task = task | {"dependsOn": [new["name"] if parent_name(one) == old_name else one for one in entries]}
        replaced |= {new["name"]: new} if name == old_name else {name: task}
    return replaced


def _link(tasks: _Tasks, named: _NamedParents) -> None:
    """Makes each of the named tasks depend on all the tasks that its parents' names stand for."""
    for child, parents in named.items():
        tasks[child] = tasks[child] | {"dependsOn": _tasks_named(tasks.values(), parents, child)}


def _refuse_cycle(tasks: _Tasks) -> None:
    if cycle := find_cycle({child: parent_names(task) for child, task in tasks.items()}):
        message = f"tasks would depend on each other in a cycle: {' -> '.join(cycle)}"
        raise UserError(message, "a name in /depend stands for every task that has it")


def _is_among(task: str, names: list[str]) -> bool:
    return any(name.lower() in (task.lower(), shared_name(task)) for name in names)


def _tasks_named(tasks: Iterable[Document], names: list[str], but: str) -> list[str]:
    """Returns the names of the work tasks that `names` means. Node tasks keep their own order."""
    work = (task["name"] for task in tasks if task.get("type") not in NODE_TASKS)
    return [name for name in work if name != but and _is_among(name, names)]
