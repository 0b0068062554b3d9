"""The verbs of `job` that make or change a manifest. Validation is imported only by those that need it."""

import os
import re
import sys
from datetime import datetime

import click
from msgspec.structs import replace

from orchestrator.cli.convert import manifest_of, print_warnings, read_job_element
from orchestrator.cli.hpc.calls import Call
from orchestrator.cli.verdicts import report_verdicts
from orchestrator.cli.wait import ControllerProbe
from orchestrator.hpcpack import submitting, values
from orchestrator.hpcpack.arguments import Arguments, Misuse, windows_command_line
from orchestrator.hpcpack.attributes import OF_TASKS
from orchestrator.hpcpack.elements import Element, as_job
from orchestrator.hpcpack.flags import JOB_FLAGS, TASK_FLAGS, has_flag_that_type_forbids, put_job_flags, task_from_flags
from orchestrator.hpcpack.settings import HOME, system_of
from orchestrator.model.errors import NoController
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import SubmittedManifest
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.records.revisions import STOP_FIELDS
from orchestrator.model.spec.specs import PATH_FIELDS, Document, lower_names
from orchestrator.model.spec.systems import System
from orchestrator.model.states import State
from orchestrator.model.targets import Target
from orchestrator.placeholders.paths import with_variables
from orchestrator.views.verdicts import is_with_filter


def new(call: Call) -> None:
    click.echo(f"Created job, ID: {_create(call, is_draft=True)}")


def clone(call: Call) -> None:
    job, document = manifest_of(call.reader, Target(str(call.job().id)))
    document["spec"] = {f: value for f, value in document["spec"].items() if f not in STOP_FIELDS}
    reply = call.send(
        commands.Submit([SubmittedManifest(document, job.source.folder)], names_may_repeat=True, is_draft=True)
    )
    click.echo(f"Created job, ID: {reply.job_ids[0]}")


def submit(call: Call) -> None:
    arguments = call.arguments
    sources = ["id" in arguments, "jobfile" in arguments, arguments.command is not None]
    if sources.count(True) != 1:
        raise Misuse("job submit takes one of /id:N, /jobfile:FILE and a command", "to add to a job, use: job add")
    task_flags = [flag for flag in arguments.flags if flag in TASK_FLAGS and flag not in JOB_FLAGS]
    if task_flags and not arguments.command:
        raise Misuse(f"/{task_flags[0]} is for a task, and there is no command", "give it to: job add")
    if "id" in arguments:
        job = call.job(arguments.value("id") or "")
        if job.state is State.CONFIGURING:  # or the flags would change a job that is then not submitted
            _modify(call, job)
        (job_id,) = call.send(commands.SubmitDraft(Target(str(job.id)))).job_ids
    else:
        job_id = _create(call, is_draft=False)
    await_verdict(call, job_id)
    click.echo(f"Job has been submitted. ID: {job_id}.")


def await_verdict(call: Call, job_id: int) -> None:
    probe = ControllerProbe(call.state_dir)
    while is_with_filter(record := call.job(str(job_id))):
        try:
            probe.check()
            probe.wait([job_id])
        except NoController:
            return  # the job is on disk, and a script that saw an error would submit it again
    if record.state is State.FAILED and not record.is_admitted:
        report_verdicts([record])


def add(call: Call) -> None:
    job = call.job()
    spec = call.reader.versions(job.id).effective["spec"]
    is_in_jobs_folder = os.getcwd() == job.source.folder and "workDir" not in spec
    element = _task_of(call.arguments, system_of(spec), spec.get("env", {}), is_in_jobs_folder)
    reply = call.send(_checked(call, submitting.added_task(call.reader, job, element)))
    _warn(element, has_flag_that_type_forbids(call.arguments))
    click.echo(f"Task {job.id}.{reply.task_id} added.")


def modify(call: Call) -> None:
    if not _modify(call, call.job()):
        raise Misuse("job modify needs something to change", "/? lists the flags")


