"""What one look at the watched folder found."""

from typing import NamedTuple

from msgspec import Struct

from orchestrator.model.checkouts import Blobs
from orchestrator.model.diagnostics import Diagnostic
from orchestrator.model.spec.specs import Document

CLUSTER_KEY = "Cluster"
KINDS_IN_ORDER = ["Cluster", "JobTemplate", "NodeTemplate", "Node", "Job"]  # as a pass applies them


def object_key(kind: str, name: str) -> str:
    """Returns the key of an object, made of its kind and name. There is one Cluster, whatever it is called."""
    return CLUSTER_KEY if kind == "Cluster" else f"{kind}/{name if kind == 'Job' else name.lower()}"


class Place(NamedTuple):
    file: str
    line: int
    column: int


class Manifest(Struct, frozen=True):
    """One valid object in a file."""

    kind: str
    name: str
    document: Document
    digest: str
    line: int
    column: int
    field_places: dict[str, Place] = {}  # of a job: where each field under `spec` is written
    blobs: Blobs = {}  # of its file, its bases and its sheets
    bases: list[str] = []  # the files that it extends, relative to its own

    @property
    def key(self) -> str:
        return object_key(self.kind, self.name)

    def place_of(self, field: str, path: str) -> Place:
        """Returns where a field under `spec` is written, or else where the object is named in its file at `path`."""
        return self.field_places.get(field) or Place(path, self.line, self.column)


class ManifestFile(Struct, frozen=True):
    path: str
    manifests: list[Manifest] = []  # empty if the file has an error
    diagnostics: list[Diagnostic] = []
    # Of a file that cannot be used: the keys of the objects that it seems to be about.
    mentions: frozenset[str] = frozenset()
    foreign: bool = False  # only another tool's YAML
    blank: bool = False
    settled: bool = True  # false while someone is still writing it
    owner: str = ""
    contents: str = ""  # changes whenever the bytes of the file or of its sheets do
    bases: frozenset[str] = frozenset()  # the paths of the files that its jobs extend
    may_be_base: bool = False  # it holds one spec, and names no object
    is_base: bool = False  # it defines nothing, and a job in another file extends it


class Directory(Struct, frozen=True):
    identity: str  # changes when the directory is replaced, mounted or unmounted
    readable: bool = True


class FolderView(Struct, frozen=True):
    root: str
    files: dict[str, ManifestFile]
    directories: dict[str, Directory]
    commit: str | None = None
    diagnostics: list[Diagnostic] = []  # about several files at once


class Step(NamedTuple):
    """One thing that was done to bring the state in line with a manifest. `plan` prints these."""

    action: str
    kind: str
    name: str
    message: str


def duplicate_object(manifest: Manifest, path: str, other_path: str, other_line: int | None) -> Diagnostic:
    other = other_path if other_line is None else f"{other_path}:{other_line}"
    subject = "the Cluster" if manifest.kind == "Cluster" else f'{manifest.kind} "{manifest.name}"'
    return Diagnostic(
        path,
        manifest.line,
        manifest.column,
        "error",
        "duplicate-object",
        f"{subject} is defined in both {other} and {path}:{manifest.line}",
        "remove one of them" if manifest.kind == "Cluster" else "rename or remove one of them",
    )
