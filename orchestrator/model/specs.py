"""Typed specs, built from validated manifests. The defaults of the public format are applied here."""

import hashlib
import re
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from orchestrator.model import values
from orchestrator.model.resources import Resources
from orchestrator.model.states import DesiredState
from orchestrator.model.sweeps import RangeSweep, Sweep, item_key, parse_sweep

API_VERSION = "orchestrator/v1"
DEFAULT_SHELL = ["bash", "-e", "-o", "pipefail", "-c"]
INHERITED_FIELDS = ("workDir", "shell", "retries", "validExitCodes")
PATH_FIELDS = ("workDir", "stdin", "stdout", "stderr")

# A manifest as JSON data: valid, as declared, with no defaults filled in.
Document = dict[str, Any]

# The inside of {{ }}, where a quoted string may hold braces. Possessive, so that a failed match is quick.
EXPRESSION = re.compile(r"""\{\{(?!\{)((?:[^'"}]|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\}(?!\})){0,2000}+)\}\}""")
_VARS_LOOKUP = re.compile(r"""\bvars\b(?:\s*\.\s*(\w+)|\s*\[\s*(['"])([\w .-]+)\2\s*\])?""")


class Family(StrEnum):
    """Sub-tasks keep their identity only through edits that stay within a family."""

    BASIC = "basic"
    RANGE = "range"
    ITEMS = "items"


class Program(Struct, frozen=True):
    """What a node needs in order to run one sub-task of a task."""

    family: Family
    command: str | list[str]
    shell: list[str]
    paths: dict[str, str]  # by the names in PATH_FIELDS
    env: dict[str, str]
    vars: dict[str, Any]  # only those that it reads
    templating: bool
    run_time: float | None
    stop_signal: str
    valid_exit_codes: frozenset[tuple[int, int]]


class TaskSpec(Struct, frozen=True):
    name: str
    program: Program
    recipe: str  # changes exactly when finished work becomes outdated
    run: str | None
    sweep: Sweep
    depends_on: frozenset[str]
    needs: Resources
    max_cores: int
    max_parallel: int | None
    rerunnable: bool
    retries: int
    retry_delay: float
    fail_job_after: int | None


class JobSpec(Struct, frozen=True):
    tasks: list[TaskSpec]
    desired_state: DesiredState
    run: str | None
    rerun_on_change: bool
    priority: int
    run_time: float | None
    hold_until: datetime | None
    depends_on: list[str]
    fail_on_task_failure: bool
    fail_dependent_tasks: bool


class ClusterSpec(Struct, frozen=True):
    timezone: str | None
    env: dict[str, str]
    prune_delay: float
    grace_period: float
    task_retry_count: int
    history_retention: float


def digest(data: Any) -> str:
    """Equal for equal data, whatever the order of its keys."""
    return hashlib.blake2b(item_key(data), digest_size=10).hexdigest()


def as_list(value: Any) -> list[Any]:
    """Reads a field that is a list, or one entry alone."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def job_spec(document: Document) -> JobSpec:
    spec = document["spec"]
    return JobSpec(
        tasks=[task_spec(task, spec) for task in spec["tasks"]],
        desired_state=DesiredState(spec.get("desiredState", "Running")),
        run=spec.get("run"),
        rerun_on_change=spec.get("onChange") == "Rerun",
        priority=values.parse_priority(spec.get("priority", "Normal")),
        run_time=_optional_duration(spec.get("runTime")),
        hold_until=values.parse_time(spec["holdUntil"]) if "holdUntil" in spec else None,
        depends_on=as_list(spec.get("dependsOn")),
        fail_on_task_failure=spec.get("failOnTaskFailure", False),
        fail_dependent_tasks=spec.get("failDependentTasks", True),
    )


def task_spec(declared: Document, job: Document) -> TaskSpec:
    task = {field: job[field] for field in INHERITED_FIELDS if field in job} | declared
    sweep = parse_sweep(task["sweep"]) if "sweep" in task else None
    program = _program(task, job, sweep)
    cores = task.get("cores", 1)
    limits: dict[str, int] = cores if isinstance(cores, dict) else {"min": cores}
    min_cores = limits.get("min", 1)
    # Declared values only, so that a release with other defaults outdates nothing.
    recipe = [program.command, task.get("shell"), program.paths, program.env, program.vars, program.templating]
    return TaskSpec(
        name=task["name"],
        program=program,
        recipe=digest(recipe),
        run=task.get("run"),
        sweep=sweep or RangeSweep(1, 1),
        depends_on=frozenset(as_list(task.get("dependsOn"))),
        needs=Resources(min_cores, task.get("gpus", 0), values.parse_size(task.get("memory", 0))),
        max_cores=limits.get("max", min_cores),
        max_parallel=task.get("maxParallel"),
        rerunnable=task.get("rerunnable", True),
        retries=task.get("retries", 0),
        retry_delay=values.parse_duration(task.get("retryDelay", 0)),
        fail_job_after=task.get("failJobAfter"),
    )


def cluster_spec(document: Document | None) -> ClusterSpec:
    spec = (document or {}).get("spec", {})
    return ClusterSpec(
        timezone=spec.get("timezone"),
        env=spec.get("env", {}),
        prune_delay=values.parse_duration(spec.get("pruneDelay", "5s")),
        grace_period=values.parse_duration(spec.get("taskCancelGracePeriod", "15s")),
        task_retry_count=spec.get("taskRetryCount", 3),
        history_retention=values.parse_duration(spec.get("historyRetention", "30d")),
    )


def _program(task: Document, job: Document, sweep: Sweep | None) -> Program:
    shell = task.get("shell", DEFAULT_SHELL)
    paths = {field: task[field] for field in PATH_FIELDS if field in task}
    env = job.get("env", {}) | task["env"] if "env" in task else job.get("env", {})
    templating = task.get("templating", True)
    templated = [*as_list(task["command"]), *paths.values(), *env.values()] if templating else []
    return Program(
        family=Family.BASIC if sweep is None else Family.RANGE if isinstance(sweep, RangeSweep) else Family.ITEMS,
        command=task["command"],
        shell=shell if isinstance(shell, list) else [shell, "-e", "-c"],
        paths=paths,
        env=env,
        vars=_vars_read_by(templated, job.get("vars", {})),
        templating=templating,
        run_time=_optional_duration(task.get("runTime")),
        stop_signal=values.parse_signal(task.get("stopSignal", "SIGTERM")),
        valid_exit_codes=frozenset(map(values.parse_exit_codes, as_list(task.get("validExitCodes", 0)))),
    )


def _vars_read_by(texts: list[str], variables: dict[str, Any]) -> dict[str, Any]:
    """An edit to a variable is an edit only to the tasks that it reaches."""
    read = {}
    for text in texts:
        for expression in EXPRESSION.findall(text):
            for dotted, _, subscripted in _VARS_LOOKUP.findall(expression):
                name = dotted or subscripted
                if not name:
                    return variables
                if name in variables:
                    read[name] = variables[name]
    return read


def _optional_duration(value: str | int | None) -> float | None:
    return None if value is None else values.parse_duration(value)
