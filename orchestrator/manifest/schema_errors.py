"""Validates a document against its schema, and words each failure for the person who wrote the YAML."""

import re
from typing import TYPE_CHECKING, Any

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.schema import is_count_or_expression, load_schema, types_of, validator
from orchestrator.manifest.yaml_hints import quoting_remedy
from orchestrator.manifest.yaml_tree import Mapping, Node, Path, locate
from orchestrator.model.errors import UserError, closest, suggest
from orchestrator.model.spec.secrets import FROM_FILE
from orchestrator.model.spec.specs import Document

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TYPE_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping",
}
_OTHER_TOOLS_WORDS = {
    **dict.fromkeys(("timeout", "walltime", "timelimit"), "runTime"),
    **dict.fromkeys(("needs", "after"), "dependsOn"),
    **dict.fromkeys(("cpus", "threads"), "cores"),
}
_EXAMPLES = {
    "apiVersion": "apiVersion: orchestrator/v1",
    "metadata": "metadata: {name: my-job}",
    "spec": "spec: {tasks: [{name: hello, command: echo hello}]}",
    "tasks": "tasks: [{name: hello, command: echo hello}]",
}


def path_text(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:] or "the manifest"


def check_schema(kind: str, document: Document, root: Node, findings: Findings) -> set[Path]:
    """Reports what the schema refuses, and returns the paths of the values that are unusable or missing."""
    refused: set[Path] = set()
    # The first error at a place is the one reported, and a format's message is the most exact.
    for error in sorted(validator(kind).iter_errors(document), key=lambda error: error.validator != "format"):
        path: Path = tuple(error.absolute_path)
        if error.validator == "additionalProperties":
            refused |= _unknown_fields(error, path, root, findings)
        elif error.validator == "required":
            refused |= _missing_fields(error, path, root, findings)
        else:
            is_key = "propertyNames" in error.schema_path
            path += (str(error.instance),) if is_key else ()
            if path not in refused:
                refused.add(path)
                key, node = locate(root, path)
                at = key.at if key and is_key else node.at
                if error.validator == "type" and isinstance(node, Mapping) and path[-1] == "command":
                    findings.error(
                        at, "wrong-type", "YAML reads this command as a mapping", quoting_remedy(findings, at)
                    )
                else:
                    findings.error(at, *_describe(error, path_text(path)))
    return refused


def _unknown_fields(error: Any, path: Path, root: Node, findings: Findings) -> set[Path]:
    known = error.schema["properties"]
    refused = set()
    for name in error.instance.keys() - known.keys():
        key, node = locate(root, (*path, name))
        remedy = suggest(name, known)
        job_fields = load_schema("Job")["properties"]["spec"]["properties"]
        if (usual := _OTHER_TOOLS_WORDS.get(name.lower())) in known:
            remedy = f'did you mean "{usual}"?'
        elif f"{name}.max" in known or f"{name}.minCores" in known:
            remedy = "name the whole field, as in resources.max: {max: 16}"
        elif "command" in known and name in job_fields:
            remedy = f"{name} belongs to the whole job: move it up, under spec"
        elif FROM_FILE in known and not closest(name, known):
            remedy = "if the value is meant as text, put it in single quotes; for a secret, write {fromFile: PATH}"
        elif not closest(name, known) and (" " in name or error.instance[name] is None):
            remedy = "inside { }, a comma ends a value: quote the value before it"
        findings.error((key or node).at, "unknown-field", f'unknown field "{name}" in {path_text(path)}', remedy)
        refused |= {(*path, name), (*path, closest(name, known.keys() - error.instance.keys()) or name)}
    return refused


def _missing_fields(error: Any, path: Path, root: Node, findings: Findings) -> set[Path]:
    known = error.schema["properties"]
    misspelt = {closest(name, known) for name in error.instance.keys() - known.keys()}
    missing = [name for name in error.validator_value if name not in error.instance]
    for name in missing:
        if name not in misspelt:
            key, node = locate(root, (*path, name))
            remedy = f"add {_EXAMPLES.get(name, f'{name}: ...')}"
            findings.error((key or node).at, "missing-field", f'{path_text(path)} has no "{name}"', remedy)
    return {(*path, name) for name in missing}


def _describe(error: "ValidationError", where: str) -> tuple[str, str, str]:
    """Returns the code, the message and the remedy for a schema's failure."""
    value: Any = error.instance
    limit: Any = error.validator_value
    schema: Any = error.schema
    if isinstance(error.cause, UserError):
        return "invalid-value", f"{where}: {error.cause.message}", error.cause.remedy
    if error.validator in ("type", "pattern") and is_count_or_expression(schema):
        message, remedy = _wrong_type(where, value, [name for name in types_of(schema) if name != "string"])
        return "wrong-type", message, f'{remedy}; or write an expression, such as "{{{{ item.size }}}}"'
    if error.validator == "type":
        return "wrong-type", *_wrong_type(where, value, types_of(schema))
    if error.validator == "enum":
        return "invalid-value", f"{where} cannot be {_shown(value)}", suggest(str(value), limit)
    if error.validator == "minimum":
        return "invalid-value", f"{where} is {value}, but must be at least {limit}", f"use {limit} or more"
    if error.validator == "maximum":
        return "invalid-value", f"{where} is {value}, but must be at most {limit}", f"use {limit} or less"
    if error.validator == "maxItems":
        return "invalid-value", f"{where} has {len(value):,} entries; the limit is {limit:,}", "remove some"
    if str(error.validator).startswith("min"):
        return "invalid-value", f"{where} is empty", "fill it in, or remove it"
    return "invalid-value", f"{where} is not valid", schema.get("description", "")


def _wrong_type(where: str, value: Any, types: list[str]) -> tuple[str, str]:
    if value is None:
        return f"{where} is empty", "fill it in or remove it; to mean the text null or ~, quote it"
    wanted = [_TYPE_WORDS[name] for name in types if name in _TYPE_WORDS and (name != "boolean" or len(types) == 1)]
    remedy = f"write {wanted[0]}"
    if where == "spec.enforce":
        remedy = "write [memory, cores], or just one of them in the brackets"
    elif types == ["array"]:
        remedy = 'start each entry on its own line with "- ", or write [a, b]'
    elif types == ["object"] and re.search(r"\.constraints\.", where):
        remedy = "write a rule, such as {allowed: [...]} or {max: ...}"
    elif types == ["object"] and re.search(r"Filter(s\[\d+\])?$", where) and "nodeFilter" not in where:
        remedy = "write {command: PATH}"
    elif where.endswith(".container"):
        remedy = "write it like {image: debian:12}"
    elif where.endswith(".schedule"):
        remedy = "write it like {cron: '30 2 * * *'} or {every: 90m}"
    elif types == ["object"]:
        remedy = 'write "name: value" pairs, with a space after each colon'
    elif where.endswith(".sweep"):
        remedy = "write a range such as 1-100, or for a list: sweep: {values: [...]}"
    elif isinstance(value, dict) and FROM_FILE in value:
        remedy = "use fromFile in the env of a job, of a task, or of a template's defaults"
    elif wanted[0] == "text" and not isinstance(value, str):
        remedy = "if it is meant as text, put it in single quotes"
    elif "integer" in types:
        remedy = "write up to 12 digits, with no separator or unit"
    return f"{where} must be {' or '.join(wanted)}, not {_shown(value)}", remedy


def _shown(value: Any) -> str:
    return "a list" if isinstance(value, list) else "a mapping" if isinstance(value, dict) else f'"{str(value)[:80]}"'
