"""The rule by which slots are used again, for a runner's tasks and for the controller's filters alike."""

from collections.abc import Callable
from typing import Generic, TypeVar

_LIFETIME = 10.0

SlotT = TypeVar("SlotT")


class IdleSlots(Generic[SlotT]):
    """Slots that wait for work. The last to come is used first, so that those left over from a burst expire."""

    def __init__(self) -> None:
        self._expiries: dict[SlotT, float] = {}  # the earliest first

    @property
    def next_expiry(self) -> float | None:
        return next(iter(self._expiries.values()), None)

    def add(self, slot: SlotT, now: float) -> None:
        self._expiries[slot] = now + _LIFETIME

    def discard(self, slot: SlotT) -> None:
        self._expiries.pop(slot, None)

    def take(self, is_suitable: Callable[[SlotT], bool]) -> SlotT | None:
        """Removes and returns the suitable slot that has been idle for the shortest time, if there is one."""
        for slot in reversed(self._expiries):
            if is_suitable(slot):
                del self._expiries[slot]
                return slot
        return None

    def expired(self, now: float) -> list[SlotT]:
        """Lists the slots that have been idle for long enough to be dismissed."""
        slots = []
        for slot, expiry in self._expiries.items():
            if expiry > now:
                break
            slots.append(slot)
        return slots
