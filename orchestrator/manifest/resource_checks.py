"""Checks on what a job and its tasks ask of nodes."""

from orchestrator.manifest.command_checks import TaskSite
from orchestrator.manifest.findings import Findings
from orchestrator.manifest.yaml_tree import Node, locate
from orchestrator.model.resources import Unit
from orchestrator.model.specs import NODE_TASKS, Document, Family, as_list

_AMOUNTS = {"nodes": Unit.NODE, "sockets": Unit.SOCKET, "cores": Unit.CORE}
_REFUSED_ON_NODE_TASKS = (*_AMOUNTS, "requiredNodes", "exclusive", "rerunnable", "dependsOn", "sweep")
_IDLE_ON_NODE_TASKS = ("failJobAfter", "gpus", "maxParallel", "memory", "retries", "retryDelay", "run", "spread")


def check_task_resources(site: TaskSite, trusted: bool) -> None:
    """`trusted` says that the schema found nothing wrong with what this reads."""
    task, kind = site.declared, site.declared.get("type")
    for field in ("ready", "endpointRetryPeriod"):
        if field in task and kind != Family.SERVICE and trusted:
            site.error(
                (field,), "invalid-value", f"{field} is only for a Service task", "remove it, or add type: Service"
            )
    if kind in NODE_TASKS:
        remedy = "remove it: such a task starts by itself for each node or unit that the job holds"
        for field in task:
            if field in _REFUSED_ON_NODE_TASKS:
                site.error((field,), "not-allowed", f"a {kind} task cannot have {field}", remedy)
            elif field in _IDLE_ON_NODE_TASKS:
                site.warning((field,), "no-effect", f"{field} has no effect on a {kind} task", remedy)
        return
    given = [field for field in _AMOUNTS if field in task]
    if len(given) > 1:
        site.error((given[1],), "invalid-value", f"a task cannot ask for both {given[0]} and {given[1]}", "keep one")
    for field in given:
        if isinstance(task[field], dict) and _least(task[field]) > task[field].get("max", _least(task[field])):
            site.error((field,), "invalid-value", f"{field}.min is more than {field}.max", "swap them")
    if trusted:
        _check_width(site, given[0] if given else "cores")


def check_job_resources(job: Document, sites: list[TaskSite], root: Node, findings: Findings, trusted: bool) -> None:
    resources = job.get("resources", {})
    least, most = resources.get("min"), resources.get("max")
    if isinstance(least, int) and isinstance(most, int) and least > most:
        at = locate(root, ("spec", "resources", "min"))[1].at
        findings.error(at, "invalid-value", "resources.min is more than resources.max", "swap them")
    if job.get("singleNode") and resources.get("unit") == Unit.NODE and isinstance(least, int) and least > 1:
        at = locate(root, ("spec", "singleNode"))[1].at
        findings.error(at, "invalid-value", f"a job on a single node cannot hold {least} nodes", "remove singleNode")
    for kind in NODE_TASKS:
        for site in [site for site in sites if site.declared.get("type") == kind][1:]:
            site.error(("type",), "duplicate-task", f"a job can have only one {kind} task", "put both commands in one")
    has_purpose = any(site.declared.get("type") not in (Family.PREP, Family.RELEASE) for site in sites)
    if trusted and not has_purpose and not job.get("runUntilCanceled"):
        message = "the job has only NodePrep and NodeRelease tasks" if sites else "spec.tasks is empty"
        at = locate(root, ("spec", "tasks"))[1].at
        findings.error(at, "invalid-value", message, "add a task that does the work, or set runUntilCanceled: true")


def _least(amount: int | Document) -> int:
    return int(amount.get("min", 1)) if isinstance(amount, dict) else amount


def _check_width(site: TaskSite, field: str) -> None:
    """Only what holds on any nodes: a node or a socket is at least one core."""
    task, resources = site.declared, site.job.get("resources", {})
    unit, most = Unit(resources.get("unit", "Core")), resources.get("max")
    amount, required = _least(task.get(field, 1)), len(as_list(task.get("requiredNodes")))
    nodes = max(required, amount if field == "nodes" else 1)
    width = {
        Unit.CORE: max(amount, nodes),
        Unit.SOCKET: max(amount if field == "sockets" else 1, nodes),
        Unit.NODE: nodes,
        Unit.GPU: task.get("gpus", 0) * nodes,
    }[unit]
    place = ("gpus",) if unit is Unit.GPU else (field if field in task else "requiredNodes",)
    if isinstance(most, int) and width > most:
        message = f"the task needs {unit.counted(width)}, but resources.max is {most}"
        site.error(place, "too-wide", message, "raise resources.max, or ask for less")
    elif site.job.get("singleNode") and nodes > 1:
        site.error(place, "too-wide", f"the task needs {nodes} nodes, but the job has singleNode", "remove singleNode")
