"""Follows the files that the manifests' globs match.

A new file becomes an item once it has stopped changing. An item stays while its file is rewritten, while its
folder is missing, and for a moment after its file has gone, since a folder that is being deleted is emptied first.
After a restart, the stored job says which files were items.
"""

import errno
import math
import os
import posixpath
import sqlite3
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.host import file_systems, files
from orchestrator.host.globbing import FileStamp, Matches, match_as
from orchestrator.manifest.sheet_sources import GlobResult
from orchestrator.model.errors import UserError
from orchestrator.model.spec.sheet_names import whole_sheet_name
from orchestrator.model.spec.specs import SHEETS
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader

QUIET_FOR = 5.0  # longer than for a manifest, since data is often copied over a network, with pauses
_LEAST_GAP = 1.0
_GAP_PER_SECOND_SPENT = 10  # so that a slow glob takes only a small share of the scanner's time


class Glob(NamedTuple):
    manifest: str  # the path of its file, as the store has it
    folder: str
    pattern: str
    user: str


class _NewFile(NamedTuple):
    stamp: FileStamp
    since: float  # its last change
    is_open: bool = False  # some process may still write to it


class _Fault(NamedTuple):
    code: int | None
    text: str | None


class StoredItems:
    """Looks up the files that a glob's job has as items. With no reader, it opens the state for each question."""

    def __init__(self, state_dir: Path, reader: Reader | None) -> None:
        self._state_dir = state_dir
        self._reader = reader

    def __call__(self, glob: Glob) -> set[str]:
        if self._reader:
            with suppress(UserError):  # `plan` may not see another user's job
                return _stored_items(self._reader, glob)
            return set()
        try:
            with closing(Reader(open_for_reading(self._state_dir))) as reader, reader.read_transaction():
                return _stored_items(reader, glob)
        except (sqlite3.Error, UserError) as error:
            raise OSError(errno.EIO, f"the job's earlier files cannot be looked up: {error}") from None


def _stored_items(reader: Reader, glob: Glob) -> set[str]:
    items = set()
    for declaration in reader.declarations().values():
        is_in_file = declaration.kind == "Job" and declaration.file == glob.manifest
        job = reader.newest_run(declaration.name) if is_in_file else None
        if job and job.source.belongs_to(glob.user):
            sheets = reader.versions(job.id).declared["spec"].get(SHEETS, {})
            items.update(sheets.get(whole_sheet_name({"glob": glob.pattern}), {}).get("values", ()))
    return items


