"""What is done with a sub-task's files before its command starts, and after the command has succeeded."""

import os
from contextlib import suppress

from orchestrator.host import file_trees
from orchestrator.host.file_digests import FileDigests
from orchestrator.host.file_trees import Heartbeat
from orchestrator.model.protocol.fingerprints import UNSTEADY, Fingerprint
from orchestrator.model.spec.task_files import Input, Output
from orchestrator.model.states import Reason
from orchestrator.model.values import pluralize
from orchestrator.node.files.inputs import InputMissing, Inputs
from orchestrator.node.files.outputs import what_is_lacking
from orchestrator.node.files.paths import TaskFiles


class FileFault(Exception):
    """Something about its files fails an attempt."""

    def __init__(self, reason: Reason, message: str) -> None:
        self.reason = reason
        self.message = message

    @property
    def may_pass(self) -> bool:
        """Says whether a network file system may just not be showing the file yet."""
        return self.reason in (Reason.INPUT_MISSING, Reason.OUTPUT_MISSING)


def before_command(files: TaskFiles, node: str, digests: FileDigests, heartbeat: Heartbeat) -> list[Fingerprint]:
    """Fingerprints the inputs, and makes the folders for the outputs. Raises FileFault."""
    try:
        file_trees.require_folder(files.work_dir)  # or making an output's folder would make it too
    except OSError as error:
        message = f"could not enter its workDir {files.work_dir} on node {node}: {error.strerror}"
        raise FileFault(Reason.WORK_DIR_MISSING, message) from None
    inputs = Inputs(files, digests, heartbeat)
    fingerprints = [_first_fingerprint(files, inputs, entry) for entry in files.inputs]
    for output in files.outputs:
        _make_folder_for(files, output)
    return fingerprints


def after_command(
    files: TaskFiles, at_start: list[Fingerprint], digests: FileDigests, heartbeat: Heartbeat
) -> list[Fingerprint]:
    """Makes sure of the outputs, and returns the fingerprints to keep. Raises FileFault."""
    faults = [fault for output in files.outputs if (fault := _fault_of(files, output, heartbeat))]
    if faults:
        others = f" (and {pluralize(len(faults) - 1, 'other output')})" if faults[1:] else ""
        raise FileFault(Reason.OUTPUT_MISSING, f"exited with a valid code, but its output {faults[0]}{others}")
    inputs = Inputs(files, digests, heartbeat)
    return [_last_fingerprint(inputs, entry, first) for entry, first in zip(files.inputs, at_start, strict=True)]


def _first_fingerprint(files: TaskFiles, inputs: Inputs, entry: Input) -> Fingerprint:
    try:
        return inputs.fingerprint(entry)
    except InputMissing as missing:
        _refresh_folder_of(files.full(missing.path.text))
        fault = f"{missing.path.text} {'matches nothing' if missing.path.pattern else 'is missing'}"
    except OSError as error:
        fault = f"{files.shown(error.filename)} cannot be read: {error.strerror}"
    raise FileFault(Reason.INPUT_MISSING, f"did not start, because its input {fault}")


def _last_fingerprint(inputs: Inputs, entry: Input, first: Fingerprint) -> Fingerprint:
    """Looks at an input again. If it has changed meanwhile, nobody can say which version the command read."""
    try:
        last = inputs.fingerprint(entry, first)
    except InputMissing:  # a command may use its input up
        return first
    except OSError:
        return Fingerprint(first.entry, UNSTEADY)
    return last if last.content == first.content else Fingerprint(first.entry, UNSTEADY)


def _make_folder_for(files: TaskFiles, output: Output) -> None:
    folder, _, _ = files.full(output.path).rstrip("/").rpartition("/")
    try:
        if folder not in ("", files.work_dir) and not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
    except OSError as error:
        message = f"could not make the folder {files.shown(folder)} for its output: {error.strerror}"
        raise FileFault(Reason.FILE_NOT_OPENED, message) from None


def _fault_of(files: TaskFiles, output: Output, heartbeat: Heartbeat) -> str | None:
    try:
        lack = what_is_lacking(files, output, heartbeat)
    except OSError as error:
        lack = f"cannot be seen: {error.strerror}"
    if lack is None:
        return None
    _refresh_folder_of(files.full(output.path))
    return f"{output.path} {lack}"


def _refresh_folder_of(path: str) -> None:
    """Has the next look at a path see what other machines have written, by way of the nearest folder that exists."""
    folder = os.path.dirname(path.rstrip("/"))
    while folder != os.path.dirname(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    with suppress(OSError):
        file_trees.refresh(folder)
