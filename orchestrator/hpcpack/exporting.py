"""A manifest in HPC Pack's terms, for `export`, `job view` and filters."""

import shlex
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from orchestrator.hpcpack import attributes, values
from orchestrator.hpcpack.arguments import windows_command_line
from orchestrator.hpcpack.attributes import Attribute
from orchestrator.hpcpack.elements import Element
from orchestrator.hpcpack.notifying import put_notify
from orchestrator.hpcpack.settings import HOME, system_of
from orchestrator.model.spec.dependencies import parent_names
from orchestrator.model.spec.hpc_names import GIVEN_NAME, given_name
from orchestrator.model.spec.request_conflicts import AMOUNTS, least_of
from orchestrator.model.spec.request_expressions import without_request_expressions
from orchestrator.model.spec.secrets import plain_variables
from orchestrator.model.spec.specs import NODE_TASKS, SHEETS, Document
from orchestrator.model.spec.sweeps import FrameSweep, RangeSweep, parse_sweep
from orchestrator.model.spec.systems import System
from orchestrator.model.values import PRIORITY_BANDS, as_list, parse_priority, parse_time, to_timestamp


class Run(NamedTuple):
    """What a manifest does not say about its job."""

    id: int
    state: str
    owner: str
    timezone: str | None  # the cluster's
    id_of_job: Callable[[str], int | None]
    email_channel: str | None = None  # the Cluster's first


def job_element(document: Document, run: Run, with_tasks: bool = True) -> Element:
    spec = document["spec"]
    job = Element("Job", env=plain_variables(spec.get("env", {})), terms=custom_properties(document["metadata"]))
    _put(job, Id=run.id, State=run.state, Owner=run.owner, UserName=run.owner, Name=given_name(document["metadata"]))
    _put(job, JobType="Batch", Project="", JobTemplate="Default", FailDependentTasks="true")
    if "priority" in spec:
        priority = parse_priority(spec["priority"])
        _put(job, Priority=list(PRIORITY_BANDS)[priority // 1000], ExpandedPriority=priority)
    resources = spec.get("resources", {})
    job.put("UnitType", unit := resources.get("unit", "Core"))
    for end in ("Min", "Max"):
        is_auto = not isinstance(resources.get(end.lower()), int)
        job.put(f"AutoCalculate{end}", str(is_auto).lower())
        job.put(f"{end}{unit}s", "1" if is_auto else str(resources[end.lower()]))
    _put_fields(job, attributes.OF_JOBS, spec)
    put_notify(job, spec, run.email_channel)
    if "holdUntil" in spec:
        until = datetime.fromtimestamp(to_timestamp(parse_time(spec["holdUntil"]), run.timezone), UTC)
        job.put("HoldUntil", until.replace(tzinfo=None).isoformat())
    if parent_ids := [str(job_id) for job_id in map(run.id_of_job, parent_names(spec)) if job_id]:
        job.put("ParentJobIds", ",".join(parent_ids))
    tasks = map(without_request_expressions, spec["tasks"])
    memory = {task.get("memory") for task in tasks if task.get("type") not in NODE_TASKS}
    if len(memory) == 1 and None not in memory:
        job.put("EstimatedProcessMemory", values.MEGABYTES.write(*memory))
    inherited = {field: spec[field] for field in ("os", "workDir", SHEETS) if field in spec}
    if with_tasks:
        job.children = [task_element(inherited | task, n, run.id) for n, task in enumerate(spec["tasks"], 1)]
    return job


def custom_properties(holder: Document) -> dict[str, str]:
    """Returns the custom properties of a job, given its metadata, or of a task."""
    return {name: value for name, value in holder.get("labels", {}).items() if name != GIVEN_NAME}


def lone_task_element(spec: Document, task: Document, number: int, run: Run) -> Element:
    """Exports one task with what it inherits, since no job stands around it."""
    inherited = {field: spec[field] for field in ("os", "workDir", "validExitCodes", SHEETS) if field in spec}
    element = task_element(inherited | task | {"env": spec.get("env", {}) | task.get("env", {})}, number, run.id)
    _put(element, State=run.state, Owner=run.owner)
    return element


def task_element(task: Document, number: int, job_id: int) -> Element:
    task = without_request_expressions(task)  # XML has none, and `losses` warns of that
    element = Element("Task", env=plain_variables(task.get("env", {})), terms=custom_properties(task))
    command = task["command"]
    kind = "ParametricSweep" if "sweep" in task else task.get("type", "Basic")
    _put(element, Id=number, NiceId=number, ParentJobId=job_id, Name=task["name"], Type=kind)
    is_for_windows = system_of(task) is System.WINDOWS
    join = windows_command_line if is_for_windows else shlex.join
    element.put("CommandLine", command if isinstance(command, str) else join(command))
    if is_for_windows and task.get("workDir") == HOME:
        task = {field: value for field, value in task.items() if field != "workDir"}
    if "sweep" in task:
        sweep = parse_sweep(task["sweep"], task.get(SHEETS, {}))
        if isinstance(sweep, FrameSweep):  # XML has one range, so a list becomes the least that holds all its indexes
            indexes = sweep.indexes
            sweep = RangeSweep(indexes.first, indexes.last, indexes.common_step)
        span = sweep if isinstance(sweep, RangeSweep) else RangeSweep(1, max(sweep.size, 1))
        _put(element, IsParametric="true", StartValue=span.start, EndValue=span.end, IncrementValue=span.step)
    field = next((field for field in AMOUNTS if field in task), "cores")
    amount = task.get(field, 1)
    most = amount.get("max", least_of(amount)) if isinstance(amount, dict) else amount
    unit = AMOUNTS[field].value
    _put(element, UnitType=unit, **{f"Min{unit}s": least_of(amount), f"Max{unit}s": most})
    if len(as_list(task.get("nodeGroups"))) > 1:  # HPC Pack takes one for a task, and `losses` warns of the others
        task = task | {"nodeGroups": task["nodeGroups"][:1]}
    _put_fields(element, attributes.OF_TASKS + attributes.OF_WORK, task)
    if parents := parent_names(task):
        element.put("DependsOn", ",".join(parents))
    if "failJobAfter" in task:
        _put(element, FailJobOnFailure="true", FailJobOnFailureCount=task["failJobAfter"])
    return element


def _put(element: Element, **named: object) -> None:
    for name, value in named.items():
        element.put(name, str(value))


def _put_fields(element: Element, table: Iterable[Attribute], fields: Document) -> None:
    for attribute in table:
        if (value := attribute.value_in(fields)) is not None:
            element.put(attribute.name, attribute.spelling.write(value))
