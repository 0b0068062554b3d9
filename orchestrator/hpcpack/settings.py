"""A job's or a task's attributes as the fields of a manifest."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from orchestrator.hpcpack import attributes, values
from orchestrator.hpcpack.attributes import UNITS, Attribute
from orchestrator.hpcpack.elements import Element
from orchestrator.hpcpack.notifying import notify_of
from orchestrator.model.spec.hpc_names import GIVEN_NAME, shared_name
from orchestrator.model.spec.specs import NODE_TASKS, PATH_FIELDS, Document
from orchestrator.model.spec.systems import System
from orchestrator.model.values import as_list, format_priority, parse_priority

NameOfJob = Callable[[int], str | None]

TASK_TYPES = ("Basic", "ParametricSweep", "NodePrep", "NodeRelease", "Service")
HOME = "~/"  # where HPC Pack runs a task that names no folder
_FILLER = {"0", "1"}  # counts that HPC Pack writes for units that are not in use
_WINDOWS_PATH = re.compile(r"(?<![\w\\])[A-Za-z]:\\|(?<![^\s\"'=])\\\\\w[\w.$-]*\\|%\w+%\\")
_CMD_SYNTAX = re.compile(r"%[A-Za-z_]\w+%|\.(?:exe|bat|cmd|ps1)\b|^\s*cmd\s+/|>\s*nul\b|\s&\s+(?!wait\b)\w", re.I)


def job_settings(
    job: Element, name_of_job: NameOfJob, email_channel: str | None = None, system: System = System.LINUX
) -> Document:
    """Returns every field of a job but `tasks`. One that is given as blank or unlimited is None."""
    settings: Document = {}
    if priority := read_priority(job):
        settings["priority"] = priority
    if (resources := _resources(job)) is not None:
        settings["resources"] = resources
    settings |= _plain_fields(job, attributes.OF_JOBS)
    if "HoldUntil" in job:
        settings["holdUntil"] = job.take("HoldUntil", values.read_utc_date)
    if "ParentJobIds" in job:
        settings["dependsOn"] = _parent_jobs(job, name_of_job) or None
    if notify := notify_of(job, email_channel):
        settings["notify"] = notify
    return settings | _env(job, system)


def task_fields(task: Element, job: Document) -> Document:
    """Returns every field of a task but `name` and `dependsOn`, with HPC Pack's defaults.

    `job` is the spec that the task goes into.
    """
    kind = task.take("Type", values.one_of(*TASK_TYPES))
    is_parametric = task.take("IsParametric", values.read_flag)
    kind = kind or ("ParametricSweep" if is_parametric else "Basic")
    fields: Document = {"type": kind} if kind in NODE_TASKS else {}
    start, end, _ = [task.take(name, str) for name in ("StartValue", "EndValue", "IncrementValue")]
    if kind == "ParametricSweep":
        fields["sweep"] = _sweep(task)
    elif start != end:
        task.warn(f"a {kind} task is not a sweep, so its StartValue and EndValue are left out")
    fields["command"] = task.take("CommandLine", str)
    if fields["command"] is None:
        raise task.error("there is no CommandLine", "give the task a command")
    own = _size(task, job) | _plain_fields(task, attributes.OF_WORK) | _failure_limit(task)
    system = system_of(job)
    fields |= _plain_fields(task, attributes.OF_TASKS) | _env(task, system)
    if kind not in NODE_TASKS:
        fields |= own
    elif asked := [field for field, value in own.items() if _asks_for_something(kind, field, value)]:
        task.warn(f"a {kind} task cannot have {' or '.join(asked)} here, so that is left out")
    fields["labels"] = task.terms | _name_label(task)
    if system is System.WINDOWS:  # the default shell and stop signal are HPC Pack's own there
        return without_unset(fields) | {"templating": False}
    _warn_of_windows(task, fields)
    shell = {} if job.get("shell") == attributes.SHELL else {"shell": attributes.SHELL}
    return without_unset(fields) | shell | {"stopSignal": "SIGINT", "templating": False}


def system_of(job: Document) -> System:
    """Returns the system for which HPC Pack's terms are read, given the spec that they go into."""
    return System.WINDOWS if job.get("os") == System.WINDOWS else System.LINUX


def defaults_for(system: System) -> Document:
    """Returns the fields of a job with which its tasks run as they did under HPC Pack."""
    return {"os": system.value, "workDir": HOME} if system is System.WINDOWS else {"shell": attributes.SHELL}


def _name_label(task: Element) -> dict[str, str]:
    """Returns the label that keeps a task's name, if the name that it gets here would not lead back to that."""
    given = task.text("Name").strip()
    leads_back = given == values.as_name(given) and given.lower() == shared_name(given)
    return {} if leads_back else {GIVEN_NAME: given}


def without_unset(fields: Document) -> Document:
    kept = {name: without_unset(value) if isinstance(value, dict) else value for name, value in fields.items()}
    return {name: value for name, value in kept.items() if value is not None and value != {}}


