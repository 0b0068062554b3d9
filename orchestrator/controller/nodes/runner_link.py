"""The controller's connection to a local node's runner, which it starts when there is none."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError

from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.loop import RETRY_INTERVAL, Loop, NotSaved, log, wait_for
from orchestrator.controller.nodes.connection import OTHER_RELEASE, RunnerConnection
from orchestrator.core.engine.inputs import NodeDisconnected
from orchestrator.host import users
from orchestrator.model import layout
from orchestrator.model.protocol.messages import Order, Welcome
from orchestrator.node.standby import StandbyRunner
from orchestrator.node.starter import RunnerStarter

_CONNECT_INTERVAL = 0.01
_EXIT_WITHIN = 2.0
_EXIT_POLL_INTERVAL = 0.001  # `run` waits for this, and the pauses of Popen.wait keep doubling


class RunnerLinks:
    """One link for each local node, for as long as the core has that node."""

    def __init__(self, state_dir: Path, loop: Loop, host: str, standby: StandbyRunner | None) -> None:
        self._standby = standby
        self._state_dir = state_dir
        self._loop = loop
        self._host = host
        self._links: dict[str, RunnerLink] = {}
        self._changed = asyncio.Event()

    @property
    def health_error(self) -> str:
        return next((link.health_error for link in self._links.values() if link.health_error), "")

    def send(self, orders: dict[str, list[Order]]) -> None:
        local = self._loop.core.local_nodes if self._loop.core else []
        for name in orders.keys() & self._links.keys() & set(local):
            self._links[name].send(orders[name])
        if self._loop.core and self._links.keys() != set(local):
            self._changed.set()

    def runner_connection(self, node: str) -> RunnerConnection | None:
        link = self._links.get(node)
        return link.runner_connection if link else None

    def any_runner_connection(self) -> RunnerConnection | None:
        """Returns the connection to any local runner. Local nodes share their logs, so any can read them."""
        return next((link.runner_connection for link in self._links.values() if link.runner_connection), None)

    def hang_up(self) -> None:
        for link in self._links.values():
            link.hang_up()

    async def run(self) -> None:
        environment = users.task_environment()
        tasks: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                wanted = self._loop.core.local_nodes if self._loop.core else list(self._links)
                for name in self._links.keys() - wanted:
                    link = self._links.pop(name)
                    tasks.pop(name).cancel()
                    group.create_task(asyncio.to_thread(link.wait_for_exit))
                for name in set(wanted) - self._links.keys():
                    welcome = Welcome(name, self._host, str(self._state_dir), environment)
                    link = RunnerLink(self._state_dir, self._loop, welcome, self._standby)
                    self._links[name] = link
                    tasks[name] = group.create_task(link.run())
                await wait_for(self._changed, None)

    def wait_for_idle_runners(self) -> None:
        if self._loop.core is None:
            return
        for name in self._loop.core.unused_nodes:
            if name in self._links:
                self._links[name].wait_for_exit()


class RunnerLink:
    def __init__(self, state_dir: Path, loop: Loop, welcome: Welcome, standby: StandbyRunner | None = None) -> None:
        self.loop = loop
        self.welcome = welcome
        self.health_error = ""
        self.runner_connection: RunnerConnection | None = None
        self._starter = RunnerStarter(state_dir / layout.runner_folder(welcome.node), self._note, standby)
        self._writer: asyncio.StreamWriter | None = None

    def send(self, orders: list[Order]) -> None:
        if self.runner_connection:
            self.runner_connection.send(orders)

    def hang_up(self) -> None:
        if self._writer and self.runner_connection:
            self._writer.close()
            self.runner_connection.end()
            self.runner_connection = None

    async def run(self) -> None:
        while True:
            reader, self._writer = await asyncio.open_unix_connection(sock=await self._starter.connect())
            self.runner_connection = RunnerConnection(self.welcome.node, self.loop, self._write)
            pause = _CONNECT_INTERVAL
            try:
                await self._listen(reader)
            except ConnectionError:
                pass
            except NotSaved:
                pause = RETRY_INTERVAL if self.loop.health_error else _CONNECT_INTERVAL
            except DecodeError:
                self._note(OTHER_RELEASE)
                pause = RETRY_INTERVAL
            except Exception as error:
                log_fault(error, f"the runner of {self.welcome.node} is greeted again")
                pause = RETRY_INTERVAL
            finally:
                self.hang_up()
            with suppress(NotSaved):
                await self.loop.submit(NodeDisconnected(self.welcome.node, is_remote=False))
            await asyncio.sleep(pause)

    def wait_for_exit(self) -> None:
        """Waits briefly for a runner to exit, if this controller started it. It must have nothing left to do."""
        if process := self._starter.process:
            if self._writer is None:  # it is still starting, and would wait for a call
                process.terminate()
            give_up_at = time.monotonic() + _EXIT_WITHIN
            while process.poll() is None and time.monotonic() < give_up_at:
                time.sleep(_EXIT_POLL_INTERVAL)

    def _write(self, data: bytes) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(data)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        self.send([self.welcome])
        while (data := await reader.read(2**20)) and self.runner_connection:
            saving = self.runner_connection.feed(data)
            self.health_error = ""
            if saving:
                await saving

    def _note(self, health_error: str) -> None:
        if health_error != self.health_error:
            self.health_error = health_error
            log.error("%s", health_error)
