"""Follows the commits that are checked out in jobs' folders, for the core.

The core asks just before it grants work. A few calls of `stat` show whether the last answer still holds. Only if it
does not is git run, in a thread, and the core then gets the answer as an input. Nothing is polled.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from orchestrator.controller.fault_log import logging_faults
from orchestrator.controller.threads import in_own_thread
from orchestrator.core.engine.inputs import CheckoutsSeen
from orchestrator.host import file_systems, git
from orchestrator.model.checkouts import Checkout, JobFolder
from orchestrator.model.errors import UserError

_ANSWER_WITHIN = 5.0  # after that, work starts with its commit unknown
_TRUSTED_ON_NETWORK = 1.0  # a `stat` there may hang, so the event loop makes none
_ASK_AGAIN_AFTER = 5.0  # if git named no commit
_MOST_KEPT = 20_000  # folders, or files of one repository

_UNKNOWN = Checkout()


class _CacheEntry(NamedTuple):
    """What one query found, and how to tell that it still holds."""

    checkout: Checkout
    stamps: git.FileStamps
    expires_at: float  # monotonic

    def holds(self) -> bool:
        return time.monotonic() < self.expires_at and git.are_unchanged(self.stamps)


class CheckoutFollower:
    def __init__(self, submit: Callable[[CheckoutsSeen], asyncio.Future[None]]) -> None:
        self._submit = submit
        self._cache: dict[JobFolder, _CacheEntry] = {}
        self._wanted: dict[JobFolder, set[str]] = {}  # for the next query, with the files that are asked about
        self._under_way: set[JobFolder] = set()
        self._overdue: set[JobFolder] = set()  # the core has been answered, but a thread is still reading these
        self._queries: set[asyncio.Task[None]] = set()
        self._git = _GitReader()

    def current(self, folder: JobFolder, paths: Collection[str]) -> Checkout | None:
        """Returns the checkout if it is known to be as it was. Otherwise starts a query, and returns None."""
        if folder in self._overdue:
            return _UNKNOWN
        if folder in self._under_way:
            return None
        entry = self._cache.get(folder)
        if entry and entry.checkout.covers(paths) and entry.holds():
            return entry.checkout
        if not self._wanted:  # it starts after the core's turn, and so takes all of that turn's questions
            query = asyncio.create_task(self._answer_wanted())
            self._queries.add(query)
            query.add_done_callback(self._queries.discard)
        self._wanted.setdefault(folder, set()).update(paths)
        return None

    async def catch_up(self) -> None:
        """Waits until the core has saved the answers to all that it has asked so far."""
        for _ in range(2):  # a query that was already under way may leave some files for the next
            if self._queries:
                await asyncio.wait(self._queries)

    async def _answer_wanted(self) -> None:
        wanted = self._wanted
        self._wanted = {}
        self._under_way |= wanted.keys()
        found = await self._query(wanted)
        self._under_way -= wanted.keys()
        if len(self._cache) > _MOST_KEPT:
            self._cache.clear()
        self._cache |= found
        answers = {folder: found[folder].checkout if folder in found else _UNKNOWN for folder in wanted}
        with suppress(UserError):  # the core was dropped, and the next one asks again
            await self._submit(CheckoutsSeen(answers))

    async def _query(self, wanted: dict[JobFolder, set[str]]) -> dict[JobFolder, _CacheEntry]:
        """Runs git in a thread, which a dead file system may keep for ever. Returns what it found in time."""
        found: dict[JobFolder, _CacheEntry] = {}

        def read() -> None:
            with logging_faults("work starts with its commit unknown"):
                self._git.read(wanted, found)

        reading = in_own_thread(read)
        await asyncio.wait([reading], timeout=_ANSWER_WITHIN)
        in_time = dict(found)
        if not reading.done():
            self._overdue |= wanted.keys() - in_time.keys()
            reading.add_done_callback(lambda _: self._overdue.difference_update(wanted))
        return in_time


class _GitReader:
    """Runs git once for all the folders of a repository, and again only for a new commit or new files."""

    def __init__(self) -> None:
        self._cache: dict[tuple[git.Repository, str], _CacheEntry] = {}  # by repository and user

    def read(self, wanted: dict[JobFolder, set[str]], found: dict[JobFolder, _CacheEntry]) -> None:
        """Adds what it finds to `found`, folder by folder."""
        if len(self._cache) > _MOST_KEPT:
            self._cache.clear()
        network = file_systems.network_mounts()
        folders: defaultdict[tuple[git.Repository | None, str], dict[JobFolder, git.FileStamps]] = defaultdict(dict)
        for folder in wanted:
            stamps = git.stamps_of_folder(folder.path)
            folders[git.repository_of(folder.path), folder.user][folder] = stamps
        for (repository, user), group in folders.items():
            paths = {path for folder in group for path in wanted[folder]}
            entry = (
                self._read_repository(repository, user, paths)
                if repository
                else _CacheEntry(_UNKNOWN, {}, float("inf"))
            )
            for folder, folder_stamps in group.items():
                stamps = folder_stamps | entry.stamps
                if network and any(path.startswith(network) for path in stamps):
                    found[folder] = _CacheEntry(entry.checkout, {}, time.monotonic() + _TRUSTED_ON_NETWORK)
                else:
                    found[folder] = entry._replace(stamps=stamps)

    def _read_repository(self, repository: git.Repository, user: str, paths: set[str]) -> _CacheEntry:
        last = self._cache.get((repository, user))
        known = last.checkout.blob_ids if last and len(last.checkout.blob_ids) < _MOST_KEPT else {}
        if last and last.holds():
            entry = last
        else:
            stamps = git.stamps_of_head(repository)  # first, so that a commit made meanwhile shows as a change
            commit = git.head_of(repository, user)
            expires_at = float("inf") if commit else time.monotonic() + _ASK_AGAIN_AFTER
            entry = _CacheEntry(Checkout(commit, repository.root), stamps, expires_at)
            paths = paths | known.keys()  # jobs that are still queued will ask about these
            known = {}
        commit = entry.checkout.commit
        if commit and not entry.checkout.covers(paths):
            asked = sorted(path for path in paths - known.keys() if path.startswith(repository.root))
            blob_ids = git.blob_ids_in(repository, user, commit, asked)
            if blob_ids is None:
                entry = _CacheEntry(_UNKNOWN, entry.stamps, time.monotonic() + _ASK_AGAIN_AFTER)
            else:
                entry = entry._replace(checkout=Checkout(commit, repository.root, known | blob_ids))
        self._cache[repository, user] = entry
        return entry