def read_priority(job: Element) -> str | None:
    band = job.take("Priority", parse_priority)
    exact = job.take("ExpandedPriority", parse_priority)
    priority = band if exact is None or (band is not None and band // 1000 != exact // 1000) else exact
    return None if priority is None else format_priority(priority)


def unit_of(element: Element) -> str | None:
    """Returns the unit that an element names, or else the one that its counts imply."""
    counts = {unit: {element.text(f"{end}{unit}s").strip() for end in ("Min", "Max")} - {""} for unit in UNITS}
    counted = sorted(filter(counts.get, UNITS), key=lambda unit: counts[unit] <= _FILLER)
    unit = element.take("UnitType", values.one_of(*UNITS, "Gpu")) or next(iter(counted), None)
    for other in set(UNITS) - {unit}:
        for name in (f"Min{other}s", f"Max{other}s"):
            if element.text(name).strip() in _FILLER:
                element.take(name, str)
    return unit


def _plain_fields(element: Element, table: Iterable[Attribute]) -> Document:
    fields: Document = {}
    for attribute in (attribute for attribute in table if attribute.name in element):
        attribute.put_in(fields, value := element.take(attribute.name, attribute.spelling.read))
        names = as_list(value) if attribute.spelling in (values.NAMES, values.TEMPLATE) else []
        if names and names != values.read_list(text := element.text(attribute.name)):
            element.warn(f'{attribute.name} "{text}" cannot be a name here, and becomes {",".join(names)}')
    if "Runtime" in element and any(attribute.field == "runTime" for attribute in table):
        fields["runTime"] = element.take("Runtime", values.read_run_time)
    return fields


def _resources(job: Element) -> Document | None:
    unit = unit_of(job)
    resources: Document = {"unit": unit}
    for end in ("Min", "Max"):
        number = job.take(f"{end}{unit or 'Core'}s", values.read_limit)
        if not job.take(f"AutoCalculate{end}", values.read_flag) and number:
            resources[end.lower()] = number
    return resources if unit else None


def _parent_jobs(job: Element, name_of_job: NameOfJob) -> list[str]:
    names = []
    for job_id in job.take("ParentJobIds", lambda text: [*map(values.read_number, values.read_list(text))]) or ():
        if name := name_of_job(job_id):
            names.append(name)
        else:
            job.warn(f"ParentJobIds: job {job_id} is left out, so this job will not wait; name that job in dependsOn")
    return list(dict.fromkeys(names))


def _env(element: Element, system: System) -> Document:
    env = {}
    for name, value in element.env.items():
        if values.is_variable_name(name):
            env[name] = value
            names_variable = re.search(r"%[A-Za-z_]\w+%", value)
            if system is System.WINDOWS and names_variable:
                element.warn(f"{names_variable[0]} is not expanded in the variable {name}")
            elif system is System.LINUX and (names_variable or _WINDOWS_PATH.search(value)):
                element.warn(f"the variable {name} looks like Windows syntax, and is neither translated nor expanded")
        else:
            element.warn(f'"{name}" cannot be the name of a variable here, and is left out')
    return {"env": env} if env else {}


def _sweep(task: Element) -> str:
    start = task.take("StartValue", values.read_number)
    end = task.take("EndValue", values.read_number)
    step = task.take("IncrementValue", values.read_number)
    if end is None:
        raise task.error("the sweep has no end", "give its range: EndValue, or /parametric:1-100")
    return f"{1 if start is None else start}-{end}" + (f":{step}" if step and step > 1 else "")


def _size(task: Element, job: Document) -> Document:
    unit = unit_of(task) or job.get("resources", {}).get("unit", "Core")
    least = task.take(f"Min{unit}s", values.read_limit) or 1
    most = task.take(f"Max{unit}s", values.read_number) or least
    if most < least:
        raise task.error(f"Min{unit}s is more than Max{unit}s ({least} > {most})", "change either")
    amount: Any = least if least == most else {"min": least, "max": most}
    if unit == "Gpu":
        return {"gpus": least}
    if unit != "Core":
        return {f"{unit.lower()}s": amount}
    return {} if amount == 1 else {"cores": amount, "spread": None if job.get("singleNode") else True}


def _asks_for_something(kind: str, field: str, value: Any) -> bool:
    """Says whether dropping this field of a task for each node deserves a warning."""
    usual = {"nodes": 1, "sockets": 1, "spread": True}
    if kind == "Service":  # on the other two, HPC Pack refuses even the usual value
        usual["exclusive"] = False
    return value is not None and value != usual.get(field)


def _failure_limit(task: Element) -> Document:
    failures = task.take("FailJobOnFailureCount", values.read_limit) or 1
    return {"failJobAfter": failures} if task.take("FailJobOnFailure", values.read_flag) else {}


def _warn_of_windows(task: Element, fields: Document) -> None:
    for field in PATH_FIELDS:
        if "\\" in (path := fields.get(field) or ""):
            task.warn(f'{field} "{path[:200]}" looks like a Windows path, and is not translated')
    if found := _WINDOWS_PATH.search(fields["command"]) or _CMD_SYNTAX.search(fields["command"]):
        task.warn(f'the command looks like Windows syntax ("{found[0].strip()}"), and bash will get it as it is')
