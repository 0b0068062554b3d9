"""Runs filter programs in slots, so that all of a filter's processes end with it, or with the controller.

It shares the slot itself and the rule for idle slots with the runner's pool, and nothing else. That pool forks its
slots, changes their account and adopts their orphans. A controller has threads, and children of other kinds, so
it can do none of those: it starts a new Python for each slot, and runs every filter as itself.
"""

import asyncio
import math

from orchestrator.host import children
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.messages import Ended
from orchestrator.node.executor import Launch, Postponed
from orchestrator.node.slots.idle import IdleSlots
from orchestrator.node.slots.messages import Crashed, Series, SlotReport

_SLOT_MODULE = "orchestrator.node.slots.slot"


class _Slot:
    def __init__(self) -> None:
        self.process, self._connection = children.start_connected(_SLOT_MODULE)
        self._connection.setblocking(False)
        self._frames: FrameReader[SlotReport] = FrameReader(SlotReport)

    async def run(self, launch: Launch) -> Ended | Postponed:
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(self._connection, encode_frames([Series([launch])]))
        while data := await loop.sock_recv(self._connection, 65536):
            for report in self._frames.feed(data):
                if isinstance(report, Ended | Postponed):
                    return report
                if isinstance(report, Crashed):
                    raise OSError(0, f"the process that watched over it met an internal error: {report.cause}")
        raise ConnectionResetError(0, "the process that watched over it died")

    def close(self) -> None:
        """Hangs up, which makes the slot kill what it runs and exit."""
        self._connection.close()


class FilterSlots:
    def __init__(self) -> None:
        self._idle: IdleSlots[_Slot] = IdleSlots()
        self._expiry_timer: asyncio.TimerHandle | None = None
        self._closing: list[_Slot] = []

    async def run(self, launch: Launch) -> Ended | Postponed:
        """Runs a filter in an idle slot, or in a new one."""
        slot = self._idle.take(lambda idle: idle.process.poll() is None) or _Slot()
        try:
            report = await slot.run(launch)
        except BaseException:
            self._retire(slot)
            raise
        self._idle.add(slot, asyncio.get_running_loop().time())
        self._retire_expired()
        return report

    def close(self) -> None:
        for slot in self._idle.expired(math.inf):
            self._retire(slot)
        for slot in self._closing:
            children.wait_for_exit(slot.process, 2)

    def _retire_expired(self) -> None:
        """Dismisses the slots that have been idle for long enough, and sets the timer for the next."""
        loop = asyncio.get_running_loop()
        for slot in self._idle.expired(loop.time()):
            self._retire(slot)
        if self._expiry_timer:
            self._expiry_timer.cancel()
        if (expiry := self._idle.next_expiry) is not None:
            self._expiry_timer = loop.call_at(expiry, self._retire_expired)

    def _retire(self, slot: _Slot) -> None:
        self._idle.discard(slot)
        slot.close()
        self._closing.append(slot)
        self._reap()

    def _reap(self) -> None:
        self._closing = [slot for slot in self._closing if slot.process.poll() is None]
        if self._closing:
            asyncio.get_running_loop().call_later(1, self._reap)
