"""Whoever can write a base can run commands as the owner of a job that extends it, so not just any file will do."""

import errno
import os
import stat
from collections.abc import Callable

from msgspec import Struct

from orchestrator.host import users
from orchestrator.manifest.bases import UntrustedBase


class BaseOwners(Struct):
    """Checks who could have written the bases of one manifest file."""

    folder: str
    file_owner: str
    is_admin: Callable[[str], bool]
    has_fault: bool = False  # which may pass with no change to any file, as when an administrator is named

    def check(self, name: str, job_owner: str | None, data: bytes) -> None:
        """Raises UntrustedBase unless only the job's owner or an administrator can have written these bytes."""
        try:
            self._check(name, job_owner, data)
        except (UntrustedBase, OSError):
            self.has_fault = True
            raise

    def _check(self, name: str, job_owner: str | None, data: bytes) -> None:
        path = os.path.join(self.folder, name)
        with open(path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            # The bytes were read by path and with other rights, so another file may have taken that one's place.
            if not stat.S_ISREG(status.st_mode) or file.read(len(data) + 1) != data:
                raise OSError(errno.EAGAIN, "it changed while it was being read")
        runs_as = job_owner if job_owner and self.is_admin(self.file_owner) else self.file_owner
        for uid in (status.st_uid, os.lstat(path).st_uid):
            owner = users.user_name(uid)
            if owner != runs_as and not self.is_admin(owner):
                raise UntrustedBase(f"it belongs to {owner}, and its tasks would run as {runs_as}")
        if os.geteuid() == 0 and status.st_mode & stat.S_IWOTH:  # as for a manifest
            raise UntrustedBase(f"anyone may write to it, and its tasks would run as {runs_as}")
