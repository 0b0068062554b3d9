"""Gets rid of a runner of another version, without touching its tasks.

A runner of any release exits when it has no connection and nothing to look after. So the connection to an outdated
one goes through a go-between, which hangs up at the first such moment. The next hello makes up for the orders that
were on their way, as it does after any broken connection. This needs nothing of the controller.
"""

import asyncio
import logging
import socket
import time
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Raw, msgpack

from orchestrator.host import installation, locks, sockets
from orchestrator.model import versions
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.messages import PROTOCOL, RUNNER_REVISION, Answer, Hello, Order, Reports
from orchestrator.node.holdings import Holdings

log = logging.getLogger("orchestrator")

_HELLO_WITHIN = 1.0
_EXIT_WITHIN = 2.0
_POLL_INTERVAL = 0.005
_PIECE = 2**18
_orders: msgpack.Decoder[Order] = msgpack.Decoder(Order)


class Replacement:
    def __init__(self, runner_lock: Path) -> None:
        self._runner_lock = runner_lock
        self._exit_by = 0.0
        self._go_betweens: set[asyncio.Task[None]] = set()

    async def let_runner_exit(self) -> None:
        """Waits briefly for a runner that has just been hung up on, since a new connection would keep it."""
        while time.monotonic() < self._exit_by and locks.lock_holder(self._runner_lock):
            await asyncio.sleep(_POLL_INTERVAL)
        self._exit_by = 0.0

    async def adopt(self, runner: socket.socket) -> socket.socket:
        """Takes a new connection to a runner that another process started, and returns the connection to use."""
        try:
            hello = await _peek_at_hello(runner)
        except BaseException:
            runner.close()
            raise
        if hello and not is_outdated(hello):
            return runner
        ours, theirs = sockets.connected_pair()
        task = asyncio.create_task(self._go_between(runner, ours))
        self._go_betweens.add(task)
        task.add_done_callback(self._go_betweens.discard)
        return theirs

    async def _go_between(self, runner: socket.socket, controller: socket.socket) -> None:
        with runner, controller:
            if await _GoBetween(runner, controller).run():
                log.info("the runner is of another version, and has nothing to look after, so it is replaced")
                self._exit_by = time.monotonic() + _EXIT_WITHIN


def is_outdated(hello: Hello) -> bool:
    """Says whether a runner should give way to one of this installation. One of a later revision stays."""
    if hello.protocol != PROTOCOL or hello.revision > RUNNER_REVISION:
        return False
    return versions.differ(versions.as_reported(hello.version), installation.version())


async def _peek_at_hello(runner: socket.socket) -> Hello | None:
    """Reads the runner's hello and leaves it to be read again. Returns None if it does not come soon, and whole."""
    give_up_at = time.monotonic() + _HELLO_WITHIN
    while time.monotonic() < give_up_at:
        try:
            return next(FrameReader[Hello](Hello).feed(sockets.peek(runner, _PIECE)), None)
        except BlockingIOError:
            await asyncio.sleep(_POLL_INTERVAL)
        except (OSError, DecodeError):
            break
    return None


class _GoBetween:
    """Passes on every message as it is."""

    def __init__(self, runner: socket.socket, controller: socket.socket) -> None:
        runner.setblocking(False)
        controller.setblocking(False)
        self._runner = runner
        self._controller = controller
        self._loop = asyncio.get_running_loop()
        self._holdings: Holdings | None = None  # of a runner that is outdated
        self._may_exit = False

    async def run(self) -> bool:
        """Works until either end hangs up, or the runner may exit. Returns whether it may."""
        directions = [asyncio.create_task(work) for work in (self._pass_up(), self._pass_down())]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for direction in directions:
                direction.cancel()
            await asyncio.gather(*directions, return_exceptions=True)  # a broken connection needs no report
        return self._may_exit

    async def _pass_up(self) -> None:
        frames = FrameReader[Answer](Answer)
        while data := await self._loop.sock_recv(self._runner, _PIECE):
            with suppress(DecodeError):  # that is for the controller to judge
                for answer in frames.feed(data):
                    if isinstance(answer, Hello) and is_outdated(answer):
                        self._holdings = Holdings(answer)
                    elif isinstance(answer, Reports) and self._holdings:
                        self._holdings.see_reports(answer)
            await self._loop.sock_sendall(self._controller, data)

    async def _pass_down(self) -> None:
        frames = FrameReader[Raw](Raw)
        while not self._may_exit and (data := await self._loop.sock_recv(self._controller, _PIECE)):
            passed = []
            for frame in frames.feed(data):
                passed.append(frame)
                if self._holdings:
                    with suppress(DecodeError):  # that is for the runner to judge
                        self._holdings.see_order(_orders.decode(frame))
                    # New work follows an acknowledgement in the same breath, and is kept for the next runner.
                    if self._holdings.is_empty:
                        self._may_exit = True
                        break
            await self._loop.sock_sendall(self._runner, encode_frames(passed))
