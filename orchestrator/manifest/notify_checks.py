"""Checks a Cluster's channels, the rules that use them, and jobs' deadlines."""

from collections.abc import Iterator
from datetime import datetime

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.yaml_tree import Node, Path, locate
from orchestrator.model.diagnostics import Diagnostic, Severity
from orchestrator.model.errors import UserError
from orchestrator.model.folder import Manifest
from orchestrator.model.spec.cluster_settings import ClusterSpec
from orchestrator.model.spec.deadlines import parse_deadline
from orchestrator.model.spec.notifications import CHANNEL_KINDS, check_rules, notifications_of
from orchestrator.model.spec.specs import Document


def check_channels(document: Document, root: Node, findings: Findings) -> None:
    """Checks a Cluster that its schema has accepted."""

    def error(path: Path, message: str, remedy: str) -> None:
        key, value = locate(root, ("spec", *path))
        findings.error((key or value).at, "invalid-value", message, remedy)

    spec = document.get("spec", {})
    seen: dict[str, str] = {}
    for name, declared in spec.get("channels", {}).items():
        email = declared.get("email", {})
        if seen.setdefault(name.lower(), name) != name:
            error(("channels", name), f'"{name}" and "{seen[name.lower()]}" differ only in case', "rename one")
        if len(declared.keys() & CHANNEL_KINDS) != 1:
            error(("channels", name), f'the channel "{name}" needs one kind', f"give one of {', '.join(CHANNEL_KINDS)}")
        if ("user" in email) != ("passwordFile" in email):
            error(("channels", name, "email"), "a login needs both user and passwordFile", "give both, or neither")
        if email.get("implicitTls") and not email.get("tls", True):
            error(("channels", name, "email", "implicitTls"), "implicitTls contradicts tls: false", "remove one")
    channels = notifications_of(document, "").channels
    for position, rule in enumerate(spec.get("notify", ())):
        try:
            check_rules({"notify": [rule]}, channels)
        except UserError as refusal:
            error(("notify", position, "channel"), refusal.message, refusal.remedy)


def check_deadline(document: Document, root: Node, findings: Findings) -> None:
    """Checks a Job that its schema has accepted."""
    spec = document["spec"]
    if "deadline" in spec and "schedule" in spec and isinstance(parse_deadline(spec["deadline"]), datetime):
        at = locate(root, ("spec", "deadline")).value.at
        message = "every run of this schedule has the same deadline, so all the runs after it are Late"
        findings.warning(at, "fixed-deadline", message, "write a time of day or a duration, such as 07:00 or 4h")


def rules_spec_of(manifest: Manifest) -> Document:
    """Returns the mapping that may hold a job's `notify`: a Job's spec, or a JobTemplate's defaults."""
    spec: Document = manifest.document.get("spec", {})
    by_kind: dict[str, Document] = {"Job": spec, "JobTemplate": spec.get("defaults", {})}
    return by_kind.get(manifest.kind, {})


def check_channels_used(found: list[tuple[str, Manifest]], cluster: ClusterSpec | None) -> Iterator[Diagnostic]:
    """Checks the rules of jobs and templates against the Cluster's channels. With no Cluster, it can only warn."""
    for path, manifest in found:
        try:
            check_rules(rules_spec_of(manifest), cluster.notifications.channels if cluster else {})
        except UserError as error:
            at = manifest.place_of("notify", path)
            severity: Severity = "error" if cluster else "warning"
            message = error.message if cluster else "no Cluster is among these files, so its channels cannot be checked"
            remedy = error.remedy if cluster else "the job is refused unless the Cluster in force has them"
            yield Diagnostic(*at, severity, "unknown-channel", message, remedy)
