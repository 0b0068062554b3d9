"""Carries out a controller's orders for logs. Each is read by a slot, with its owner's rights."""

from pathlib import Path

from orchestrator.model.protocol.messages import DropLogs, LogPiece, ReadLog
from orchestrator.node import log_store
from orchestrator.node.slots.errands import Errands


class LogOrders:
    def __init__(self, state_dir: Path, errands: Errands) -> None:
        self._state_dir = state_dir
        self._errands = errands

    def read(self, order: ReadLog) -> None:
        self._errands.start(order.account, order, LogPiece(order.id))

    def forget_reads(self) -> None:
        self._errands.forget_all()

    def drop(self, order: DropLogs) -> None:
        log_store.drop(self._state_dir, order.job_ids)

    def logged_jobs(self) -> list[int]:
        return log_store.logged_jobs(self._state_dir)
