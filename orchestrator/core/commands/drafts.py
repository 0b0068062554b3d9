"""Jobs that are built up command by command, as HPC Pack's scripts do it.

While a job is Configuring its changes are overrides like any others. Submitting it makes them its manifest.
"""

from collections.abc import Iterable
from itertools import count

from orchestrator.core.admission import effective_spec, job_runs
from orchestrator.core.admission.submission_filters import Accepted
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import AddTask
from orchestrator.model.records import overrides
from orchestrator.model.spec.cluster_settings import check_release_limit
from orchestrator.model.spec.dependencies import find_cycle, parent_names
from orchestrator.model.spec.hpc_names import namesake, require_parents, shared_name
from orchestrator.model.spec.specs import NODE_TASKS, Document, TaskKind
from orchestrator.model.states import State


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
    if kind in NODE_TASKS and command.parents:
        raise UserError(f"a {kind} task cannot depend on others", "it starts by itself on each node")
    check_release_limit([command.task], world.cluster)
    tasks = {
        task["name"]: task for task in overrides.overlay(job.versions.declared, job.versions.overrides)["spec"]["tasks"]
    }
    wanted = command.task.get("name", f"task-{len(job.tasks) + 1}")
    name = next(name for number in count(1) if (name := namesake(wanted, number)) not in tasks)
    tasks[name] = {"name": name} | command.task | {"name": name}
    named = record.named_parents | ({name: command.parents} if command.parents else {})
    if not record.is_configuring:
        require_parents(list(tasks.values()), named)
    # Only this task, and those that have been waiting for its name.
    relinked = {child: parents for child, parents in named.items() if child == name or _is_among(name, parents)}
    for child, parents in relinked.items():
        tasks[child] = tasks[child] | {"dependsOn": _tasks_named(tasks.values(), parents, child)}
    graph = {child: parent_names(task) for child, task in tasks.items()} if relinked.keys() - {name} else {}
    if cycle := find_cycle(graph):
        message = f"tasks would depend on each other in a cycle: {' -> '.join(cycle)}"
        raise UserError(message, "a name in /depend stands for every task that has it")
    fields = {overrides.ADDED_TASK + one: tasks[one] for one in (*relinked, name)}
    effective_spec.apply_change(world, job, effective_spec.validate_overrides(world, job, fields, user, requester))
    job.admission.set_named_parents(named if record.is_configuring else {})
    return next(task for task in job.tasks.values() if task.spec and task.spec.name == name)


def submit(world: World, job: Job) -> str:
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


def _is_among(task: str, names: list[str]) -> bool:
    return any(name.lower() in (task.lower(), shared_name(task)) for name in names)


def _tasks_named(tasks: Iterable[Document], names: list[str], but: str) -> list[str]:
    """Returns the names of the work tasks that `names` means. Node tasks keep their own order."""
    work = (task["name"] for task in tasks if task.get("type") not in NODE_TASKS)
    return [name for name in work if name != but and _is_among(name, names)]
