"""Checks on what a job and its tasks ask of nodes."""

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.task_site import TaskSite
from orchestrator.manifest.yaml_tree import Node, locate
from orchestrator.model.spec.request_conflicts import AMOUNTS, job_conflict, least_of, task_conflict
from orchestrator.model.spec.specs import NODE_TASKS, Document, TaskKind
from orchestrator.model.spec.task_files import FILE_FIELDS

_REFUSED_ON_NODE_TASKS = (
    *(*AMOUNTS, "requiredNodes", "nodeGroups", "exclusive"),
    *("rerunnable", "dependsOn", "sweep", *FILE_FIELDS),
)
_IDLE_ON_NODE_TASKS = ("failJobAfter", "gpus", "maxParallel", "memory", "retries", "retryDelay", "run", "spread")


def check_task_resources(site: TaskSite, trusted: bool) -> None:
    """Checks what a task asks of nodes. `trusted` says that the schema found nothing wrong with what this reads."""
    task = site.declared
    kind = site.declared.get("type")
    for field in ("ready", "endpointRetryPeriod"):
        if field in task and kind != TaskKind.SERVICE and trusted:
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
    given = [field for field in AMOUNTS if field in task]
    if len(given) > 1:
        site.error((given[1],), "invalid-value", f"a task cannot ask for both {given[0]} and {given[1]}", "keep one")
    for field in given:
        if isinstance(task[field], dict) and least_of(task[field]) > task[field].get("max", least_of(task[field])):
            site.error((field,), "invalid-value", f"{field}.min is more than {field}.max", "swap them")
    if trusted and (conflict := task_conflict(task, site.job)):
        site.error(conflict.path, "too-wide", conflict.message, conflict.remedy)


def check_job_resources(job: Document, sites: list[TaskSite], root: Node, findings: Findings, trusted: bool) -> None:
    if conflict := job_conflict(job):
        at = locate(root, ("spec", *conflict.path)).value.at
        findings.error(at, "invalid-value", conflict.message, conflict.remedy)
    for kind in NODE_TASKS:
        for site in [site for site in sites if site.declared.get("type") == kind][1:]:
            site.error(("type",), "duplicate-task", f"a job can have only one {kind} task", "put both commands in one")
    has_purpose = any(site.declared.get("type") not in (TaskKind.PREP, TaskKind.RELEASE) for site in sites)
    if trusted and not has_purpose and not job.get("runUntilCanceled"):
        message = "the job has only NodePrep and NodeRelease tasks" if sites else "spec.tasks is empty"
        at = locate(root, ("spec", "tasks")).value.at
        findings.error(at, "invalid-value", message, "add a task that does the work, or set runUntilCanceled: true")
