"""The controller's sessions with nodes on other machines, and the count of each node's silence.

A node asks for a session with a `JoinRequest`. Once the core has saved the node, the hub opens the session, and feeds
its numbered packets to a `RunnerConnection`. A packet that is out of turn closes it, and the node asks again. The hub
pings each runner several times within `nodeTimeout`, and a node that stays silent for that long is lost.
"""

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from orchestrator.cluster import packets
from orchestrator.cluster.packets import TO_ALL, TO_CONTROLLER, JoinRequest, Upward, channel_of
from orchestrator.cluster.transport import Transport
from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.loop import Loop, NotSaved, log
from orchestrator.controller.nodes.connection import OTHER_RELEASE, RunnerConnection
from orchestrator.core.engine import inputs
from orchestrator.model.errors import UserError
from orchestrator.model.faults import InternalError
from orchestrator.model.protocol.messages import PROTOCOL, DropLogs, Hello, Order, Ping
from orchestrator.model.spec.resources import Hardware
from orchestrator.model.values import NAME_PATTERN
from orchestrator.store.expired_logs import jobs_with_expired_logs
from orchestrator.store.restore_mark import last_restore_epoch

NodeHandler = Callable[[str, bytes, str], Awaitable[tuple[int, bytes]]]  # is given a node, a request and its user

_PINGS_PER_TIMEOUT = 5
_LONGEST_TICK = 1.0
_CALLS_REMEMBERED = 1024
_FURTHEST_EPOCH_AHEAD = 100 * 365 * 86400 * 10**6  # no clock is so wrong, and restores need room above it
_NAME = re.compile(NAME_PATTERN)
_decoder: msgpack.Decoder[Upward] = msgpack.Decoder(Upward)


@dataclass(eq=False)
class _Session:
    id: str
    machine: str
    runner_connection: RunnerConnection
    timeout: float
    sent: int = 0
    received: int = 0
    calls_received: int = 0
    responses_sent: int = 0
    recent_calls: deque[int] = field(default_factory=lambda: deque(maxlen=_CALLS_REMEMBERED))

    def is_in_turn(self, packet: packets.Data) -> bool:
        """Says whether all the data and calls that were sent before a packet have arrived."""
        return packet.number == self.received and packet.calls <= self.calls_received


