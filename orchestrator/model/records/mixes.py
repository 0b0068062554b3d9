"""A sub-task's status, and the mix: a span of sub-tasks whose statuses change too often to be kept as ranges."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field

from orchestrator.model.number_sets import Numbers, pack, unpack
from orchestrator.model.states import Outdating, Reason, State


class SubtaskStatus(Struct, frozen=True, omit_defaults=True, gc=False):
    """All that is known about a sub-task, apart from its attempts."""

    state: State = State.QUEUED
    reason: Reason = Reason.WAITING_FOR_RESOURCES
    attempts: int = 0
    failures: int = 0  # counted against `retries`
    losses: int = 0  # counted against `taskRetryCount`
    # Of a finished sub-task: the command, env and files that it ran with.
    command_hash: str = field(name="recipe", default="")
    stale: bool = False  # of a finished sub-task: something it depends on ran since
    avoid: str = ""  # of a queued sub-task: the node where it has just failed
    removed: bool = False  # no longer in the sweep, but remembered in case it comes back
    stale_for: Outdating | None = None  # what first made it stale
    files: Outdating | None = None  # of a finished sub-task: what the last check found wrong with its files
    remakes: str = ""  # of one that runs only to put back temporary outputs: the command hash of the result it had
    ended_in_queue: bool = False  # it was stopped while it waited, so its attempts are all from before that

    @property
    def ready(self) -> bool:
        return self.reason is Reason.WAITING_FOR_RESOURCES and not self.removed


# For each status in a span, a bit for each sub-task that has it. The lowest bit is the span's first sub-task.
Places = dict[SubtaskStatus, int]
PlainRange = tuple[int, int, SubtaskStatus]  # the first and last of some neighbours that have one status


class Mix(NamedTuple):
    """`Places` as they are stored. It is an array in JSON, which tells it from a status."""

    statuses: list[SubtaskStatus]
    bits: list[bytes]

    @staticmethod
    def of(places: Places) -> "Mix":
        return Mix(list(places), [pack(bits) for bits in places.values()])

    def places(self) -> Places:
        return dict(zip(self.statuses, map(unpack, self.bits), strict=True))


def status_at(places: Places, offset: int) -> SubtaskStatus:
    return next(status for status, bits in places.items() if bits >> offset & 1)


def count_ranges(places: Places) -> int:
    return sum((bits ^ bits << 1).bit_count() for bits in places.values()) // 2


def lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def ranges_in(first: int, places: Places) -> Iterator[PlainRange]:
    """Returns the ranges of a span that starts at `first`, in order."""
    return heapq.merge(*(_ranges_of(status, Numbers(first, bits)) for status, bits in places.items()))


def _ranges_of(status: SubtaskStatus, numbers: Numbers) -> Iterator[PlainRange]:
    return ((first, last, status) for first, last in numbers)
