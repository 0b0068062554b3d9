"""`spec.extends`: reads the files from which a job takes its defaults, and merges them into it.

A base is read like a sheet, with the rights of the job's owner. What comes out is one whole job with no `extends`, so
nothing after this stage knows of bases.
"""

import posixpath
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from msgspec import Struct

from orchestrator.manifest.findings import START, Findings, Position
from orchestrator.manifest.merging import merged_spec
from orchestrator.manifest.sweep_checks import SheetSource
from orchestrator.manifest.yaml_tree import (
    MAX_FILE_SIZE,
    MAX_TEXT,
    MAX_VALUES,
    Mapping,
    Node,
    Scalar,
    Sequence,
    read_documents,
)

MAX_CHAIN = 16

_HEADER = ("apiVersion", "kind", "metadata")

# Given a base's name, the job's `owner` and the bytes that were read. It raises UntrustedBase or OSError.
BaseCheck = Callable[[str, str | None, bytes], None]


class UntrustedBase(Exception):
    """A base could have been written by someone who may not run commands as the job's owner."""


class Extended(NamedTuple):
    root: Mapping
    bases: list[str]  # relative to the manifest's folder, the nearest first


class _Size(NamedTuple):
    values: int
    text: int


class _Base(Struct, frozen=True):
    spec: Mapping
    size: _Size


class _Unusable(Exception):
    """The job cannot be put together. The reason has been reported."""


def is_only_a_spec(root: Mapping) -> bool:
    """Says whether a document is written as a base, with a `spec` and nothing that would make it a manifest."""
    return [name for name in root.entries if not _is_ignored(name)] == ["spec"]


class Bases:
    """The bases of the jobs in one file. Each is read once, however many of them extend it."""

    def __init__(self, findings: Findings, source: SheetSource, check: BaseCheck | None) -> None:
        self._findings = findings
        self._source = source
        self._check = check
        self._read: dict[tuple[str, str | None], _Base | None] = {}  # by name and owner
        self._values_left = MAX_VALUES
        self._text_left = MAX_TEXT
        self.paths: set[str] = set()  # of all that were asked for, as diagnostics name them

    def extend(self, root: Mapping) -> Extended | None:
        """Returns a job with its bases merged into it, or None if one of them cannot be used."""
        spec = root.get("spec")
        if not isinstance(spec, Mapping) or "extends" not in spec.entries:
            return Extended(root, [])
        try:
            chain = self._chain_of(spec)
        except _Unusable:
            return None
        *nearer, merged = [spec, *chain.values()]
        for own in reversed(nearer):
            merged = merged_spec(merged, own)
        entries = {name: entry for name, entry in merged.entries.items() if name != "extends"}
        key, _ = root.entries["spec"]
        return Extended(Mapping(root.at, root.entries | {"spec": (key, Mapping(spec.at, entries))}), list(chain))

    def _chain_of(self, spec: Mapping) -> dict[str, Mapping]:
        """Returns the spec of each base by its name, the nearest first."""
        owner = _text_of(spec.get("owner"))
        chain: dict[str, Mapping] = {}
        paths = [posixpath.normpath(self._findings.path)]
        name = ""
        while reference := self._reference_in(spec):
            name = posixpath.join(posixpath.dirname(name), reference.text)
            path = self._path_of(name)
            if path in paths:
                cycle = " -> ".join([*paths[paths.index(path) :], path])
                message = f"files extend each other in a cycle: {cycle}"
                self._refuse(reference.at, "extends-cycle", message, "remove extends from one of them")
            if len(chain) == MAX_CHAIN:
                self._refuse(reference.at, "limit", f"the job has more than {MAX_CHAIN} bases", "merge some of them")
            paths.append(path)
            self.paths.add(path)
            spec = chain[name] = self._base(name, owner, reference).spec
            # The owner decides with whose rights a base is read. Ignoring it could run a user's work as root.
            if owner is None and (named := spec.get("owner")) and _text_of(named):
                remedy = f"set owner in {self._findings.path} itself"
                self._refuse(named.at, "not-allowed", "a job cannot take its owner from a base", remedy)
        return chain

    def _reference_in(self, spec: Mapping) -> Scalar | None:
        node = spec.get("extends")
        if node is None or (isinstance(node, Scalar) and node.is_null):
            return None
        if not isinstance(node, Scalar) or not node.text or "\0" in node.text:
            remedy = "write extends: base.yaml; that file may extend another"
            self._refuse(node.at, "wrong-type", "spec.extends must be the path of one file", remedy)
        return node

    def _path_of(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(self._findings.path), name))

    def _base(self, name: str, owner: str | None, reference: Scalar) -> _Base:
        if (name, owner) not in self._read:
            self._read[name, owner] = None  # so that a fault is reported once
            findings = Findings(self._path_of(name), self._bytes_of(name, owner, reference))
            spec = _spec_in(findings)
            self._findings.include(findings)
            self._read[name, owner] = _Base(spec, _size_of(spec)) if spec else None
        base = self._read[name, owner]
        if base is None:
            raise _Unusable
        self._spend(base.size, reference)
        return base

    def _bytes_of(self, name: str, owner: str | None, reference: Scalar) -> bytes:
        self._spend(_Size(0, 0), reference)
        try:
            data = self._source(name, owner)
            if len(data) > MAX_FILE_SIZE:
                message = f'"{reference.text}" is larger than {MAX_FILE_SIZE // 2**20} MiB'
                self._refuse(reference.at, "limit", message, "split it")
            if self._check:
                self._check(name, owner, data)
        except OSError as error:
            remedy = "check the path, which starts from this file's folder, and its permissions"
            self._refuse(reference.at, "unreadable", f'"{reference.text}" cannot be read: {error.strerror}', remedy)
        except UntrustedBase as error:
            remedy = "change its owner or its permissions, or extend a copy of your own"
            self._refuse(reference.at, "untrusted", f'"{reference.text}" is refused: {error}', remedy)
        self._spend(_Size(0, len(data)), reference)
        return data

    def _spend(self, size: _Size, reference: Scalar) -> None:
        """Counts each use of a base in full, like an alias, so that a small file cannot ask for endless work."""
        self._values_left -= size.values
        self._text_left -= size.text
        if self._values_left < 0 or self._text_left < 0:
            limit = f"{MAX_VALUES:,} values" if self._values_left < 0 else f"{MAX_TEXT // 2**20} MiB of text"
            message = f"the jobs of this file take more than {limit} from their bases"
            self._refuse(reference.at, "limit", message, "split the file")

    def _refuse(self, at: Position, code: str, message: str, remedy: str) -> NoReturn:
        self._findings.error(at, code, message, remedy)
        raise _Unusable


