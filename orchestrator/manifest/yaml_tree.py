"""Builds trees from the YAML parser's events, keeping every scalar as it was typed and where it stands.

PyYAML's own constructors would turn `18:00` into 1080 and `no` into false, and drop a repeated key in silence.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import yaml
from msgspec import Struct

from orchestrator.manifest.findings import Findings, Position
from orchestrator.manifest.yaml_hints import MAX_DEPTH, TOO_DEEP, explain_syntax_error, quoting_remedy

MAX_FILE_SIZE = 16 * 2**20
MAX_VALUES = 2_000_000
MAX_TEXT = 64 * 2**20

Path = tuple[str | int, ...]


class Scalar(Struct):
    at: Position
    text: str
    plain: bool  # neither quoted nor a block
    is_block: bool  # its text starts on the line after its | or >
    last_line: int

    @property
    def folded(self) -> bool:
        """Whether it is plain, and spread over several lines."""
        return self.plain and self.last_line > self.at.line

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


class Sequence(Struct):
    at: Position
    entries: list["Node"]


class Mapping(Struct):
    at: Position
    entries: dict[str, tuple[Scalar, "Node"]]

    def get(self, key: str) -> "Node | None":
        _, value = self.entries.get(key, (None, None))
        return value


Node = Scalar | Sequence | Mapping


class Located(NamedTuple):
    key: Scalar | None  # None for the root, and for an entry of a list
    value: Node


def locate(root: Node, path: Path) -> Located:
    """Returns the key and value at a path, or at as much of it as exists."""
    key = None
    node = root
    for step in path:
        if isinstance(node, Mapping) and isinstance(step, str) and step in node.entries:
            key, node = node.entries[step]
        elif isinstance(node, Sequence) and isinstance(step, int):
            key = None
            node = node.entries[step]
        else:
            break
    return Located(key, node)


class _GiveUp(Exception):
    """The rest of the file cannot be read."""


class _Anchor(Struct, frozen=True):
    """A node and what each use of it costs, so that limits hold after aliases without expanding them."""

    node: Node
    values: int
    text: int
    height: int


def read_documents(findings: Findings, is_included: bool = False) -> Iterator[Node]:
    """Yields the file's documents that are not empty, up to the first error that stops the parser.

    If they are to be included in another file's tree, their positions say which file they are in.
    """
    builder = _Builder(findings, is_included)
    try:
        for event in builder.events:
            if isinstance(event, yaml.DocumentStartEvent):
                builder.start_document()
                root = builder.node(next(builder.events), depth=0)
                next(builder.events)  # a syntax error after a complete value is still this document's
                if not (isinstance(root, Scalar) and root.is_null):
                    yield root
    except yaml.YAMLError as error:
        explain_syntax_error(error, findings)
    except _GiveUp:
        pass


class _Builder:
    def __init__(self, findings: Findings, is_included: bool) -> None:
        self.findings = findings
        self.source = findings if is_included else None
        self.events: Iterator[Any] = iter(yaml.parse(findings.data, Loader=yaml.CBaseLoader))
        self.anchors: dict[str, _Anchor] = {}
        self.earlier_anchors: set[str] = set()  # of the documents before this one
        self.values = 0
        self.text = 0
        self.deepest = 0

    def start_document(self) -> None:
        self.earlier_anchors.update(self.anchors)
        self.anchors.clear()

    def node(self, event: Any, depth: int) -> Node:
        start = event.start_mark
        end = event.end_mark
        width = end.column - start.column if end.line == start.line else 1
        at = Position(start.line + 1, start.column + 1, width, self.source)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), at, depth)
        if event.tag is not None:
            remedy = quoting_remedy(self.findings, at)
            self.findings.error(at, "yaml-tag", "YAML reads a leading ! as a tag, and would drop it", remedy)
        if event.anchor is None:
            return self._value(event, at, depth)
        values = self.values
        text = self.text
        deepest = self.deepest
        self.deepest = depth
        node = self._value(event, at, depth)
        self.anchors[event.anchor] = _Anchor(node, self.values - values, self.text - text, self.deepest - depth)
        self.deepest = max(deepest, self.deepest)
        return node

    def _value(self, event: Any, at: Position, depth: int) -> Node:
        if isinstance(event, yaml.ScalarEvent):
            self._count(at, 1, len(event.value), depth)
            if "\0" in event.value:
                self.findings.error(at, "invalid-value", "text cannot hold a NUL character", "remove the \\0")
            last_line = event.end_mark.line + 1  # type: ignore[union-attr]
            return Scalar(at, event.value, not event.style, event.style in ("|", ">"), last_line)
        self._count(at, 1, 0, depth + 1)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(at, depth + 1)
        entries = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            entries.append(self.node(event, depth + 1))
        return Sequence(at, entries)

    def _mapping(self, at: Position, depth: int) -> Mapping:
        entries: dict[str, tuple[Scalar, Node]] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.node(event, depth)
            if not isinstance(key, Scalar):
                problem = "a value that starts with {{ must be quoted"
                is_braces = self.findings.line(at.line).startswith("{{", at.column - 1)
                self._give_up(at, "yaml-syntax", problem if is_braces else "a key must be plain text")
            value = self.node(next(self.events), depth)
            if key.text in entries:
                earlier, _ = entries[key.text]
                lines = f"on lines {earlier.at.line} and {key.at.line}"
                remedy = "keep one; if these are two manifests, put a line of --- between them"
                self.findings.error(key.at, "duplicate-key", f'"{key.text}" is given twice, {lines}', remedy)
            else:
                entries[key.text] = key, value
        merge_key, _ = entries.get("<<", (None, None))
        if merge_key and merge_key.plain:
            self._merge(entries)
        return Mapping(at, entries)

    def _merge(self, entries: dict[str, tuple[Scalar, Node]]) -> None:
        key, merged = entries.pop("<<")
        sources = merged.entries if isinstance(merged, Sequence) else [merged]
        for source in sources:
            if isinstance(source, Mapping):
                entries.update({name: entry for name, entry in source.entries.items() if name not in entries})
            else:
                self.findings.error(key.at, "yaml-syntax", "<< merges only mappings", "write <<: *anchor")

    def _alias(self, name: str, at: Position, depth: int) -> Node:
        if name not in self.anchors and name in self.earlier_anchors:
            message = f"the anchor &{name} is in an earlier document, and anchors end with their document, at the ---"
            remedy = "move the shared fields to a file such as base.yaml, under spec:, and give each job's spec"
            remedy += f" the line extends: base.yaml in place of <<: *{name}"
            self._give_up(at, "yaml-syntax", message, remedy)
        if name not in self.anchors:
            self._give_up(at, "yaml-syntax", f"YAML reads *{name} as an alias, and no anchor &{name} ends before it")
        anchor = self.anchors[name]
        self._count(at, anchor.values, anchor.text, depth + anchor.height)
        return anchor.node

    def _count(self, at: Position, values: int, text: int, depth: int) -> None:
        self.values += values
        self.text += text
        if depth > self.deepest:
            self.deepest = depth
        if depth > MAX_DEPTH:
            self._give_up(at, "limit", *TOO_DEEP)
        if self.values > MAX_VALUES or self.text > MAX_TEXT:
            limit = f"{MAX_VALUES:,} values" if self.values > MAX_VALUES else f"{MAX_TEXT // 2**20} MiB of text"
            remedy = "split the file, or use a range or matrix sweep instead of a list"
            self._give_up(at, "limit", f"the file holds more than {limit}, counting aliases in full", remedy)

    def _give_up(self, at: Position, code: str, message: str, remedy: str = "") -> NoReturn:
        self.findings.error(at, code, message, remedy or quoting_remedy(self.findings, at))
        raise _GiveUp