class Hub:
    """Admits nodes, turns each session's packets into a runner's byte stream, and tells the core who is lost.

    A node's silence is counted only while the hub's own echo comes back, so a stalled transport loses no node.
    Each deployer has a hub of its own, which is given its key and serves only its nodes.
    """

    def __init__(self, transport: Transport, loop: Loop, handler: NodeHandler, deployer: str = "") -> None:
        self._deployer = deployer
        self._transport = transport
        self._loop = loop
        self._handler = handler
        self.epoch = last_restore_epoch(loop.storage.state_dir)
        # These four go by the nodes' names in lower case.
        self._sessions: dict[str, _Session] = {}
        self._silence: dict[str, float] = {}  # in seconds
        self._joining: set[str] = set()
        self._refusals: dict[str, str] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._timeout = 30.0
        self._awaits_echo = False
        self.is_listening = False
        self.echoed_at = 0.0
        transport.listen(self._receive, self._set_listening)

    def runner_connection(self, node: str) -> RunnerConnection | None:
        session = self._sessions.get(node.lower())
        return session.runner_connection if session else None

    def send(self, orders: dict[str, list[Order]]) -> None:
        # A node that has been made local has a runner here now, and no order may reach both.
        core = self._loop.core
        for key, session in list(self._sessions.items()):
            if core and not core.has_joined(session.runner_connection.node):
                self._close(key)
        for node, some in orders.items():
            if runner_connection := self.runner_connection(node):
                runner_connection.send(some)

    def drop_logs(self, job_ids: list[int]) -> None:
        self.send({node: [DropLogs(job_ids)] for node in self._sessions})

    def shut_out(self, node: str, why: str) -> None:
        """Ends a node's session, if it has one, and records why."""
        self._close(node.lower())
        self._report_refusal(node.lower(), why)

    def hang_up(self) -> None:
        for key in list(self._sessions):
            self._close(key)
        self._silence.clear()

    async def run(self) -> None:
        ping_at = 0.0
        while True:
            if self._loop.core and self._timeout != (timeout := self._loop.core.cluster.node_timeout):
                self._timeout = timeout
                ping_at = 0.0
                self._silence.clear()
            if self.is_listening:  # every tick, as any one may be lost
                self._awaits_echo = True
                self._publish(TO_CONTROLLER, packets.Echo("", ""))
            if time.monotonic() >= ping_at:
                ping_at = time.monotonic() + self._timeout / _PINGS_PER_TIMEOUT
                for key, session in self._sessions.items():
                    if session.timeout != self._timeout:
                        self._open(key, session)
                    session.runner_connection.send([Ping()])
            await asyncio.sleep(self._tick)

    @property
    def _tick(self) -> float:
        return min(self._timeout / (2 * _PINGS_PER_TIMEOUT), _LONGEST_TICK)

    def _set_listening(self, is_listening: bool) -> None:
        self.hang_up()
        self.is_listening = is_listening
        self._awaits_echo = False
        if is_listening:
            if not self._deployer:
                log.info("listening for nodes")
            self._publish(TO_ALL, packets.ControllerRestarted("", ""))

    def _receive(self, payload: bytes) -> None:
        try:
            packet = _decoder.decode(payload)
        except DecodeError:
            return
        key = packet.node.lower()
        session = self._sessions.get(key)
        if packet.epoch > self.epoch:
            self._note_superseded(packet)
        match packet:
            case packets.EpochQuestion():
                self._publish(channel_of(key), packets.EpochAnswer(key, packet.session))
                if packet.epoch > self.epoch:  # it has left, perhaps without a word
                    self._close(key)
            case JoinRequest() if packet.epoch > self.epoch:
                why = "it has met a newer controller, and refuses this one"
                self._refuse(packet, why, is_final=False)
            case _ if packet.epoch > self.epoch:
                self._close(key)
            case packets.Echo() if self._awaits_echo and packet.epoch == self.epoch:
                self._count_silence()  # a burst of them after a stall counts once
            case JoinRequest() if self._deployer and not self._serves(key):
                pass  # it has been released, and is on its way out
            case JoinRequest() if _NAME.fullmatch(key) and key not in self._joining:
                self._joining.add(key)
                self._start(self._admit(packet, key))
            case packets.Data() | packets.Call() if session is None or session.id != packet.session:
                self._publish(channel_of(key), packets.Close(key, packet.session))
            case packets.Data() if session and session.is_in_turn(packet):
                session.received += 1
                self._feed(key, session, packet.data)
            case packets.NoRunner() if session and session.id == packet.session:
                self._refusals.pop(key, None)  # each new session has cleared the last one
                self._report_refusal(key, f"it cannot start its runner: {packet.why}")
            case packets.Call() if session and packet.id not in session.recent_calls:  # a repeat must not run again
                session.recent_calls.append(packet.id)
                session.calls_received += 1
                self._start(self._answer(session, packet))
            case packets.Data() | packets.Close() if session and session.id == packet.session:
                self._close(key)

    def _note_superseded(self, packet: packets.Packet) -> None:
        """Has the core start nothing more, since a node or a shared scheduler has shown a newer controller's epoch."""
        core = self._loop.core
        if core is None or packet.epoch > time.time_ns() // 1000 + _FURTHEST_EPOCH_AHEAD:
            return
        if core.recovery_hold is None or packet.epoch > core.recovery_hold.superseded_by:
            node = packet.node if _NAME.fullmatch(packet.node) else ""
            self._loop.submit(inputs.Superseded(packet.epoch, node)).add_done_callback(_ignore_outcome)

    def _serves(self, node: str) -> bool:
        return self._loop.core is not None and self._loop.core.deployer_of(node) == self._deployer

    def _feed(self, key: str, session: _Session, data: bytes) -> None:
        try:
            if saving := session.runner_connection.feed(data):
                saving.add_done_callback(_ignore_outcome)  # a failed save hangs up on everyone
            self._silence[key] = 0.0
        except DecodeError:
            self._report_refusal(key, OTHER_RELEASE)
            session.id = ""  # it is told so with its next packet, so it asks to join no faster than we ping
        except Exception as error:
            if not self._loop.storage.note(error):
                log_fault(error, f"the node {key} is greeted again")
            session.id = ""

    async def _admit(self, request: JoinRequest, key: str) -> None:
        try:
            session = self._sessions.get(key)
            if request.protocol != PROTOCOL:
                versions = f"it speaks version {request.protocol} of the node protocol, and the controller {PROTOCOL}"
                raise UserError(f"{versions}; install the same release of orchestrator on both")
            if self._loop.core and not self._serves(key):
                raise UserError(f"{request.node} is a provisioned node; invite this machine under another name")
            if session and session.machine != request.machine:
                self._refuse(
                    request, f"another machine has joined as {request.node}, and still answers", is_final=False
                )
            elif session and session.id == request.session:
                self._open(key, session)
            else:
                self._close(key)
                hardware = msgpack.decode(request.hardware, type=Hardware)
                name = await self._loop.submit(inputs.NodeJoined(request.node, hardware))
                self._begin(request, name)
        except NotSaved:
            pass
        except (UserError, DecodeError) as error:
            self._refuse(request, str(error), is_final=not isinstance(error, InternalError))
        finally:
            self._joining.remove(key)

    def _begin(self, request: JoinRequest, name: str) -> None:
        key = name.lower()

        def write(data: bytes) -> None:
            packet = packets.Data(key, request.session, session.sent, data, session.responses_sent)
            self._publish(channel_of(key), packet)
            session.sent += 1

        session = self._sessions[key] = _Session(
            request.session, request.machine, RunnerConnection(name, self._loop, write, is_remote=True), 0
        )
        session.runner_connection.on_hello = partial(self._catch_up_on_purges, session.runner_connection)
        self._open(key, session)

    def _open(self, key: str, session: _Session) -> None:
        session.timeout = self._timeout
        self._publish(channel_of(key), packets.Open(key, session.id, self._timeout))

    def _close(self, key: str) -> None:
        if session := self._sessions.pop(key, None):
            self._publish(channel_of(key), packets.Close(key, session.id))
            session.runner_connection.end()
            self._submit(inputs.NodeDisconnected(session.runner_connection.node, is_remote=True))

    def _refuse(self, request: JoinRequest, why: str, is_final: bool) -> None:
        self._publish(channel_of(request.node), packets.Refuse(request.node, request.session, why, is_final))
        self._report_refusal(request.node.lower(), why)

    def _report_refusal(self, key: str, why: str) -> None:
        if self._refusals.get(key) != why:
            self._refusals[key] = why
            self._submit(inputs.NodeRefused(key, why))

    def _count_silence(self) -> None:
        self._awaits_echo = False
        self.echoed_at = time.monotonic()
        names = self._loop.core.expected_from(self._deployer) if self._loop.core else []
        self._silence = {name.lower(): self._silence.get(name.lower(), 0.0) + self._tick for name in names}
        for name in names:
            if self._silence[name.lower()] > self._timeout:
                self._silence[name.lower()] = 0.0
                self._close(name.lower())
                self._submit(inputs.NodeLost(name))

    def _catch_up_on_purges(self, runner_connection: RunnerConnection, hello: Hello) -> None:
        self._refusals.pop(runner_connection.node.lower(), None)
        core = self._loop.core
        # A database that has forgotten work would take that work's logs for purged.
        if core is None or not core.is_abreast_of(runner_connection.node, hello):
            return
        ended_before = time.time() - core.cluster.history_retention
        if purged := jobs_with_expired_logs(self._loop.store, hello.logged_jobs, ended_before):
            runner_connection.send([DropLogs(purged)])

    async def _answer(self, session: _Session, call: packets.Call) -> None:
        status, body = await self._handler(session.runner_connection.node, call.body, call.user)
        self._publish(channel_of(call.node), packets.Response(call.node, call.session, call.id, status, body))
        session.responses_sent += 1

    def _submit(self, news: inputs.NodeInput[None]) -> None:
        self._loop.submit(news).add_done_callback(_ignore_outcome)

    def _publish(self, channel: str, packet: packets.Packet) -> None:
        self._transport.publish(channel, msgpack.encode(replace(packet, epoch=self.epoch)))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.remove)


def _ignore_outcome(future: asyncio.Future[None]) -> None:
    with suppress(asyncio.CancelledError):
        future.exception()
