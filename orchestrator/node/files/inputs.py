"""Fingerprints a sub-task's inputs."""

import hashlib
import os
import stat
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from orchestrator.host import file_digests, file_trees
from orchestrator.host.file_digests import DIGEST_SIZE, FileDigests
from orchestrator.host.file_trees import Heartbeat, Status
from orchestrator.model.protocol.fingerprints import Fingerprint, entry_key
from orchestrator.model.spec.globs import WILDCARD
from orchestrator.model.spec.task_files import Input, InputPath
from orchestrator.node.files.paths import TaskFiles

_STAMP_SIZE = 8


@dataclass
class FingerprintCache:
    """Keeps the results of one check, so that a folder which many sub-tasks share is not walked for each of them."""

    fingerprints: dict[Hashable, Fingerprint] = field(default_factory=dict)
    newer_files: dict[Hashable, list[str]] = field(default_factory=dict)


class InputMissing(Exception):
    """An input's path leads nowhere, or its glob matches nothing."""

    def __init__(self, path: InputPath) -> None:
        self.path = path


class Inputs:
    """The inputs of one sub-task. Its own outputs never count, even inside a folder that it reads."""

    def __init__(
        self, files: TaskFiles, digests: FileDigests, heartbeat: Heartbeat, cache: FingerprintCache | None = None
    ) -> None:
        self._files = files
        self._digests = digests
        self._heartbeat = heartbeat
        self._cache = cache
        written = [*files.streams, *(output.path for output in files.outputs)]
        self._written = [_as_prefix(files.full(path)) for path in written]

    def fingerprint(self, entry: Input, earlier: Fingerprint | None = None) -> Fingerprint:
        """Returns an entry's fingerprint. Nothing is read if `earlier` still holds. Raises InputMissing or OSError."""
        if self._cache is None:
            return self._fingerprint(entry, earlier)
        known = self._cache.fingerprints
        if (key := self._cache_key(entry, earlier)) not in known:
            known[key] = self._fingerprint(entry, earlier)
        return known[key]

    def written_since(self, entry: Input, earlier: Fingerprint) -> list[str]:
        """Returns an entry's files that are newer than a fingerprint, newest first. Raises InputMissing or OSError."""
        known = self._cache.newer_files if self._cache else {}
        if (key := self._cache_key(entry, earlier)) not in known:
            times = {path: status.st_ctime_ns for path, status in self._files_of(entry)}
            newer = (path for path, changed_at in times.items() if changed_at > earlier.changed_at)
            known[key] = sorted(newer, key=times.__getitem__, reverse=True)
        return known[key]

    def _cache_key(self, entry: Input, earlier: Fingerprint | None) -> Hashable:
        return (self._files.work_dir, earlier, *entry.paths, *map(self._left_out_of, entry.paths))

    def _fingerprint(self, entry: Input, earlier: Fingerprint | None) -> Fingerprint:
        if earlier and earlier.stamp and earlier.stamp == self._stamp(entry):
            return earlier
        content = hashlib.blake2b(digest_size=DIGEST_SIZE)
        stamp = hashlib.blake2b(digest_size=_STAMP_SIZE)
        is_settled = True
        changed_at = 0
        for path, status in self._files_of(entry):
            file_digests.wait_until_settled(status)
            is_settled &= time.time_ns() >= file_digests.settles_at(status)
            changed_at = max(changed_at, status.st_ctime_ns)
            name = self._name(path)
            stamp.update(name + file_digests.signature(status))
            try:
                content.update(name + self._digests.of(path, status, self._heartbeat))
            except FileNotFoundError:  # it has only just gone
                is_settled = False
        settled_stamp = stamp.digest() if is_settled else b""
        return Fingerprint(entry_key(entry.declared), content.digest(), settled_stamp, changed_at)

    def _stamp(self, entry: Input) -> bytes:
        stamp = hashlib.blake2b(digest_size=_STAMP_SIZE)
        for path, status in self._files_of(entry):
            stamp.update(self._name(path) + file_digests.signature(status))
        return stamp.digest()

    def _name(self, path: str) -> bytes:
        """Returns a file's name in a form that stays the same when the workDir moves."""
        return path.removeprefix(self._files.work_dir).lstrip("/").encode(errors="surrogateescape") + b"\0"

    def _files_of(self, entry: Input) -> Iterator[tuple[str, Status]]:
        for declared in entry.paths:
            tops = self._matches(declared.pattern) if declared.pattern else []
            if not tops:  # as in a shell, a glob that matches nothing is tried as a plain name
                tops = [self._named(declared)]
            left_out = self._left_out_of(declared)
            for top, top_status in tops:
                for path, status in file_trees.files_at(top, top_status, self._heartbeat):
                    if not (left_out and _as_prefix(path).startswith(left_out)):
                        yield path, status

    def _left_out_of(self, declared: InputPath) -> tuple[str, ...]:
        """Returns the outputs that may lie within an input. An input that is named within an output still counts."""
        fixed_part = os.path.dirname(WILDCARD.split(declared.text)[0]) if declared.pattern else declared.text
        top = _as_prefix(self._files.full(fixed_part))
        return tuple([path for path in self._written if path.startswith(top)])

    def _matches(self, pattern: str) -> list[tuple[str, Status]]:
        found = []
        for path in file_trees.matches(self._files.work_dir, pattern, self._heartbeat):
            self._heartbeat()
            status = file_trees.status_of(path)
            if status and (stat.S_ISDIR(status.st_mode) or not pattern.endswith("/")):
                found.append((path, status))
        return found

    def _named(self, declared: InputPath) -> tuple[str, Status]:
        self._heartbeat()
        path = self._files.full(declared.text)
        status = file_trees.status_of(path)
        if status is None:
            raise InputMissing(declared)
        return path, status


def _as_prefix(path: str) -> str:
    """Returns a path in the form with which it, and all that lies below it, begins."""
    return file_trees.comparable(path).rstrip("/") + "/"
