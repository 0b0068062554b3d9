"""Works out the values of `tasks.NAME.items` and `tasks.NAME.outputs`."""

import posixpath
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.model.protocol.parent_lists import ParentList
from orchestrator.model.spec.home_paths import with_home
from orchestrator.model.spec.specs import Program
from orchestrator.model.spec.sweeps import item_word
from orchestrator.placeholders.program import CompiledProgram, Setting, holes_of


class Folders(NamedTuple):
    job: str  # where a relative workDir starts
    home: str


def with_parent_lists(
    compiled: CompiledProgram, parents: Mapping[str, ParentList], setting: Setting, folders: Folders
) -> CompiledProgram:
    """Returns a task's program with the lists that it reads of these parents filled in."""
    lists: dict[str, dict[str, list[str]]] = {}
    for name, parent in parents.items():
        wanted = compiled.program.lists[name]
        lists[name] = {}
        if "items" in wanted:
            lists[name]["items"] = [item_word(item, parent.key) for item in parent.items]
        if "outputs" in wanted:
            lists[name]["outputs"] = _outputs(parent, compiled.program, replace(setting, task=name), folders)
    return compiled.with_lists(lists) if lists else compiled


def _outputs(parent: ParentList, reader: Program, setting: Setting, folders: Folders) -> list[str]:
    """Returns a parent's outputs: as they are written if the reader has the same workDir, or else as full paths."""
    compiled = CompiledProgram(parent.program, setting)
    work_dir = parent.program.paths.get("workDir")
    varying_names = {"index", "item", "chunk", "task"}
    varies = any(hole.expression.names & varying_names for hole in holes_of(compiled.fields.get(("workDir",), [])))
    is_shared = work_dir == reader.paths.get("workDir") and not varies
    paths = []
    for index, item in zip(parent.indexes, parent.items, strict=True):
        names = compiled.names(index, item, attempt=1)
        start = "" if is_shared else folders.job
        if work_dir is not None and not is_shared:
            start = posixpath.join(
                start, with_home(work_dir, compiled.render_field(("workDir",), names, {}), folders.home)
            )
        for declared, path in compiled.render_outputs(names, item):
            paths.append(posixpath.join(start, with_home(declared.path, path, folders.home)))
    return paths
