"""A deployer's process: it serves one controller at a time, and looks after its workers while there is none."""

import asyncio
import logging
import os
import secrets
import signal
import time
from contextlib import suppress
from pathlib import Path

import dask
from msgspec import DecodeError, msgpack

from orchestrator.cluster.deploying.building import start_fleet
from orchestrator.cluster.deploying.faults import DeployerFailed, failing_as
from orchestrator.cluster.deploying.fleets import Fleet
from orchestrator.cluster.deploying.timeouts import in_time, while_wanted
from orchestrator.cluster.deploying.workers import Roster, Worker
from orchestrator.cluster.packets import TO_ALL, TO_CONTROLLER, ControllerRestarted, Endpoint, Envelope
from orchestrator.cluster.topics import QUIET, Topics
from orchestrator.host import locks, sockets
from orchestrator.model import layout
from orchestrator.model.protocol.deployers import Deploy, DeployerReport, Fault, Finish, Want
from orchestrator.model.protocol.frames import FrameReader, encode_frames

log = logging.getLogger("orchestrator")

_Order = Deploy | Want | Finish | Envelope
_TICK = 0.5
_RUNNER_CHECK_INTERVAL = 5.0
_FIRST_CALL_WITHIN = 10.0
_HANGS_UP_WITHIN = 10.0
_RESULTS_KEPT_FOR = 3600.0  # with no controller, after a node's last task has ended
_CONTROLLER_GONE = msgpack.encode(ControllerRestarted("", ""))
_SETTINGS = QUIET | {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}


def run_process(folder: Path) -> None:
    if locks.try_lock(folder / layout.DEPLOYER_LOCK, str(os.getpid())) is None:
        return
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("distributed").setLevel(logging.WARNING)
    dask.config.set(_SETTINGS)
    asyncio.run(_Process(folder).run())


