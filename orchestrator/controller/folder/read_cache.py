"""Keeps the manifests that have been read, so that a restart need not validate a large, unchanged folder again.

It is only a cache. It is ignored unless the same code wrote it, as the same user, for the same folder.
"""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from orchestrator.host import installation
from orchestrator.host.files import write_durably
from orchestrator.model import layout
from orchestrator.model.folder import ManifestFile

_CHECKSUM_SIZE = 4


class ReadFile(Struct, frozen=True, array_like=True):
    signature: tuple[int | None, ...]  # of the file as it was read
    file: ManifestFile


class ReadCache:
    def __init__(self, state_dir: Path, root: str) -> None:
        self._path = state_dir / layout.READ_CACHE
        self._root = root

    def load(self, real_root: str) -> dict[str, ReadFile]:
        """Returns the files by their paths within the folder, or none if the cache is missing, stale or damaged."""
        with suppress(OSError, msgspec.DecodeError):
            data = self._path.read_bytes()
            body = memoryview(data)[_CHECKSUM_SIZE:]
            if data[:_CHECKSUM_SIZE] == self._checksum(real_root, body):
                return msgspec.json.decode(body, type=dict[str, ReadFile])
        return {}

    def save(self, real_root: str, files: dict[str, ReadFile]) -> None:
        """Replaces the cache. Failing to do so costs only time, so it raises nothing."""
        try:
            body = msgspec.json.encode(files)
            write_durably(self._path, self._checksum(real_root, body) + body)
        except (OSError, UnicodeEncodeError):
            with suppress(OSError):  # on a full disk, the draft would keep room that the state needs
                self._path.with_name(layout.READ_CACHE_DRAFT).unlink()

    def _checksum(self, real_root: str, body: bytes | memoryview) -> bytes:
        """Sums the contents together with all that they depend on, other than the files themselves."""
        circumstances = repr((installation.version(), os.geteuid(), self._root, real_root)).encode()
        return zlib.crc32(body, zlib.crc32(circumstances)).to_bytes(_CHECKSUM_SIZE)
