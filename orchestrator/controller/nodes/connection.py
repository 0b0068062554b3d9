"""One connection to one runner, whatever carries it."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

from msgspec import DecodeError
from msgspec.structs import replace

from orchestrator.controller.loop import Loop, resolve
from orchestrator.core.engine.inputs import NodeHeard
from orchestrator.model.errors import UserError
from orchestrator.model.faults import Culprit, culprits_of
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.messages import (
    PROTOCOL,
    Answer,
    CheckFiles,
    FilesChecked,
    Hello,
    Inspect,
    Inspected,
    LogPiece,
    Order,
    ReadLog,
    Reports,
    WorkPage,
)

OTHER_RELEASE = "the runner is from another release; it exits when its tasks end, and work resumes then"


class RunnerConnection:
    def __init__(self, node: str, loop: Loop, write: Callable[[bytes], None], is_remote: bool = False) -> None:
        self._is_remote = is_remote
        self._is_broken = False
        self._has_ended = False
        self.node = node
        self._loop = loop
        self._write = write
        self.on_hello: Callable[[Hello], None] = lambda hello: None
        self._frames: FrameReader[Answer] = FrameReader(Answer)
        self.revision: int | None = None  # of the runner, once it has said hello
        self.can_be_inspected = False
        self._reads: dict[int, asyncio.Future[Any]] = {}
        self._read_ids = itertools.count(1)

    def send(self, orders: list[Order]) -> None:
        if self._is_broken:
            return
        try:
            self._write(encode_frames(orders))
        except Exception as error:
            self._report_unsendable(orders, error)

    def feed(self, data: bytes) -> asyncio.Future[None] | None:
        """Passes the runner's bytes to the core. If that is to be saved, returns a future for the saving.

        Raises DecodeError for a runner whose messages this release cannot read.
        """
        news = []
        for answer in self._frames.feed(data):
            if isinstance(answer, Hello):
                if answer.protocol != PROTOCOL:
                    raise DecodeError
                self.revision = answer.revision
                self.can_be_inspected = bool(answer.version)
                self.on_hello(answer)
            if isinstance(answer, Hello | Reports | WorkPage):
                news.append(answer)
            elif isinstance(answer, LogPiece | FilesChecked | Inspected) and (read := self._reads.pop(answer.id, None)):
                resolve(read, answer)
        return self._loop.submit(NodeHeard(self.node, news, self._is_remote)) if news else None

    async def read_log(self, order: ReadLog) -> LogPiece:
        piece: LogPiece = await self._ask(order)
        return piece

    async def check_files(self, order: CheckFiles) -> FilesChecked:
        answer: FilesChecked = await self._ask(order)
        return answer

    async def inspect(self, order: Inspect) -> Inspected:
        answer: Inspected = await self._ask(order)
        return answer

    async def _ask(self, order: ReadLog | CheckFiles | Inspect) -> Any:
        if self._has_ended:
            raise unreachable(self.node)
        order = replace(order, id=next(self._read_ids))
        self._reads[order.id] = asyncio.get_running_loop().create_future()
        self.send([order])
        return await self._reads[order.id]

    def end(self) -> None:
        self._has_ended = True
        while self._reads:
            _, read = self._reads.popitem()
            resolve(read, unreachable(self.node))

    def _report_unsendable(self, orders: list[Order], error: Exception) -> None:
        """Reports the job or node whose order cannot be encoded, and stops sending.

        Later orders may build on these. The next hello makes up for them all.
        """
        self._is_broken = True
        culprit = Culprit("Node", self.node)
        for order in orders:
            try:
                encode_frames([order])
            except Exception:
                culprit = self._loop.core.culprit_for(self.node, order) if self._loop.core else culprit
                break
        culprits_of(error).extend([culprit, Culprit("Node", self.node)])
        self._loop.report_fault(error)


def unreachable(node: str) -> UserError:
    return UserError(f"this log is on the node {node}, which is unreachable", "try again when it is back")
