"""Carries out a controller's orders for logs. Each is read by a slot, with its owner's rights."""

from pathlib import Path

from orchestrator.model.protocol.messages import DropLogs, LogPiece, ReadLog
from orchestrator.node import log_store
from orchestrator.node.slots.slot_requests import SlotRequests


class LogOrders:
    def __init__(self, state_dir: Path, requests: SlotRequests) -> None:
        self._state_dir = state_dir
        self._requests = requests

    def read(self, order: ReadLog) -> None:
        self._requests.start(order.account, order, LogPiece(order.id))

    def forget_reads(self) -> None:
        self._requests.forget_all()

    def drop(self, order: DropLogs) -> None:
        log_store.drop(self._state_dir, order.job_ids)

    def logged_jobs(self) -> list[int]:
        return log_store.logged_jobs(self._state_dir)
