"""A node's end of the network: it keeps a connection open, and joins the controller's sessions to the runner.

The relay dials the address that has the newest controller, and asks for a session until it gets one. For each session
it connects to the runner anew, so the runner begins with a hello. A packet that is out of turn ends the session, and
silence or a newer controller at another address ends the connection too. Neither stops a running task.
"""

import asyncio
import itertools
import logging
import secrets
import socket
import time
from collections.abc import Coroutine, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

from msgspec import DecodeError, json, msgpack
from msgspec.structs import replace

from orchestrator.cluster import packets
from orchestrator.cluster.epoch_finder import EpochFinder
from orchestrator.cluster.node_folder import NodeFolder
from orchestrator.cluster.packets import TO_ALL, TO_CONTROLLER, Downward, channel_of
from orchestrator.cluster.transport import Connection, Dialer, NodeRefused
from orchestrator.host import locks
from orchestrator.model import layout
from orchestrator.model.errors import CHECK_OUTCOME, ErrorCode, UserError
from orchestrator.model.protocol.commands import Refusal
from orchestrator.model.protocol.frames import encode_frames
from orchestrator.model.protocol.messages import PROTOCOL, Welcome
from orchestrator.model.protocol.routes import UNAVAILABLE
from orchestrator.model.spec.resources import Hardware
from orchestrator.node.starter import RunnerStarter

log = logging.getLogger("orchestrator")

_RETRY_INTERVAL = 0.5
_JOIN_INTERVALS = (0.5, 1, 2, 4, 8, 15)  # then it dials again, in case it is the line that is dead
_LONGEST_WAIT_AT_OLD = 2  # on someone else's scheduler a newer controller may answer too, but more slowly
_PIECE = 2**18
_UNANSWERED = Refusal(
    "this node lost touch with its controller before it answered", CHECK_OUTCOME, ErrorCode.NO_CONTROLLER
)
_decoder: msgpack.Decoder[Downward] = msgpack.Decoder(Downward)


