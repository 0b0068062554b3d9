"""What we need to know of the git checkout that a folder lies in. Nothing here writes to it."""

import os
import stat
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.host import files, users

_LOCK = "index.lock"
_OPERATIONS = {
    _LOCK: "changing the checkout",
    "rebase-merge": "rebasing",
    "rebase-apply": "rebasing",
    "MERGE_HEAD": "merging",
    "CHERRY_PICK_HEAD": "cherry-picking",
    "REVERT_HEAD": "reverting",
}
_OVERDUE_AFTER = 60
_NO_GROUP = 65534
_ID_DIGITS = 16

# A repository's settings can name programs. These turn off every way in which a lookup could come to start one.
_NO_PROGRAMS = ["--no-pager", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"]
_ONLY_LOOK = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


FileStamps = dict[str, tuple[int, ...]]  # how some files looked, by path


class Repository(NamedTuple):
    git_dir: Path
    owner: int
    root: str  # the real path of the working tree, with a final slash


def operation_under_way(folder: str) -> str:
    """Says what git is in the middle of, if anything. The text changes only once, when the operation is overdue."""
    if repository := repository_of(folder):
        for name in _OPERATIONS:
            with suppress(OSError):
                return _describe(repository.git_dir / name)
    return ""


def current_commit(folder: str) -> str | None:
    """Returns the commit that is checked out, whoever owns the checkout."""
    repository = repository_of(folder)
    return head_of(repository, "") if repository else None


def head_of(repository: Repository, user: str) -> str | None:
    """Returns the commit that is checked out, as a user sees it or, with no user, as the checkout's owner does."""
    output = _run(repository, user, ["rev-parse", "--verify", "--quiet", "HEAD"])
    return (output or b"").decode(errors="replace").strip() or None


def blob_ids_in(repository: Repository, user: str, commit: str, paths: list[str]) -> dict[str, str] | None:
    """Returns the id that a commit has for each of these real paths, or None if git cannot tell.

    An untracked file has an empty id. git is not shown the working tree, so it has no cause to run a filter.
    """
    names = {path: path.removeprefix(repository.root) for path in paths}
    names = {path: name for path, name in names.items() if name.isprintable() and os.path.normpath(name) == name}
    names = {path: name for path, name in names.items() if not name.startswith("../")}
    questions = "".join(f"{commit}:{name}\n" for name in names.values())
    output = _run(repository, user, ["cat-file", "--batch-check=%(objectname)"], questions.encode())
    answers = (output or b"").decode(errors="replace").splitlines()
    if len(answers) != len(names):
        return None
    found = {path: answer for path, answer in zip(names, answers, strict=True) if answer.isalnum()}
    return dict.fromkeys(paths, "") | found


def possible_blob_ids(data: bytes) -> list[str]:
    """Returns the start of each id that a file's bytes may have: with either hash, and with CRLF converted or not."""
    import hashlib  # commands that only read do not pay for it

    ids = []
    forms = [data]
    if b"\r\n" in data:
        forms.append(data.replace(b"\r\n", b"\n"))
    for form in forms:
        for algorithm in (hashlib.sha1, hashlib.sha256):
            hashed = algorithm(b"blob %d\0" % len(form), usedforsecurity=False)
            hashed.update(form)
            ids.append(hashed.hexdigest()[:_ID_DIGITS])
    return ids


def stamps_of_folder(folder: str) -> FileStamps:
    """Returns stamps that change when a folder comes to lie in another checkout, or in none."""
    real = Path(os.path.realpath(folder))
    repository = repository_of(folder)
    parents = (parent for parent in (real, *real.parents) if not repository or parent.is_relative_to(repository.root))
    paths = [os.path.join(folder, ""), *(str(parent / ".git") for parent in parents)]
    return _stamps_of(paths)


def stamps_of_head(repository: Repository) -> FileStamps:
    """Returns stamps that change when another commit is checked out."""
    own = repository.git_dir
    stamps = _stamps_of([str(own / "HEAD")])
    shared = own / _first_line(own / "commondir")  # a worktree shares its branches
    paths = [shared / "packed-refs"]
    if os.path.isdir(shared / "reftable"):
        paths += [shared / "reftable/tables.list", own / "reftable/tables.list"]
    head = _first_line(own / "HEAD")
    if head.startswith("ref: refs/"):
        paths.append(shared / head.removeprefix("ref: "))
    return stamps | _stamps_of([str(path) for path in paths])


def are_unchanged(stamps: FileStamps) -> bool:
    """Says whether the files look as they did. That one is still absent is found without a slow exception."""
    return all(_stamp(path) == stamp if stamp else not os.access(path, os.F_OK) for path, stamp in stamps.items())


def _stamps_of(paths: list[str]) -> FileStamps:
    """Notes how files look. A path that no file can have, as from a damaged HEAD, is left out."""
    return {path: _stamp(path) for path in paths if "\0" not in path}


def _stamp(path: str) -> tuple[int, ...]:
    """Returns what changes when a file is written or a folder is replaced."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    if stat.S_ISDIR(status.st_mode):
        return status.st_dev, status.st_ino
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def _first_line(path: Path) -> str:
    try:
        _size, data = files.read_piece(str(path), 0, 4096)
    except (OSError, ValueError):
        return ""
    return os.fsdecode(data).partition("\n")[0].strip()


def _run(repository: Repository, user: str, arguments: list[str], given: bytes = b"") -> bytes | None:
    """Runs git so that it can only look, and returns its output."""
    # git refuses another user's repository only if it had to search for it.
    command = ["git", *_NO_PROGRAMS, "--git-dir=.", *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        rights = _rights(repository, user)
        if rights:  # that user can read the environment of their own processes
            environment = {"PATH": os.environ.get("PATH", os.defpath)}
        if rights and user not in ("", "root"):
            # The folder is entered only after the change of user, or root would open the way to it.
            command = ["git", "-C", str(repository.git_dir), *command[1:]]
            folder = Path("/")
        else:
            folder = repository.git_dir
        environment |= _ONLY_LOOK
        done = subprocess.run(
            command, cwd=folder, env=environment, input=given, capture_output=True, timeout=10, **rights
        )
    except (OSError, ValueError, subprocess.SubprocessError, users.NoAccount):
        return None
    return bytes(done.stdout)


def _rights(repository: Repository, user: str) -> dict[str, Any]:
    """Returns the account under which root runs git. A checkout's owner could link a ref to a file of root's."""
    if os.geteuid() != 0:
        return {}
    if account := users.account_named(user) if user else None:
        return account.popen_options
    return {"user": repository.owner, "group": _NO_GROUP, "extra_groups": []} if repository.owner else {}


def _describe(marker: Path) -> str:
    """Describes the operation that this file stands for. Raises OSError if it is not there."""
    changed_at = marker.stat().st_mtime
    operation = _OPERATIONS[marker.name]
    if abs(time.time() - changed_at) < _OVERDUE_AFTER:
        return f"git is {operation} ({marker} exists)"
    since = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(changed_at))
    if marker.name == _LOCK:
        return f"git was {operation} and may have been killed ({marker} dates from {since}; delete it if no git runs)"
    return f"git is {operation} ({marker} dates from {since}; finish or abort that)"


def repository_of(folder: str) -> Repository | None:
    """Finds the checkout without running git, as this is asked at every scan."""
    real = Path(os.path.realpath(folder))
    for parent in (real, *real.parents):
        with suppress(OSError, ValueError):
            status = (path := parent / ".git").stat()
            maker = path.lstat().st_uid
            # In a shared folder anyone can make one, and it could hold up every change.
            if maker not in (0, os.geteuid(), parent.stat().st_uid):
                continue
            if stat.S_ISDIR(status.st_mode):
                return Repository(path, maker or status.st_uid, os.path.join(parent, ""))
            _size, link = files.read_piece(str(path), 0, 4096)
            if link:  # a worktree
                git_dir = parent / os.fsdecode(link).removeprefix("gitdir:").strip()
                return Repository(git_dir, maker or git_dir.stat().st_uid, os.path.join(parent, ""))
    return None