def _create(call: Call, is_draft: bool) -> int:
    arguments = call.arguments
    live = _live_changes(call)
    path = arguments.value("jobfile")
    job = Element("Job") if path is None else as_job(read_job_element(path))
    parents_from = Element("Job") if "parentjobids" in arguments else job
    _put_flags(call, job)
    if arguments.command is not None:
        system = submitting.system_of_new_jobs(call.reader)
        task = _task_of(arguments, system, job.env, is_in_jobs_folder=True, is_beside_job_flags=True)
        task.warnings = job.warnings
        job.children.append(task)
    kept = [] if live.clear_excluded else values.read_list(job.text("ExcludedNodes"))
    kept = [name for name in kept if name.lower() not in lower_names(live.remove_excluded)]
    job.put("ExcludedNodes", ",".join(kept + live.add_excluded))
    folder = "/" if sys.platform == "win32" else os.getcwd()
    (job_id,) = call.send(submitting.new_job(call.reader, job, folder, is_draft, parents_from)).job_ids
    if live.progress is not None or live.message is not None:
        call.send(commands.Modify(Target(str(job_id)), progress=live.progress, message=live.message))
    _warn(job, has_flag_that_type_forbids(arguments, is_beside_job_flags=True))
    return job_id


def _task_of(
    arguments: Arguments,
    system: System,
    job_env: dict[str, str],
    is_in_jobs_folder: bool,
    is_beside_job_flags: bool = False,
) -> Element:
    """Returns the task that the flags and the command describe. The caller's folder counts only from Linux to Linux."""
    if system is System.WINDOWS and arguments.command_words:
        arguments.command = windows_command_line(arguments.command_words)
    task = task_from_flags(arguments, is_beside_job_flags)
    if sys.platform != "win32" and system is System.LINUX:
        _resolve_paths(task, job_env, is_in_jobs_folder)
    elif system is System.LINUX and "WorkDirectory" not in task:
        task.put("WorkDirectory", HOME)
    return task


def _modify(call: Call, job: JobRecord) -> bool:
    """Makes the changes to a job that the flags ask for. Returns whether they ask for any."""
    element = Element("Job")
    _put_flags(call, element)
    changes = submitting.changed_job(call.reader, job, element)
    command = replace(_live_changes(call), target=changes.target, fields=changes.fields, labels=changes.labels)
    if command == commands.Modify(command.target):
        return False
    call.send(_checked(call, command) if command.fields or command.labels else command)
    return True


def _put_flags(call: Call, job: Element) -> None:
    if "parentjobids" in call.arguments:
        parents = values.read_list(",".join(call.arguments.values("parentjobids")))
        call.arguments.flags["parentjobids"] = [",".join(str(call.job(parent).id) for parent in parents)]
    put_job_flags(job, call.arguments, datetime.now())


def _live_changes(call: Call) -> commands.Modify:
    """Returns the changes to a job's progress and excluded nodes that the flags ask for, with no target yet."""
    arguments = call.arguments
    percent = call.arguments.value("progress")
    progress = None if percent is None else call.read("progress", values.read_percent, percent)
    return commands.Modify(
        Target(""),
        progress=progress,
        message=arguments.value("progressmsg"),
        add_excluded=values.read_list(",".join(arguments.values("addexcludednodes"))),
        remove_excluded=values.read_list(",".join(arguments.values("removeexcludednodes"))),
        clear_excluded=call.is_on("clearexcludednodes"),
    )


def _checked(call: Call, command: commands.JobCommand) -> commands.JobCommand:
    from orchestrator.manifest.requests import check_command

    def fetch_job(reference: str) -> tuple[Document, bool]:
        record = call.job(reference)
        return call.reader.versions(record.id).effective, record.is_configuring

    return check_command(command, fetch_job)


def _resolve_paths(task: Element, job_env: dict[str, str], is_in_jobs_folder: bool) -> None:
    """Puts in the caller's folder and variables. The task's own variables are left to its node."""
    is_scanned = "IsParametric" in task or task.text("Type").strip().lower() not in ("", "basic")

    def literal(text: str) -> str:
        return re.sub(r"[*^]", r"^\g<0>", text) if is_scanned else text

    own = {name.upper() for name in (*job_env, *task.env)}
    callers = {
        n: literal(v) for n, v in os.environ.items() if n.upper() not in own and not re.match("CCP_|ORCHESTRATOR_", n)
    }
    for attribute in (one.name for one in OF_TASKS if one.field in PATH_FIELDS and one.name in task):
        task.put(attribute, with_variables(task.text(attribute), callers))
    if not is_in_jobs_folder and not (folder := task.text("WorkDirectory")).startswith(("%", "~")):
        task.put("WorkDirectory", os.path.join(literal(os.getcwd()), folder).removesuffix("/") or "/")


def _warn(element: Element, would_hpc_pack_refuse: bool) -> None:
    # A script written for HPC Pack may take any standard error for failure, but it makes no call that HPC Pack refuses.
    if would_hpc_pack_refuse or sys.stderr.isatty():
        print_warnings(element.warnings)
