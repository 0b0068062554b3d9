"""Typed specs, built from validated manifests. The defaults of the public format are applied here."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from orchestrator.model import values
from orchestrator.model.spec.command_hash import HashedFields, hashed_data
from orchestrator.model.spec.containers import Container, container_of, container_texts, image_with_vars, runtimes_for
from orchestrator.model.spec.deadlines import Deadline, parse_deadline
from orchestrator.model.spec.dependencies import parent_names, sheet_writer
from orchestrator.model.spec.item_types import ItemTypes, item_types_of, untyped
from orchestrator.model.spec.lookups import lists_read, names_in
from orchestrator.model.spec.notifications import NotifyRule, notify_rules
from orchestrator.model.spec.policy import template_name
from orchestrator.model.spec.request_expressions import RequestExpressions, request_texts, without_request_expressions
from orchestrator.model.spec.resources import ResourceRequest, Unit
from orchestrator.model.spec.schedules import Schedule, schedule_of
from orchestrator.model.spec.secrets import env_texts, plain_variables, secret_paths
from orchestrator.model.spec.sheet_names import sheet_name
from orchestrator.model.spec.sweeps import (
    IndexSweep,
    RangeSweep,
    Sweep,
    chunk_size_of,
    folded,
    has_preview_order,
    item_key,
    parse_sweep,
)
from orchestrator.model.spec.systems import CMD, NAMED_SHELLS, System, program_name
from orchestrator.model.spec.task_files import Output, file_texts, outputs_of
from orchestrator.model.states import DesiredState
from orchestrator.model.values import as_list

API_VERSION = "orchestrator/v1"
DEFAULT_SHELL = ["bash", "-e", "-o", "pipefail", "-c"]
INHERITED_FIELDS = (
    *("workDir", "shell", "container", "wrapper", "scratch", "retries", "validExitCodes"),
    *("os", "logEncoding"),
)
PATH_FIELDS = ("workDir", "stdin", "stdout", "stderr")

# A manifest as JSON data: valid, as declared, with no defaults filled in.
Document = dict[str, Any]

# A job's sheets travel in its document, under this key of `spec`, so that editing one is editing the job.
SHEETS = "sheets"


class TaskKind(StrEnum):
    """The kind of a task. Sub-tasks keep their identity only through edits that keep the kind."""

    BASIC = "basic"
    RANGE = "range"
    ITEMS = "items"
    PREP = "NodePrep"
    RELEASE = "NodeRelease"
    SERVICE = "Service"


SWEEPS = frozenset({TaskKind.RANGE, TaskKind.ITEMS})
# These start for each node or unit that a job holds. They take no cores of their own, and are not counted as its work.
NODE_TASKS = frozenset({TaskKind.PREP, TaskKind.RELEASE, TaskKind.SERVICE})


class Program(Struct, frozen=True):
    """What a node needs in order to run one sub-task of a task."""

    kind: TaskKind = field(name="family")
    command: str | list[str]
    shell: list[str]
    paths: dict[str, str]  # by the names in PATH_FIELDS
    env: dict[str, str]
    vars: dict[str, Any]  # only those that it reads
    templating: bool
    run_time: float | None
    stop_signal: str
    valid_exit_codes: frozenset[tuple[int, int]]
    ready: str | list[str] | None
    inputs: list[str] = []
    outputs: list[Output] = []
    sheets: list[str] = []  # the files that it writes for other tasks to sweep over
    lists: dict[str, list[str]] = {}  # by parent: which it reads of "items" and "outputs"
    is_chunked: bool = False  # each sub-task's item is a frame list
    wrapper: list[str] = []
    secrets: dict[str, str] = {}  # the path of the file for each variable that is not in `env`
    scratch: bool = False
    container: Container | None = None
    os: System = System.LINUX
    windows_shell: list[str] | None = None  # in place of `shell`, if the task runs anywhere and names no shell
    log_encoding: str = ""  # of its output on Windows; empty for the node's code page

    def output_encoding(self, system: System) -> str | None:
        """Returns the encoding from which a node of this system converts the logs, if it does."""
        return (self.log_encoding or "oem") if system is System.WINDOWS else None

    def on_windows(self) -> "Program":
        """Returns the program as a Windows node runs it."""
        return replace(self, os=System.WINDOWS, shell=self.windows_shell or self.shell, windows_shell=None)

    @property
    def has_files(self) -> bool:
        return bool(self.inputs or self.outputs or self.sheets)

    @property
    def is_checkable(self) -> bool:
        return bool(self.inputs or self.outputs)

    @property
    def has_temporaries(self) -> bool:
        return any(output.temporary for output in self.outputs)

    @property
    def shell_templates(self) -> dict[int, str]:
        """The words of `shell` that have placeholders, by position. It is empty if no command goes to the shell."""
        if not (self.templating and _uses_shell(self.command, self.ready)):
            return {}
        return {position: word for position, word in enumerate(self.shell) if "{{" in word}


def _uses_shell(command: object, ready: object) -> bool:
    return isinstance(command, str) or isinstance(ready, str)


class TaskSpec(Struct, frozen=True):
    name: str
    program: Program
    output_item_fields: frozenset[str]  # folded: those that decide where its outputs are; an empty one stands for all
    command_hash: str  # changes exactly when finished work becomes outdated
    run: str | None
    sweep: Sweep
    has_preview_order: bool
    depends_on: frozenset[str]
    follows: frozenset[str]  # those of them that it depends on item by item
    needs: ResourceRequest
    max_amount: int
    max_parallel: int | None
    rerunnable: bool
    retries: int
    retry_delay: float
    fail_job_after: int | None
    endpoint_retry_period: float
    item_types: ItemTypes | None = None
    request_expressions: RequestExpressions | None = None  # with these, `needs` is the least that a sub-task asks for


class Placement(Struct, frozen=True):
    """Which nodes a job may use, and how much of them. Names are in lower case."""

    unit: Unit
    min: int | None  # None for auto
    max: int | None
    groups: list[str]
    group_op: str
    requested_nodes: list[str]
    excluded_nodes: list[str]  # as written
    cores: tuple[float, float]
    memory: tuple[float, float]
    order_by: list[str]
    exclusive: bool
    single_node: bool
    auto_exclude: bool
    max_excluded_nodes: int | None
    systems: tuple[System, ...]  # on which some of its work, and all of its node tasks, can run


class JobSpec(Struct, frozen=True):
    tasks: list[TaskSpec]
    desired_state: DesiredState
    run: str | None
    rerun_on_change: bool
    priority: int
    run_time: float | None
    hold_until: datetime | None
    schedule: Schedule | None
    depends_on: list[str]
    same_run_as: list[str]
    fail_on_task_failure: bool
    fail_dependent_tasks: bool
    run_until_canceled: bool
    placement: Placement
    template: str  # in lower case, as are licences
    preemptable: bool
    licenses: dict[str, int | None]  # None for one on each unit
    deadline: Deadline | None
    notify: list[NotifyRule]


def digest(data: Any) -> str:
    """Returns a short hash that is equal for equal data, whatever the order of its keys. Such hashes are stored."""
    import hashlib  # commands that only read do not pay for it

    return hashlib.blake2b(item_key(data), digest_size=10).hexdigest()


def needs_current_runner(spec: JobSpec) -> bool:
    """Says whether a job uses something that a runner of an earlier release would silently ignore."""
    if any(task.request_expressions and "runTime" in task.request_expressions.texts for task in spec.tasks):
        return True
    return any(
        program.has_files
        or program.lists
        or program.is_chunked
        or program.shell_templates
        or program.wrapper
        or program.secrets
        or program.scratch
        or program.container
        or _names_item_json(program)
        for program in (task.program for task in spec.tasks)
    )


def runtimes_needed(spec: JobSpec) -> list[tuple[str, ...]]:
    """Returns the choices of container runtime that a job's tasks have. A node needs one of each."""
    programs = (task.program for task in spec.tasks)
    return sorted({runtimes_for(image_with_vars(one.container.image, one.vars)) for one in programs if one.container})


