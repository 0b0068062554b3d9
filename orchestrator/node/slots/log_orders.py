"""Carries out a controller's orders for logs. Each is read by a slot, with its owner's rights."""

import itertools
from collections.abc import Callable
from pathlib import Path

from orchestrator.host.users import NoAccount, account_named
from orchestrator.model.protocol.messages import DropLogs, LogPiece, ReadLog
from orchestrator.node import log_store
from orchestrator.node.slots.pool import Pool


class LogOrders:
    def __init__(self, state_dir: Path, pool: Pool, send: Callable[[LogPiece], None]) -> None:
        self._state_dir = state_dir
        self._pool = pool
        self._send = send
        self._reads: dict[int, int] = {}  # the controller's id for each, by the one that its slot works under
        self._read_ids = itertools.count(-1, -1)  # below every attempt's

    def read(self, order: ReadLog) -> None:
        try:
            slot = self._pool.take([read_id := next(self._read_ids)], account_named(order.account))
        except (NoAccount, OSError) as error:
            self._send(LogPiece(order.id, fault=str(error)))
        else:
            self._reads[read_id] = order.id
            slot.send(order)

    def is_read(self, slot_task_id: int) -> bool:
        """Says whether a slot works under this id to read a log, and not to run an attempt."""
        return slot_task_id < 0

    def answer(self, read_id: int, piece: LogPiece | None) -> None:
        """Passes on what a slot has read. None means that the slot has died."""
        if (order_id := self._reads.pop(read_id, None)) is not None:
            self._send(piece or LogPiece(order_id, fault="the process that read it died"))

    def forget_reads(self) -> None:
        """Drops the reads of a controller that has gone, whose ids the next one will use again."""
        self._reads.clear()

    def drop(self, order: DropLogs) -> None:
        log_store.drop(self._state_dir, order.job_ids)

    def logged_jobs(self) -> list[int]:
        return log_store.logged_jobs(self._state_dir)
