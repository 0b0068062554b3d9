"""Connects to a node's runner, and starts one when there is none."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.host import children, sockets
from orchestrator.model import layout
from orchestrator.node import formats, home
from orchestrator.node.standby import StandbyRunner

if TYPE_CHECKING:
    from orchestrator.node.replacement import Replacement

_CONNECT_INTERVAL = 0.01
_RETRY_INTERVAL = 1.0


class RunnerStarter:
    def __init__(
        self, folder: Path, on_health_error: Callable[[str], None], standby: StandbyRunner | None = None
    ) -> None:
        self._standby = standby
        self.process: children.Child | None = None
        self._folder = folder
        self._on_health_error = on_health_error
        self._is_joined = False
        self._replacement: Replacement | None = None

    async def connect(self) -> socket.socket:
        # It is remembered, since the answer matters most once the state folder has gone.
        self._is_joined |= os.path.exists(self._folder.parents[1] / layout.MACHINE_ID)
        if self._replacement:
            await self._replacement.let_runner_exit()
        while True:
            with suppress(OSError):
                runner = sockets.connect(self._folder / layout.RUNNER_SOCKET)
                return runner if self.process and self.process.poll() is None else await self._adopt(runner)
            if self.process and (exit_code := self.process.poll() or 0) > 0:
                self._on_health_error(self._explain_failure(exit_code))
                await asyncio.sleep(_RETRY_INTERVAL)
            try:
                if self.process is None or self.process.poll() is not None:
                    self._start()
            except OSError as error:
                self._on_health_error(f"cannot start the runner: {error}")
                await asyncio.sleep(_RETRY_INTERVAL)
            await asyncio.sleep(_CONNECT_INTERVAL)

    async def _adopt(self, runner: socket.socket) -> socket.socket:
        """Takes on a runner that another process started, and sees that it is replaced if it is outdated."""
        from orchestrator.node.replacement import Replacement  # a `run` that starts its own runner does without

        self._replacement = self._replacement or Replacement(self._folder / layout.RUNNER_LOCK)
        return await self._replacement.adopt(runner)

    def _explain_failure(self, exit_code: int) -> str:
        log = self._folder / layout.RUNNER_LOG
        if exit_code == formats.NEWER_FORMAT_EXIT_CODE:
            return f"a newer release wrote the runner's files, so install that release on this node again; see {log}"
        return f"the runner failed; see {log}"

    def _start(self) -> None:
        home.make_folder(self._folder, self._is_joined)
        if self._standby and not self._is_joined and (released := self._standby.release(self._folder)):
            self.process = released
            return
        with open(self._folder / layout.RUNNER_LOG, "ab", opener=home.open_privately) as output:
            arguments = [str(self._folder)]
            if self._is_joined:
                arguments.append(home.JOINED)
            if self._standby:
                arguments.append(home.HURRIED)
            self.process = children.start_detached(home.MODULE, arguments, output)