def _names_item_json(program: Program) -> bool:
    return any("ORCHESTRATOR_ITEM_JSON" in text for text in (*as_list(program.command), *program.env.values()))


def sheet_of(task: Document) -> str | None:
    """Returns the name of the sheet or glob that a task sweeps over, unless another task writes it."""
    sweep = task.get("sweep")
    is_read = isinstance(sweep, dict) and ("file" in sweep or "glob" in sweep) and "from" not in sweep
    return sheet_name(task["sweep"]) if is_read else None


def without_sheets(document: Document) -> Document:
    """Returns a job's manifest as people see it, without the rows of its sheets or the masks of its items."""
    document = untyped(document)
    return document | {"spec": {field: value for field, value in document["spec"].items() if field != SHEETS}}


def lower_names(value: Any) -> list[str]:
    return [name.lower() for name in as_list(value)]


def job_spec(document: Document, generated: Mapping[str, Document] = {}) -> JobSpec:
    """Returns a job's spec. `generated` holds the sheets that its tasks have written, by `generated_name`."""
    spec = document["spec"]
    if generated:
        spec = spec | {SHEETS: spec.get(SHEETS, {}) | generated}
    to_write: dict[str, set[str]] = {}
    for task in spec["tasks"]:
        if writer := sheet_writer(task):
            to_write.setdefault(writer, set()).add(task["sweep"]["file"])
    tasks = [task_spec(task, spec, to_write.get(task["name"], ())) for task in spec["tasks"]]
    return JobSpec(
        tasks=tasks,
        desired_state=DesiredState(spec.get("desiredState", "Running")),
        run=spec.get("run"),
        rerun_on_change=spec.get("onChange") == "Rerun",
        priority=values.parse_priority(spec.get("priority", "Normal")),
        run_time=optional_duration(spec.get("runTime")),
        hold_until=values.parse_time(spec["holdUntil"]) if "holdUntil" in spec else None,
        schedule=schedule_of(spec),
        depends_on=parent_names(spec),
        same_run_as=parent_names(spec, "sameRun"),
        fail_on_task_failure=spec.get("failOnTaskFailure", False),
        fail_dependent_tasks=spec.get("failDependentTasks", True),
        run_until_canceled=spec.get("runUntilCanceled", False),
        placement=_placement(spec, tasks),
        template=template_name(document).lower(),
        preemptable=spec.get("preemptable", True),
        licenses={name.lower(): n if isinstance(n, int) else None for name, n in spec.get("licenses", {}).items()},
        deadline=parse_deadline(spec["deadline"]) if "deadline" in spec else None,
        notify=notify_rules(spec),
    )


