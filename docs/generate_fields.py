"""Writes the manual's field reference, docs/reference/fields.md, from the JSON Schemas.

Run it after any change to a schema: `python docs/generate_fields.py`. A test fails while the page is out of date.
"""

from collections.abc import Iterator
from pathlib import Path

from orchestrator.manifest.schema import Schema, is_count_or_expression, kinds, load_schema, types_of

PAGE = Path(__file__).parent / "reference" / "fields.md"

INTRODUCTION = """\
<!-- Generated from schemas/ by `python docs/generate_fields.py`. Edit the schemas, not this page. -->

# Fields

This page lists every field of every kind of manifest. [Manifests](manifests.md) explains the file format, and how
to write [durations, sizes and other values](manifests.md#values). In a field's name, `a.b` is the field `b` inside
the mapping `a`, and `a[].b` is the field `b` in each entry of the list `a`."""

TASK_INTRODUCTION = """\
These are the fields of each entry in a Job's `tasks`. Where a task does not set `workDir`, `shell`, `container`,
`wrapper`, `scratch`, `retries`, `validExitCodes`, `os` or `logEncoding`, it takes the job's value."""

CONSTRAINTS_INTRODUCTION = """\
These are the keys of a JobTemplate's `constraints`. Each names a job field, and its value is a mapping of rules.
`min` and `max` are the lowest and highest values that are allowed, and `allowed` lists the only values that are.
`required: true` means that the job or a template's default must set the field. For a field that is a list,
`required` may instead give the names that must be in it. [Constraints](../guides/policy.md#constraints) explains
how they are applied."""

# The pages that say more about a field, by the heading of its section and its name.
FURTHER_READING = {
    "Job": {
        "autoExclude": "../guides/node-tasks.md#finding-bad-nodes",
        "deadline": "../guides/deadlines.md",
        "dependsOn[].sameRun": "../guides/schedules.md#the-same-run",
        "env": "../guides/secrets.md",
        "excludedNodes": "../guides/node-tasks.md#excluded-nodes",
        "extends": "../guides/variants.md#sharing-defaults",
        "licenses": "../guides/policy.md#licences",
        "notify": "../guides/notifications.md#events",
        "onChange": "../guides/editing.md#outdated-work",
        "os": "../guides/windows.md#jobs-for-windows",
        "owner": "../concepts/trust.md#whose-job-it-is",
        "priority": "../concepts/scheduling.md#preemption",
        "resources": "../concepts/allocation.md",
        "schedule": "../guides/schedules.md",
        "scratch": "environment.md#scratch-folders",
        "template": "../guides/policy.md",
        "container": "../guides/containers.md",
        "wrapper": "../guides/environments.md",
    },
    "Task": {
        "command": "placeholders.md",
        **dict.fromkeys(("cores", "gpus", "memory", "runTime"), "../guides/requests.md"),
        "dependsOn[].each": "../guides/sheets.md#item-by-item",
        "env": "../guides/secrets.md",
        "inputs": "../guides/files.md#inputs",
        "outputs": "../guides/files.md#outputs",
        "outputs[].temporary": "../guides/files.md#temporary-outputs",
        "rerunnable": "../concepts/overview.md#how-often-a-sub-task-runs",
        "scratch": "environment.md#scratch-folders",
        "spread": "../guides/mpi.md",
        "stopSignal": "../concepts/execution.md#stopping",
        "sweep": "manifests.md#sweeps",
        "sweep.chunk": "../guides/frames.md#chunks",
        "sweep.file": "../guides/sheets.md#sheets",
        "sweep.from": "../guides/pipelines.md#sweeping-over-what-a-task-finds",
        "sweep.glob": "../guides/sheets.md#one-item-for-each-file",
        "sweep.header": "../guides/sheets.md#how-a-sheet-is-read",
        "sweep.sheet": "../guides/sheets.md#excel-workbooks",
        "sweep.where": "../guides/sheets.md#using-part-of-a-sheet",
        "type": "../guides/node-tasks.md",
        "container": "../guides/containers.md",
        "wrapper": "../guides/environments.md",
    },
    "JobTemplate": {
        "activationFilters": "../guides/filters.md#activation",
        "constraints": "#constraints",
        "defaults": "../guides/policy.md#defaults",
        "pool": "../concepts/scheduling.md#pools",
        "submissionFilters": "../guides/filters.md#submission",
    },
    "Cluster": {
        "activationFilter": "../guides/filters.md#activation",
        "admins": "../concepts/trust.md#who-may-do-what",
        "backup": "../guides/backup.md#automatic-backups",
        "channels": "../guides/notifications.md#channels",
        "enforce": "../guides/limits.md",
        "licenses": "../guides/policy.md#licences",
        "maxLogSize": "environment.md#limiting-logs",
        "nodeTimeout": "../guides/cluster.md#when-a-node-goes-silent",
        "notify": "../guides/notifications.md#events",
        "scheduling": "../concepts/scheduling.md",
        "scheduling.fairShare": "../guides/sharing.md#fair-share",
        "scheduling.limits": "../guides/sharing.md#limits-for-each-user",
        "scheduling.order": "../guides/sharing.md",
        "submissionFilter": "../guides/filters.md#submission",
    },
    "Node": {"cores": "../guides/nodes.md#what-a-machine-offers"},
    "NodeTemplate": {"availability": "../guides/workstations.md", "provision": "../guides/provisioning.md"},
}

