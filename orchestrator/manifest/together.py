"""The checks that need several files at once."""

import os
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from orchestrator.manifest.notify_checks import check_channels_used
from orchestrator.manifest.policy_checks import check_policy
from orchestrator.model.diagnostics import Diagnostic, Severity
from orchestrator.model.errors import UserError
from orchestrator.model.folder import CLUSTER_KEY, Manifest, ManifestFile, duplicate_object, object_key
from orchestrator.model.spec.cluster_settings import check_release_limit, cluster_spec
from orchestrator.model.spec.dependencies import find_cycle, parent_names
from orchestrator.model.spec.node_specs import by_hand_refusal, node_spec, node_template_spec, template_of
from orchestrator.model.spec.policy import DEFAULT_TEMPLATE
from orchestrator.model.spec.schedules import schedule_of
from orchestrator.model.spec.specs import Document
from orchestrator.model.values import as_list


def check_together(
    files: list[ManifestFile], known: Collection[str] = (), cluster: Document | None = None
) -> list[Diagnostic]:
    """Returns every diagnostic of the files, in file order.

    `known` are the keys of the objects that are already in force, and `cluster` is the Cluster that is.
    """
    found = [diagnostic for file in files for diagnostic in file.diagnostics]
    first: dict[str, tuple[str, Manifest]] = {}
    for file in files:
        for manifest in file.manifests:
            path, earlier = first.setdefault(manifest.key, (file.path, manifest))
            if earlier is not manifest:
                found.append(duplicate_object(manifest, file.path, path, earlier.line))
    mentioned = {key for file in files for key in file.mentions}
    for path, manifest in first.values():
        for parent in _parents(manifest):
            key = object_key("Job", parent)
            if key not in first and key not in mentioned and key not in known:
                message = f'the job "{parent}" that this one depends on is not among these files'
                found.append(_about(path, manifest, "warning", "unknown-job", message, "it will wait for that job"))
        for kind, name in _nodes_and_templates(manifest):
            if object_key(kind, name) not in first and object_key(kind, name) not in known:
                message = f'the {kind} "{name}" is not among these files'
                code = "unknown-node" if kind == "Node" else "unknown-template"
                found.append(_about(path, manifest, "warning", code, message, "check the name, if it is new"))
    if CLUSTER_KEY in first:
        _, declared = first[CLUSTER_KEY]
        cluster = declared.document
    limits = cluster_spec(cluster)
    for path, manifest in first.values():
        try:
            check_release_limit(manifest.document.get("spec", {}).get("tasks", []), limits)
        except UserError as error:
            found.append(_about(path, manifest, "error", "limit", error.message, error.remedy))
    found += check_by_hand(files)
    found += check_policy(list(first.values()), limits if cluster else None)
    found += check_channels_used(list(first.values()), limits if cluster else None)
    found += _check_same_times(first, limits.timezone)
    paths = dict.fromkeys(path for file in files for path in (file.path, *(one.file for one in file.diagnostics)))
    paths |= dict.fromkeys(one.file for one in found)
    order = {path: position for position, path in enumerate(paths)}
    return sorted(
        dict.fromkeys(found + check_job_cycles(files)), key=lambda entry: (order[entry.file], entry.line, entry.column)
    )


def with_used_bases_cleared(files: dict[str, ManifestFile]) -> dict[str, ManifestFile]:
    """Returns the files, with no diagnostics on each that defines nothing and is the base of a job among them.

    What is wrong in such a base is reported for the jobs that extend it.
    """
    extenders: dict[str, set[str]] = {}  # their owners
    for file in files.values():
        for base in () if file.may_be_base else file.bases:
            extenders.setdefault(os.path.abspath(base), set()).add(file.owner)
    cleared = {}
    for key, file in files.items():
        if file.may_be_base and (owners := extenders.get(os.path.abspath(file.path))):
            # If it held a job until now, only its owner can show that the job was taken out on purpose.
            cleared[key] = replace(file, diagnostics=[], is_base=True, may_be_base=file.owner not in owners)
    return files | cleared


def check_job_cycles(files: Iterable[ManifestFile]) -> list[Diagnostic]:
    children = {m.name: (file.path, m) for file in files for m in file.manifests if _parents(m)}
    cycle = find_cycle({name: _parents(manifest) for name, (_, manifest) in children.items()})
    if not cycle:
        return []
    message = f"jobs depend on each other in a cycle: {' -> '.join(cycle)}"
    return [_about(*children[cycle[0]], "error", "dependency-cycle", message, "remove one of these dependencies")]


def check_by_hand(files: Iterable[ManifestFile]) -> list[Diagnostic]:
    """Reports each Node that has a desiredState although an availability policy decides its state."""
    found = [(file.path, manifest) for file in files for manifest in file.manifests if manifest.kind != "Job"]
    templates = [node_template_spec(m.document, "") for _, m in found if m.kind == "NodeTemplate"]
    problems = []
    for path, manifest in found:
        if manifest.kind == "Node" and (node := node_spec(manifest.document)).desired_state:
            template = template_of(node, templates)
            if template and template.availability:
                message, remedy = by_hand_refusal(node.name, template.name)
                problems.append(
                    _about(path, manifest, "error", "refused", message, f"remove desiredState; or {remedy}")
                )
    return problems


def _check_same_times(found: dict[str, tuple[str, Manifest]], timezone: str | None) -> Iterator[Diagnostic]:
    for path, manifest in found.values():
        own = schedule_of(manifest.document["spec"]) if manifest.kind == "Job" else None
        if own is None:
            continue
        for name in parent_names(manifest.document["spec"], "sameRun"):
            if (key := object_key("Job", name)) not in found:
                continue
            _, parent = found[key]
            theirs = schedule_of(parent.document["spec"])
            if not (theirs and theirs.with_default_zone(timezone).has_all_times_of(own.with_default_zone(timezone))):
                message = f'this job has scheduled times at which "{name}" has no run, so sameRun would find none'
                yield _about(path, manifest, "warning", "unmatched-times", message, "give both the same schedule")


def _nodes_and_templates(manifest: Manifest) -> list[tuple[str, str]]:
    spec = manifest.document.get("spec", {})
    if manifest.kind == "Node":
        return [("NodeTemplate", name) for name in as_list(spec.get("template"))]
    lists = [spec.get("requestedNodes"), *(task.get("requiredNodes") for task in spec.get("tasks", ()))]
    nodes = [("Node", name) for name in dict.fromkeys(name for names in lists for name in as_list(names))]
    return nodes + [("JobTemplate", name) for name in as_list(spec.get("template")) if name.lower() != DEFAULT_TEMPLATE]


def _parents(manifest: Manifest) -> list[str]:
    return parent_names(manifest.document["spec"]) if manifest.kind == "Job" else []


def _about(path: str, manifest: Manifest, severity: Severity, code: str, message: str, remedy: str) -> Diagnostic:
    return Diagnostic(path, manifest.line, manifest.column, severity, code, message, remedy)
