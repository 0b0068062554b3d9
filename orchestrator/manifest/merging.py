"""Lays a job's spec over that of its base. It works on YAML trees, so every value keeps its file and its line.

Trees share nodes, through aliases and between the jobs that extend one base, so no node is ever changed.
"""

from collections.abc import Callable

from orchestrator.manifest.yaml_tree import Mapping, Node, Scalar, Sequence
from orchestrator.model.spec.schedules import TIME_FIELDS

# Fields that exclude each other, so that giving one sets aside the base's choice.
_AMOUNTS = frozenset({"cores", "sockets", "nodes"})
# The fields that say where a sweep's items come from, each with the form of sweep that it makes.
_SWEEP_FORMS = {"start": "range", "end": "range"} | {one: one for one in ("frames", "values", "matrix", "file", "glob")}
# The fields of a sweep over frames, which may also be written as just its frame list.
FRAME_FIELDS = frozenset({"frames", "chunk", "order"})

_Merge = Callable[[Node, Node], Node]


def merged_spec(base: Mapping, own: Mapping) -> Mapping:
    return _merged_fields(base, own, {"tasks": _merged_tasks, "schedule": _merged_schedule, "dependsOn": _replaced})


def _merged(base: Node, own: Node) -> Node:
    if isinstance(base, Mapping) and isinstance(own, Mapping):
        return _merged_fields(base, own, {})
    return _replaced(base, own)


def _replaced(base: Node, own: Node) -> Node:
    # `env:` with its entries commented out must not take away the base's.
    is_left_empty = isinstance(own, Scalar) and own.plain and not own.text
    return base if is_left_empty and not isinstance(base, Scalar) else own


def _merged_fields(base: Mapping, own: Mapping, special: dict[str, _Merge]) -> Mapping:
    entries = dict(base.entries)
    for name, (key, value) in own.entries.items():
        inherited = base.get(name)
        merge = special.get(name, _merged)
        entries[name] = key, value if inherited is None else merge(inherited, value)
    return Mapping(own.at, entries)


def _merged_tasks(base: Node, own: Node) -> Node:
    """Returns the base's tasks, each merged with the job's task of the same name, and then the job's other tasks."""
    if not (isinstance(base, Sequence) and isinstance(own, Sequence)):
        return _replaced(base, own)
    tasks = list(base.entries)
    unmatched = {name: position for position, task in enumerate(tasks) if (name := task_name(task))}
    for task in own.entries:
        # A name is matched only once, so that a second task of that name is reported as a duplicate.
        position = unmatched.pop(task_name(task), None)
        if position is None:
            tasks.append(task)
        else:
            tasks[position] = _merged_task(tasks[position], task)
    return Sequence(own.at, tasks)


def task_name(task: Node) -> str:
    """Returns a task's name, or an empty string if it is not a mapping that has one."""
    name = task.get("name") if isinstance(task, Mapping) else None
    return name.text if isinstance(name, Scalar) else ""


def _merged_task(base: Node, own: Node) -> Node:
    assert isinstance(base, Mapping)
    assert isinstance(own, Mapping)
    inherited = _without_rivals(base, own, _AMOUNTS)
    return _merged_fields(inherited, own, {"sweep": _merged_sweep, "dependsOn": _replaced})


def _merged_sweep(base: Node, own: Node) -> Node:
    """Merges two sweeps, unless they are of different forms."""
    if any(isinstance(sweep, Mapping) and _given(sweep) <= FRAME_FIELDS for sweep in (base, own)):
        base = sweep_as_mapping(base)
        own = sweep_as_mapping(own)
    base_forms = {_SWEEP_FORMS[name] for name in _given(base) if name in _SWEEP_FORMS}
    own_forms = {_SWEEP_FORMS[name] for name in _given(own) if name in _SWEEP_FORMS}
    return own if base_forms and own_forms and base_forms != own_forms else _merged(base, own)


def sweep_as_mapping(sweep: Node) -> Node:
    """Returns a sweep that is written as text in its longer form, `{frames: TEXT}`. Any other stays as it is."""
    if not isinstance(sweep, Scalar) or sweep.is_null:
        return sweep
    key = Scalar(sweep.at, "frames", plain=False, is_block=False, last_line=sweep.last_line)
    return Mapping(sweep.at, {"frames": (key, sweep)})


def _merged_schedule(base: Node, own: Node) -> Node:
    return _merged(_without_rivals(base, own, TIME_FIELDS) if isinstance(base, Mapping) else base, own)


def _without_rivals(base: Mapping, own: Node, alternatives: frozenset[str]) -> Mapping:
    """Drops the base's choice among some alternative fields, if the job makes another."""
    chosen = alternatives & _given(own)
    rivals = alternatives - chosen if chosen else frozenset()
    return Mapping(base.at, {name: entry for name, entry in base.entries.items() if name not in rivals})


def _given(node: Node) -> set[str]:
    entries = node.entries if isinstance(node, Mapping) else {}
    return {name for name, (_, value) in entries.items() if not (isinstance(value, Scalar) and value.is_null)}