class GlobWatch:
    """One glob of one manifest file, from one look to the next."""

    def __init__(self, glob: Glob, stored_items: Callable[[Glob], set[str]]) -> None:
        self._glob = glob
        self._stored_items = stored_items
        self._items: set[str] | None = None  # until the first look has succeeded
        self._new_files: dict[str, _NewFile] = {}
        self._gone_since: dict[str, float] = {}
        self._leaving: set[str] = set()  # those among the gone that are still items
        self._outcome: GlobResult | _Fault = GlobResult([])
        self._is_on_network: dict[int, bool] = {}  # by device
        self.next_look = -math.inf

    @property
    def is_in_flux(self) -> bool:
        return bool(self._new_files or self._leaving)

    @property
    def awaits_first_item(self) -> bool:
        return bool(self._new_files) and isinstance(self._outcome, GlobResult) and not self._outcome.paths

    def is_about_to_change(self, changed_by: float) -> bool:
        """Says whether a file that was complete or gone by that time has yet to stay so for long enough."""
        closed = (new.since for new in self._new_files.values() if not new.is_open)
        return any(since <= changed_by for since in (*closed, *(self._gone_since[path] for path in self._leaving)))

    def result(self) -> GlobResult:
        """Returns what the last look found. Raises OSError if it failed."""
        if isinstance(self._outcome, _Fault):
            raise OSError(self._outcome.code, self._outcome.text)
        return self._outcome

    def look(self, settle: bool) -> bool:
        """Matches the glob again, and says whether that changes its result. Without `settle`, no file must wait."""
        before = (self._outcome, self.awaits_first_item)
        started = time.monotonic()
        try:
            self._outcome = self._match(settle)
        except OSError as error:
            self._outcome = _Fault(error.errno, error.strerror)
            self._new_files = {}
            self._leaving = set()
        ended = time.monotonic()
        self.next_look = ended + max(_LEAST_GAP, _GAP_PER_SECOND_SPENT * (ended - started))
        return (self._outcome, self.awaits_first_item) != before

    def _match(self, settle: bool) -> GlobResult:
        glob = self._glob
        earlier = self._stored_items(glob) if self._items is None else self._items
        matches = match_as(glob.user, glob.folder, glob.pattern, sorted({*map(posixpath.dirname, earlier)}))
        missing = set(matches.missing_folders)
        present = {*matches.files, *matches.broken_links}  # a link is broken when the folder of its target has vanished
        items = {path for path in earlier if path in present or posixpath.dirname(path) in missing}
        if settle:
            items |= self._only_just_gone(earlier - items)
        arrivals = matches.files.keys() - items
        self._new_files = self._still_changing(arrivals, matches) if settle else {}
        items |= arrivals - self._new_files.keys()
        self._items = items or earlier  # with none, the manifest is refused and the job keeps those that it has
        return GlobResult(sorted(items), matches.missing_folders)

    def _only_just_gone(self, gone: set[str]) -> set[str]:
        now = time.monotonic()
        self._gone_since = {path: self._gone_since.get(path, now) for path in gone}
        self._leaving = {path for path, since in self._gone_since.items() if now - since < QUIET_FOR}
        return self._leaving

    def _still_changing(self, arrivals: Collection[str], matches: Matches) -> dict[str, _NewFile]:
        now = time.monotonic()
        changing = {}
        for path in arrivals:
            stamp = matches.files[path]
            new = self._new_files.get(path)
            if new is None or new.stamp != stamp:
                # A file server's clock may differ from ours, so a file's own time counts only at the first look.
                age = max(time.time() - stamp.changed_ns / 1e9, 0) if self._items is None else 0
                new = _NewFile(stamp, now - age)
            is_open = self._has_writer(path, stamp)
            if is_open or now - new.since < QUIET_FOR:
                changing[path] = new._replace(is_open=is_open)
        return changing

    def _has_writer(self, path: str, stamp: FileStamp) -> bool:
        """Says whether a process is known to have the file open for writing. A network mount cannot tell."""
        full_path = os.path.join(self._glob.folder, path)
        if stamp.device not in self._is_on_network:
            self._is_on_network[stamp.device] = file_systems.network_file_system(Path(full_path)) is not None
        return not self._is_on_network[stamp.device] and bool(files.is_being_written(full_path))


class WatchedGlobs:
    """The globs of all the manifest files in a folder. Files go by their paths as the store has them."""

    def __init__(self, stored_items: Callable[[Glob], set[str]]) -> None:
        self._stored_items = stored_items
        self._watches: dict[Glob, GlobWatch] = {}

    def result(self, glob: Glob, settle: bool) -> GlobResult:
        """Returns a glob's items, and watches it from now on. Raises OSError."""
        if glob not in self._watches:
            watch = GlobWatch(glob, self._stored_items)
            watch.look(settle)
            self._watches[glob] = watch
        return self._watches[glob].result()

    def keep_only(self, manifest: str, globs: Collection[Glob]) -> None:
        """Stops watching the globs that a file no longer has."""
        self._watches = {one: watch for one, watch in self._watches.items() if one.manifest != manifest or one in globs}

    def look_again(self, manifests: Collection[str], settle: bool, even_if_recent: bool) -> set[str]:
        """Matches again the globs of these files, and forgets all others. Returns the files whose items changed."""
        self._watches = {glob: watch for glob, watch in self._watches.items() if glob.manifest in manifests}
        now = time.monotonic()
        due = [glob for glob, watch in self._watches.items() if even_if_recent or watch.next_look <= now]
        return {glob.manifest for glob in due if self._watches[glob].look(settle)}

    def next_look_in(self) -> float | None:
        """Returns how soon to look at the files that are still changing, or None if there are none."""
        times = [watch.next_look for watch in self._watches.values() if watch.is_in_flux]
        return max(min(times) - time.monotonic(), 0) if times else None

    def await_first_items(self, globs: Collection[Glob]) -> bool:
        """Says whether one of these globs matches only files that are still changing."""
        return any(self._watches[glob].awaits_first_item for glob in globs)

    def are_about_to_change(self, manifests: Collection[str], changed_by: float) -> bool:
        watches = (watch for glob, watch in self._watches.items() if glob.manifest in manifests)
        return any(watch.is_about_to_change(changed_by) for watch in watches)