def _systems(spec: Document, tasks: list[TaskSpec]) -> tuple[System, ...]:
    of_work = {task.needs.os for task in tasks if task.program.kind not in NODE_TASKS}
    of_node_tasks = {task.needs.os for task in tasks if task.program.kind in NODE_TASKS}
    wanted = of_work or of_node_tasks or {System(spec.get("os", "Linux"))}
    return tuple(
        system
        for system in (System.LINUX, System.WINDOWS)
        if (system in wanted or System.ANY in wanted) and of_node_tasks <= {system, System.ANY}
    )


def _placement(spec: Document, tasks: list[TaskSpec]) -> Placement:
    resources = spec.get("resources", {})
    limits = spec.get("nodeFilter", {})
    least = resources.get("min")
    most = resources.get("max")
    most_memory = values.parse_size(limits["maxMemory"]) if "maxMemory" in limits else math.inf
    return Placement(
        unit=Unit(resources.get("unit", "Core")),
        min=least if isinstance(least, int) else None,
        max=most if isinstance(most, int) else None,
        groups=lower_names(spec.get("nodeGroups")),
        group_op=spec.get("nodeGroupOp", "Intersect"),
        requested_nodes=lower_names(spec.get("requestedNodes")),
        excluded_nodes=as_list(spec.get("excludedNodes")),
        cores=(limits.get("minCores", 0), limits.get("maxCores", math.inf)),
        memory=(values.parse_size(limits.get("minMemory", 0)), most_memory),
        order_by=lower_names(spec.get("orderBy")),
        exclusive=spec.get("exclusive", False),
        single_node=spec.get("singleNode", False),
        auto_exclude=spec.get("autoExclude", True),
        max_excluded_nodes=spec.get("maxExcludedNodes"),
        systems=_systems(spec, tasks),
    )


