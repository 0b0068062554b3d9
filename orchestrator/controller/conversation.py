"""One connection to one runner, whatever carries it."""

import asyncio
import itertools
from collections.abc import Callable
from functools import partial

from msgspec import DecodeError
from msgspec.structs import replace

from orchestrator.controller.loop import Loop, resolve
from orchestrator.core.clock import Now
from orchestrator.core.core import Core
from orchestrator.model.errors import UserError
from orchestrator.model.frames import FrameReader, encode_frames
from orchestrator.model.messages import PROTOCOL, Answer, Hello, LogPiece, Order, ReadLog, Reports

OTHER_RELEASE = "the runner is from another release; it exits when its tasks end, and work resumes then"


class Conversation:
    def __init__(self, node: str, loop: Loop, write: Callable[[bytes], None], is_remote: bool = False) -> None:
        self._is_remote = is_remote
        self.node, self._loop, self._write = node, loop, write
        self.on_hello: Callable[[Hello], None] = lambda hello: None
        self._frames: FrameReader[Answer] = FrameReader(Answer)
        self._reads: dict[int, asyncio.Future[LogPiece]] = {}
        self._read_ids = itertools.count(1)

    def send(self, orders: list[Order]) -> None:
        self._write(encode_frames(orders))

    def hear(self, data: bytes) -> asyncio.Future[None] | None:
        """Returns a future for its saving, if it is saved. Raises DecodeError for a runner of another release."""
        news = []
        for answer in self._frames.feed(data):
            if isinstance(answer, Hello):
                if answer.protocol != PROTOCOL:
                    raise DecodeError
                self.on_hello(answer)
            if isinstance(answer, Hello | Reports):
                news.append(answer)
            elif isinstance(answer, LogPiece) and (read := self._reads.pop(answer.id, None)):
                resolve(read, answer)
        return self._loop.submit(partial(self._deliver, news)) if news else None

    async def read_log(self, order: ReadLog) -> LogPiece:
        order = replace(order, id=next(self._read_ids))
        self._reads[order.id] = asyncio.get_running_loop().create_future()
        self.send([order])
        return await self._reads[order.id]

    def end(self) -> None:
        while self._reads:
            resolve(self._reads.popitem()[1], unreachable(self.node))

    def _deliver(self, news: list[Hello | Reports], core: Core, now: Now) -> None:
        # The node may have moved between machines since this was heard.
        for answer in news if core.has_joined(self.node) == self._is_remote else ():
            if isinstance(answer, Hello):
                core.node_connected(now, self.node, answer)
            else:
                core.node_reported(now, self.node, answer)


def unreachable(node: str) -> UserError:
    return UserError(f"this log is on the node {node}, which is unreachable", "try again when it is back")
