"""Applies a job template to a job: its defaults, then its constraints. Nothing is clamped."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from orchestrator.model.spec.image_rules import IMAGE_CONSTRAINT, image_fault
from orchestrator.model.spec.policy import JobTemplate
from orchestrator.model.spec.request_conflicts import job_conflict, task_conflict
from orchestrator.model.spec.schedules import merged_schedule
from orchestrator.model.spec.specs import NODE_TASKS, Document, lower_names
from orchestrator.model.values import BOOLEANS, as_list, parse_duration, parse_priority, parse_size

ORDERED: dict[str, Callable[[Any], float]] = {
    "priority": parse_priority,
    "runTime": parse_duration,
    **dict.fromkeys(("nodeFilter.minMemory", "nodeFilter.maxMemory"), parse_size),
    **dict.fromkeys(("resources.min", "resources.max", "retries", "maxExcludedNodes"), int),
    **dict.fromkeys(("nodeFilter.minCores", "nodeFilter.maxCores"), int),
}
# What a job gets by saying nothing must be allowed too.
BUILT_IN = {
    "priority": "Normal",
    "retries": 0,
    "onChange": "Keep",
    "resources.unit": "Core",
    "nodeGroupOp": "Intersect",
    **dict.fromkeys(("exclusive", "singleNode", "runUntilCanceled", "failOnTaskFailure"), False),
    **dict.fromkeys(("preemptable", "failDependentTasks", "autoExclude"), True),
}
# Unset, these mean "no limit", so they take the most that the template gives.
_TAKE_MAXIMUM = ("runTime", "resources.max")
_TAKE_ALLOWED = ("nodeGroups", "requestedNodes")
_ALSO_ON_TASKS = ("retries", "exclusive", "nodeGroups")


class Violation(NamedTuple):
    field: str
    message: str
    remedy: str


def apply_template(
    job: Document, template: JobTemplate, fallback: JobTemplate, exempt: Collection[str] = ()
) -> tuple[Document, list[Violation]]:
    """Returns the job with the defaults of both templates, and the constraints of the first that it breaks."""
    if not (template.defaults or template.constraints or fallback.defaults):
        return job, []
    spec = with_defaults(with_defaults(job["spec"], template.defaults), fallback.defaults)
    _fill_limits(spec, template)
    found: list[Violation] = []
    for field, rule in template.constraints.items():
        if field not in exempt:
            found += _check_job_field(template, field, spec, job["spec"])
        if field not in _ALSO_ON_TASKS:
            continue
        if field == "nodeGroups":  # a task stays within the job's groups, so it need not repeat those required
            rule = {"allowed": rule["allowed"]} if "allowed" in rule else {}
        for task in spec["tasks"]:
            if field in task:
                found += check_value(template, field, rule, task[field], f"{field} of task {task['name']}")
    found += _circumventions(spec, template)
    return job | {"spec": spec}, found or list(_conflicts(spec, template))


def _check_job_field(template: JobTemplate, field: str, spec: Document, declared: Document) -> Iterable[Violation]:
    """Checks one constrained field of a job. `spec` has the defaults, and `declared` does not."""
    if field == IMAGE_CONSTRAINT:
        return check_images(template, spec)
    value = value_at(spec, field)
    is_declared = value is not None and value_at(declared, field) == value
    subject = field if is_declared else f"{field}, by default,"
    if value is None:
        value = BUILT_IN.get(field)
    return check_value(template, field, template.constraints[field], value, subject)


def value_at(spec: Document, field: str) -> Any:
    """Returns what a constraint on a dotted field applies to: its value, a mapping's keys, or None if it is unset."""
    holder, _, name = field.rpartition(".")
    value = ((spec.get(holder) or {}) if holder else spec).get(name)
    is_auto = holder == "resources" and name != "unit" and not isinstance(value, int)
    if value is None or is_auto or value in ([], {}) or not str(value).strip():
        return None
    return list(value) if isinstance(value, dict) else value


