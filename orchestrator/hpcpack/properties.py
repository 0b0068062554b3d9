"""The properties of the REST API. They are the attributes of the XML, with some more that describe a run.

A list of properties becomes an `Element`, as XML and flags do. The values are spelled as .NET spells them.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from orchestrator.hpcpack import values
from orchestrator.hpcpack.attributes import OF_JOBS, OF_TASKS, OF_WORK, UNITS
from orchestrator.hpcpack.elements import Element
from orchestrator.hpcpack.exporting import Run, job_element, task_element
from orchestrator.hpcpack.settings import TASK_TYPES
from orchestrator.model.errors import UserError, suggest
from orchestrator.model.spec.constraints import BUILT_IN
from orchestrator.model.spec.policy import DEFAULT_TEMPLATE
from orchestrator.model.spec.specs import SHEETS, Document
from orchestrator.model.values import PRIORITY_BANDS

DATE_FORMAT = "M/d/yyyy h:mm:ss tt"

_TIMES = ("CreateTime", "SubmitTime", "StartTime", "EndTime", "ChangeTime")
_COUNTS = {f"{end}{unit}s": "1" for unit in UNITS for end in ("Min", "Max")}
# The properties that a client may set, each with its value where the manifest says nothing.
_JOB_SETTINGS = (
    dict.fromkeys(["Name", *(attribute.name for attribute in OF_JOBS)], "")
    | dict.fromkeys(("Priority", "ExpandedPriority", "UnitType", "HoldUntil", "ParentJobIds", "EmailAddress"), "")
    | _COUNTS
    | dict.fromkeys(("RuntimeSeconds", "MinMemory", "MaxMemory", "MinCoresPerNode", "MaxCoresPerNode"), "0")
    | dict.fromkeys(("EstimatedProcessMemory", "Progress", "TargetResourceCount", "PlannedCoreCount"), "0")
    | dict.fromkeys(("AutoCalculateMin", "AutoCalculateMax", "CanGrow", "CanShrink"), "true")
    | dict.fromkeys(("NotifyOnStart", "NotifyOnCompletion"), "false")
    | dict.fromkeys(("ProgressMessage", "UserName", "ClientSource", "ServiceName", "JobType"), "")
)
_TASK_SETTINGS = (
    dict.fromkeys(["Name", "CommandLine", "Type", "DependsOn", *(one.name for one in OF_TASKS + OF_WORK)], "")
    | {"UnitType": "Core", "IsRerunnable": "true", "UserBlob": ""}
    | _COUNTS
    | dict.fromkeys(("RuntimeSeconds", "StartValue", "EndValue", "IncrementValue", "FailJobOnFailureCount"), "0")
    | dict.fromkeys(("IsParametric", "IsExclusive", "FailJobOnFailure"), "false")
)
JOB_PROPERTIES = (
    *("Id", "Owner", "State", "PreviousState", "ErrorMessage", *_TIMES, *_JOB_SETTINGS),
    *("HasRuntime", "RequeueCount", "AllocatedNodes", "Pool", "ChildJobIds", "EndpointReference"),
)
TASK_PROPERTIES = (
    *("TaskId", "ParentJobId", "JobTaskId", "InstanceId", "State", "PreviousState", "ErrorMessage", *_TIMES),
    *(*_TASK_SETTINGS, "ExitCode", "Output", "HasRuntime", "AllocatedNodes", "AllocatedCoreIds", "RequeueCount"),
    *("ExecutionFailureRetryCount", "AutoRequeueCount", "IsServiceConcluded", "ExitIfPossible"),
)

_FLAGS = {one.name for one in OF_JOBS + OF_WORK if one.spelling is values.FLAG} | {
    name for name, text in (_JOB_SETTINGS | _TASK_SETTINGS).items() if text in ("true", "false")
}
# .NET takes a member of an enumeration by its number as well as by its name.
_ENUMERATIONS = {
    "Priority": list(PRIORITY_BANDS),
    "UnitType": [*UNITS, "Gpu"],
    "NodeGroupOp": ["Intersect", "Union", "Uniform"],
    "Type": list(TASK_TYPES),
}
_OTHER_NAMES = {"runtime": "RuntimeSeconds"}


def element_of(tag: str, properties: Iterable[tuple[str, str]]) -> Element:
    """Returns the job or task that has these properties. Raises UserError for one that a client cannot set."""
    settings, every_name = (_JOB_SETTINGS, JOB_PROPERTIES) if tag == "Job" else (_TASK_SETTINGS, TASK_PROPERTIES)
    by_lower_case = {name.lower(): name for name in every_name} | _OTHER_NAMES
    element = Element(tag)
    for given, text in properties:
        if given.strip().lower() == "password":  # a job runs as whoever submits it
            continue
        name = by_lower_case.get(given.strip().lower())
        if name is None:
            raise UserError(f'a {tag.lower()} has no property "{given[:80]}"', suggest(given, settings))
        if name not in settings:
            raise UserError(f"the property {name} cannot be set", "leave it out")
        by_number = {str(number): member for number, member in enumerate(_ENUMERATIONS.get(name, ()))}
        element.put(name, by_number.get(text.strip(), text))
    if until := element.take("HoldUntil", read_time):
        element.put("HoldUntil", until.isoformat())
    return element


def job_settings_as_text(document: Document, run: Run) -> dict[str, str]:
    """Returns the properties of a job that come from its manifest."""
    element = job_element(document | {"spec": BUILT_IN | document["spec"]}, run, with_tasks=False)
    until = element.take("HoldUntil", read_time)
    return _spelled(_JOB_SETTINGS, element) | {"HoldUntil": time_text(until.timestamp() if until else None)}


def task_settings_as_text(spec: Document, task: Document) -> dict[str, str]:
    """Returns the properties of a task that come from its job's manifest."""
    inherited = {field: spec[field] for field in ("workDir", SHEETS) if field in spec}
    return _spelled(_TASK_SETTINGS, task_element(inherited | task, 0, 0))


def _spelled(settings: Mapping[str, str], element: Element) -> dict[str, str]:
    texts = {name: element.text(name) if name in element else default for name, default in settings.items()}
    texts |= {name: texts[name].capitalize() for name in _FLAGS & texts.keys()}
    return texts | {"HasRuntime": str("RuntimeSeconds" in element)}


def template_text(name: str) -> str:
    return "Default" if name.lower() in ("", DEFAULT_TEMPLATE) else name


def time_text(timestamp: float | None) -> str:
    """Spells a time in UTC, as `DATE_FORMAT` says."""
    if timestamp is None:
        return ""
    time = datetime.fromtimestamp(timestamp, UTC)
    half_of_day = "AM" if time.hour < 12 else "PM"
    return f"{time.month}/{time.day}/{time.year} {time.hour % 12 or 12}:{time:%M:%S} {half_of_day}"


def read_time(text: str) -> datetime | None:
    """Parses a time that is in UTC unless it says otherwise. As in `DATE_FORMAT`, the month comes before the day."""
    time = values.read_date(text, is_month_first=True)
    return time if time is None or time.tzinfo else time.replace(tzinfo=UTC)
