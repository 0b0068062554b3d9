"""`--set FIELD=VALUE`: changes a job's YAML tree before it is checked, as if the file had been edited."""

from collections.abc import Collection
from typing import NamedTuple

from orchestrator.manifest.findings import Findings, Position
from orchestrator.manifest.merging import FRAME_FIELDS, sweep_as_mapping, task_name
from orchestrator.manifest.schema import Schema, load_schema, types_of
from orchestrator.manifest.yaml_tree import Mapping, Node, Path, Scalar, Sequence, locate, read_documents
from orchestrator.model.errors import suggest
from orchestrator.model.spec.secrets import FROM_FILE
from orchestrator.model.spec.specs import Document, names_read

_NEEDED_TO_READ_BASES = ("extends", "owner")


class Setting(NamedTuple):
    field: str  # dotted, under `spec`, where tasks go by name
    value: str
    prefers_task: bool = False  # a field that both the job and its only task can have is the task's

    @property
    def concerns_bases(self) -> bool:
        return self.field.removeprefix("spec.") in _NEEDED_TO_READ_BASES


def with_settings(root: Mapping, settings: Collection[Setting], findings: Findings) -> Mapping:
    """Returns a job with these settings made, in order. One that cannot be made is reported and left out."""
    for setting in settings:
        key_at = _whole_of(_source(setting, setting.field))
        path = _path_of(setting, root, key_at, findings)
        value = _value_of(setting, _schema_at(path), findings) if path else None
        if path and value:
            changed = _with_value(root, path, key_at, value)
            assert isinstance(changed, Mapping)
            root = changed
    return root


def check_new_variables(document: Document, root: Mapping, before: Mapping, findings: Findings) -> None:
    """Reports each added variable that no task reads, since a misspelt one would leave the work as it was."""
    spec = document["spec"]
    declared = _node_at(before, ("spec", "vars"))
    known = list(declared.entries) if isinstance(declared, Mapping) else []
    read = {name for task in spec["tasks"] for name in names_read("vars", task, spec)}
    for name in spec.get("vars", {}):
        if name not in known and read.isdisjoint((name, "")):
            key, value = locate(root, ("spec", "vars", name))
            message = f'no task reads the variable "{name}"'
            findings.error((key or value).at, "unread-variable", message, suggest(name, known))


def _source(setting: Setting, text: str) -> Findings:
    """Returns a part of a setting as a file of its own, for diagnostics to point into."""
    return Findings(f"--set {setting.field}", text.encode())


def _whole_of(source: Findings) -> Position:
    return Position(1, 1, len(source.line(1)), source)


def _path_of(setting: Setting, root: Mapping, at: Position, findings: Findings) -> Path | None:
    tasks = _node_at(root, ("spec", "tasks"))
    entries = tasks.entries if isinstance(tasks, Sequence) else []
    positions = {task_name(task): position for position, task in enumerate(entries)}
    field = setting.field.removeprefix("spec.")
    head = field.partition(".")[0]
    if head == "tasks":
        name = max((name for name in positions if field.startswith(f"tasks.{name}.")), key=len, default=None)
        if name is None:
            remedy = f"write tasks.NAME.FIELD; {suggest('', positions)}"
            findings.error(at, "unknown-task", f'"{field}" names no field of a task', remedy)
            return None
        return ("spec", "tasks", positions[name], *field.removeprefix(f"tasks.{name}.").split("."))
    is_of_tasks = head in _schema_at(("spec", "tasks", 0))["properties"]
    is_of_jobs = head in _schema_at(("spec",))["properties"]
    if is_of_tasks and len(entries) == 1 and (setting.prefers_task or not is_of_jobs):
        return ("spec", "tasks", 0, *field.split("."))
    if is_of_tasks and not is_of_jobs:
        remedy = f"write tasks.NAME.{field}; {suggest('', positions)}"
        findings.error(at, "unknown-field", f"{head} is a field of a task, so the task must be named", remedy)
        return None
    return ("spec", *field.split("."))


def _node_at(root: Node, path: tuple[str, ...]) -> Node | None:
    node: Node | None = root
    for step in path:
        node = node.get(step) if isinstance(node, Mapping) else None
    return node


def _schema_at(path: Path) -> Schema:
    schema = load_schema("Job")
    for step in path:
        if isinstance(step, int):
            schema = schema["items"]
        else:
            schema = schema.get("properties", {}).get(step) or schema.get("additionalProperties") or {}
    return schema


def _value_of(setting: Setting, schema: Schema, findings: Findings) -> Node | None:
    """Reads a value. It is text as typed, unless it is in brackets and the field can be a list or a mapping."""
    text = setting.value
    source = _source(setting, text)
    may_nest = {"[": "array", "{": "object"}.get(text[:1]) in types_of(schema)
    is_variables_text = FROM_FILE in schema.get("properties", ()) and FROM_FILE not in text  # it may well be JSON
    if may_nest and not is_variables_text and not text.startswith(("{{", "[ ", "[[")):
        roots = list(read_documents(source, is_included=True))
        findings.include(source)
        return None if source.has_errors else roots[0]
    # An empty value is YAML's null, which unsets the field.
    return Scalar(_whole_of(source), text, plain=not text, is_block=False, last_line=1)


def _with_value(node: Node | None, path: Path, key_at: Position, value: Node) -> Node:
    """Returns a copy of a tree that has this value at a path. Mappings are made on the way as needed."""
    if not path:
        return value
    step = path[0]
    if isinstance(step, int):
        assert isinstance(node, Sequence)
        entries = list(node.entries)
        entries[step] = _with_value(entries[step], path[1:], key_at, value)
        return Sequence(node.at, entries)
    holder = node if isinstance(node, Mapping) else Mapping(key_at, {})
    new_key = Scalar(key_at, step, plain=False, is_block=False, last_line=1)
    key, child = holder.entries.get(step, (new_key, None))
    if child and step == "sweep" and len(path) == 2 and path[1] in FRAME_FIELDS:
        child = sweep_as_mapping(child)
    changed = _with_value(child, path[1:], key_at, value)
    return Mapping(holder.at, holder.entries | {step: (new_key if len(path) == 1 else key, changed)})
