"""A job or a lone task in HPC Pack's terms, to a valid manifest."""

from collections import Counter

from orchestrator.hpcpack import values
from orchestrator.hpcpack.elements import Element, as_job
from orchestrator.hpcpack.settings import NameOfJob, defaults_for, job_settings, task_fields, without_unset
from orchestrator.manifest.fragments import validated
from orchestrator.model.errors import UserError, suggest
from orchestrator.model.spec.constraints import BUILT_IN
from orchestrator.model.spec.hpc_names import GIVEN_NAME, namesake
from orchestrator.model.spec.policy import DEFAULT_TEMPLATE, template_name
from orchestrator.model.spec.specs import API_VERSION, Document
from orchestrator.model.spec.systems import System

MAX_DEPENDENCIES = 1_000_000  # two large groups would multiply out to far more than their file

_SAY_NOTHING = {"template": "Default", "validExitCodes": [0], "resources": {"unit": "Core"}} | BUILT_IN


def job_document(
    element: Element,
    name_of_job: NameOfJob,
    fallback_name: str,
    is_draft: bool = False,
    email_channel: str | None = None,
    system: System = System.LINUX,
) -> Document:
    job = as_job(element)
    metadata = metadata_of(job, fallback_name, "job")
    settings = without_unset(job_settings(job, name_of_job, email_channel, system))
    spec = {"failDependentTasks": False} | settings | defaults_for(system)
    spec["failDependentTasks"] = spec.pop("failDependentTasks")  # beside the other default
    spec["tasks"] = _tasks(job, spec)
    job.warn_of_the_rest()
    return checked(job, {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata, "spec": spec}, is_draft)


def metadata_of(element: Element, fallback_name: str, noun: str) -> Document:
    given = element.take("Name", str)
    name = values.as_object_name(given or "", noun) or values.as_object_name(fallback_name, noun) or noun
    labels = element.terms | ({GIVEN_NAME: given} if given and given != name else {})
    return {"name": name} | ({"labels": labels} if labels else {})


def checked(element: Element, document: Document, is_draft: bool = False) -> Document:
    try:
        return validated(document, is_draft)
    except UserError as error:
        raise element.error(error.message, error.remedy) from None


def tidied(document: Document) -> Document:
    """Drops the values that say nothing. Under a template of the job's own they stay, to override its defaults."""
    spec = document["spec"]
    idle = _SAY_NOTHING if template_name(document).lower() == DEFAULT_TEMPLATE else {}
    idle_in_tasks = {"exclusive": False, "rerunnable": True, "validExitCodes": spec.get("validExitCodes", [0])}
    tasks = [_without(_without_name_label(task), idle_in_tasks | {"labels": {}}) for task in spec["tasks"]]
    if idle and spec.get("resources", {}).get("unit") == "Core":
        spec = spec | {"resources": _without(spec["resources"], {"unit": "Core"}) or idle["resources"]}
    return document | {"spec": _without(spec, idle) | {"tasks": tasks}}


def _without_name_label(task: Document) -> Document:
    return task | {"labels": {key: value for key, value in task.get("labels", {}).items() if key != GIVEN_NAME}}


def _without(fields: Document, idle: Document) -> Document:
    return {field: value for field, value in fields.items() if field not in idle or value != idle[field]}


def _tasks(job: Element, spec: Document) -> list[Document]:
    memory = job.take("EstimatedProcessMemory", values.MEGABYTES.read)
    if memory and not job.children:
        job.warn("EstimatedProcessMemory applies only to the tasks that come with a job, so it is left out")
    names = _names(job.children)
    work = {}
    all_fields = {task: task_fields(task, spec) for task in job.children}
    for task, fields in all_fields.items():
        if "type" not in fields:
            work[task] = names[task]
            all_fields[task] = fields | ({"memory": memory} if memory else {})
    dependencies = _Dependencies(job, work)
    tasks = []
    for task, fields in all_fields.items():
        parents = dependencies.of(task)
        tasks.append({"name": names[task]} | ({"dependsOn": parents} if parents else {}) | fields)
        task.warn_of_the_rest()
    return tasks


def _names(tasks: list[Element]) -> dict[Element, str]:
    wanted = {task: task.take("Name", values.as_name) or f"task-{n}" for n, task in enumerate(tasks, 1)}
    taken = set(wanted.values())
    seen = Counter[str]()
    names = {}
    for task, name in wanted.items():
        seen[name] += 1
        while seen[name] > 1 and namesake(name, seen[name]) in taken:
            seen[name] += 1
        names[task] = namesake(name, seen[name])
    return names


class _Dependencies:
    """Finds tasks' parents by name and by group. Only Basic and sweep tasks take part."""

    def __init__(self, job: Element, work: dict[Element, str]) -> None:
        self._job = job
        self._work = work
        self._total = 0
        self._by_name: dict[str, list[str]] = {task.text("Name").strip().lower(): [] for task in job.children}
        self._by_group: dict[str, list[str]] = {}
        self._of_group: dict[str, list[str]] = {}
        for task, name in work.items():
            self._by_name[task.text("Name").strip().lower()].append(name)
            self._by_group.setdefault(task.text("GroupId").strip(), []).append(name)

    def of(self, task: Element) -> list[str]:
        named = task.take("DependsOn", values.read_list) or []
        group = task.take("GroupId", str.strip)
        if task not in self._work:
            if named:
                task.warn("only Basic and sweep tasks can depend on others, so DependsOn is left out")
            return []
        parents = list(self._parents_of(group)) if group else []
        for name in named:
            if name.lower() not in self._by_name:
                known = filter(None, (other.text("Name") for other in self._job.children))
                raise task.error(f'it depends on "{name}", but no task has that name', suggest(name, known))
            namesakes = self._by_name[name.lower()]
            parents += [other for other in namesakes if other != self._work[task]] or namesakes
        self._count(len(parents))
        return list(dict.fromkeys(parents))

    def _parents_of(self, group: str) -> list[str]:
        if group not in self._of_group:
            parents = list[str]()
            seen = set()
            pending = list(reversed(self._job.parent_groups.get(group, ())))
            while pending:
                self._count(1)
                if (parent := pending.pop()) not in seen:
                    seen.add(parent)
                    parents += self._by_group.get(parent, ())
                    # A group with no tasks still passes on the order.
                    pending += () if parent in self._by_group else self._job.parent_groups.get(parent, ())
            self._of_group[group] = parents
        return self._of_group[group]

    def _count(self, dependencies: int) -> None:
        self._total += dependencies
        if self._total > MAX_DEPENDENCIES:
            message = f"its tasks have more than {MAX_DEPENDENCIES:,} dependencies, counting each group in full"
            raise self._job.error(message, "turn large groups into sweeps, or put one task between two groups")
