"""The flags of `job`, as the attributes that they stand for."""

import re
from datetime import datetime, timedelta

from orchestrator.hpcpack import values
from orchestrator.hpcpack.arguments import Arguments, Misuse
from orchestrator.hpcpack.elements import Element
from orchestrator.model.errors import UserError

AS_MANY_AS_THERE_ARE = 1_000_000  # a task has no automatic maximum

_COUNTS = {"numcores": "Core", "numsockets": "Socket", "numnodes": "Node"}
_NODE_RANGES = {"corespernode": "CoresPerNode", "memorypernode": "Memory"}
_JOB_VALUES = {
    "jobname": "Name",
    "projectname": "Project",
    "jobtemplate": "JobTemplate",
    "runtime": "Runtime",
    "nodegroup": "NodeGroups",
    "nodegroupop": "NodeGroupOp",
    "requestednodes": "RequestedNodes",
    "parentjobids": "ParentJobIds",
    "license": "SoftwareLicense",
    "validexitcodes": "JobValidExitCodes",
    "orderby": "OrderBy",
    "emailaddress": "EmailAddress",
    "taskexecutionfailureretrylimit": "TaskExecutionFailureRetryLimit",
}
_JOB_SWITCHES = {
    "exclusive": "IsExclusive",
    **{name.lower(): name for name in ("SingleNode", "RunUntilCanceled", "FailOnTaskFailure", "FailDependentTasks")},
    **{name.lower(): name for name in ("NotifyOnStart", "NotifyOnCompletion")},
}
_TASK_VALUES = {
    "name": "Name",
    "type": "Type",
    "depend": "DependsOn",
    "workdir": "WorkDirectory",
    "stdin": "StdInFilePath",
    "stdout": "StdOutFilePath",
    "stderr": "StdErrFilePath",
    "runtime": "Runtime",
    "requirednodes": "RequiredNodes",
    "validexitcodes": "TaskValidExitCodes",
}
_TASK_SWITCHES = {"rerunnable": "IsRerunnable", "exclusive": "IsExclusive"}
_NOT_FOR_PREP_OR_RELEASE = ("rerunnable", "depend", "exclusive", "requirednodes", *_COUNTS)
_NOT_FOR_TYPE = {
    "nodeprep": _NOT_FOR_PREP_OR_RELEASE,
    "noderelease": _NOT_FOR_PREP_OR_RELEASE,
    "service": ("rerunnable", "depend"),
}

LIVE_FLAGS = ("progress", "progressmsg", "addexcludednodes", "removeexcludednodes", "clearexcludednodes")
JOB_FLAGS = (
    *(*_JOB_VALUES, *_JOB_SWITCHES, *_COUNTS, *_NODE_RANGES),
    *("priority", "holduntil", "jobenv", "customproperties", *LIVE_FLAGS),
)
TASK_FLAGS = (*_TASK_VALUES, *_TASK_SWITCHES, *_COUNTS, "parametric", "env")


def put_job_flags(job: Element, arguments: Arguments, now: datetime) -> None:
    _put_plain(job, arguments, _JOB_VALUES, _JOB_SWITCHES)
    if (priority := arguments.value("priority")) is not None:
        for name in ("Priority", "ExpandedPriority"):
            job.put(name, priority, "/priority")
    if flag := _count_flag(arguments):
        job.put("UnitType", _COUNTS[flag])
        for end, number in zip(("Min", "Max"), _range(arguments, flag), strict=True):
            job.put(f"AutoCalculate{end}", str(number == "*"))
            job.put(f"{end}{_COUNTS[flag]}s", number.strip("*"), f"/{flag}")
    for flag in filter(arguments.__contains__, _NODE_RANGES):
        least, most = _range(arguments, flag)
        job.put(f"Min{_NODE_RANGES[flag]}", least.strip("*"), f"/{flag}")
        is_range = "-" in (arguments.value(flag) or "")
        job.put(f"Max{_NODE_RANGES[flag]}", most.strip("*") if is_range else "", f"/{flag}")
    if (until := arguments.value("holduntil")) is not None:
        job.put("HoldUntil", _hold_time(until.strip(), now), "/holduntil")
    job.env |= _pairs(arguments, "jobenv")
    job.terms |= _pairs(arguments, "customproperties")