def _spec_in(findings: Findings) -> Mapping | None:
    """Returns the spec that a base holds, or None if the file has a fault."""
    roots = list(read_documents(findings, is_included=True))
    if findings.has_errors:
        return None
    if len(roots) > 1:
        message = f"a base must hold one document, and this holds {len(roots):,}"
        findings.error(roots[1].at, "invalid-base", message, "give the base a file of its own")
        return None
    root = roots[0] if roots else None
    spec = root.get("spec") if isinstance(root, Mapping) else None
    if not (isinstance(root, Mapping) and isinstance(spec, Mapping)):
        remedy = "put the fields that jobs share under spec:"
        findings.error(root.at if root else START, "invalid-base", 'the base has no "spec"', remedy)
        return None
    kind = root.get("kind")
    if kind and (_text_of(kind) or "").strip().lower() != "job":
        remedy = "extend a file that holds only a spec; a JobTemplate is chosen with template: NAME"
        findings.error(kind.at, "invalid-base", "a job cannot extend a manifest of this kind", remedy)
    for name, (key, _) in root.entries.items():
        if name not in (*_HEADER, "spec") and not _is_ignored(name):
            findings.error(key.at, "unknown-field", f'unknown field "{name}" in the base', "indent it, under spec")
    return None if findings.has_errors else spec


def _is_ignored(key: str) -> bool:
    return key.startswith("x-") or key == "$schema"


def _text_of(node: Node | None) -> str | None:
    return node.text if isinstance(node, Scalar) and not node.is_null else None


def _size_of(root: Node) -> _Size:
    values = 0
    text = 0
    pending = [root]
    while pending:
        node = pending.pop()
        values += 1
        if isinstance(node, Scalar):
            text += len(node.text)
        elif isinstance(node, Sequence):
            pending += node.entries
        else:
            pending += (part for entry in node.entries.values() for part in entry)
    return _Size(values, text)
