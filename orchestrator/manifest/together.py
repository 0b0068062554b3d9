"""The checks that need several files at once."""

from collections.abc import Collection, Iterable

from orchestrator.manifest.job_checks import find_cycle
from orchestrator.model.diagnostics import Diagnostic, Severity
from orchestrator.model.folder import Manifest, ManifestFile, duplicate_object, object_key
from orchestrator.model.specs import as_list


def check_together(files: list[ManifestFile], known_jobs: Collection[str] = ()) -> list[Diagnostic]:
    """Every diagnostic of the files, in file order."""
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
            if key not in first and key not in mentioned and parent not in known_jobs:
                message = f'the job "{parent}" that this one depends on is not among these files'
                found.append(_about(path, manifest, "warning", "unknown-job", message, "it will wait for that job"))
    order = {file.path: position for position, file in enumerate(files)}
    return sorted(found + check_job_cycles(files), key=lambda entry: (order[entry.file], entry.line, entry.column))


def check_job_cycles(files: Iterable[ManifestFile]) -> list[Diagnostic]:
    children = {m.name: (file.path, m) for file in files for m in file.manifests if _parents(m)}
    cycle = find_cycle({name: _parents(manifest) for name, (_, manifest) in children.items()})
    if not cycle:
        return []
    message = f"jobs depend on each other in a cycle: {' -> '.join(cycle)}"
    return [_about(*children[cycle[0]], "error", "dependency-cycle", message, "remove one of these dependencies")]


def _parents(manifest: Manifest) -> list[str]:
    return as_list(manifest.document["spec"].get("dependsOn")) if manifest.kind == "Job" else []


def _about(path: str, manifest: Manifest, severity: Severity, code: str, message: str, remedy: str) -> Diagnostic:
    return Diagnostic(path, manifest.line, manifest.column, severity, code, message, remedy)
