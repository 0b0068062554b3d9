"""Looks at the watched folder. It reads only files that changed, and only once they have stopped changing."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from orchestrator.controller.folder.base_owners import BaseOwners
from orchestrator.controller.folder.blobs import read_with_blobs
from orchestrator.controller.folder.globs import Glob, StoredItems, WatchedGlobs
from orchestrator.controller.folder.read_cache import ReadCache, ReadFile
from orchestrator.host import file_systems, files, git, users
from orchestrator.manifest.discovery import Listing, list_folder
from orchestrator.manifest.reading import ReadOptions, unreadable_file, unusable_file
from orchestrator.manifest.sheet_sources import GlobResult
from orchestrator.manifest.sheets import MAX_SHEET_SIZE
from orchestrator.manifest.together import check_by_hand, check_job_cycles, with_used_bases_cleared
from orchestrator.model.diagnostics import Diagnostic
from orchestrator.model.folder import Directory, FolderView, ManifestFile
from orchestrator.store.reader import Reader

QUIET_AFTER_RENAME = 0.1
QUIET_AFTER_WRITE = 0.5
UNCLOSED_AFTER = 10.0  # a writer that never closes the file is waited for until it has been idle this long
_WHOLE_PASS_WAITS = 2.0  # files that change together are applied together, unless one never stops
_LOOK_AGAIN = 0.25
_CACHED_AFTER = 100  # files read; fewer take too little time to be worth rewriting the cache


class _Signature(NamedTuple):
    """What changes whenever a file does. A file that cannot be examined has only an `errno`."""

    device: int = 0
    inode: int = 0
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    errno: int | None = None


class _Entry(Struct):
    signature: _Signature
    since: float  # its last change
    unread_since: float
    owner: str
    sheets: dict[str, _Signature] = field(default_factory=dict)  # those that it named when it was last read
    file: ManifestFile | None = None
    stands_alone: bool = False  # `file` holds only valid jobs, and depends on nothing but its own bytes


class Scan(Struct, frozen=True):
    view: FolderView | None  # None while the folder as a whole is in flux
    again_in: float | None = None  # set while something has yet to settle
    busy: str = ""


class Scanner:
    def __init__(
        self,
        root: str,
        state_dir: Path,
        is_admin: Callable[[str], bool],
        reader: Reader | None = None,
        read_cache: ReadCache | None = None,
    ) -> None:
        self._read_cache = read_cache
        self._uncached_reads = 0
        self.root = root
        self._is_admin = is_admin
        # What events have said, by path relative to the root. The watcher's thread keeps these up.
        self.being_written: set[str] = set()
        self.renamed_in: set[str] = set()
        self.directories: dict[str, Directory] = {}
        self.sheets: frozenset[str] = frozenset()  # relative to the root too
        self._skip = os.path.realpath(state_dir)
        self._entries: dict[str, _Entry] = {}
        self._globs = WatchedGlobs(StoredItems(state_dir, reader))
        self._vanished: dict[str, float] = {}
        self._last_view: FolderView | None = None
        self._in_flux_since: float | None = None
        self._is_on_network = file_systems.network_file_system(Path(root)) is not None

    def scan(self, settle: bool = True, match_all_globs: bool = False) -> Scan:
        """Looks at the folder. A glob that was matched a moment ago is matched again only with `match_all_globs`."""
        if settle and (busy := git.operation_under_way(self.root)):
            self._in_flux_since = None
            return Scan(None, _LOOK_AGAIN, busy)
        # Resolved once, so that a link that is repointed meanwhile cannot mix two revisions.
        real_root = os.path.realpath(self.root)
        listing = list_folder(real_root, self._skip, lambda uid: self._is_admin(users.user_name(uid)))
        self.directories = self._directories(real_root, listing)
        now = time.monotonic()
        user_name = cache(users.user_name)
        cached = self._read_cache.load(real_root) if self._read_cache and self._last_view is None else {}
        entries = {}
        for path, status in listing.files.items():
            known = self._entries.get(path)
            signature = _signature(status)
            sheets = {}
            if known:
                for sheet in known.sheets:
                    sheets[sheet] = _signature_of(os.path.join(real_root, sheet))
            if known is None or known.signature != signature or known.sheets != sheets:
                unread_since = known.unread_since if known and not known.file else now
                known = _Entry(signature, now, unread_since, _owner(os.path.join(real_root, path), user_name), sheets)
                if (read := cached.get(path)) and (read.signature, read.file.owner) == (signature, known.owner):
                    known.file = read.file
                    known.stands_alone = True
            entries[path] = known
        # An editor may take a file away just before it writes it anew.
        self._vanished |= dict.fromkeys(self._entries.keys() - entries.keys(), now)
        self._vanished = {path: at for path, at in self._vanished.items() if now < at + QUIET_AFTER_WRITE}
        self._entries = entries
        names = {os.path.join(self.root, path): entry for path, entry in entries.items()}
        for name in self._globs.look_again(names.keys(), settle, match_all_globs):
            if names[name].file:
                names[name].file = None
                names[name].unread_since = now

        waits = {path: self._quiet_in(path, now) for path, entry in entries.items() if settle and entry.file is None}
        waits |= {path: at + QUIET_AFTER_WRITE - now for path, at in self._vanished.items() if path not in entries}
        if any(waits.values()):
            self._in_flux_since = self._in_flux_since or now
            if now - self._in_flux_since < _WHOLE_PASS_WAITS:
                return Scan(None, max(waits.values()))
        self._in_flux_since = None
        found = {}
        for path, entry in entries.items():
            file = entry.file or (None if waits.get(path) else self._read(real_root, path, entry, now, settle))
            file = file or ManifestFile(os.path.join(self.root, path), settled=False)
            found[file.path] = file
        self._save_reads(real_root)
        found = with_used_bases_cleared(found)
        self.sheets = frozenset(os.path.normpath(sheet) for entry in entries.values() for sheet in entry.sheets)
        if settle and (busy := git.operation_under_way(self.root)):
            return Scan(None, _LOOK_AGAIN, busy)
        last = self._last_view
        if last is None or (last.files, last.directories) != (found, self.directories):
            problems = self._check_together(found.values())
            self._last_view = FolderView(self.root, found, self.directories, git.current_commit(real_root), problems)
        unread = (name for name, entry in names.items() if entry.file is None)
        is_settled = all(found[name].settled for name in unread)
        return Scan(self._last_view, self._globs.next_look_in() if is_settled else _LOOK_AGAIN)

    def _save_reads(self, real_root: str) -> None:
        if self._read_cache and self._uncached_reads >= _CACHED_AFTER:
            self._uncached_reads = 0
            alone = ((path, entry) for path, entry in self._entries.items() if entry.stands_alone)
            self._read_cache.save(
                real_root, {path: ReadFile(one.signature, one.file) for path, one in alone if one.file}
            )

    def _check_together(self, found: Iterable[ManifestFile]) -> list[Diagnostic]:
        """Checks files against each other, owner by owner, so that one user's file cannot put an error on another's."""
        by_owner: dict[str, list[ManifestFile]] = {}
        for file in found:
            by_owner.setdefault(file.owner, []).append(file)
        admins = [file for owner in list(by_owner) if self._is_admin(owner) for file in by_owner.pop(owner)]
        cycles = [problem for some in (admins, *by_owner.values()) for problem in check_job_cycles(some)]
        return cycles + check_by_hand(admins)

    def unsettled_at(self, time: float, owner: str | None = None) -> list[str]:
        """Returns the last view's files, or one owner's among them, that have been changing ever since `time`."""
        entries = self._entries.items()
        files = self._last_view.files if self._last_view else {}
        paths = (
            os.path.join(self.root, path)
            for path, entry in entries
            if not entry.file and entry.unread_since <= time and owner in (None, entry.owner)
        )
        return [path for path in paths if path not in files or not files[path].settled]

    def awaits_globs(self, time: float, owner: str | None = None) -> bool:
        """Says whether a glob, of any owner or of this one, is about to gain or lose a file as it was at `time`."""
        entries = self._entries.items()
        names = {os.path.join(self.root, path) for path, entry in entries if owner in (None, entry.owner)}
        return self._globs.are_about_to_change(names, time)

    def _quiet_in(self, path: str, now: float) -> float:
        entry = self._entries[path]
        quiet = QUIET_AFTER_RENAME if path in self.renamed_in and not entry.sheets else QUIET_AFTER_WRITE
        return max(entry.since + quiet - now, 0.0)

    def _directories(self, real_root: str, listing: Listing) -> dict[str, Directory]:
        directories = {}
        for path, error in listing.directories.items():
            name = os.path.join(self.root, path) if path else self.root
            try:
                if error:
                    raise error
                directories[name] = Directory(file_systems.directory_identity(os.path.join(real_root, path)))
            except OSError:
                if os.path.isdir(os.path.join(real_root, path)) or any(f.startswith(path) for f in listing.files):
                    directories[name] = Directory("", readable=False)
        return directories

    def _read(self, real_root: str, path: str, entry: _Entry, now: float, settle: bool) -> ManifestFile | None:
        """Reads and validates a manifest file. Returns None if it is still being written."""
        name = os.path.join(self.root, path)
        real_path = os.path.join(real_root, path)
        sheets = _SheetReads(real_root, os.path.dirname(path), self._is_admin)
        globs: set[Glob] = set()

        def match(file_owner: str, pattern: str, job_owner: str | None) -> GlobResult:
            glob = Glob(name, os.path.dirname(real_path), pattern, sheets.reader_for(file_owner, job_owner))
            globs.add(glob)
            return self._globs.result(glob, settle)

        try:
            with open(real_path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as stream:
                if settle and now - entry.since < UNCLOSED_AFTER and self._has_writer(path, stream.fileno()):
                    return None
                status = os.fstat(stream.fileno())
                link = os.lstat(real_path)
                if why := users.why_untrusted(status, link):
                    file = unusable_file(name, "untrusted", f"refused: {why}", "change its owner or its permissions")
                    file = replace(file, owner=users.user_name(link.st_uid))
                elif not stat.S_ISREG(status.st_mode) or _has_left(real_root, real_path, stream.fileno(), link):
                    return None
                else:
                    owner = users.user_name(status.st_uid)
                    bases = BaseOwners(os.path.dirname(real_path), owner, self._is_admin)
                    options = ReadOptions(check_base=bases.check)
                    sources = partial(sheets.read, owner), partial(match, owner)
                    file = read_with_blobs(name, real_path, stream, *sources, options)
                    file = replace(file, owner=owner)
                    sheets.has_fault |= bases.has_fault
                if settle and _signature(os.fstat(stream.fileno())) != entry.signature:
                    return None
        except OSError as error:
            # Not kept, as the fault may pass with no change to the file.
            return replace(self._unreadable(name, error), owner=entry.owner)
        if settle and not self._have_settled(real_root, entry, sheets.signatures, now):
            return None
        self.being_written.discard(path)
        self.renamed_in.discard(path)
        self._globs.keep_only(name, globs)
        if self._globs.await_first_items(globs):
            file = ManifestFile(name, settled=False)
        entry.file = None if sheets.has_fault else file
        is_of_jobs = {manifest.kind for manifest in file.manifests} == {"Job"}
        entry.stands_alone = settle and is_of_jobs and not (file.diagnostics or sheets.signatures or globs)
        self._uncached_reads += entry.stands_alone
        return file

    def _unreadable(self, name: str, error: OSError) -> ManifestFile:
        if isinstance(error, PermissionError) and os.geteuid() == 0:
            remedy = "the file server probably squashes root, so let everyone read the file, or use `submit`"
            return unreadable_file(name, error, remedy)
        return unreadable_file(name, error)

    def _have_settled(self, real_root: str, entry: _Entry, sheets: dict[str, _Signature], now: float) -> bool:
        """Notes the sheets that a manifest turned out to name, and says whether they have stopped changing."""
        known = entry.sheets
        entry.sheets = sheets
        for sheet, signature in sheets.items():
            real_path = os.path.join(real_root, sheet)
            changed_at = signature.changed_ns / 1e9
            is_fresh = known.get(sheet) != signature and time.time() - changed_at < QUIET_AFTER_WRITE
            if is_fresh or _signature_of(real_path) != signature:
                entry.since = now
                return False
            is_open = None if self._is_on_network else files.is_being_written(real_path)
            is_open = os.path.normpath(sheet) in self.being_written if is_open is None else is_open
            if is_open and now - entry.since < UNCLOSED_AFTER:
                return False
        return True

    def _has_writer(self, path: str, descriptor: int) -> bool:
        answer = None if self._is_on_network else files.has_writer(descriptor)
        return path in self.being_written if answer is None else answer


class _SheetReads:
    """Reads the sheets of one manifest file, and notes how each looked just before."""

    def __init__(self, real_root: str, folder: str, is_admin: Callable[[str], bool]) -> None:
        self._real_root = real_root
        self._folder = folder
        self._is_admin = is_admin
        self.signatures: dict[str, _Signature] = {}
        self.has_fault = False  # which may pass with no change to any file

    def reader_for(self, file_owner: str, job_owner: str | None) -> str:
        """Returns the user with whose rights a job's sheets are read."""
        return job_owner if job_owner and self._is_admin(file_owner) else file_owner

    def read(self, file_owner: str, name: str, job_owner: str | None) -> bytes:
        path = os.path.join(self._folder, name)
        real_path = os.path.join(self._real_root, path)
        self.signatures.setdefault(path, _signature_of(real_path))
        try:
            return files.read_as(self.reader_for(file_owner, job_owner), real_path, MAX_SHEET_SIZE + 1)
        except OSError:
            self.has_fault = True
            raise


def _signature_of(path: str) -> _Signature:
    try:
        return _signature(os.stat(path))
    except OSError as error:
        return _signature(error)


def _owner(path: str, user_name: Callable[[int], str]) -> str:
    with suppress(OSError):
        return user_name(os.lstat(path).st_uid)
    return ""


def _has_left(real_root: str, path: str, descriptor: int, link: os.stat_result) -> bool:
    """Says whether a link has been put on the path since the listing. It could lead to another user's file."""
    if stat.S_ISLNK(link.st_mode):
        return not Path(os.path.realpath(os.path.dirname(path))).is_relative_to(real_root)
    return link.st_ino != os.fstat(descriptor).st_ino or not Path(files.path_of(descriptor)).is_relative_to(real_root)


def _signature(status: os.stat_result | OSError) -> _Signature:
    if isinstance(status, OSError):
        return _Signature(errno=status.errno)
    return _Signature(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
