"""Reads the sheets that a manifest from the browser names, with the rights of the user who sent it."""

import errno
import os

from orchestrator.host import files, users
from orchestrator.host.globbing import match_as
from orchestrator.manifest.sheet_sources import GlobResult, SheetSources
from orchestrator.model.spec.specs import Document

_MOST_SHEETS = 20
_MOST_BYTES = 8 * 2**20  # of all the files together


class UsersSheets(SheetSources):
    """The sheets of one request. `kept` are those of a job that is being copied, and are not read again."""

    def __init__(self, user: str, is_admin: bool, folder: str, kept: Document) -> None:
        super().__init__(self._read_file, self._match_glob, kept)
        self._user = user
        self._is_admin = is_admin
        self._folder = folder
        self._sheets_left = _MOST_SHEETS
        self._bytes_left = _MOST_BYTES

    def _read_file(self, name: str, owner: str | None) -> bytes:
        self._begin_reading()
        path = os.path.join(self._folder, name)
        data = files.read_as(self._user, path, max(self._bytes_left, 0) + 1)
        if self._is_for_another(owner):
            files.read_as(owner, path, 1)
        self._count_bytes(len(data))
        return data

    def _match_glob(self, pattern: str, owner: str | None) -> GlobResult:
        self._begin_reading()
        paths = set(match_as(self._user, self._folder, pattern).files)
        if self._is_for_another(owner):
            paths.intersection_update(match_as(owner, self._folder, pattern).files)
        self._count_bytes(sum(map(len, paths)))
        return GlobResult(sorted(paths))

    def _is_for_another(self, owner: str | None) -> bool:
        """Says whether the job is another user's, who will see its items and so must be able to read them too."""
        return self._is_admin and owner not in (None, self._user)

    def _begin_reading(self) -> None:
        self._sheets_left -= 1
        if self._sheets_left < 0:
            raise OSError(errno.EMFILE, f"this page reads at most {_MOST_SHEETS} sheets, so use orchestrator submit")
        try:
            users.account_named(self._user)  # or a controller that is not root would read with its own rights
        except users.NoAccount:
            raise PermissionError(errno.EPERM, f"the controller cannot take the rights of {self._user}") from None

    def _count_bytes(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            limit = f"{_MOST_BYTES // 2**20} MiB"
            raise OSError(errno.EFBIG, f"this page reads at most {limit} of sheets, so use orchestrator submit")
