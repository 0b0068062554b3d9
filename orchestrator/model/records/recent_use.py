"""The stored record of what one account has used lately. Older use counts for less, halving with every half-life."""

import math

from msgspec import Struct

from orchestrator.model.spec.fair_share import Account


class RecentUse(Struct, frozen=True):
    """An account's use as of one time, and what it has held since. It is saved only when what is held changes."""

    account: Account
    time: float
    core_seconds: float = 0.0
    gpu_seconds: float = 0.0
    cores: int = 0
    gpus: int = 0

    def as_of(self, time: float, half_life: float) -> "RecentUse":
        """Returns the record at a later time, with its use decayed and with what has accrued meanwhile."""
        elapsed = max(time - self.time, 0.0)
        kept = 0.5 ** (elapsed / half_life)
        accrued = decayed_seconds(elapsed, half_life) if self.cores or self.gpus else 0.0
        core_seconds = self.core_seconds * kept + self.cores * accrued
        gpu_seconds = self.gpu_seconds * kept + self.gpus * accrued
        return RecentUse(self.account, time, core_seconds, gpu_seconds, self.cores, self.gpus)


def decayed_seconds(seconds: float, half_life: float) -> float:
    """Returns what a stretch of so many seconds counts as at its end, when its earlier parts have already decayed."""
    mean_life = half_life / math.log(2)
    return -mean_life * math.expm1(-seconds / mean_life)


def key_of(account: Account) -> str:
    """Returns the key under which an account's record is stored. No user's name has a colon."""
    return f"{account.owner}:{account.project}"
