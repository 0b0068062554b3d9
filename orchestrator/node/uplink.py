"""The runner's connection to whichever controller called last, and the reports that are waiting for it."""

import selectors
import socket
from collections.abc import Callable
from contextlib import suppress

from orchestrator.model.frames import FrameReader, encode_frames
from orchestrator.model.messages import Acknowledge, Answer, Ended, Hello, Order, Report, Reports, Returned
from orchestrator.node.spool import Spool


class Uplink:
    def __init__(
        self,
        selector: selectors.BaseSelector,
        listener: socket.socket,
        spool: Spool,
        greet: Callable[[], Hello],
        obey: Callable[[list[Order]], None],
    ) -> None:
        self.pending: list[Report] = []
        self.has_been_called = False
        self._selector, self._listener, self._spool = selector, listener, spool
        self._greet, self._obey = greet, obey
        self._connection: socket.socket | None = None
        self._frames: FrameReader[Order] = FrameReader(Order)
        self._unsent = bytearray()
        self._number = 0
        self._unacknowledged: dict[int, list[int]] = {}  # the results in each batch
        selector.register(listener, selectors.EVENT_READ, self._accept)

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def report(self, report: Report) -> None:
        """With no controller it is dropped: the next hello is made from the spool."""
        if self._connection:
            self.pending.append(report)

    def flush(self) -> None:
        reports, self.pending = self.pending, []
        self.send(self.batch(reports))

    def batch(self, reports: list[Report]) -> Reports:
        self._number += 1
        self._unacknowledged[self._number] = [report.id for report in reports if isinstance(report, Ended | Returned)]
        return Reports(self._number, reports)

    def _accept(self, _events: int) -> None:
        # Closing the old connection first means that no order can arrive after the hello that left it out.
        self._hang_up()
        self._connection, _ = self._listener.accept()
        self._connection.setblocking(False)
        self.has_been_called = True
        self._selector.register(self._connection, selectors.EVENT_READ, self._exchange)
        self.send(self._greet())

    def _hang_up(self) -> None:
        if self._connection:
            self._selector.unregister(self._connection)
            self._connection.close()
        self._connection, self._frames = None, FrameReader(Order)
        self._unsent.clear()
        self._unacknowledged.clear()
        self.pending.clear()

    def send(self, answer: Answer) -> None:
        self._unsent += encode_frames([answer])
        self._exchange(selectors.EVENT_WRITE)

    def _exchange(self, events: int) -> None:
        try:
            with suppress(BlockingIOError):
                if self._connection and events & selectors.EVENT_WRITE:
                    del self._unsent[: self._connection.send(self._unsent)]
                if self._connection and events & selectors.EVENT_READ:
                    self._receive(self._connection.recv(2**18))
        except ConnectionError:
            self._hang_up()
        if self._connection:
            wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
            self._selector.modify(self._connection, wanted, self._exchange)

    def _receive(self, data: bytes) -> None:
        if not data:
            raise ConnectionResetError
        orders = list(self._frames.feed(data))
        for order in orders:
            if isinstance(order, Acknowledge):
                self._spool.forget(self._unacknowledged.pop(order.number, []))
        self._obey(orders)
