"""Lists the files that a sweep's glob matches, with the rights of the job's owner.

Root does that in a child process, which runs this module and gives up root once its imports are done. The owner may
not be allowed to run our Python, so the child cannot be started as that user.
"""

import errno
import os
import posixpath
import stat
import subprocess
import sys
import time
from collections.abc import Sequence

import msgspec

from orchestrator.host import file_trees
from orchestrator.host.users import Account, account_to_read_as, become

MOST_FILES = 250_000
_MATCH_WITHIN = 20.0


class FileStamp(msgspec.Struct, frozen=True, array_like=True):
    """What changes whenever a file does."""

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


class Matches(msgspec.Struct):
    """What a glob matched. Paths are as the glob spells them."""

    files: dict[str, FileStamp] = {}
    broken_links: list[str] = []
    missing_folders: list[str] = []  # among those that were asked about


class _Request(msgspec.Struct):
    account: Account
    folder: bytes
    pattern: str
    folders: list[str]


class _Answer(msgspec.Struct):
    matches: Matches | None = None
    error: str = ""


def match_as(user: str | None, folder: str, pattern: str, folders: Sequence[str] = ()) -> Matches:
    """Matches a glob from `folder`, with that user's rights if we are root, and checks that `folders` are there.

    Raises OSError if a folder cannot be read, since that must not pass for an empty one.
    """
    folder = os.path.abspath(folder)
    account = account_to_read_as(user)
    if account is None:
        return _match(folder, pattern, folders)
    request = msgspec.json.encode(_Request(account, os.fsencode(folder), pattern, list(folders)))
    try:
        command = [sys.executable, "-P", "-m", __name__]
        done = subprocess.run(command, input=request, capture_output=True, cwd="/", timeout=_MATCH_WITHIN + 5)
    except subprocess.TimeoutExpired:
        raise TimeoutError(errno.ETIMEDOUT, f"{user} got no answer from its folder") from None
    if done.returncode:
        raise OSError(errno.EIO, f"the process that lists it for {user} ended with the code {done.returncode}")
    answer = msgspec.json.decode(done.stdout, type=_Answer)
    if answer.matches is None:
        raise OSError(errno.EIO, f"{answer.error}, for {user}")
    return answer.matches


def _match(folder: str, pattern: str, folders: Sequence[str]) -> Matches:
    start = posixpath.join(folder, "")  # as `file_trees` joins paths
    deadline = time.monotonic() + _MATCH_WITHIN

    def check_time() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError(errno.ETIMEDOUT, f"it takes more than {_MATCH_WITHIN:.0f} seconds")

    if pattern.rpartition("/")[2] == "**":  # which alone would stand for folders
        pattern += "/*"
    found = Matches()
    try:
        for path in file_trees.matches(folder, pattern, check_time):
            check_time()
            _add(found, path, path if pattern.startswith("/") else path.removeprefix(start))
    except OSError as error:
        where = f"{_printable(error.filename.removeprefix(start))}: " if error.filename else ""
        raise OSError(error.errno, f"{where}{error.strerror}") from None
    # Last, so that a folder which goes during the listing is not taken for an empty one.
    found.missing_folders = [name for name in folders if not os.path.isdir(os.path.join(folder, name))]
    return found


def _add(found: Matches, path: str, name: str) -> None:
    status = file_trees.status_of(path)
    if status is None:
        if os.path.islink(path) and _printable(name) == name:
            found.broken_links.append(name)
    elif stat.S_ISREG(status.st_mode):
        if _printable(name) != name:
            raise OSError(errno.EILSEQ, "its name is not UTF-8", path)
        if len(found.files) == MOST_FILES:
            raise OSError(errno.E2BIG, f"it matches more than {MOST_FILES:,} files")
        times = status.st_mtime_ns, status.st_ctime_ns
        found.files[name] = FileStamp(status.st_dev, status.st_ino, status.st_size, *times)


def _printable(path: str) -> str:
    return path.encode(errors="surrogateescape").decode(errors="replace")


def _main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=_Request)
    become(request.account)
    try:
        answer = _Answer(_match(os.fsdecode(request.folder), request.pattern, request.folders))
    except OSError as error:
        answer = _Answer(error=str(error.strerror))
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    _main()
