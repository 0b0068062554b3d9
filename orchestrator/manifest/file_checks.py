"""Checks on a task's `inputs` and `outputs`."""

import posixpath
import re

from orchestrator.manifest.task_site import TaskSite
from orchestrator.model.spec.specs import NODE_TASKS, TaskKind, TaskSpec
from orchestrator.placeholders.program import CompiledProgram, Field, holes_of
from orchestrator.placeholders.scan import Hole, Piece

_TO_GLOB = "write ^* for a glob, or {{ index }} for the index"


def check_files(site: TaskSite, compiled: CompiledProgram, task: TaskSpec) -> None:
    program = task.program
    if program.kind in NODE_TASKS:  # it is refused for having any
        return
    for position, path in enumerate(program.inputs):
        field = ("inputs", position)
        _warn_of_variables(site, field, path)
        if program.kind is not TaskKind.BASIC and _looks_like_glob(compiled.fields.get(field, []), program.kind):
            site.warning(field, "suspicious-star", "this * becomes the sub-task's index", _TO_GLOB)
    read = set(map(posixpath.normpath, program.inputs))
    for position, output in enumerate(program.outputs):
        field = ("outputs", position)
        _warn_of_variables(site, field, output.path)
        if posixpath.normpath(output.path) in read:
            message = "this output is also an input, so changes to it will not be noticed"
            site.warning(field, "no-effect", message, "write the result to another file")
        if field in compiled.fields:
            _check_output(site, compiled, field, task)


def _check_output(site: TaskSite, compiled: CompiledProgram, field: Field, task: TaskSpec) -> None:
    pieces = compiled.fields[field]
    if any("*" in piece for piece in pieces if isinstance(piece, str)):
        remedy = "name each file, or name their folder as {path: FOLDER, minSize: 1}"
        site.error(field, "invalid-value", "an output cannot be a glob", remedy)
    elif task.sweep.size > 1 and not holes_of(pieces + compiled.fields.get(("workDir",), [])):
        message = "every sub-task of the sweep has this same output, so one can pass for all"
        site.warning(field, "shared-output", message, "put * or {{ item }} in the path")


def _looks_like_glob(pieces: list[Piece], kind: TaskKind) -> bool:
    """Says whether a sweep's input has asterisks that were probably meant as wildcards."""
    for position, piece in enumerate(pieces):
        if isinstance(piece, Hole) and piece.is_star:
            is_single = piece.expression.source == "index"
            before = str(pieces[position - 1])
            after = str(pieces[position + 1])
            is_whole_folder = before[-1:] in ("", "/") and after.startswith("/")
            if (is_single and kind is TaskKind.ITEMS) or (is_whole_folder and "%02d" in piece.expression.source):
                return True
    return False


def _warn_of_variables(site: TaskSite, field: Field, path: str) -> None:
    if re.search(r"\$\{?[A-Z]", path):
        site.warning(field, "unexpanded", f"variables are not expanded in {field[0]}", "use ~/ or {{ vars.NAME }}")
