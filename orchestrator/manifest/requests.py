"""Checks on what a command would put into a job. Anyone can write to the socket, so the controller makes them too."""

from collections.abc import Callable

from msgspec.structs import replace

from orchestrator.manifest.fragments import validated
from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.spec.item_types import ITEM_TYPES
from orchestrator.model.spec.specs import Document
from orchestrator.model.values import check_task_name, parse_duration, parse_new_priority, parse_time

_STANDALONE: dict[str, Callable[[str], object]] = {"priority": parse_new_priority, "runTime": parse_duration}
_MODIFIABLE = {
    *_STANDALONE,
    *("project", "template", "holdUntil", "dependsOn", "licenses", "env", "retries", "validExitCodes"),
    *("deadline", "notify"),
    *("resources", "nodeGroups", "nodeGroupOp", "requestedNodes", "nodeFilter", "orderBy"),
    *("exclusive", "singleNode", "runUntilCanceled", "failOnTaskFailure", "failDependentTasks", "preemptable"),
}

# Given a reference to a job: its manifest in force, and whether it is a draft.
FetchJob = Callable[[str], tuple[Document, bool]]


def check_command(command: commands.JobCommand, fetch_job: FetchJob) -> commands.JobCommand:
    """Checks a command, and returns it with its values as a file would give them."""
    match command:
        case commands.RunJobs():
            checked = [_checked_manifest(submitted, None) for submitted in command.manifests]
            return replace(command, manifests=checked)
        case commands.Submit():
            checked = [_checked_manifest(submitted, command) for submitted in command.manifests]
            return replace(command, manifests=checked)
        case commands.Hold() if command.until is not None:
            parse_time(command.until)
        case commands.Modify():
            return _checked_modify(command, fetch_job)
        case commands.AddTask():
            job, _ = fetch_job(command.target.job)
            return replace(command, task=_checked_task(command, job))
    return command


def check_folder(folder: str) -> None:
    """Raises UserError unless a job can have this as its folder."""
    if not folder.startswith("/") or "\0" in folder:
        raise UserError("a job's folder must be an absolute path")


def _checked_manifest(
    submitted: commands.SubmittedManifest, submit: commands.Submit | None
) -> commands.SubmittedManifest:
    check_folder(submitted.folder)
    metadata = submitted.document.get("metadata")
    is_draft = bool(submit and submit.is_draft)
    if submit and isinstance(metadata, dict) and "name" not in metadata:
        document = validated(submitted.document | {"metadata": metadata | {"name": "job"}}, is_draft)
        del document["metadata"]["name"]
        return replace(submitted, document=document)
    return replace(submitted, document=validated(submitted.document, is_draft))


def _checked_modify(command: commands.Modify, fetch_job: FetchJob) -> commands.Modify:
    for field, value in command.fields.items():
        if field not in _MODIFIABLE or (field in _STANDALONE and type(value) not in (str, int, type(None))):
            raise UserError(f"modify cannot set {field} to that")
        if field in _STANDALONE and value is not None:
            _STANDALONE[field](value)
    if not (command.tasks or command.labels or command.fields.keys() - _STANDALONE):
        return command
    job, is_draft = fetch_job(command.target.job)
    spec = job["spec"] | command.fields | {"tasks": command.tasks + job["spec"]["tasks"]}
    spec = validated(job | {"metadata": job["metadata"] | {"labels": command.labels}, "spec": spec}, is_draft)["spec"]
    fields = {field: value if field in _STANDALONE else spec.get(field) for field, value in command.fields.items()}
    return replace(command, fields=fields, tasks=spec["tasks"][: len(command.tasks)])


def _checked_task(command: commands.AddTask, job: Document) -> Document:
    """Checks an added task by itself, since the whole job is slow to check. The core checks its name and parents."""
    for parent in command.parents:
        check_task_name(parent)
    trial = job | {"spec": job["spec"] | {"tasks": [{"name": "task"} | command.task]}}
    task: Document = validated(trial, is_draft=True)["spec"]["tasks"][0]
    return {field: value for field, value in task.items() if field in command.task or field == ITEM_TYPES}
