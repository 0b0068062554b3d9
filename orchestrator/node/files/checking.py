"""Compares the files of finished sub-tasks with what they were."""

import os

from orchestrator.host import file_trees
from orchestrator.host.file_digests import FileDigests
from orchestrator.host.file_trees import Pulse
from orchestrator.model.protocol.file_checks import Difference, Sighting
from orchestrator.model.protocol.fingerprints import UNSTEADY, Fingerprint, entry_key
from orchestrator.model.spec.globs import escaped
from orchestrator.model.spec.task_files import Input, InputPath
from orchestrator.node.files.inputs import InputMissing, Inputs, Memory
from orchestrator.node.files.outputs import MISSING, what_is_lacking
from orchestrator.node.files.paths import TaskFiles

FinishedFiles = tuple[int, TaskFiles, list[Fingerprint]]  # with the sub-task's number first


def sightings_of(subtasks: list[FinishedFiles], digests: FileDigests, pulse: Pulse) -> list[Sighting]:
    """Looks at the files of some sub-tasks, and leaves out those of which there is nothing to say."""
    memory: Memory = {}
    sightings = []
    for number, files, fingerprints in subtasks:
        sighting = _sighting_of(number, files, fingerprints, Inputs(files, digests, pulse, memory), pulse)
        if sighting != Sighting(number):
            sightings.append(sighting)
    return sightings


def _sighting_of(number: int, files: TaskFiles, earlier: list[Fingerprint], inputs: Inputs, pulse: Pulse) -> Sighting:
    try:
        sighting = _compare(number, files, earlier, inputs, pulse)
    except OSError as error:
        sighting = Sighting(number, f"{files.shown(error.filename)} cannot be read: {error.strerror}")
    try:
        # This comes last, so that a folder which is unmounted in the middle of the look is not missed.
        if sighting != Sighting(number):
            file_trees.require_folder(files.work_dir)
    except OSError as error:
        return Sighting(number, f"the workDir {files.work_dir} cannot be entered: {error.strerror}")
    return sighting


def _compare(number: int, files: TaskFiles, earlier: list[Fingerprint], inputs: Inputs, pulse: Pulse) -> Sighting:
    outputs: list[Difference] = []
    temporaries: list[Difference] = []
    for output in files.outputs:
        if lack := what_is_lacking(files, output, pulse):
            phrase = f"its output {output.path} {'is gone' if lack == MISSING else lack}"
            (temporaries if output.temporary else outputs).append(Difference(phrase, files.full(output.path)))
    by_entry = {fingerprint.entry: fingerprint for fingerprint in earlier}
    changed = []
    for entry in files.inputs:
        if before := by_entry.get(entry_key(entry.declared)):
            now = _look_again(files, inputs, entry, before)
            if isinstance(now, Difference):
                changed.append(now)
            else:
                by_entry[now.entry] = now
    refreshed = [by_entry[fingerprint.entry] for fingerprint in earlier]
    return Sighting(number, "", changed, outputs, temporaries, None if refreshed == earlier else refreshed)


def _look_again(files: TaskFiles, inputs: Inputs, entry: Input, before: Fingerprint) -> Fingerprint | Difference:
    try:
        now = inputs.fingerprint(entry, before)
    except InputMissing as missing:
        return _difference(files, missing.path, "is gone")
    if now.content == before.content:
        return now
    what = "changed while it ran" if before.content == UNSTEADY else "has changed"
    if len(entry.paths) == 1:
        return _difference(files, entry.paths[0], what)
    return Difference(f"its input {entry.declared} {what}", "")


def _difference(files: TaskFiles, path: InputPath, what: str) -> Difference:
    place = os.path.join(escaped(files.work_dir), path.pattern or escaped(path.text))
    return Difference(f"its input {path.text} {what}", place)
