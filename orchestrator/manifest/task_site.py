"""A task of a manifest that is being checked, with the means to report on its fields."""

from dataclasses import dataclass

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.yaml_tree import Node, Path, locate
from orchestrator.model.spec.specs import INHERITED_FIELDS, Document


@dataclass(frozen=True)
class TaskSite:
    """A task and where its fields are written."""

    root: Node
    path: Path
    declared: Document
    job: Document
    findings: Findings

    def node(self, field: Path) -> Node:
        name = field[0]
        if name == "env":
            is_inherited = field[1] not in self.declared.get("env", {})
        else:
            is_inherited = name in INHERITED_FIELDS and name not in self.declared
        return locate(self.root, ("spec", *field) if is_inherited else (*self.path, *field)).value

    def error(self, field: Path, code: str, message: str, remedy: str) -> None:
        self.findings.error(self.node(field).at, code, message, remedy)

    def warning(self, field: Path, code: str, message: str, remedy: str) -> None:
        self.findings.warning(self.node(field).at, code, message, remedy)