# What these fields contain is listed in a section of its own, so their rows are not followed by rows for their parts.
LISTED_ELSEWHERE = {"tasks", "defaults", "constraints"}

FORMAT_NAMES = {
    "bound": "integer or `auto`",
    "channel-timeout": "duration",
    "cron": "cron expression",
    "date": "list of dates",
    "days": "list of days",
    "duration": "duration",
    "duration-or-expression": "duration or expression",
    "exit-codes": "exit codes",
    "file-size": "bytes or size",
    "filter-timeout": "duration",
    "half-life": "duration",
    "hold-duration": "duration",
    "interval": "duration",
    "iso-time": "time",
    "memory": "size",
    "start-timeout": "duration",
    "wall-time": "duration",
    "memory-or-expression": "size or expression",
    "node-timeout": "duration",
    "priority": "priority",
    "range": "frame list",
    "signal": "signal",
    "size": "size",
    "time-of-day": "time of day",
    "timezone": "time zone",
    "user-limit": "integer or `Unlimited`",
}

# Where a field takes text, a number or a boolean is read as the text that was typed.
TYPE_NAMES = {"string": "text", "number": "text", "boolean": "text", "array": "list", "object": "mapping"}


def describe_words(words: list[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def describe_integer(field: Schema) -> str:
    if "maximum" in field:
        return f"integer, {field['minimum']:,} to {field['maximum']:,}"
    if "minimum" in field:
        return f"integer from {field['minimum']:,}"
    return "integer"


def describe_type(field: Schema) -> str:
    """Says what may be written as the field's value, in the words that the manual uses."""
    if field.get("type") == ["object", "boolean"]:
        return "mapping or `false`"
    if "enum" in field:
        return describe_words(field["enum"])
    if "enum" in field.get("items", {}):
        return "list of " + describe_words(field["items"]["enum"])
    types = types_of(field)
    if field.get("format") == "range" and "object" in types:
        return "range, frame list or mapping"
    if is_count_or_expression(field):
        return describe_integer(field) + (", expression or mapping" if "object" in types else ", or expression")
    if field.get("format") in FORMAT_NAMES:
        return FORMAT_NAMES[field["format"]]
    if types == ["boolean"]:
        return "boolean"
    names = [describe_integer(field) if name == "integer" else TYPE_NAMES[name] for name in types]
    return " or ".join(dict.fromkeys(names))


def as_yaml(value: object) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(as_yaml(entry) for entry in value) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def describe_default(field: Schema, is_required: bool) -> str:
    if is_required:
        return "required"
    if "default" in field:
        return f"`{as_yaml(field['default'])}`"
    return ""


def walk(mapping: Schema, prefix: str = "") -> Iterator[tuple[str, Schema, bool]]:
    """Yields the full name and the schema of each field at any depth, and whether it is required."""
    for name, field in mapping.get("properties", {}).items():
        yield prefix + name, field, name in mapping.get("required", ())
        if name in LISTED_ELSEWHERE:
            continue
        if "properties" in field.get("items", {}):
            yield from walk(field["items"], f"{prefix}{name}[].")
        elif name == "channels":
            yield from walk(field["additionalProperties"], f"{prefix}{name}.NAME.")
        else:
            yield from walk(field, f"{prefix}{name}.")


def fields_section(heading: str, introduction: str, mapping: Schema) -> str:
    links = dict(FURTHER_READING.get(heading, {}))
    lines = [f"## {heading}", "", introduction, "", "| Field | Value | Default | Meaning |", "|---|---|---|---|"]
    for name, field, is_required in walk(mapping):
        meaning = field["description"]
        if "examples" in field:
            meaning += f" For example: {describe_words([as_yaml(example) for example in field['examples']])}."
        if name in links:
            meaning += f" [More]({links.pop(name)})"
        lines.append(f"| `{name}` | {describe_type(field)} | {describe_default(field, is_required)} | {meaning} |")
    if links:
        raise ValueError(f"FURTHER_READING names fields that {heading} does not have: {', '.join(links)}")
    return "\n".join(lines)


def constraints_section(constraints: Schema) -> str:
    lines = ["## Constraints", "", CONSTRAINTS_INTRODUCTION, "", "| Job field | Rules |", "|---|---|"]
    for name, rules in constraints["properties"].items():
        lines.append(f"| `{name}` | {describe_words(list(rules['properties']))} |")
    return "\n".join(lines)


def render() -> str:
    metadata = load_schema("Job")["properties"]["metadata"]
    sections = [INTRODUCTION, fields_section("Metadata", "Every kind has these fields under `metadata`.", metadata)]
    for kind in kinds():
        schema = load_schema(kind)
        spec = schema["properties"]["spec"]
        sections.append(fields_section(kind, f"{schema['description']} These fields go under `spec`.", spec))
        if kind == "Job":
            sections.append(fields_section("Task", TASK_INTRODUCTION, schema["definitions"]["task"]))
        if kind == "JobTemplate":
            sections.append(constraints_section(spec["properties"]["constraints"]))
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