def task_spec(declared: Document, job: Document, sheets_to_write: Iterable[str] = ()) -> TaskSpec:
    task = {field: job[field] for field in INHERITED_FIELDS if field in job} | declared
    expressions = None
    if texts := request_texts(task):
        expressions = RequestExpressions(texts, _variables_read([*texts.values()], {}, job))
        task = without_request_expressions(task)
    sweep = parse_sweep(task["sweep"], job.get(SHEETS, {})) if "sweep" in task else None
    program = _program(task, job, sweep, sorted(sheets_to_write))
    unit = _unit(task)
    amount = task.get(f"{unit.lower()}s", 1)
    limits: dict[str, int] = amount if isinstance(amount, dict) else {"min": amount}
    required = tuple(dict.fromkeys(lower_names(task.get("requiredNodes"))))
    needs = ResourceRequest(
        unit=unit,
        amount=max(limits.get("min", 1), len(required)),
        gpus=task.get("gpus", 0),
        memory=values.parse_size(task.get("memory", 0)),
        spread=task.get("spread", False),
        exclusive=task.get("exclusive", False),
        required_nodes=required,
        groups=tuple(dict.fromkeys(lower_names(task.get("nodeGroups")))),
        run_time=program.run_time,
        os=program.os,
    )
    # `validate` refuses these, but a job template's defaults can still bring them about.
    if program.os is System.ANY and (program.container or program.scratch or may_span_nodes(declared)):
        needs = replace(needs, os=System.LINUX)
    hashed = HashedFields(
        command=program.command,
        shell=task.get("shell"),
        paths=program.paths,
        env=program.env,
        vars=_variables_read(_command_texts(task, job), task, job) if program.has_files else program.vars,
        templating=program.templating,
        wrapper=program.wrapper or None,
        secrets=program.secrets or None,
        container=[*program.container.fields()] if program.container else None,
    )
    return TaskSpec(
        name=task["name"],
        program=program,
        output_item_fields=_output_item_fields(task, program),
        command_hash=digest(hashed_data(hashed)),
        run=task.get("run"),
        sweep=sweep or RangeSweep(1, 1),
        has_preview_order=has_preview_order(task.get("sweep")),
        depends_on=frozenset(parent_names(task)),
        follows=frozenset(parent_names(task, "each")),
        needs=needs,
        max_amount=max(limits.get("max", 0), needs.amount),
        max_parallel=task.get("maxParallel"),
        rerunnable=task.get("rerunnable", True),
        retries=task.get("retries", 0),
        retry_delay=values.parse_duration(task.get("retryDelay", 0)),
        fail_job_after=task.get("failJobAfter"),
        endpoint_retry_period=values.parse_duration(task.get("endpointRetryPeriod", "5m")),
        item_types=item_types_of(task),
        request_expressions=expressions,
    )


def may_span_nodes(task: Document) -> bool:
    """Says whether a sub-task of a declared task could be given more than one node."""
    return bool(task.get("spread") or task.get("nodes", 1) != 1 or as_list(task.get("requiredNodes"))[1:])


def _unit(task: Document) -> Unit:
    if "nodes" in task:
        return Unit.NODE
    return Unit.SOCKET if "sockets" in task else Unit.CORE


def _shell(task: Document, system: System) -> list[str]:
    shell: str | list[str] = task.get("shell", CMD if system is System.WINDOWS else DEFAULT_SHELL)
    if isinstance(shell, list):
        return shell
    if system is not System.LINUX and (named := NAMED_SHELLS.get(program_name(shell))):
        return [shell, *named[1:]]
    return [shell, "-e", "-c"]


def _kind(task: Document, sweep: Sweep | None) -> TaskKind:
    if task.get("type") in NODE_TASKS:
        return TaskKind(task["type"])
    if sweep is None:
        return TaskKind.BASIC
    return TaskKind.RANGE if isinstance(sweep, IndexSweep) else TaskKind.ITEMS


