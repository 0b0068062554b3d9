"""The runner's side of an inspection: starting the process that looks, and passing on what it saw."""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from orchestrator.host import children
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.inspections import NodeFacts
from orchestrator.model.protocol.messages import Activity, Inspect, Inspected
from orchestrator.node.inspection import find_facts
from orchestrator.node.prober import faults_in


class Inspector:
    def __init__(self, selector: selectors.BaseSelector, send: Callable[[Inspected], None]) -> None:
        self._selector = selector
        self._send = send
        self._looking: list[children.Forked] = []
        self._unreaped: list[int] = []  # one that is stuck in a file system cannot be waited for

    def pids(self) -> list[int]:
        return [*(child.pid for child in self._looking), *self._unreaped]

    def inspect(self, order: Inspect, activity: Activity | None) -> None:
        received_at = time.time()
        frames = FrameReader[NodeFacts](NodeFacts)

        def read(_events: int) -> None:
            if child not in self._looking:
                return
            data = b""
            with suppress(OSError):
                data = child.connection.recv(65536)
            for facts in frames.feed(data):
                self._send(
                    Inspected(order.id, replace(facts, probe_faults=faults_in(activity)), received_at, time.time())
                )
            if not data:
                self._end(child)

        child = children.fork_connected(partial(_look, order))
        self._looking.append(child)
        self._selector.register(child.connection, selectors.EVENT_READ, read)

    def forget_all(self) -> None:
        for child in list(self._looking):
            self._end(child)

    def _end(self, child: children.Forked) -> None:
        self._looking.remove(child)
        self._selector.unregister(child.connection)
        child.connection.close()
        self._unreaped = [pid for pid in (*self._unreaped, child.pid) if not children.reap(pid, wait=False)]


def _look(order: Inspect, runner: socket.socket) -> None:
    with suppress(ConnectionError):
        runner.sendall(encode_frames([find_facts(order)]))
