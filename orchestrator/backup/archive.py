"""The format of a backup: a tar file, compressed with gzip, that holds only regular files with known names.

The first member is the header, and the second is the database. gzip's checksum covers every member. The header also
has a digest of the database as it was when SQLite checked it, so the database can be verified without unpacking it.
"""

import gzip
import hashlib
import io
import os
import re
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
from msgspec import Struct

from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.store.database import FILE_NAME
from orchestrator.store.migrations import MIGRATIONS

FORMAT = 1
SMALL_FILES = (
    layout.CLUSTER_ID,
    layout.AUTHORITY,
    layout.HTTPS_KEY,
    layout.INVITATIONS,
    layout.TOKEN_KEY,
    layout.EPOCH,
)

_HEADER = "backup.json"
_LARGEST_HEADER = 2**16
_PIECE = 2**20
_COMPRESSION = 3  # gzip's default of 9 is several times slower, for a file that is little smaller
_TOKEN_OR_LOG = re.compile(
    rf"{layout.TOKENS}/{layout.TOKEN_FILE}|{layout.LOGS}/[0-9]{{1,20}}/[0-9]{{1,20}}/{layout.LOG_OR_PACK}"
    rf"|{layout.FETCHED_LOGS}/[0-9]{{1,20}}/{layout.FETCHED_NODE}/(?:{layout.LOG_FILE}|{layout.FETCHED_MARK})"
)
_DECODING_ERRORS = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, msgspec.DecodeError)


class _Formats(Struct, frozen=True):
    """The part of the header that every release can read."""

    format: int  # of the archive
    state_format: int  # of the database


class Header(_Formats, frozen=True):
    time: float  # the wall time just before the snapshot of the database was begun
    epoch: int  # the highest that the state had
    database_digest: str  # SHA-256
    automatic_name: str = ""  # the file name that an automatic backup was given


class Member(NamedTuple):
    name: str  # its path within the state folder
    size: int
    modified_at: float
    owner: str  # an account's name. Only logs have one
    content: IO[bytes]


class BadBackup(UserError):
    """A file is not a backup, is damaged, or is from a newer release."""


def write_archive(file: IO[bytes], header: Header, members: Iterable[Member]) -> None:
    """Writes a backup to an open file. The first of the members must be the database."""
    encoded = msgspec.json.encode(header)
    with (
        gzip.GzipFile(filename="", mode="wb", fileobj=file, compresslevel=_COMPRESSION) as compressed,
        tarfile.open(fileobj=compressed, mode="w|") as archive,
    ):
        _add(archive, Member(_HEADER, len(encoded), header.time, "", io.BytesIO(encoded)))
        for member in members:
            _add(archive, member)


def read_header(path: Path) -> Header:
    """Returns a backup's header without reading the rest. Raises BadBackup or OSError."""
    with _opened(path) as (header, _, _):
        return header


def read_archive(path: Path, take: Callable[[Member], None] = lambda _: None) -> Header:
    """Reads and checks a whole backup, and gives each member to `take`. Raises BadBackup or OSError.

    Damage may show only at the end, so nothing that was taken may be used before this returns.
    """
    with _opened(path) as (header, archive, stream):
        for member in _members(archive):
            take(member)
        _read_to_end(stream)
    return header


def verify_archive(path: Path, look: Callable[[Member], None] = lambda _: None) -> Header:
    """Checks a whole backup and its database's digest, and shows each other member to `look`. It writes nothing."""
    digests = []

    def take(member: Member) -> None:
        if member.name == FILE_NAME:
            digests.append(digest_of(member.content))
        else:
            look(member)

    header = read_archive(path, take)
    if digests != [header.database_digest]:
        raise _damaged(path, "it does not hold the database that was backed up")
    return header


def digest_of(content: IO[bytes]) -> str:
    """Returns the SHA-256 digest of the rest of a file."""
    digest = hashlib.sha256()
    while piece := content.read(_PIECE):
        digest.update(piece)
    return digest.hexdigest()


def _add(archive: tarfile.TarFile, member: Member) -> None:
    entry = tarfile.TarInfo(member.name)
    entry.size = member.size
    entry.mtime = int(member.modified_at)
    entry.mode = 0o600
    entry.uname = member.owner
    archive.addfile(entry, member.content)
    _forget_members(archive)


def _forget_members(archive: tarfile.TarFile) -> None:
    """Empties the list that `tarfile` keeps of every member, which for millions of logs would fill the memory."""
    vars(archive)["members"] = []


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Header, tarfile.TarFile, gzip.GzipFile]]:
    """Opens a backup and reads its header. An error in decoding any part of it becomes BadBackup."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise BadBackup(f"{path} is not a regular file", "give a file that `orchestrator backup` wrote")
    header = None
    try:
        # The gzip reader within `tarfile` does not compare the checksum.
        with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            header = _header_of(archive, path)
            yield header, archive, stream
    except _DECODING_ERRORS as error:
        if header:
            raise _damaged(path, str(error)) from None
        message = f"{path} is not a backup, or its start is damaged ({error})"
        raise BadBackup(message, "give a file that `orchestrator backup` wrote") from None


def _header_of(archive: tarfile.TarFile, path: Path) -> Header:
    entry = archive.next()
    if entry is None or entry.name != _HEADER or entry.size > _LARGEST_HEADER:
        raise ValueError(f"it does not begin with {_HEADER}")
    encoded = _content(archive, entry).read()
    formats = msgspec.json.decode(encoded, type=_Formats)
    if formats.format > FORMAT or formats.state_format > len(MIGRATIONS):
        raise BadBackup(f"{path} was written by a newer release", "upgrade orchestrator, and try again")
    return msgspec.json.decode(encoded, type=Header)


def _members(archive: tarfile.TarFile) -> Iterator[Member]:
    while entry := archive.next():
        if entry.name not in (FILE_NAME, *SMALL_FILES) and not _TOKEN_OR_LOG.fullmatch(entry.name):
            raise ValueError(f"it holds {entry.name[:100]!r}, which no backup does")
        yield Member(entry.name, entry.size, entry.mtime, entry.uname, _content(archive, entry))
        _forget_members(archive)


def _content(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    content = archive.extractfile(entry) if entry.isreg() else None
    if content is None:
        raise ValueError(f"{os.path.basename(entry.name)} in it is not a regular file")
    return content


def _read_to_end(stream: gzip.GzipFile) -> None:
    """Reads on past the last member, because gzip compares its checksum only at the end of the stream."""
    while stream.read(_PIECE):
        pass


def _damaged(path: Path, detail: str) -> BadBackup:
    return BadBackup(f"the backup {path} is damaged ({detail})", "use another backup")
