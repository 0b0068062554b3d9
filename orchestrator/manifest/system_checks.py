"""Checks on the tasks that may run on Windows, and on the jobs that have tasks for more than one system."""

from orchestrator.manifest.task_site import TaskSite
from orchestrator.model.spec.specs import NODE_TASKS, Document, Program, may_span_nodes
from orchestrator.model.spec.systems import System, program_name
from orchestrator.model.spec.task_files import outputs_of

_WINDOWS_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGKILL")

_ONLY_LINUX = "remove it, or set os: Linux on this task"


def check_system(site: TaskSite, program: Program) -> None:
    """Refuses what a Windows node cannot do, and warns of what means nothing on Linux."""
    if program.os is System.LINUX:
        if "logEncoding" in site.declared:
            site.warning(("logEncoding",), "no-effect", "logEncoding has no effect on Linux", "set os: Windows")
        return
    for field, is_set in (("container", program.container), ("scratch", program.scratch)):
        if is_set:
            site.error((field,), "not-allowed", f"Windows nodes do not support {field}", _ONLY_LINUX)
    if program.stop_signal not in _WINDOWS_STOP_SIGNALS:
        remedy = "use SIGTERM for Ctrl-Break, SIGINT for Ctrl-C, or SIGKILL"
        site.error(("stopSignal",), "not-allowed", f"Windows has nothing like {program.stop_signal}", remedy)
    if program.os is System.ANY and may_span_nodes(site.declared):
        message = "a sub-task that spans nodes needs one system on all of them"
        site.error(("os",), "invalid-value", message, "set os: Linux or os: Windows on this task")
    _check_shell(site, program)
    for variables in (site.job.get("env", {}), site.declared.get("env", {})):
        spellings: dict[str, str] = {}
        for name in variables:
            if (first := spellings.setdefault(name.upper(), name)) != name:
                site.error(
                    ("env", name), "invalid-value", f"{first} and {name} are one variable on Windows", "keep one"
                )


def _check_shell(site: TaskSite, program: Program) -> None:
    if not isinstance(program.command, str):
        return
    if program.os is System.ANY and program_name(program.shell[0]) in ("cmd", "powershell"):
        message = f"Linux nodes have no {program_name(program.shell[0])}"
        site.error(("shell",), "invalid-value", message, "set os: Windows, or use pwsh")
    if program.wrapper and '"' in program.command and program_name(program.on_windows().shell[0]) == "cmd":
        message = "double quotes do not reach cmd intact through a wrapper"
        site.error(("command",), "invalid-value", message, "write the command as a list, or keep it in a .cmd file")


def check_mixed_systems(sites: list[TaskSite]) -> None:
    """Checks that a job's node tasks can run wherever its work can, and that its temporary files have one system."""
    of_work = {_system_of(site.declared, site.job) for site in sites if site.declared.get("type") not in NODE_TASKS}
    for site in sites:
        own = _system_of(site.declared, site.job)
        kind = site.declared.get("type")
        if kind in NODE_TASKS and not all(map(own.includes, of_work)):
            needed = next(iter(of_work)) if len(of_work) == 1 else System.ANY
            message = f"a {kind} task runs on every node of its job, but this one is only for {own}"
            site.error(("os",) if "os" in site.declared else ("type",), "invalid-value", message, f"set os: {needed}")
        # Whether an input is a temporary output is judged by its full path, which differs between systems.
        is_mixed = len(of_work) > 1 or System.ANY in of_work
        if is_mixed and any(output.temporary for output in outputs_of(site.declared)):
            message = "an output cannot be temporary in a job that runs on both Linux and Windows"
            site.error(("outputs",), "not-allowed", message, "remove temporary, or keep the job on one system")


def _system_of(task: Document, job: Document) -> System:
    return System(task.get("os") or job.get("os") or System.LINUX)
