"""A controller's questions that a slot must answer, because they take the rights of a job's owner."""

import itertools
from collections.abc import Callable

from msgspec.structs import replace

from orchestrator.host.users import NoAccount, account_named
from orchestrator.model.protocol.messages import FilesChecked, LogPiece, ReadLog
from orchestrator.node.slots.messages import Compare
from orchestrator.node.slots.pool import Pool

SlotAnswer = LogPiece | FilesChecked


class SlotRequests:
    def __init__(self, pool: Pool, send: Callable[[SlotAnswer], None]) -> None:
        self._pool = pool
        self._send = send
        self._blanks: dict[int, SlotAnswer] = {}  # by the id that its slot works under
        self._ids = itertools.count(-1, -1)  # below every attempt's

    def start(self, account: str, order: ReadLog | Compare, blank: SlotAnswer) -> None:
        """Gives an order to a slot. Should that fail, `blank` is sent with the fault filled in."""
        request_id = next(self._ids)
        try:
            slot = self._pool.take([request_id], account_named(account))
        except (NoAccount, OSError) as error:
            self._send(replace(blank, fault=str(error)))
        else:
            self._blanks[request_id] = blank
            slot.send(order)

    def answer_at_once(self, answer: SlotAnswer) -> None:
        self._send(answer)

    def is_request(self, slot_task_id: int) -> bool:
        """Says whether a slot works under this id to answer a question, and not to run an attempt."""
        return slot_task_id < 0

    def finish(self, request_id: int, answer: SlotAnswer | None) -> None:
        """Passes on a slot's answer. None means that the slot has died."""
        if blank := self._blanks.pop(request_id, None):
            self._send(answer or replace(blank, fault="the process that read it died"))

    def forget_all(self) -> None:
        """Drops the questions of a controller that has gone, whose ids the next one will use again."""
        self._blanks.clear()