def task_from_flags(arguments: Arguments, is_beside_job_flags: bool = False) -> Element:
    """Builds a task from flags. Beside a job's flags, one that both could take is the job's, except for counts."""
    if not (arguments.command or "").strip():
        raise Misuse("there is no command", "put it after the flags")
    task = Element("Task", env=_pairs(arguments, "env"))
    skipped = JOB_FLAGS if is_beside_job_flags else ()
    task.put("CommandLine", arguments.command or "")
    own = ({f: name for f, name in table.items() if f not in skipped} for table in (_TASK_VALUES, _TASK_SWITCHES))
    _put_plain(task, arguments, *own)
    if flag := _count_flag(arguments):
        least, most = _range(arguments, flag)
        task.put("UnitType", _COUNTS[flag])
        task.put(f"Min{_COUNTS[flag]}s", least.strip("*"), f"/{flag}")
        task.put(f"Max{_COUNTS[flag]}s", most.replace("*", "" if least == "*" else str(AS_MANY_AS_THERE_ARE)))
    if (span := arguments.value("parametric")) is not None:
        match = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+)(?::([1-9][0-9]*))?", span.strip())
        if not match:
            raise Misuse(f'/parametric: "{span}" is not a range', "write it like 500, 1-500 or 1-500:5")
        if task.text("Type").strip().lower() not in ("", "parametricsweep"):
            raise Misuse(f"a {task.text('Type')} task cannot be /parametric", "leave out one of the two flags")
        task.put("IsParametric", "true")
        for name, number in zip(("StartValue", "EndValue", "IncrementValue"), match.groups("1"), strict=True):
            task.put(name, number, "/parametric")
    return task


def has_flag_that_type_forbids(arguments: Arguments, is_beside_job_flags: bool = False) -> bool:
    """Says whether HPC Pack would refuse one of these flags for a task of this /type."""
    kind = (arguments.value("type") or "").strip().lower()
    for flag in filter(arguments.__contains__, _NOT_FOR_TYPE.get(kind, ())):
        is_the_jobs = is_beside_job_flags and flag in JOB_FLAGS
        is_count_of_one = flag in _COUNTS and [end.lstrip("0") for end in _range(arguments, flag)] == ["1", "1"]
        if not is_the_jobs and not is_count_of_one:
            return True
    return False


def _put_plain(element: Element, arguments: Arguments, with_values: dict[str, str], switches: dict[str, str]) -> None:
    for flag in filter(arguments.__contains__, with_values):
        is_list = flag in ("depend", "license", "nodegroup", "requestednodes", "requirednodes", "parentjobids")
        given = arguments.values(flag)
        element.put(with_values[flag], ",".join(given) if is_list else given[-1], f"/{flag}")
    for flag in filter(arguments.__contains__, switches):
        element.put(switches[flag], arguments.switch(flag), f"/{flag}")


def _count_flag(arguments: Arguments) -> str | None:
    given = [flag for flag in _COUNTS if flag in arguments]
    if len(given) > 1:
        raise Misuse(f"/{given[0]} and /{given[1]} cannot go together", "count in one unit")
    return next(iter(given), None)


def _range(arguments: Arguments, flag: str) -> tuple[str, str]:
    number = "[0-9]+" if flag in _NODE_RANGES else "0*[1-9][0-9]{0,8}"
    match = re.fullmatch(rf"({number}|\*)(?:-({number}|\*))?", (arguments.value(flag) or "").strip())
    if not match:
        raise Misuse(f'/{flag}: "{arguments.value(flag)}" is not a count', "write it like 4, 2-8 or 2-*")
    return match[1], match[2] or match[1]


def _hold_time(text: str, now: datetime) -> str:
    """Minutes from now, or a date on the caller's clock."""
    try:
        if re.fullmatch("[0-9]{1,7}", text):
            return (now + timedelta(minutes=int(text))).astimezone().isoformat(timespec="seconds")
        date = values.read_date(text) if text else None
    except UserError as error:
        raise Misuse(f"/holduntil: {error.message}", error.remedy) from None
    return date.astimezone().isoformat() if date else ""


def _pairs(arguments: Arguments, flag: str) -> dict[str, str]:
    name = r"[^=;]+" if flag == "customproperties" else "[A-Za-z_][A-Za-z0-9_]*"
    pairs = {}
    for text in filter(None, arguments.values(flag)):
        for entry in re.split(f";(?={name}=)", text):
            if not (match := re.fullmatch(f"({name})=(.*)", entry, re.DOTALL)):
                raise Misuse(f'/{flag}: "{entry}" is not NAME=VALUE', f"write it like /{flag}:A=1;B=2")
            pairs[match[1]] = match[2]
    return pairs
