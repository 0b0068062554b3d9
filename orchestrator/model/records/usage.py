"""What reports are made of: sums for each five minutes, so that a report's cost does not grow with the work done.

An attempt's cores are entered twice, as minus at its start and as plus at its end. The core-seconds used after any
instant are then the sum, over later entries, of cores times distance. So a long attempt costs two entries. When old
sums are dropped, the starts whose ends remain are carried forward.
"""

from msgspec import Struct

SLOT = 300  # the seconds that one sum covers. A time slot has nothing to do with a runner's slots


class Usage(Struct, array_like=True, gc=False):
    jobs_finished: int = 0
    jobs_failed: int = 0
    jobs_canceled: int = 0
    subtasks_finished: int = 0
    subtasks_failed: int = 0
    subtasks_canceled: int = 0
    jobs_started: int = 0
    total_wait: float = 0.0
    longest_wait: float = 0.0
    cores: int = 0
    core_seconds: float = 0.0  # cores times distance from the start of the slot or, in a query's answer, of the period

    def add(self, other: "Usage") -> None:
        for field in self.__struct_fields__:
            mine = getattr(self, field)
            theirs = getattr(other, field)
            setattr(self, field, max(mine, theirs) if field == "longest_wait" else mine + theirs)


UsageAccount = tuple[bool, str, str]  # whether it is a node's; the node or the owner; the project
Ledger = dict[tuple[UsageAccount, int], Usage]


def slot_of(time: float) -> int:
    return int(time // SLOT * SLOT)


def entry(ledger: Ledger, account: UsageAccount, time: float) -> Usage:
    key = account, slot_of(time)
    return ledger.get(key) or ledger.setdefault(key, Usage())


def enter_cores(ledger: Ledger, account: UsageAccount, cores: int, start: float, end: float) -> None:
    for time, signed in ((start, -cores), (max(end, start), cores)):
        usage = entry(ledger, account, time)
        usage.cores += signed
        usage.core_seconds += signed * (time % SLOT)