class Relay:
    def __init__(self, name: str, folder: Path, hardware: Hardware, environment: dict[str, str]) -> None:
        self._name = name
        self._hardware = hardware
        self._folder = NodeFolder(name, folder, self._call)
        self._runner_lock = folder / layout.runner_folder(name) / layout.RUNNER_LOCK
        self._welcome = Welcome(name, hardware.host, str(folder), environment)
        self._starter = RunnerStarter(folder / layout.runner_folder(name), self._report_no_runner)
        self._session = ""
        self._said: set[str] = set()  # since the node last joined
        self._joined_at: str | None = None  # the address, unless something has been said since
        self._address = ""
        self._finder = EpochFinder(name, lambda: self._folder.epoch)
        self._unusable: set[Dialer] = set()  # those that have refused the node's certificate, or are another cluster's
        self._runner_faults: set[str] = set()  # those that this session has reported
        self._connection: Connection | None = None  # while a session is open
        self._inbox: asyncio.Queue[Downward] = asyncio.Queue()
        self._calls: dict[int, asyncio.Future[tuple[int, bytes]]] = {}
        self._call_ids = itertools.count()
        self._calls_sent = 0  # in this session

    @property
    def has_runner(self) -> bool:
        process = self._starter.process
        return (process is not None and process.poll() is None) or locks.lock_holder(self._runner_lock) is not None

    async def run(self, *dialers: Dialer) -> None:
        """Keeps the node connected to its newest controller. Raises UserError if the node is refused for good."""
        async with aclosing(self._folder):
            await self._folder.open()
            await _until_one_ends(self._folder.keep(), self._keep_dialing(dialers))

    async def _keep_dialing(self, dialers: Sequence[Dialer]) -> None:
        for next_in_turn in itertools.cycle(dialers):
            dialer = await self._newest_of(dialers) or next_in_turn
            watchers = [self._leave_for_newer(other) for other in dialers if other is not dialer]
            await _until_one_ends(self._dial(dialer, len(dialers)), *watchers)
            await asyncio.sleep(_RETRY_INTERVAL)

    async def _newest_of(self, dialers: Sequence[Dialer]) -> Dialer | None:
        """Chooses among several addresses, if one answers with the highest epoch that the node knows."""
        epochs = await self._finder.survey(dialers) if len(dialers) > 1 else {}
        self._folder.raise_epoch(max(epochs.values(), default=0))
        return next((dialer for dialer in dialers if epochs.get(dialer) == self._folder.epoch), None)

    async def _leave_for_newer(self, dialer: Dialer) -> None:
        self._folder.raise_epoch(await self._finder.await_newer(dialer))
        self._note(f"there is a newer controller at {dialer.address}; running tasks go on")

    async def _dial(self, dialer: Dialer, addresses: int) -> None:
        self._address = dialer.address
        try:
            async with dialer.connect() as connection:
                self._unusable.discard(dialer)
                self._inbox = asyncio.Queue()
                for channel in (channel_of(self._name), TO_ALL):
                    connection.subscribe(channel, self._receive)
                await _until_one_ends(connection.run(), self._hold_sessions(connection))
        except NodeRefused as error:
            if error.epoch >= self._folder.epoch:
                raise
            self._note_superseded()
        except UserError as error:
            self._unusable.add(dialer)
            if len(self._unusable) == addresses:
                raise
            self._note(f"{error.message}; it tries the other addresses")
        except Exception:  # Dask has no one class for a failed connection
            self._note(f"cannot reach {dialer.address}; running tasks go on, and it keeps trying")

    def _receive(self, payload: bytes) -> None:
        with suppress(DecodeError):
            packet = _decoder.decode(payload)
            if self._connection and packet.epoch < self._folder.epoch:
                return  # it must not even count as a sign of life
            if isinstance(packet, packets.ControllerRestarted) or packet.session == self._session:
                self._inbox.put_nowait(packet)

    async def _hold_sessions(self, connection: Connection) -> None:
        while opened := await self._request_session(connection):
            self._connection = connection
            self._calls_sent = 0
            try:
                await self._run_session(opened.timeout)
            except TimeoutError:
                self._note("the controller has gone silent; running tasks go on")
                return
            finally:
                self._send(packets.Close(self._name, self._session))
                self._connection = None
                while self._calls:
                    _, call = self._calls.popitem()
                    call.set_result((_UNANSWERED.status, json.encode(_UNANSWERED)))

    async def _request_session(self, connection: Connection) -> packets.Open | None:
        self._session = secrets.token_hex(8)
        request = packets.JoinRequest(
            self._name, self._session, PROTOCOL, self._folder.machine, msgpack.encode(self._hardware)
        )
        has_met_old = False
        for interval in _JOIN_INTERVALS:
            if has_met_old and interval > _LONGEST_WAIT_AT_OLD:
                break
            self._publish(connection, request)
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    while not isinstance(packet := await self._inbox.get(), packets.ControllerRestarted):
                        if packet.epoch < self._folder.epoch:
                            has_met_old = True
                            self._note_superseded()
                        elif opened := self._take_answer(packet):
                            return opened
                    self._folder.raise_epoch(packet.epoch)
        return None

    def _take_answer(self, packet: Downward) -> packets.Open | None:
        """Returns the packet if it opens the session that was asked for. Raises NodeRefused for a final refusal."""
        self._folder.raise_epoch(packet.epoch)
        if isinstance(packet, packets.Refuse) and packet.is_final:
            raise NodeRefused(f"the controller refuses this node: {packet.message}", "", packet.epoch)
        if isinstance(packet, packets.Refuse):
            self._note(f"the controller does not take this node yet: {packet.message}")
        return packet if isinstance(packet, packets.Open) and packet.session == self._session else None

    async def _run_session(self, timeout: float) -> None:
        # The controller is heard from the start, since it may end the session while there is no runner yet.
        orders: asyncio.Queue[bytes] = asyncio.Queue()
        orders.put_nowait(encode_frames([self._welcome]))
        await _until_one_ends(self._join_runner(orders), self._pass_down(orders, timeout))

    async def _join_runner(self, orders: asyncio.Queue[bytes]) -> None:
        reader, writer = await asyncio.open_connection(sock=await self._reach_runner())
        if self._joined_at != self._address:
            log.info("%s has joined", self._name)
        self._joined_at = self._address
        self._said.clear()

        async def deliver() -> None:
            while True:
                writer.write(await orders.get())

        try:
            await _until_one_ends(self._pass_up(reader), deliver())
        finally:
            writer.transport.abort()

    async def _reach_runner(self) -> socket.socket:
        self._runner_faults.clear()
        # One file tells a runner that this is a joined node. The other must outlast whatever this session starts.
        while not (self._folder.is_machine_saved and self._folder.is_epoch_saved):
            self._report_no_runner(self._folder.health_error)
            await asyncio.sleep(_RETRY_INTERVAL)
        return await self._starter.connect()

    def _report_no_runner(self, why: str) -> None:
        if why not in self._runner_faults:
            self._runner_faults.add(why)
            self._joined_at = None
            log.warning("%s takes no work for now: %s", self._name, why)
            self._send(packets.NoRunner(self._name, self._session, why))

    async def _pass_up(self, runner: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            for number in itertools.count():
                if not (data := await runner.read(_PIECE)):
                    return
                self._send(packets.Data(self._name, self._session, number, data, self._calls_sent))

    async def _pass_down(self, orders: asyncio.Queue[bytes], timeout: float) -> None:
        """Queues the controller's bytes for the runner, until the session ends or a packet is out of turn."""
        expected = 0
        responses = 0
        heard_at = time.monotonic()
        while True:
            async with asyncio.timeout(timeout):
                packet = await self._inbox.get()
            # After a freeze, orders that lay waiting may be for work that has since gone elsewhere.
            was_frozen = time.monotonic() - heard_at > timeout
            heard_at = time.monotonic()
            match packet:
                case _ if packet.epoch < self._folder.epoch:
                    pass
                case _ if packet.epoch > self._folder.epoch:
                    self._folder.raise_epoch(packet.epoch)
                    return
                case packets.Data() if packet.number == expected and packet.calls <= responses and not was_frozen:
                    expected += 1
                    orders.put_nowait(packet.data)
                case packets.Response() if call := self._calls.pop(packet.id, None):
                    responses += 1
                    call.set_result((packet.status, packet.body))
                case packets.Open():
                    timeout = packet.timeout
                case packets.Data() | packets.Close() | packets.ControllerRestarted():
                    return

    async def _call(self, body: bytes, user: str) -> tuple[int, bytes]:
        if self._connection is None:
            return UNAVAILABLE, b""
        call_id = next(self._call_ids)
        self._calls[call_id] = asyncio.get_running_loop().create_future()
        self._send(packets.Call(self._name, self._session, call_id, user, body))
        self._calls_sent += 1
        return await asyncio.shield(self._calls[call_id])

    def _send(self, packet: packets.Upward) -> None:
        assert self._connection
        self._publish(self._connection, packet)

    def _publish(self, connection: Connection, packet: packets.Upward) -> None:
        connection.publish(TO_CONTROLLER, msgpack.encode(replace(packet, epoch=self._folder.epoch)))

    def _note_superseded(self) -> None:
        self._note(f"refusing the controller at {self._address}, as this node has met a newer one; running tasks go on")

    def _note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._joined_at = None
            log.info("%s", message)


async def _until_one_ends(*works: Coroutine[Any, Any, None]) -> None:
    """Runs coroutines side by side, and cancels the others when one returns or raises."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
