"""Reads a manifest file, and notes the ids that git would give to it and to its sheets."""

import io
import os
from typing import BinaryIO

from msgspec.structs import replace

from orchestrator.host import git
from orchestrator.manifest.reading import ReadOptions, read_stream, read_within_limit
from orchestrator.manifest.sheet_sources import GlobResult, GlobSource, SheetSource, SheetSources
from orchestrator.model.checkouts import Blobs
from orchestrator.model.folder import Manifest, ManifestFile
from orchestrator.model.spec.specs import Document, digest, sheet_of


def read_with_blobs(
    name: str, path: str, stream: BinaryIO, sheets: SheetSource, globs: GlobSource, options: ReadOptions
) -> ManifestFile:
    """Reads the manifests of the file at `path`, which diagnostics call `name`.

    The ids are those of the very bytes that were parsed, so a later change to a file cannot be mistaken for them.
    """
    data = read_within_limit(stream)
    own = _blob_of(path, data)
    of_sheets: dict[str, Blobs] = {}
    of_globs: list[str] = []

    def read_sheet(sheet: str, owner: str | None) -> bytes:
        rows = sheets(sheet, owner)
        of_sheets[sheet] = _blob_of(os.path.join(os.path.dirname(path), sheet), rows)
        return rows

    def match_glob(pattern: str, owner: str | None) -> GlobResult:
        found = globs(pattern, owner)
        of_globs.append(digest(found.paths))
        return found

    def with_blobs(manifest: Manifest) -> Manifest:
        blobs = dict(own)
        for sheet in (*manifest.bases, *_sheet_files(manifest.document)):
            blobs |= of_sheets.get(sheet, {})
        return replace(manifest, blobs=blobs)

    file = read_stream(name, io.BytesIO(data), SheetSources(read_sheet, match_glob), options)
    blob_ids = [ids[0] for blobs in (own, *of_sheets.values()) for ids in blobs.values()]
    contents = " ".join(blob_ids + of_globs)
    return replace(file, manifests=[with_blobs(manifest) for manifest in file.manifests], contents=contents)


def _sheet_files(document: Document) -> list[str]:
    tasks = document["spec"]["tasks"] if document["kind"] == "Job" else []
    return [task["sweep"]["file"] for task in tasks if sheet_of(task) and "file" in task["sweep"]]


def _blob_of(path: str, data: bytes) -> Blobs:
    real_path = os.fsencode(os.path.realpath(path)).decode(errors="replace")
    return {real_path: git.possible_blob_ids(data)}
