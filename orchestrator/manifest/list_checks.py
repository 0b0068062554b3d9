"""Checks on a task's use of `tasks.NAME.items` and `tasks.NAME.outputs`, and on `sweep.from`."""

from collections.abc import Mapping

from orchestrator.manifest.task_site import TaskSite
from orchestrator.manifest.text_places import faulty_placeholder
from orchestrator.model.errors import UserError, suggest
from orchestrator.model.protocol.parent_lists import MAX_LISTED
from orchestrator.model.spec.dependencies import parent_names, sheet_writer
from orchestrator.model.spec.lookups import lists_read
from orchestrator.model.spec.secrets import FROM_FILE
from orchestrator.model.spec.specs import SWEEPS, TaskSpec
from orchestrator.model.spec.sweeps import FrameSweep
from orchestrator.placeholders.program import CompiledProgram, Field, Setting, holes_of, texts_of

_ONLY_FOR_ONE_ATTEMPT = frozenset({"attempt", "node", "tasks"})


def check_lists(site: TaskSite, specs: Mapping[str, TaskSpec]) -> None:
    """Checks each list that a task reads. `specs` leaves out the tasks that have other faults."""
    task = specs.get(site.declared.get("name", ""))
    if task is None or not task.program.lists:
        return
    for field, text in texts_of(task.program):
        for name in lists_read([text]):
            _report_list(site, task, field, text, name, specs)


def _report_list(
    site: TaskSite, task: TaskSpec, field: Field, text: str, name: str, specs: Mapping[str, TaskSpec]
) -> None:
    def fault_in(text: str) -> tuple[str, str] | None:
        read = lists_read([text])
        try:
            if name in read:
                _check_list(task, field, text, name, read[name], specs)
        except UserError as error:
            return error.message, error.remedy
        return None

    if fault := fault_in(text):
        site.error(field, "placeholder", *fault, faulty_placeholder(lambda other: fault_in(other) == fault))


def check_sheet_writer(site: TaskSite, sites: Mapping[str, TaskSite]) -> None:
    """Checks the task that a task's `sweep.from` names."""
    name = sheet_writer(site.declared)
    if name is None or name not in sites:
        return
    writer = sites[name].declared
    if "{{" in site.declared["sweep"].get("file", ""):
        site.error(("sweep", "file"), "invalid-value", "a sheet's path cannot have placeholders", "write it out")
    elif "sweep" in writer:
        remedy = "name a task with no sweep, which may gather the list from others that it depends on"
        site.error(
            ("sweep", "from"), "invalid-value", f"{name} runs more than once, so it cannot write the list", remedy
        )
    elif name in parent_names(site.declared, "each"):
        site.error(("dependsOn",), "unpaired-items", f"{name} has no sweep to follow", "remove each")


def _check_list(
    task: TaskSpec, field: Field, text: str, name: str, wanted: list[str], specs: Mapping[str, TaskSpec]
) -> None:
    if field[0] in ("outputs", "shell", "container", "wrapper", "workDir", "stdout", "stderr"):
        raise UserError(f"{field[0]} cannot use another task's lists", "use them in command, inputs, env or stdin")
    if field[2:] == (FROM_FILE,):
        raise UserError(f"{FROM_FILE} cannot use another task's lists", "write the path out, or use vars")
    if not name:
        raise UserError("tasks needs the name of a task", "write tasks.NAME.items, or tasks['A-NAME'].outputs")
    if name in task.depends_on and not wanted and f"{name}." not in text:
        raise UserError(f"tasks.{name} needs the name of a list", "write .items or .outputs after it")
    if name not in task.depends_on:
        remedy = f"add dependsOn: [{name}]" if name in specs else suggest(name, task.depends_on)
        raise UserError(f'{task.name} does not depend on a task "{name}", so it cannot use its lists', remedy)
    parent = specs.get(name)
    if parent is None:
        return
    if "items" in wanted and parent.program.kind not in SWEEPS:
        raise UserError(f"{name} has no sweep, so it has no items", f"use tasks.{name}.outputs")
    if parent.sweep.size > MAX_LISTED:
        message = (
            f"{name} has {parent.sweep.size:,} sub-tasks; the limit is {MAX_LISTED:,} for one whose lists are used"
        )
        raise UserError(message, "let each sub-task do more of the work, or merge in two steps")
    if "outputs" in wanted and isinstance(parent.sweep, FrameSweep) and parent.sweep.frames.size > MAX_LISTED:
        message = f"{name} has {parent.sweep.frames.size:,} frames; the limit is {MAX_LISTED:,} for one whose outputs"
        raise UserError(f"{message} are listed", "name their folder instead, or merge in two steps")
    if "outputs" in wanted:
        _check_outputs(parent)


def _check_outputs(parent: TaskSpec) -> None:
    if not parent.program.outputs:
        raise UserError(f"{parent.name} declares no outputs", f"add outputs to {parent.name}")
    compiled = CompiledProgram(parent.program, Setting("", 1, None, parent.name, ""), on_error=lambda _: None)
    for field, pieces in compiled.fields.items():
        names = {name for hole in holes_of(pieces) for name in hole.expression.names}
        if field[0] in ("outputs", "workDir") and (found := sorted(names & _ONLY_FOR_ONE_ATTEMPT)):
            message = f"the {field[0]} of {parent.name} uses {found[0]}, so no other task can know its outputs"
            raise UserError(message, f"take {found[0]} out of that path")
