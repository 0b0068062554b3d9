"""Puts a controller together, and runs it until it is told to stop."""

import asyncio
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from orchestrator.controller.api.requests import Requests
from orchestrator.controller.checkouts import CheckoutFollower
from orchestrator.controller.evidence import find_evidence
from orchestrator.controller.filters.calls import Filters
from orchestrator.controller.folder.claim import FolderClaim
from orchestrator.controller.folder.watcher import Watcher
from orchestrator.controller.late_imports import import_the_rest
from orchestrator.controller.loop import Loop, log, now
from orchestrator.controller.nodes.network import Network, NetworkService
from orchestrator.controller.nodes.runner_link import RunnerLinks
from orchestrator.controller.notifying.trouble import TroubleWatch
from orchestrator.controller.provisioning.service import ProvisioningService
from orchestrator.controller.retention import purge_history
from orchestrator.controller.storage import Storage
from orchestrator.controller.threads import in_own_thread
from orchestrator.core.engine import Core, Quarantines
from orchestrator.host import file_systems, files, garbage, hardware, locks, processes, sockets
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.node.api import Handler, load_http_server, serving_api, serving_api_on_demand
from orchestrator.node.standby import StandbyRunner
from orchestrator.store.restore_mark import require_no_unfinished_restore

if TYPE_CHECKING:
    from aiohttp.web import RouteDef

_CHECK_BEFORE_STARTING = 1.0  # the check of a large database goes on while work does
_GUARD_INTERVAL = 1.0
_RUN_DELIVERS_WITHIN = 15.0
_SERVE_DELIVERS_WITHIN = 3.0  # it is likely to be started again, and then sends the rest


class AlreadyRunning(UserError):
    pass


class Settings(Struct, frozen=True):
    state_dir: Path
    cores: int | None
    folder: str | None = None  # without one, it runs only the jobs that commands name
    local_node: bool = True
    network: Network | None = None
    standby: StandbyRunner | None = None


# Something that serves beside the controller for as long as it is entered. It gives routes for the socket.
Frontend = Callable[[Requests, Loop], AbstractAsyncContextManager[list["RouteDef"]]]


async def run_controller(
    settings: Settings, stop: asyncio.Event, on_ready: Callable[[Handler], object], frontend: Frontend | None = None
) -> None:
    """Runs a controller until `stop` is set. Once it takes requests, it calls `on_ready` with their handler."""
    async with AsyncExitStack() as cleanup:
        lock = _claim(settings)
        cleanup.callback(os.close, lock)
        require_no_unfinished_restore(settings.state_dir)
        folder_claim = cleanup.enter_context(closing(FolderClaim(settings.folder)))
        await folder_claim.wait_for_turn()
        storage = cleanup.enter_context(closing(Storage(settings.state_dir, lock)))
        damage_check = asyncio.create_task(storage.check_for_damage())
        cleanup.push_async_callback(_end, damage_check)
        if frontend:
            await load_http_server()  # the check uses another core meanwhile
        await asyncio.wait([damage_check], timeout=_CHECK_BEFORE_STARTING)
        controller = _Controller(settings, storage, folder_claim)
        await controller.loop.start()
        if storage.fatal:
            raise storage.fatal
        socket_path = settings.state_dir / layout.CONTROLLER_SOCKET
        cleanup.callback(_remove_socket, socket_path, storage)
        routes = await cleanup.enter_async_context(frontend(controller.requests, controller.loop)) if frontend else []
        listener = sockets.listen_for_commands(socket_path)
        handler = controller.requests.handle
        api = serving_api(listener, handler, routes) if frontend else serving_api_on_demand(listener, handler)
        try:
            await controller.run(api, stop, lambda: on_ready(handler))
        finally:
            await controller.filters.close()
        if controller.why_ousted:
            raise controller.why_ousted
        controller.links.wait_for_idle_runners()


def _remove_socket(path: Path, storage: Storage) -> None:
    if storage.is_ours():  # in a folder that has been replaced, it is another controller's
        path.unlink(missing_ok=True)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


def _claim(settings: Settings) -> int:
    state_dir = settings.state_dir
    files.make_state_folder(state_dir)
    role = f"serving {settings.folder}" if settings.folder else "an `orchestrator run`"
    lock_path = state_dir / layout.CONTROLLER_LOCK
    lock = locks.try_lock(lock_path, f"process {os.getpid()} on {hardware.host_name()}, {role}")
    if lock is None:
        holder = lock_path.read_text(errors="replace")
        raise AlreadyRunning(f"a controller already uses {state_dir}: {holder}", "stop it, or choose another --state")
    files.ignore_in_git(state_dir)
    if kind := file_systems.network_file_system(state_dir):
        log.warning(
            "%s is on %s, where locks and syncs cannot be trusted; use --state on a local disk", state_dir, kind
        )
    return lock


