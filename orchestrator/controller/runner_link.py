"""The controller's connection to a local node's runner, which it starts when there is none."""

import asyncio
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import DecodeError

from orchestrator.controller.loop import RETRY_INTERVAL, Loop, NotSaved, log, wait_for
from orchestrator.core.clock import Now
from orchestrator.core.core import Core
from orchestrator.host import sockets, users
from orchestrator.model import layout
from orchestrator.model.frames import FrameReader, encode_frames
from orchestrator.model.messages import PROTOCOL, Answer, Hello, Order, Welcome

_CONNECT_INTERVAL = 0.01


class RunnerLinks:
    """One link for each local node, for as long as the core has that node."""

    def __init__(self, state_dir: Path, loop: Loop, host: str) -> None:
        self._state_dir, self._loop, self._host = state_dir, loop, host
        self._links: dict[str, tuple[RunnerLink, asyncio.Task[None]]] = {}
        self._changed = asyncio.Event()

    @property
    def trouble(self) -> str:
        return next((link.trouble for link, _ in self._links.values() if link.trouble), "")

    def send(self, orders: dict[str, list[Order]]) -> None:
        for name in orders.keys() & self._links.keys():
            self._links[name][0].send(orders[name])
        if self._loop.core and self._links.keys() != set(self._loop.core.local_nodes):
            self._changed.set()

    def hang_up(self) -> None:
        for link, _ in self._links.values():
            link.hang_up()

    async def run(self) -> None:
        environment = users.task_environment()
        async with asyncio.TaskGroup() as group:
            while True:
                wanted = self._loop.core.local_nodes if self._loop.core else list(self._links)
                for name in self._links.keys() - wanted:
                    link, task = self._links.pop(name)
                    task.cancel()
                    group.create_task(asyncio.to_thread(link.wait_for_exit))
                for name in set(wanted) - self._links.keys():
                    welcome = Welcome(name, self._host, str(self._state_dir), environment)
                    link = RunnerLink(self._state_dir, self._loop, welcome)
                    self._links[name] = link, group.create_task(link.run())
                await wait_for(self._changed, None)

    def wait_for_idle_runners(self) -> None:
        for name, node in self._loop.core.world.nodes.items() if self._loop.core else ():
            if name in self._links and not node.stays:
                self._links[name][0].wait_for_exit()


class RunnerLink:
    def __init__(self, state_dir: Path, loop: Loop, welcome: Welcome) -> None:
        self.folder = state_dir / layout.runner_folder(welcome.node)
        self.loop, self.welcome = loop, welcome
        self.trouble = ""
        self._writer: asyncio.StreamWriter | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def send(self, orders: list[Order]) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(encode_frames(orders))

    def hang_up(self) -> None:
        if self._writer:
            self._writer.close()

    async def run(self) -> None:
        while True:
            reader, self._writer = await asyncio.open_unix_connection(sock=await self._connect())
            pause = _CONNECT_INTERVAL
            try:
                await self._listen(reader)
            except ConnectionError:
                pass
            except NotSaved:
                pause = RETRY_INTERVAL
            except DecodeError:
                self._note("the runner is from another release; it exits when its tasks end, and work resumes then")
                pause = RETRY_INTERVAL
            finally:
                self.hang_up()
            with suppress(NotSaved):
                await self.loop.submit(lambda core, _: core.node_disconnected(self.welcome.node))
            await asyncio.sleep(pause)

    def wait_for_exit(self) -> None:
        """For a runner that we started and that has nothing left to do."""
        if self._process:
            if self._writer is None:  # it is still starting, and would wait for a call
                self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        frames: FrameReader[Answer] = FrameReader(Answer)
        self.send([self.welcome])
        while data := await reader.read(2**20):
            answers = list(frames.feed(data))
            if any(isinstance(answer, Hello) and answer.protocol != PROTOCOL for answer in answers):
                raise DecodeError
            self.trouble = ""
            await self.loop.submit(partial(self._deliver, answers))

    def _deliver(self, answers: list[Answer], core: Core, now: Now) -> None:
        for answer in answers:
            if isinstance(answer, Hello):
                core.node_connected(now, self.welcome.node, answer)
            else:
                core.node_reported(now, self.welcome.node, answer)

    async def _connect(self) -> socket.socket:
        while True:
            with suppress(OSError):
                return sockets.connect(self.folder / layout.RUNNER_SOCKET)
            if self._process and (self._process.poll() or 0) > 0:
                self._note(f"the runner failed; see {self.folder / layout.RUNNER_LOG}")
                await asyncio.sleep(RETRY_INTERVAL)
            if self._process is None or self._process.poll() is not None:
                await self._start()
            await asyncio.sleep(_CONNECT_INTERVAL)

    async def _start(self) -> None:
        try:
            (self.folder).mkdir(parents=True, exist_ok=True)
            with open(self.folder / layout.RUNNER_LOG, "ab") as output:
                # Its own session, so that neither Ctrl-C nor our end reaches it or its tasks.
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "orchestrator.node", self.folder],
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except OSError as error:
            self._note(f"cannot start the runner: {error}")
            await asyncio.sleep(RETRY_INTERVAL)

    def _note(self, trouble: str) -> None:
        if trouble != self.trouble:
            self.trouble = trouble
            log.error("%s", trouble)
