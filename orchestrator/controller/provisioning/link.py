"""The controller's connection to one deployer's process, which is also the `Transport` to that deployer's nodes."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import DecodeError

from orchestrator.cluster.installed import require_dask
from orchestrator.cluster.packets import Envelope
from orchestrator.controller.loop import Loop, log
from orchestrator.core.engine import inputs
from orchestrator.host import locks, sockets
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.deployers import DeployerReport, Deployment, Fault, Finish, Want
from orchestrator.model.protocol.frames import FrameReader, encode_frames

_CONNECT_INTERVAL = 0.1
_RETRY_INTERVAL = 1.0


class DeployerLink:
    """Starts or finds one deployer's process, and passes messages between it and the core.

    `is_inherited` says that an earlier controller requested the nodes, so that a new process would not have them.
    """

    def __init__(self, key: str, state_dir: Path, loop: Loop, is_inherited: bool) -> None:
        self._key = key
        self._folder = state_dir.absolute() / layout.DEPLOYERS / key
        self._log_file = self._folder.parent / f"{key.rpartition('-')[0]}.log"
        self._loop = loop
        self._is_inherited = is_inherited
        self._deployment: Deployment | None = None
        self._sent: Want | Finish | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._report: DeployerReport | None = None
        self._logged_faults: set[tuple[str, Fault]] = set()
        self._on_payload: Callable[[bytes], None] = lambda payload: None
        self._on_ready: Callable[[bool], None] = lambda is_ready: None

    def listen(self, on_payload: Callable[[bytes], None], on_ready: Callable[[bool], None]) -> None:
        self._on_payload = on_payload
        self._on_ready = on_ready

    def publish(self, channel: str, payload: bytes) -> None:
        self._send(Envelope(channel, payload))

    def follow(self, deployment: Deployment | None) -> None:
        """Tells the process which nodes the core has saved. With none, it is told to exit."""
        self._deployment = deployment
        core = self._loop.core
        # A database that has forgotten work may have forgotten its nodes too.
        if self._writer is None or core is None or core.recovery_hold or isinstance(self._sent, Finish):
            return
        order = deployment.want if deployment else Finish()
        if order != self._sent:
            if self._sent is None and deployment and deployment.deploy:
                self._send(deployment.deploy)
            self._send(order)
            self._sent = order

    async def run(self) -> None:
        """Returns when the process has exited, and the core knows that its nodes have gone with it."""
        try:
            connection = await self._reach()
            fault = await self._exchange_messages(connection) if connection else self._trace_of_crash()
        except UserError as error:
            fault = Fault(error.message, error.remedy)
        except OSError as error:
            fault = Fault("the deployer's process cannot be started", str(error))
        # Nodes that were requested after it was told to exit are for the next process.
        if not isinstance(self._sent, Finish):
            await self._report_to_core(DeployerReport(has_ended=True, fault=fault))
        while self._is_running():
            await asyncio.sleep(_CONNECT_INTERVAL)
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _reach(self) -> socket.socket | None:
        """Connects to the process, starting one if need be. Returns None if there is none, and none is to be."""
        while True:
            with suppress(OSError):
                return sockets.connect(self._folder / layout.DEPLOYER_SOCKET)
            if not self._is_running():
                if self._process:
                    raise UserError("the deployer's process ended as it started", f"see {self._log_file}")
                if self._is_inherited or self._deployment is None or self._deployment.deploy is None:
                    return None
                self._start()
            await asyncio.sleep(_CONNECT_INTERVAL)

    def _trace_of_crash(self) -> Fault | None:
        """Returns a fault if a process that has gone did not close its deployer, which its socket shows."""
        return self._crash if (self._folder / layout.DEPLOYER_SOCKET).exists() else None

    @property
    def _crash(self) -> Fault:
        return Fault("the deployer's process ended unexpectedly, and may have left machines", f"see {self._log_file}")

    def _is_running(self) -> bool:
        is_ours_running = self._process is not None and self._process.poll() is None
        return is_ours_running or locks.lock_holder(self._folder / layout.DEPLOYER_LOCK) is not None

    def _start(self) -> None:
        require_dask()
        for folder in (self._folder.parents[1], self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        with open(self._log_file, "ab", opener=partial(os.open, mode=0o600)) as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "orchestrator.cluster.deploying"],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    async def _exchange_messages(self, connection: socket.socket) -> Fault | None:
        """Passes on what the process says until it ends. Returns why it ended, if that was a failure."""
        reader, self._writer = await asyncio.open_unix_connection(sock=connection)
        frames: FrameReader[bytes | DeployerReport] = FrameReader(bytes | DeployerReport)
        try:
            self.follow(self._deployment)
            with suppress(ConnectionError, DecodeError):
                while data := await reader.read(2**20):
                    for message in frames.feed(data):
                        if isinstance(message, bytes):
                            self._on_payload(message)
                        elif message.has_ended:
                            return message.fault
                        else:
                            await self._take(message)
            return self._crash
        finally:
            self._writer.close()
            self._writer = None
            self._report = None
            self._on_ready(False)

    async def _take(self, report: DeployerReport) -> None:
        is_first = self._report is None
        if report != self._report:
            self._report = report
            await self._report_to_core(report)
        if is_first:
            self._on_ready(True)

    async def _report_to_core(self, report: DeployerReport) -> None:
        """Gives a report to the core, and tries until it is saved."""
        faults = [(node, worker.fault) for node, worker in report.workers.items()] + [("", report.fault)]
        for node, fault in faults:
            if fault and (node, fault) not in self._logged_faults:
                self._logged_faults.add((node, fault))
                log.warning(
                    "%s: %s", node or self._log_file.stem, "; ".join(filter(None, (fault.summary, fault.detail)))
                )
        while True:
            with suppress(UserError):
                return await self._loop.submit(inputs.DeployerHeard(self._key, report))
            await asyncio.sleep(_RETRY_INTERVAL)

    def _send(self, message: object) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(encode_frames([message]))