def check_value(template: JobTemplate, field: str, rule: Document, value: Any, subject: str) -> Iterator[Violation]:
    def violation(limit: str, remedy: str) -> Violation:
        said = f"{field} is not set" if value is None else f"{subject} is {_shown(value)}"
        return Violation(field, f'{said}, but the template "{template.name}" {limit}', remedy)

    read = ORDERED.get(field, lambda one: str(one).lower())
    values = {read(one) for one in as_list(value)}
    names = _required_names(rule)
    if not values.issuperset(lower_names(names)):
        yield violation(f"requires {_shown(names)}", f"put {_shown(names)} in {field}")
    elif value is None and ("min" in rule or _requires_a_value(rule)):
        yield violation(f"requires at least {rule['min']}" if "min" in rule else "requires it", f"set {field}")
    elif "allowed" in rule and not values <= {read(one) for one in as_list(rule["allowed"])}:
        yield violation(f"allows only {_shown(rule['allowed'])}", "choose from those, or use another template")
    elif value is not None and "min" in rule and ORDERED[field](value) < ORDERED[field](rule["min"]):
        yield violation(f"requires at least {rule['min']}", f"set {field} to {rule['min']} or more")
    elif value is not None and "max" in rule and ORDERED[field](value) > ORDERED[field](rule["max"]):
        yield violation(f"allows at most {rule['max']}", f"set {field} to {rule['max']} or less")


def check_images(template: JobTemplate, spec: Document) -> list[Violation]:
    """Returns the violation of the first task whose image, or lack of one, the template forbids."""
    for task in spec["tasks"]:
        if fault := image_fault(template.constraints[IMAGE_CONSTRAINT], task, spec):
            has, demand, remedy = fault
            message = f'task {task["name"]} {has}, but the template "{template.name}" {demand}'
            return [Violation("tasks" if "container" in task else IMAGE_CONSTRAINT, message, remedy)]
    return []


def _requires_a_value(rule: Document) -> bool:
    """Says whether a rule's `required` is true, as opposed to false or a list of names."""
    return BOOLEANS.get(str(rule.get("required")).lower(), False)


def _required_names(rule: Document) -> list[str]:
    required = rule.get("required", False)
    return [] if str(required).lower() in BOOLEANS else as_list(required)


def with_defaults(spec: Document, defaults: Document) -> Document:
    merged = spec | {field: value for field, value in defaults.items() if field not in spec}
    for field, value in defaults.items():
        if isinstance(value, dict) and field in spec and field != "container":  # mounts belong to their image
            merged[field] = merged_schedule(value, spec[field]) if field == "schedule" else value | spec[field]
    return merged


def _fill_limits(spec: Document, template: JobTemplate) -> None:
    """Sets each field that would mean "no limit" if it were left unset to the most that the template allows."""
    for field, rule in template.constraints.items():
        if value_at(spec, field) is not None or _required_names(rule):
            continue
        if field in _TAKE_MAXIMUM and ("max" in rule or "allowed" in rule):
            most = rule["max"] if "allowed" not in rule else max(as_list(rule["allowed"]), key=ORDERED[field])
            if field == "runTime":
                spec[field] = most
            else:
                spec["resources"] = spec.get("resources", {}) | {"max": most}
        elif field in _TAKE_ALLOWED and "allowed" in rule and not _requires_a_value(rule):
            spec[field] = as_list(rule["allowed"])
            if field == "nodeGroups" and len(spec[field]) > 1:
                spec.setdefault("nodeGroupOp", "Union")


def _circumventions(spec: Document, template: JobTemplate) -> Iterator[Violation]:
    """Yields the violations in which another field changes what a constrained one means."""
    rules = template.constraints
    its = f'the template "{template.name}"'
    unit = spec.get("resources", {}).get("unit", "Core")
    own_unit = template.defaults.get("resources", {}).get("unit", "Core")
    if unit != own_unit and "resources.max" in rules and "resources.unit" not in rules:
        message = f"resources.unit is {unit}, but {its} limits resources.max in units of {own_unit}"
        yield Violation("resources.unit", message, f"use unit: {own_unit}")
    required = _required_names(rules.get("nodeGroups", {}))
    groups = set(lower_names(spec.get("nodeGroups")))
    if required and len(groups) > 1 and (how := spec.get("nodeGroupOp", "Intersect")) != "Intersect":
        message = f"nodeGroupOp is {how}, but {its} requires every node to be in {_shown(required)}"
        yield Violation("nodeGroupOp", message, "use nodeGroupOp: Intersect")


def _conflicts(spec: Document, template: JobTemplate) -> Iterator[Violation]:
    under = f'under the template "{template.name}"'
    if conflict := job_conflict(spec):
        yield Violation(conflict.path[0], f"{under}, {conflict.message}", "ask for less, or use another template")
    for task in spec["tasks"]:
        if task.get("type") not in NODE_TASKS and (conflict := task_conflict(task, spec, f"task {task['name']}")):
            yield Violation("tasks", f"{under}, {conflict.message}", "ask for less, or use another template")


def _shown(value: Any) -> str:
    return ", ".join(str(one).lower() if isinstance(one, bool) else str(one) for one in as_list(value))
