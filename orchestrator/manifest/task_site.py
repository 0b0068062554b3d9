"""A task of a manifest that is being checked, with the means to report on its fields."""

from msgspec import Struct

from orchestrator.manifest.findings import Findings, Position
from orchestrator.manifest.text_places import SpanFinder, position_in
from orchestrator.manifest.yaml_tree import Node, Path, Scalar, locate
from orchestrator.model.spec.specs import INHERITED_FIELDS, Document


class TaskSite(Struct, frozen=True):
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

    def position(self, field: Path, part: SpanFinder | None) -> Position:
        """Returns where a field is written or, in a text of several lines, where that part of it is."""
        node = self.node(field)
        return position_in(self.findings, node, part) if part and isinstance(node, Scalar) else node.at

    def error(self, field: Path, code: str, message: str, remedy: str, part: SpanFinder | None = None) -> None:
        self.findings.error(self.position(field, part), code, message, remedy)

    def warning(self, field: Path, code: str, message: str, remedy: str, part: SpanFinder | None = None) -> None:
        self.findings.warning(self.position(field, part), code, message, remedy)
