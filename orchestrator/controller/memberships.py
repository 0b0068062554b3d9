"""Looks up users' groups in threads, so that the core can read them as plain data.

A look-up may wait for a directory service such as LDAP, so none is made on the event loop. The core reads
`Machine.groups`, and asking about a user who is not there is a fault. So once a Cluster or a JobTemplate names a group,
that table must hold every user whom the store or an input names. Whoever has an input for the core first awaits
`prepare`. Only a user's first look-up can delay others: the start waits for the users in the store, and a pass over the
folder for a new owner. Until a group is named, users are only noted.
"""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from orchestrator.controller.fault_log import logging_faults
from orchestrator.controller.threads import in_own_thread
from orchestrator.host import users
from orchestrator.model.folder import FolderView
from orchestrator.model.spec.cluster_settings import ClusterSpec
from orchestrator.model.spec.policy import names_groups, owners_named_in
from orchestrator.model.spec.resources import Machine
from orchestrator.model.spec.specs import Document
from orchestrator.store.database import open_for_reading
from orchestrator.store.named_users import named_users
from orchestrator.store.reader import Reader

_REFRESH_ALL_INTERVAL = 60.0
_FOLDER_WAITS_FOR_REFRESH = 0.5
_LOOK_UPS_AT_ONCE = 32


class Memberships:
    """The only writer of a machine's table of groups."""

    def __init__(self, machine: Machine, state_dir: Path) -> None:
        self._table = machine.groups
        self._state_dir = state_dir
        self._noted = {"root", machine.user}
        self.are_groups_named = False
        self._is_complete = False
        self._under_way: dict[str, asyncio.Future[frozenset[str]]] = {}

    async def prepare(self, names: Iterable[str], documents: Collection[Document] = ()) -> None:
        """Looks up these users, and all whom the core could ask about once it has been given these manifests."""
        wanted = set(names).union(*map(owners_named_in, documents))
        self._noted |= wanted
        if not self._is_complete and any(map(names_groups, documents)):
            self.are_groups_named = True
            await self._complete()
        if self.are_groups_named:
            await self._look_up_all(wanted)

    async def prepare_for_store(self, reader: Reader) -> None:
        """Looks up all whom a core could ask about as it loads the stored state."""
        documents = [entry.document for entry in reader.config_objects().values()]
        if cluster := reader.header().cluster:
            documents.append(cluster)
        await self.prepare([], documents)

    async def prepare_for_folder(self, view: FolderView) -> None:
        """Looks up all whom the core could ask about in a pass over the folder.

        The pass is for everyone, so if the directory is slow it goes on with the earlier answers that there are.
        """
        files = view.files.values()
        documents = [manifest.document for file in files for manifest in file.manifests]
        names = {file.owner for file in files}.union(*map(owners_named_in, documents))
        try:
            async with asyncio.timeout(_FOLDER_WAITS_FOR_REFRESH):
                await self.prepare(names, documents)
        except TimeoutError:
            if not self._is_complete:
                await self._complete()
            await self._look_up_all(names - self._table.keys())

    async def require(self, user: str) -> None:
        """Makes sure that the core can ask about a user, but accepts an earlier answer."""
        if user not in self._table:
            await self.prepare([user])

    async def look_up(self, user: str) -> None:
        """Brings one user's groups up to date. All who ask meanwhile share the one look-up."""
        if user not in self._under_way:
            self._under_way[user] = in_own_thread(partial(users.groups_of, user))
            self._under_way[user].add_done_callback(partial(self._take_answer, user))
        await asyncio.shield(self._under_way[user])

    def _take_answer(self, user: str, answer: asyncio.Future[frozenset[str]]) -> None:
        """Keeps the answer of a look-up, even if nobody has waited for it to the end."""
        del self._under_way[user]
        if answer.exception() is None:
            self._table[user] = answer.result()

    async def _look_up_all(self, names: Collection[str]) -> None:
        turns = asyncio.Semaphore(_LOOK_UPS_AT_ONCE)

        async def in_turn(user: str) -> None:
            async with turns:
                await self.look_up(user)

        await asyncio.gather(*map(in_turn, sorted(names)))

    async def keep_fresh(self) -> None:
        """Refreshes the whole table now and then, for users whom only a stored job names."""
        while True:
            await asyncio.sleep(_REFRESH_ALL_INTERVAL)
            for user in list(self._table):
                with logging_faults(f"{user} keeps the groups that were last found"):
                    await self.look_up(user)

    async def _complete(self) -> None:
        """Looks up the users of the stored jobs, and those who were only noted."""
        noted = set(self._noted)  # whoever is noted from now on is looked up by their own request
        stored = await asyncio.to_thread(self._stored_users)
        await self._look_up_all(noted | stored)
        self._is_complete = True

    def _stored_users(self) -> set[str]:
        with closing(open_for_reading(self._state_dir)) as connection:
            return named_users(connection)


def is_admin_blocking(cluster: ClusterSpec, machine: Machine, user: str) -> bool:
    """Says whether a user is an administrator, with a look-up in this thread. Never call it on the event loop."""
    if cluster.depends_on_groups(user, machine):
        machine = replace(machine, groups={user: users.groups_of(user)})
    return cluster.has_admin(user, machine)
