"""Manifests that commands put together from parts. They pass the same checks as a file."""

from collections import abc
from typing import Any, BinaryIO

import yaml

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.item_masks import add_masks_to_task
from orchestrator.manifest.reading import ReadOptions, read_manifests, read_within_limit
from orchestrator.manifest.schema import load_schema, to_data
from orchestrator.manifest.settings import Setting
from orchestrator.manifest.sheet_sources import SheetSources, no_sheets
from orchestrator.manifest.yaml_tree import MAX_FILE_SIZE, Mapping, Node, Sequence, locate, read_documents
from orchestrator.model.errors import Problem, UserError
from orchestrator.model.spec.item_types import add_representers, as_written
from orchestrator.model.spec.specs import SHEETS, Document, without_sheets


class _Dumper(yaml.CSafeDumper):
    """Writes items so that they keep their types."""


add_representers(_Dumper)


def validated(document: Document, is_draft: bool = False, settings: abc.Sequence[Setting] = ()) -> Document:
    """Checks a document, with these settings made, and returns it as it would be read from a file.

    A draft need have no work yet.
    """
    if is_draft and isinstance(spec := document.get("spec"), dict) and spec.get("runUntilCanceled", False) is False:
        valid = validated(document | {"spec": spec | {"runUntilCanceled": True}}, settings=settings)
        del valid["spec"]["runUntilCanceled"]
        return valid | {"spec": valid["spec"] | ({"runUntilCanceled": False} if "runUntilCanceled" in spec else {})}
    sheets = spec.get(SHEETS) if isinstance(spec := document.get("spec"), dict) else None
    document = without_sheets(as_written(document)) if isinstance(spec, dict) else document
    text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10**9, encoding="utf-8")
    sources = SheetSources(no_sheets, carried=sheets if isinstance(sheets, dict) else {})
    file = read_manifests("", text, sources, ReadOptions(settings))
    if first := next((one for one in file.diagnostics if one.severity == "error"), None):
        error = UserError(first.message, first.help)
        error.diagnostics = [
            Problem(severity=one.severity, code=one.code, message=one.message, help=one.help)
            for one in file.diagnostics
        ]
        raise error
    if not file.manifests:
        raise UserError("this is not a manifest")
    return file.manifests[0].document


def read_rewrite(path: str, stream: BinaryIO, job: Document) -> Document:
    """Returns `job` with the settings that a filter left in its file. Its name, tasks and owner stay as they are."""
    roots = _parse(path, stream.read(4 * MAX_FILE_SIZE))
    settings = roots[0].get("spec") if len(roots) == 1 and isinstance(roots[0], Mapping) else None
    if not isinstance(settings, Mapping):
        raise UserError(f'{path} no longer holds a job with a "spec"')
    spec = to_data(settings, load_schema("Job")["properties"]["spec"])
    return validated(job | {"spec": spec | {field: job["spec"].get(field) for field in ("tasks", "owner", SHEETS)}})


def read_added_tasks(path: str, stream: BinaryIO, job: Document) -> list[Document]:
    """Reads a task, a list of tasks, or a whole job's tasks, and checks them as part of `job`."""
    data = read_within_limit(stream)
    if len(data) > MAX_FILE_SIZE:
        raise UserError(f"{path} is larger than {MAX_FILE_SIZE // 2**20} MiB", "split it")
    added: list[Document] = []
    for root in _parse(path, data):
        for way_in in (("spec", "tasks"), ("tasks",)):
            key, node = locate(root, way_in)
            root = node if key and key.text == "tasks" else root
        entries = root.entries if isinstance(root, Sequence) else [root]
        added += map(_added_task, entries)
    if not added:
        raise UserError(f"{path} holds no task", "write a list like: - {name: extra, command: echo hello}")
    existing = job["spec"]["tasks"]
    for task in existing:
        if any(isinstance(new, dict) and new.get("name") == task["name"] for new in added):
            raise UserError(f'the job already has a task "{task["name"]}"', "give the new task another name")
    try:
        merged = validated(job | {"spec": job["spec"] | {"tasks": added + existing}})
    except UserError as error:
        raise UserError(f"{path}: {error.message}", error.remedy) from None
    return list(merged["spec"]["tasks"][: len(added)])


def _added_task(node: Node) -> Any:
    task = to_data(node, load_schema("Job")["definitions"]["task"])
    if isinstance(task, dict):
        add_masks_to_task(task, node)
    return task


def _parse(path: str, data: bytes) -> list[Node]:
    findings = Findings(path, data)
    roots = list(read_documents(findings))
    for diagnostic in findings.in_file_order():
        raise UserError(f"{path}:{diagnostic.line}:{diagnostic.column}: {diagnostic.message}", diagnostic.help)
    return roots
