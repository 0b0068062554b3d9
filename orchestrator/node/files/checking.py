"""Compares the files of finished sub-tasks with what they were."""

import posixpath
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.host import file_trees
from orchestrator.host.file_digests import FileDigests
from orchestrator.host.file_trees import Heartbeat
from orchestrator.model.protocol.file_checks import CheckResult, Difference
from orchestrator.model.protocol.fingerprints import UNSTEADY, Fingerprint, entry_key
from orchestrator.model.spec.globs import escaped
from orchestrator.model.spec.lookups import lists_read
from orchestrator.model.spec.task_files import Input, InputPath
from orchestrator.model.values import pluralize
from orchestrator.node.files.inputs import FingerprintCache, InputMissing, Inputs
from orchestrator.node.files.outputs import MISSING, what_is_lacking
from orchestrator.node.files.paths import ROOTS, TaskFiles


class FinishedFiles(NamedTuple):
    """A finished sub-task's files, and the fingerprints with which its inputs are compared."""

    number: int
    files: TaskFiles
    fingerprints: list[Fingerprint]
    is_remade: bool = False


def check_subtasks(subtasks: list[FinishedFiles], digests: FileDigests, heartbeat: Heartbeat) -> list[CheckResult]:
    """Checks the files of some sub-tasks. Those whose files are all unchanged are left out of the results."""
    cache = FingerprintCache()
    results = []
    for number, files, fingerprints, is_remade in subtasks:
        result = _check_subtask(number, files, fingerprints, Inputs(files, digests, heartbeat, cache), heartbeat)
        if is_remade:
            result = replace(result, remade=[files.full(output.path) for output in files.outputs if output.temporary])
        if result != CheckResult(number):
            results.append(result)
    return results


def _check_subtask(
    number: int, files: TaskFiles, earlier: list[Fingerprint], inputs: Inputs, heartbeat: Heartbeat
) -> CheckResult:
    try:
        result = _compare(number, files, earlier, inputs, heartbeat)
    except OSError as error:
        result = CheckResult(number, f"{files.shown(error.filename)} cannot be read: {error.strerror}")
    try:
        # This comes last, so that a folder which is unmounted in the middle of the check is not missed.
        if result != CheckResult(number):
            file_trees.require_folder(files.work_dir)
    except OSError as error:
        return CheckResult(number, f"the workDir {files.work_dir} cannot be entered: {error.strerror}")
    return result


def _compare(
    number: int, files: TaskFiles, earlier: list[Fingerprint], inputs: Inputs, heartbeat: Heartbeat
) -> CheckResult:
    outputs: list[Difference] = []
    temporaries: list[Difference] = []
    for output in files.outputs:
        if lack := what_is_lacking(files, output, heartbeat):
            phrase = f"its output {output.path} {'is gone' if lack == MISSING else lack}"
            (temporaries if output.temporary else outputs).append(Difference(phrase, files.full(output.path)))
    by_entry = {fingerprint.entry: fingerprint for fingerprint in earlier}
    changed = []
    for entry in files.inputs:
        if before := by_entry.get(entry_key(entry.declared)):
            now = _compare_input(files, inputs, entry, before)
            if isinstance(now, Difference):
                changed.append(now)
            else:
                by_entry[now.entry] = now
    refreshed = [by_entry[fingerprint.entry] for fingerprint in earlier]
    return CheckResult(
        number, "", changed, outputs, temporaries, fingerprints=None if refreshed == earlier else refreshed
    )


def _compare_input(files: TaskFiles, inputs: Inputs, entry: Input, before: Fingerprint) -> Fingerprint | Difference:
    try:
        now = inputs.fingerprint(entry, before)
        if now.content == before.content:
            return now
        what = "changed while it ran" if before.content == UNSTEADY else _what_changed(files, inputs, entry, before)
    except InputMissing as missing:
        return _difference(files, missing.path, "is gone")
    if len(entry.paths) == 1:
        return _difference(files, entry.paths[0], what)
    # The frames of a chunk come from one place, so the first tells whether they are temporary. A list's paths may not.
    full_path = "" if lists_read([entry.declared]) else _difference(files, entry.paths[0], what).full_path
    return Difference(f"its input {entry.declared} {what}", full_path)


def _what_changed(files: TaskFiles, inputs: Inputs, entry: Input, before: Fingerprint) -> str:
    """Says that an input has changed and, if it stands for several files, which of them are newer than they were."""
    newer = inputs.written_since(entry, before)
    if not newer or (len(entry.paths) == 1 and newer == [files.full(entry.paths[0].text)]):
        return "has changed"
    others = f" and {pluralize(len(newer) - 1, 'other file')} were" if newer[1:] else " was"
    return f"has changed, and {files.shown(newer[0])}{others} written since it ran"


def _difference(files: TaskFiles, path: InputPath, what: str) -> Difference:
    pattern = path.pattern or escaped(path.text)
    full_path = pattern if pattern.startswith(ROOTS) else posixpath.join(escaped(files.work_dir), pattern)
    return Difference(f"its input {path.text} {what}", full_path)
