"""Follows the commits that are checked out in jobs' folders, for the core.

The core asks just before it grants work. A few calls of `stat` show whether the last answer still holds. Only if it
does not is git run, in a thread, and the core then gets the answer as an input. Nothing is polled.
"""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from orchestrator.controller.fault_log import logging_faults
from orchestrator.core.engine.inputs import CheckoutsSeen
from orchestrator.host import files, git
from orchestrator.model.checkouts import Checkout, Place
from orchestrator.model.errors import UserError

_ANSWER_WITHIN = 5.0  # after that, work starts with its commit unknown
_TRUSTED_ON_NETWORK = 1.0  # a `stat` there may hang, so the event loop makes none
_ASK_AGAIN_AFTER = 5.0  # if git named no commit
_MOST_KEPT = 20_000  # places, or files of one repository

_UNKNOWN = Checkout()


class _Sight(NamedTuple):
    """What one look found, and how to tell that it still holds."""

    checkout: Checkout
    signs: git.Signs
    expires_at: float  # monotonic

    def holds(self) -> bool:
        return time.monotonic() < self.expires_at and git.are_unchanged(self.signs)


class CheckoutFollower:
    def __init__(self, submit: Callable[[CheckoutsSeen], asyncio.Future[None]]) -> None:
        self._submit = submit
        self._sights: dict[Place, _Sight] = {}
        self._wanted: dict[Place, set[str]] = {}  # for the next look, with the files that are asked about
        self._under_way: set[Place] = set()
        self._overdue: set[Place] = set()  # the core has been answered, but a thread is still looking at these
        self._looks: set[asyncio.Task[None]] = set()
        self._looker = _Looker()

    def current(self, place: Place, paths: Collection[str]) -> Checkout | None:
        """Returns the checkout if it is known to be as it was. Otherwise starts a look, and returns None."""
        if place in self._overdue:
            return _UNKNOWN
        if place in self._under_way:
            return None
        sight = self._sights.get(place)
        if sight and sight.checkout.covers(paths) and sight.holds():
            return sight.checkout
        if not self._wanted:  # it starts after the core's turn, and so takes all of that turn's questions
            look = asyncio.create_task(self._answer_wanted())
            self._looks.add(look)
            look.add_done_callback(self._looks.discard)
        self._wanted.setdefault(place, set()).update(paths)
        return None

    async def catch_up(self) -> None:
        """Waits until the core has saved the answers to all that it has asked so far."""
        for _ in range(2):  # a look that was already under way may leave some files for the next
            if self._looks:
                await asyncio.wait(self._looks)

    async def _answer_wanted(self) -> None:
        wanted = self._wanted
        self._wanted = {}
        self._under_way |= wanted.keys()
        found = await self._look(wanted)
        self._under_way -= wanted.keys()
        if len(self._sights) > _MOST_KEPT:
            self._sights.clear()
        self._sights |= found
        answers = {place: found[place].checkout if place in found else _UNKNOWN for place in wanted}
        with suppress(UserError):  # the core was dropped, and the next one asks again
            await self._submit(CheckoutsSeen(answers))

    async def _look(self, wanted: dict[Place, set[str]]) -> dict[Place, _Sight]:
        """Looks in a thread of its own, which a dead file system may keep for ever. Returns what it found in time."""
        event_loop = asyncio.get_running_loop()
        has_ended = asyncio.Event()
        found: dict[Place, _Sight] = {}

        def note_end() -> None:
            self._overdue -= wanted.keys()
            has_ended.set()

        def in_thread() -> None:
            with logging_faults("work starts with its commit unknown"):
                self._looker.look(wanted, found)
            with suppress(RuntimeError):  # the controller has stopped
                event_loop.call_soon_threadsafe(note_end)

        threading.Thread(target=in_thread, daemon=True).start()
        with suppress(TimeoutError):
            await asyncio.wait_for(has_ended.wait(), _ANSWER_WITHIN)
        in_time = dict(found)
        if not has_ended.is_set():
            self._overdue |= wanted.keys() - in_time.keys()
        return in_time


class _Looker:
    """Runs git once for all the folders of a repository, and again only for a new commit or new files."""

    def __init__(self) -> None:
        self._sights: dict[tuple[git.Repository, str], _Sight] = {}  # by repository and user

    def look(self, wanted: dict[Place, set[str]], found: dict[Place, _Sight]) -> None:
        """Adds what it sees to `found`, place by place."""
        if len(self._sights) > _MOST_KEPT:
            self._sights.clear()
        network = files.network_mounts()
        places: defaultdict[tuple[git.Repository | None, str], dict[Place, git.Signs]] = defaultdict(dict)
        for place in wanted:
            signs = git.signs_of_folder(place.folder)
            places[git.repository_of(place.folder), place.user][place] = signs
        for (repository, user), group in places.items():
            paths = {path for place in group for path in wanted[place]}
            sight = self._look_at(repository, user, paths) if repository else _Sight(_UNKNOWN, {}, float("inf"))
            for place, folder_signs in group.items():
                signs = folder_signs | sight.signs
                if network and any(path.startswith(network) for path in signs):
                    found[place] = _Sight(sight.checkout, {}, time.monotonic() + _TRUSTED_ON_NETWORK)
                else:
                    found[place] = sight._replace(signs=signs)

    def _look_at(self, repository: git.Repository, user: str, paths: set[str]) -> _Sight:
        last = self._sights.get((repository, user))
        known = last.checkout.blob_ids if last and len(last.checkout.blob_ids) < _MOST_KEPT else {}
        if last and last.holds():
            sight = last
        else:
            signs = git.signs_of_head(repository)  # first, so that a commit made meanwhile shows as a change
            commit = git.head_of(repository, user)
            expires_at = float("inf") if commit else time.monotonic() + _ASK_AGAIN_AFTER
            sight = _Sight(Checkout(commit, repository.root), signs, expires_at)
            paths = paths | known.keys()  # jobs that are still queued will ask about these
            known = {}
        commit = sight.checkout.commit
        if commit and not sight.checkout.covers(paths):
            asked = sorted(path for path in paths - known.keys() if path.startswith(repository.root))
            blob_ids = git.blob_ids_in(repository, user, commit, asked)
            if blob_ids is None:
                sight = _Sight(_UNKNOWN, sight.signs, time.monotonic() + _ASK_AGAIN_AFTER)
            else:
                sight = sight._replace(checkout=Checkout(commit, repository.root, known | blob_ids))
        self._sights[repository, user] = sight
        return sight