class _Process:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._deploy: asyncio.Future[Deploy] | None = None
        self._controller: asyncio.StreamWriter | None = None
        self._alone_since = time.monotonic()
        self._want = Want([], [], _FIRST_CALL_WITHIN)
        self._is_finishing = False
        self._fleet: Fleet | None = None
        self._topics: Topics | None = None
        self._roster: Roster | None = None
        self._workers: dict[str, Worker] = {}  # one that has ended stays while it is wanted, so it starts only once
        self._busy_at: dict[str, float] = {}  # by node: when it was last seen to have a runner

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._deploy = loop.create_future()
        loop.add_signal_handler(signal.SIGTERM, self._finish)
        listener = sockets.listen(self._folder / layout.DEPLOYER_SOCKET)
        server = await asyncio.start_unix_server(self._serve_controller, sock=listener)
        fault = None
        try:
            await self._serve(self._deploy)
        except DeployerFailed as error:
            log.error("%s", error, exc_info=error.__cause__)
            fault = error.fault
        server.close()
        self._finish()
        await self._close(fault)
        (self._folder / layout.DEPLOYER_SOCKET).unlink(missing_ok=True)  # one that is left shows a crash

    async def _serve(self, order: asyncio.Future[Deploy]) -> None:
        await asyncio.wait([order], timeout=_FIRST_CALL_WITHIN)
        if not order.done():
            return
        with failing_as("the deployer could not be started"):
            fleet = self._fleet = await while_wanted(start_fleet(order.result()), self._is_wanted)
        with failing_as("the deployer's scheduler was lost"):
            endpoint = Endpoint(fleet.cluster.scheduler_address, secrets.token_hex(8), None)
            topics = self._topics = Topics(endpoint, getattr(fleet.cluster, "security", None))
            await topics.connect()
            topics.subscribe(TO_CONTROLLER, self._send)
            await topics.confirm_subscriptions()
            roster = self._roster = Roster(fleet, topics.client, endpoint.cluster)
            self._follow_want()
            duties = [
                asyncio.create_task(duty)
                for duty in (topics.run(), roster.keep_current(), self._watch_for_abandonment())
            ]
            done, _ = await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
            for duty in done:
                duty.result()

    def _is_wanted(self) -> bool:
        """Says whether a controller wants nodes from this process, or may yet come back and do so."""
        is_abandoned = self._controller is None and time.monotonic() > self._alone_since + self._want.idle_for
        return not (self._is_finishing or is_abandoned)

    async def _close(self, fault: Fault | None) -> None:
        self._send(DeployerReport(has_ended=True, fault=fault))
        await asyncio.gather(*(worker.life for worker in self._workers.values()), return_exceptions=True)
        if self._topics:
            await self._topics.close()
        if self._fleet:
            try:
                await in_time(self._fleet.close())
            except Exception:
                log.exception("the deployer could not be closed")
        if self._controller:
            # The controller hangs up once it has read the last report. If we went first, a write of its own could
            # fail, and take that report with it.
            with suppress(ConnectionError, TimeoutError):
                await asyncio.wait_for(self._controller.wait_closed(), _HANGS_UP_WITHIN)

    async def _serve_controller(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._controller:
            self._controller.close()
        self._controller = writer
        self._report()
        frames: FrameReader[_Order] = FrameReader(_Order)
        with suppress(ConnectionError, DecodeError, asyncio.CancelledError):
            while data := await reader.read(2**20):
                for order in frames.feed(data):
                    self._handle_order(order)
        writer.close()
        if self._controller is writer:
            self._controller = None
            self._alone_since = time.monotonic()
            self._handle_order(Envelope(TO_ALL, _CONTROLLER_GONE))  # so that runners with no work exit at once

    def _handle_order(self, order: _Order) -> None:
        match order:
            case Envelope() if self._roster and self._topics:
                self._topics.publish(order.channel, order.payload)
            case Deploy() if self._deploy and not self._deploy.done():
                self._deploy.set_result(order)
            case Want() if not self._is_finishing:
                self._want = order
                self._follow_want()
            case Finish():
                self._finish()

    def _finish(self) -> None:
        self._is_finishing = True
        for worker in self._workers.values():
            worker.release()

    def _follow_want(self) -> None:
        if self._roster is None or self._is_finishing:
            return
        wanted = set(self._want.nodes)
        for node, worker in list(self._workers.items()):
            if node not in wanted:
                worker.release()
                if worker.life.done():
                    del self._workers[node]
                    self._busy_at.pop(node, None)
        for node in self._want.nodes:
            if node not in self._workers:
                self._workers[node] = Worker(node, self._roster, self._report)
        self._report()

    async def _watch_for_abandonment(self) -> None:
        """Releases unused nodes while there is no controller. Returns when the process is to exit."""
        check_at = 0.0
        while not self._is_finishing:
            await asyncio.sleep(_TICK)
            if self._controller is None and time.monotonic() >= check_at:
                check_at = time.monotonic() + min(self._want.idle_for, _RUNNER_CHECK_INTERVAL)
                await asyncio.gather(*(self._release_if_abandoned(*entry) for entry in self._workers.items()))
            if self._controller is None and all(worker.life.done() for worker in self._workers.values()):
                return

    async def _release_if_abandoned(self, node: str, worker: Worker) -> None:
        """Releases a node that has had neither a controller nor work for too long."""
        is_in_use = node in self._want.in_use
        if is_in_use and await worker.has_runner():
            self._busy_at[node] = time.monotonic()
        idle_since = max(self._alone_since, self._busy_at.get(node, 0.0))
        kept_for = max(self._want.idle_for, _RESULTS_KEPT_FOR) if is_in_use else self._want.idle_for
        if self._controller is None and time.monotonic() >= idle_since + kept_for:
            worker.release()

    def _report(self) -> None:
        if self._fleet and self._roster and not self._is_finishing:
            workers = {node: worker.report for node, worker in self._workers.items()}
            self._send(
                DeployerReport(
                    workers,
                    is_ready=True,
                    wall_time=self._fleet.wall_time,
                    releases_together=self._fleet.releases_together,
                )
            )

    def _send(self, message: bytes | DeployerReport) -> None:
        if self._controller and not self._controller.is_closing():
            self._controller.write(encode_frames([message]))
