"""Puts a controller together, and runs it until it is told to stop."""

import asyncio
import itertools
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from orchestrator.controller.api import serve_api
from orchestrator.controller.filters import Filters
from orchestrator.controller.loop import Loop, log, now
from orchestrator.controller.retention import purge_history
from orchestrator.controller.runner_link import RunnerLinks
from orchestrator.controller.watcher import Watcher
from orchestrator.core.core import Core
from orchestrator.host import files, hardware, processes, sockets
from orchestrator.model import commands, layout
from orchestrator.model.errors import UserError
from orchestrator.store.database import open_for_writing
from orchestrator.store.writer import Writer


class AlreadyRunning(UserError):
    pass


@dataclass(frozen=True)
class Settings:
    state_dir: Path
    cores: int | None
    folder: str | None = None  # without one, it runs only the jobs that commands name
    local_node: bool = True


async def run_controller(settings: Settings, stop: asyncio.Event, on_ready: Callable[[], object]) -> None:
    with ExitStack() as cleanup:
        cleanup.callback(os.close, _claim(settings))
        store = cleanup.enter_context(closing(Writer(open_for_writing(settings.state_dir))))
        controller = _Controller(settings, store)
        socket_path = settings.state_dir / layout.CONTROLLER_SOCKET
        cleanup.callback(socket_path.unlink, missing_ok=True)
        api = await serve_api(sockets.listen(socket_path), controller.answer)
        try:
            await controller.run(stop, on_ready)
        finally:
            await api.cleanup()
            await controller.filters.close()
        controller.links.wait_for_idle_runners()


def _claim(settings: Settings) -> int:
    state_dir = settings.state_dir
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    role = f"serving {settings.folder}" if settings.folder else "an `orchestrator run`"
    lock_path = state_dir / layout.CONTROLLER_LOCK
    lock = files.try_lock(lock_path, f"process {os.getpid()} on {hardware.host_name()}, {role}")
    if lock is None:
        holder = lock_path.read_text(errors="replace")
        raise AlreadyRunning(f"a controller already uses {state_dir}: {holder}", "stop it, or choose another --state")
    if not (ignore := state_dir / ".gitignore").exists():
        ignore.write_text("*\n")
    if kind := files.network_file_system(state_dir):
        log.warning(
            "%s is on %s, where locks and syncs cannot be trusted; use --state on a local disk", state_dir, kind
        )
    return lock


class _Controller:
    def __init__(self, settings: Settings, store: Writer) -> None:
        self.settings, self.store = settings, store
        self.started_at = time.time()
        self.machine = hardware.machine(settings.cores, settings.local_node)
        self.scope: set[str] = set()
        self.loop = Loop(store, self._load_core)
        self.links = RunnerLinks(settings.state_dir, self.loop, self.machine.name)
        self.filters = Filters(settings.state_dir, self.loop)
        self.tickets = itertools.count()
        self.loop.on_saved += [lambda decisions: self.links.send(decisions.orders), self.filters.carry_out]
        self.loop.on_reset += [self.links.hang_up, self.filters.cancel_all]
        self.watcher = Watcher(settings.folder, settings.state_dir, self.loop) if settings.folder else None
        if self.watcher:
            self.loop.on_reset.append(self.watcher.start_over)
            self.loop.on_saved.append(self.watcher.offer_again)

    async def run(self, stop: asyncio.Event, on_ready: Callable[[], object]) -> None:
        folder, state_dir = self.settings.folder, self.settings.state_dir
        log.info("watching %s on %s; state in %s", folder, self.machine.name, state_dir)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in (self.loop.run(), self._run_link())]
            if self.watcher:
                tasks.append(group.create_task(self.watcher.run()))
            tasks.append(group.create_task(purge_history(state_dir, self.loop)))
            on_ready()
            await stop.wait()
            for task in tasks:
                task.cancel()

    async def answer(self, request: commands.Request, user: str) -> object:
        if isinstance(request, commands.Status):
            trouble = self.loop.trouble or self.links.trouble
            return commands.ControllerStatus(os.getpid(), self.settings.folder, self.started_at, trouble)
        if isinstance(request, commands.Explain):
            return await self.loop.submit(lambda core, at: core.explain(at, request.job))
        if not isinstance(request, commands.Sync):
            return await self._command(request, user)
        if self.watcher is None:
            raise UserError("the controller is an `orchestrator run`, and watches no folder", "use: orchestrator serve")
        steps = await self.watcher.sync(request.confirm)
        return commands.Reply(messages=[f"{step.action} {step.kind} {step.name}: {step.message}" for step in steps])

    async def _command(self, command: commands.JobCommand, user: str) -> commands.Reply:
        if self.watcher:
            await self.watcher.first_pass()  # the folder may hold the policy that applies to it
        ticket = f"command {next(self.tickets)}"
        while (reply := await self.loop.submit(lambda core, at: core.command(at, command, user, ticket))) is None:
            while self.loop.core and self.loop.core.awaits_filter(ticket):
                await self.filters.next_answer()
        return reply

    async def _run_link(self) -> None:
        if self.watcher:
            # Edits made while no controller ran come first, or queued work would start with its old spec.
            await self.watcher.first_pass()
        await self.links.run()

    def _load_core(self) -> Core:
        core = Core(self.store.snapshot(), self.store, now(), processes.boot_id(), self.machine)
        if self.settings.folder:
            core.watch(self.settings.folder)
        else:
            core.limit_to(self.scope)
        return core
