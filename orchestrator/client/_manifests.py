"""Turns what `Client.submit` is given into one whole manifest."""

from collections.abc import Mapping
from typing import Any

from orchestrator.client._api import Json
from orchestrator.client._types import Diagnostic, OrchestratorError
from orchestrator.model.errors import ErrorCode

_API_VERSION = "orchestrator/v1"  # what a bare spec means must not change with a later release


def manifest_from_mapping(given: Mapping[str, Any], name: str | None) -> Json:
    is_whole = bool(given.keys() & {"apiVersion", "kind", "spec"})
    manifest = dict(given) if is_whole else {"apiVersion": _API_VERSION, "kind": "Job", "spec": given}
    metadata = manifest.setdefault("metadata", {})
    if name is not None and isinstance(metadata, Mapping):
        manifest["metadata"] = {**metadata, "name": name}
    return manifest


def manifest_from_file(path: str, name: str | None) -> Json:
    """Reads and checks the file's one job, with its bases and sheets."""
    from orchestrator.transport.manifest_files import read_manifest_file  # slow, as it brings in YAML and the schemas

    file = read_manifest_file(path)
    diagnostics = [
        Diagnostic(
            severity=one.severity,
            code=one.code,
            message=one.message,
            help=one.help,
            file=one.file,
            line=one.line,
            column=one.column,
        )
        for one in file.diagnostics
    ]
    if first := next((one for one in diagnostics if one.severity == "error"), None):
        message = f"{first.file}:{first.line}:{first.column}: {first.message}"
        raise OrchestratorError(ErrorCode.REFUSED.value, message, first.help, diagnostics)
    if [manifest.kind for manifest in file.manifests] != ["Job"]:
        message = f"{path} must hold one job, and no other manifest"
        raise OrchestratorError(ErrorCode.REFUSED.value, message, "give each job a file of its own", diagnostics)
    return manifest_from_mapping(file.manifests[0].document, name)
