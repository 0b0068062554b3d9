"""Reads the sheets that a manifest from the browser names, with the rights of the user who sent it."""

import errno
import os

from orchestrator.host import files, users
from orchestrator.manifest.sheets import sheet_bytes
from orchestrator.model.spec.specs import Document

_MOST_SHEETS = 20
_MOST_BYTES = 8 * 2**20  # of all the files together


class UsersSheets:
    """A `SheetSource` for one request. `kept` are those of a job that is being copied, and are not read again."""

    def __init__(self, user: str, is_admin: bool, folder: str, kept: Document) -> None:
        self._user = user
        self._is_admin = is_admin
        self._folder = folder
        self._kept = kept
        self._sheets_left = _MOST_SHEETS
        self._bytes_left = _MOST_BYTES

    def __call__(self, name: str, owner: str | None) -> bytes:
        self._sheets_left -= 1
        if self._sheets_left < 0:
            raise OSError(errno.EMFILE, f"this page reads at most {_MOST_SHEETS} sheets, so use orchestrator submit")
        if name in self._kept:
            return sheet_bytes(self._kept[name])
        path = os.path.join(self._folder, name)
        data = self._read_as_user(path)
        if self._is_admin and owner not in (None, self._user):
            files.read_as(owner, path, 1)  # the owner will see the rows, and so must be able to read them too
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            limit = f"{_MOST_BYTES // 2**20} MiB"
            raise OSError(errno.EFBIG, f"this page reads at most {limit} of sheets, so use orchestrator submit")
        return data

    def _read_as_user(self, path: str) -> bytes:
        try:
            users.account_named(self._user)  # or a controller that is not root would read with its own rights
        except users.NoAccount:
            raise PermissionError(errno.EPERM, f"the controller cannot take the rights of {self._user}") from None
        return files.read_as(self._user, path, max(self._bytes_left, 0) + 1)
