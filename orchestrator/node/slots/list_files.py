"""The files that `| listfile` names. The runner chooses their paths, and a slot writes them with the owner's rights."""

import os
import secrets
import stat
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.host import descriptors


class ListFiles:
    """Collects one attempt's lists while its command is rendered."""

    def __init__(self, job_folder: str, is_other_account: bool) -> None:
        self._job_folder = job_folder
        self._is_other_account = is_other_account
        self.texts: dict[str, str] = {}  # by path

    def add(self, text: str) -> str:
        """Returns the path of the file that is to hold this text."""
        path = os.path.join(self._folder(), f"orchestrator-list-{secrets.token_hex(8)}")  # nobody can be there first
        self.texts[path] = text
        return path

    def _folder(self) -> str:
        """Returns where the files go: among the job's logs, unless its owner may be unable to get there."""
        above = Path(self._job_folder).parents
        is_reachable = not self._is_other_account or all(folder.stat().st_mode & stat.S_IXOTH for folder in above)
        return self._job_folder if is_reachable else tempfile.gettempdir()


def write(texts: Mapping[str, str]) -> None:
    for path, text in texts.items():
        with open(descriptors.create_private(path), "wb") as file:
            file.write(text.encode())


def remove(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