def _program(task: Document, job: Document, sweep: Sweep | None, sheets: list[str]) -> Program:
    system = System(task["os"]) if "os" in task else System.LINUX
    paths = {field: task[field] for field in PATH_FIELDS if field in task}
    env = job.get("env", {}) | task["env"] if "env" in task else job.get("env", {})
    secrets = secret_paths(env)
    texts = _texts(task, job)
    return Program(
        kind=_kind(task, sweep),
        command=task["command"],
        shell=_shell(task, system),
        paths=paths,
        env=plain_variables(env) if secrets else env,  # without secrets, tasks share their job's mapping
        vars=_variables_read(texts, task, job) if "vars" in job else {},
        templating=task.get("templating", True),
        run_time=optional_duration(task.get("runTime")),
        stop_signal=values.parse_signal(task.get("stopSignal", "SIGTERM")),
        valid_exit_codes=frozenset(map(values.parse_exit_codes, as_list(task.get("validExitCodes", 0)))),
        ready=task.get("ready"),
        inputs=as_list(task.get("inputs")),
        outputs=outputs_of(task),
        sheets=sheets,
        lists=lists_read(texts) if task.get("templating", True) else {},
        is_chunked=chunk_size_of(sweep) > 0,
        wrapper=task.get("wrapper", []),
        secrets=secrets,
        scratch=task.get("scratch", False),
        container=container_of(task.get("container")),
        os=system,
        windows_shell=CMD if system is System.ANY and "shell" not in task else None,
        log_encoding=task.get("logEncoding", ""),
    )


def _variables_read(texts: list[str], task: Document, job: Document) -> dict[str, Any]:
    """Returns the variables that these texts of a task read, so that an edit to any other does not reach them."""
    variables: dict[str, Any] = job.get("vars", {})
    read = names_in(texts, "vars", task) if variables else []
    return variables if "" in read else {name: variables[name] for name in read if name in variables}


def names_read(holder: str, task: Document, job: Document) -> list[str]:
    """Returns what the task's expressions look up in `vars` or `item`. An empty name stands for the whole."""
    return names_in(_texts(task, job), holder, task) + names_in([*request_texts(task).values()], holder, {})


def tasks_needed_by(task: Document, job: Document) -> list[str]:
    """Returns the tasks without which a task makes no sense: its sheet's writer, and those whose lists it reads."""
    read = lists_read(_texts(task, job)) if task.get("templating", True) else {}
    return list(filter(None, [sheet_writer(task), *read]))


def _texts(task: Document, job: Document) -> list[str]:
    return [*_command_texts(task, job), *file_texts(task)]


def _command_texts(task: Document, job: Document) -> list[str]:
    """Returns the texts that decide how a task runs. Its `inputs` and `outputs` only describe it."""
    paths: list[Any] = [task.get(field, job.get(field, "")) for field in PATH_FIELDS]
    env = job.get("env", {}) | task.get("env", {})
    shell = task.get("shell", job.get("shell")) if _uses_shell(task.get("command"), task.get("ready")) else None
    words = [*as_list(task.get("command")), *as_list(task.get("ready")), *as_list(shell)]
    wrapper = as_list(task.get("wrapper", job.get("wrapper")))
    container = container_texts(container_of(task.get("container", job.get("container"))))
    return [*words, *wrapper, *container, *paths, *env_texts(env)]


def item_fields_of(program: Program) -> frozenset[str]:
    """Returns the folded names of the item's fields that decide how a task runs. It is empty if any field may."""
    texts = [*as_list(program.command), *as_list(program.ready), *program.paths.values(), *program.env.values()]
    texts += [*program.shell_templates.values(), *program.wrapper, *program.secrets.values()]
    texts += container_texts(program.container)
    read = names_in(texts, "item", {"templating": program.templating})
    # This also finds ORCHESTRATOR_ITEM_FILE, which holds the whole item too.
    reads_any = "" in read or any("ORCHESTRATOR_ITEM" in text for text in texts)
    return frozenset(() if reads_any else map(folded, read))


def _output_item_fields(task: Document, program: Program) -> frozenset[str]:
    if not program.outputs:
        return frozenset()
    texts = [program.paths.get("workDir", ""), *(output.path for output in program.outputs)]
    return frozenset(map(folded, names_in(texts, "item", task)))


def optional_duration(value: str | int | None) -> float | None:
    return None if value is None else values.parse_duration(value)