class _Controller:
    def __init__(self, settings: Settings, storage: Storage, folder_claim: FolderClaim) -> None:
        self.settings = settings
        self.storage = storage
        self.store = storage.writer
        self.folder_claim = folder_claim
        self.why_ousted: UserError | None = None
        self.machine = hardware.machine(settings.cores, settings.local_node, settings.network is not None)
        self.scope: set[str] = set()
        self.loop = Loop(storage, self.machine, self._load_core)
        self.checkouts = CheckoutFollower(self.loop.submit)
        self.links = RunnerLinks(settings.state_dir, self.loop, self.machine.name, settings.standby)
        self.filters = Filters(settings.state_dir, self.loop)
        self.loop.on_saved += [lambda decisions: self.links.send(decisions.orders), self.filters.carry_out]
        self.loop.on_reset += [self.links.hang_up, self.filters.cancel_all]
        self.watcher = Watcher(settings.folder, settings.state_dir, self.loop) if settings.folder else None
        if self.watcher:
            self.loop.on_reset.append(self.watcher.start_over)
            self.loop.on_saved.append(self.watcher.offer_again)
        self.requests = Requests(settings.state_dir, self.loop, self.links, self.filters, self.watcher, self.checkouts)
        self.loop.on_saved.append(self.requests.file_checks.carry_out)
        self.loop.on_saved.append(self.requests.notifier.carry_out)
        self.loop.on_saved.append(lambda _: self.requests.backups.follow_cluster())
        self.trouble = TroubleWatch(self.loop, self.requests.health_error, self.requests.notifier)
        self.network = settings.network and NetworkService(
            settings.network, settings.state_dir, self.loop, self.requests.handle_from_node
        )
        if network := self.network:
            self.requests.network = network
            self.loop.on_saved.append(lambda decisions: network.hub.send(decisions.orders))
            self.loop.on_reset.append(network.hub.hang_up)
        self.provisioning = ProvisioningService(settings.state_dir, self.loop, self.requests.handle_from_node)
        if settings.folder:
            self.requests.provisioning = self.provisioning
            self.loop.on_saved.append(self.provisioning.carry_out)
            self.loop.on_reset.append(self.provisioning.hang_up)

    async def run(
        self, api: AbstractAsyncContextManager[None], stop: asyncio.Event, on_ready: Callable[[], object]
    ) -> None:
        folder = self.settings.folder
        state_dir = self.settings.state_dir
        log.info("watching %s on %s; state in %s", folder, self.machine.name, state_dir)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in (self.loop.run(), self._run_link())]
            if self.watcher:
                tasks.append(group.create_task(self.requests.backups.run(self.watcher.first_pass)))
            tasks.append(group.create_task(purge_history(state_dir, self.loop, self._drop_remote_logs)))
            tasks.append(group.create_task(self._guard_state(stop)))
            if folder:
                tasks.append(group.create_task(self._guard_folder(stop)))
            tasks.append(group.create_task(self.loop.memberships.keep_fresh()))
            tasks.append(group.create_task(self.trouble.run()))
            tasks.append(group.create_task(import_the_rest()))
            self.requests.notifier.start()
            async with api:
                if self.watcher:  # only now, since a scan would slow the start of the API
                    tasks.append(group.create_task(self.watcher.run()))
                on_ready()
                await stop.wait()
            await self.trouble.look()  # it may be why the controller stops
            await self.requests.notifier.finish(_SERVE_DELIVERS_WITHIN if folder else _RUN_DELIVERS_WITHIN)
            for task in tasks:
                task.cancel()

    async def _guard_state(self, stop: asyncio.Event) -> None:
        """Stops the controller if its state becomes another's, and wakes the loop for disk faults."""
        storage = self.storage
        while True:
            if not storage.is_ours() and storage.fatal:
                self._give_way(storage.fatal, stop)
                return
            was_full = bool(storage.why_full)
            storage.check_room()
            if bool(storage.why_full) != was_full or (storage.fatal and self.loop.core):
                self.loop.wake()
            await asyncio.sleep(_GUARD_INTERVAL)

    async def _guard_folder(self, stop: asyncio.Event) -> None:
        """Stops the controller if its folder becomes another's."""
        while not (refusal := await in_own_thread(self.folder_claim.renew)):
            await asyncio.sleep(_GUARD_INTERVAL)
        self._give_way(refusal, stop)

    def _give_way(self, why: UserError, stop: asyncio.Event) -> None:
        self.why_ousted = self.storage.fatal = why
        stop.set()

    def _drop_remote_logs(self, job_ids: list[int]) -> None:
        if self.network:
            self.network.hub.drop_logs(job_ids)
        self.provisioning.drop_logs(job_ids)

    async def _run_link(self) -> None:
        if self.watcher:
            # Edits made while no controller ran come first, or queued work would start with its old spec.
            await self.watcher.first_pass()
            garbage.resume_collection()  # `serve` has paused it
        services = [self.links.run()]
        if self.network:
            services.append(self.network.run())
        if self.watcher:
            services.append(self.provisioning.run())
        await asyncio.gather(*services)

    def _load_core(self, quarantines: Quarantines) -> Core:
        with self.store.read_transaction():  # or each of its many queries would take and release a lock
            snapshot = self.store.snapshot()
        core = Core(snapshot, self.store, now(), processes.boot_id(), self.machine, quarantines, self.checkouts)
        if evidence := find_evidence(self.settings.state_dir, self.store):
            core.hold_for_recovery(evidence)
        if self.settings.folder:
            core.watch(self.settings.folder)
        else:
            core.limit_to(self.scope)
        return core
