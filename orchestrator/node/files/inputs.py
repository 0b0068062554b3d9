"""Fingerprints a sub-task's inputs."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator

from orchestrator.host import file_digests, file_trees
from orchestrator.host.file_digests import DIGEST_SIZE, FileDigests
from orchestrator.host.file_trees import Pulse, Status
from orchestrator.model.protocol.fingerprints import Fingerprint, entry_key
from orchestrator.model.spec.task_files import Input, InputPath
from orchestrator.node.files.paths import TaskFiles

_STAMP_SIZE = 8


class InputMissing(Exception):
    """An input's path leads nowhere, or its glob matches nothing."""

    def __init__(self, path: InputPath) -> None:
        self.path = path


class Inputs:
    """The inputs of one sub-task. Its own outputs never count, even inside a folder that it reads."""

    def __init__(self, files: TaskFiles, digests: FileDigests, pulse: Pulse) -> None:
        self._files = files
        self._digests = digests
        self._pulse = pulse
        written = [*files.streams, *(output.path for output in files.outputs)]
        self._written = [_as_prefix(files.full(path)) for path in written]

    def fingerprint(self, entry: Input, earlier: Fingerprint | None = None) -> Fingerprint:
        """Returns an entry's fingerprint. Nothing is read if `earlier` still holds. Raises InputMissing or OSError."""
        if earlier and earlier.stamp and earlier.stamp == self._stamp(entry):
            return earlier
        content = hashlib.blake2b(digest_size=DIGEST_SIZE)
        stamp = hashlib.blake2b(digest_size=_STAMP_SIZE)
        is_settled = True
        for path, status in self._files_of(entry):
            file_digests.wait_until_settled(status)
            is_settled &= time.time_ns() >= file_digests.settles_at(status)
            name = self._name(path)
            stamp.update(name + file_digests.signature(status))
            try:
                content.update(name + self._digests.of(path, status, self._pulse))
            except FileNotFoundError:  # it has only just gone
                is_settled = False
        return Fingerprint(entry_key(entry.declared), content.digest(), stamp.digest() if is_settled else b"")

    def _stamp(self, entry: Input) -> bytes:
        stamp = hashlib.blake2b(digest_size=_STAMP_SIZE)
        for path, status in self._files_of(entry):
            stamp.update(self._name(path) + file_digests.signature(status))
        return stamp.digest()

    def _name(self, path: str) -> bytes:
        """Returns a file's name in a form that stays the same when the workDir moves."""
        return os.fsencode(path.removeprefix(self._files.work_dir).lstrip("/")) + b"\0"

    def _files_of(self, entry: Input) -> Iterator[tuple[str, Status]]:
        for declared in entry.paths:
            named = _as_prefix(self._files.full(declared.text))
            # An input that is named inside an output folder was not made by the sub-task, so it still counts.
            left_out = tuple(path for path in self._written if path == named or not named.startswith(path))
            for top, top_status in self._matches(declared):
                for path, status in file_trees.files_at(top, top_status, self._pulse):
                    if not _as_prefix(path).startswith(left_out):
                        yield path, status

    def _matches(self, declared: InputPath) -> Iterator[tuple[str, Status]]:
        """Yields what a path stands for. As in a shell, a glob that matches nothing is tried as a plain name."""
        is_matched = False
        if declared.pattern:
            for path in file_trees.matches(self._files.work_dir, declared.pattern, self._pulse):
                self._pulse()
                status = file_trees.status_of(path)
                if status and (stat.S_ISDIR(status.st_mode) or not declared.pattern.endswith("/")):
                    is_matched = True
                    yield path, status
        if not is_matched:
            self._pulse()
            path = self._files.full(declared.text)
            status = file_trees.status_of(path)
            if status is None:
                raise InputMissing(declared)
            yield path, status


def _as_prefix(path: str) -> str:
    """Returns a path in the form with which it, and all that lies below it, begins."""
    return os.path.normpath(path) + "/"
