"""Reads a manifest file with the sheets and bases that it names, on the machine that submits it.

What comes out is one document with the bases merged and the sheets' rows inside, so the controller opens no file.
"""

import errno
import os
from functools import partial

from orchestrator.manifest.reading import NO_OPTIONS, ReadOptions, read_stream, unreadable_file
from orchestrator.manifest.sheet_sources import GlobResult, SheetSources
from orchestrator.manifest.sheets import MAX_SHEET_SIZE
from orchestrator.model.folder import ManifestFile


def read_manifest_file(path: str, options: ReadOptions = NO_OPTIONS) -> ManifestFile:
    path = path.replace(os.sep, "/")  # the paths of its bases and sheets are worked out as Linux has them
    try:
        with open(path, "rb") as stream:
            return read_stream(path, stream, sources_in(os.path.dirname(path)), options)
    except OSError as error:
        return unreadable_file(path, error)


def sources_in(folder: str) -> SheetSources:
    """Returns the source of the sheets, bases and globs of a manifest in this folder."""
    return SheetSources(partial(_read, folder), partial(_match, folder))


def _read(folder: str, name: str, owner: str | None) -> bytes:
    path = os.path.join(folder, name)
    if account := _account_of(owner):
        from orchestrator.host.files import read_as

        return read_as(account, path, MAX_SHEET_SIZE + 1)
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device might never end
        raise OSError(errno.EINVAL, "it is not a regular file")
    with open(path, "rb") as file:
        return file.read(MAX_SHEET_SIZE + 1)


def _match(folder: str, pattern: str, owner: str | None) -> GlobResult:
    from orchestrator.host.globbing import match_as

    return GlobResult(sorted(match_as(_account_of(owner), folder, pattern).files))


def _account_of(owner: str | None) -> str | None:
    """Returns whose rights root is to read with. A machine that only checks or sends a job need not know its owner."""
    if not (owner and hasattr(os, "geteuid") and os.geteuid() == 0):
        return None
    from orchestrator.host import users

    return owner if users.has_account(owner) else None
