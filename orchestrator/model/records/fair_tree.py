"""Ranks projects, and users within them, by recent use against entitlement, as Slurm's Fair Tree does.

A project's or a user's level is its use divided by its weight, and the lower level goes first. Two users of different
projects are compared by their projects' levels alone.

What an account holds now counts as if it were held for a while longer, which is the horizon. So accounts that are
about level share the cores between them, instead of taking all of them in turns.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from orchestrator.model.records.recent_use import RecentUse, decayed_seconds
from orchestrator.model.spec.fair_share import Account, FairShare

# The horizon is a small part of the history, so that it cannot outweigh the use that has really taken place.
_HORIZON_PART = 0.1
_SHORTEST_HORIZON = 1.0
_LONGEST_HORIZON = 3600.0


class Standing(NamedTuple):
    """An account's place among the others. The lower one goes first."""

    project_level: float
    project: str
    user_level: float


class _Side(NamedTuple):
    """One of two accounts, or of their projects, that are being compared."""

    level: float
    level_per_core: float  # what holding one more core adds to it


class _Use(Struct, frozen=True, gc=False):
    """What an account or a project has used, and how fast that grows."""

    used: float = 0.0  # in core-seconds, at the time of the sums that it is part of
    cores: float = 0.0  # what it holds, with GPUs counted as cores
    weight: float = 1.0


_NO_USE = _Use()


class UseSums:
    """Every account's and project's use, all as of one time.

    The use at a later time then takes two multiplications, so a pass need not decay the record of every account.
    """

    def __init__(self, settings: FairShare, uses: Iterable[RecentUse], time: float) -> None:
        self.settings = settings
        self.time = time
        self.of_accounts: dict[Account, _Use] = {}
        self._of_projects: dict[str, _Use] = {}
        self._used = defaultdict[str, dict[str, float]](dict)  # by project and user
        self._cores = defaultdict[str, dict[str, float]](dict)
        self._least_levels: dict[Account, float] = {}
        self._changed_projects: set[str] = set()
        self._changed_users: set[str] = set()
        for use in uses:
            self.put(use.as_of(time, settings.half_life))

    def covers(self, time: float) -> bool:
        """Says whether a time is near enough to that of the sums for them to stay precise."""
        return self.time <= time <= self.time + self.settings.half_life

    def decay_until(self, time: float) -> tuple[float, float]:
        """Returns the part of the use that is left at a later time, and what one core has accrued by then."""
        elapsed = time - self.time
        half_life = self.settings.half_life
        return 0.5 ** (elapsed / half_life), decayed_seconds(elapsed, half_life)

    def put(self, use: RecentUse) -> None:
        """Takes an account's new record, whose time the sums must cover."""
        settings = self.settings
        kept, accrued = self.decay_until(use.time)
        cores = settings.cost(use.cores, use.gpus)
        so_far = settings.cost(use.core_seconds, use.gpu_seconds)
        used = (so_far - cores * accrued) / kept
        weight = settings.user_weight(use.account)
        project, user = use.account
        self.of_accounts[use.account] = _Use(used, cores, weight)
        self._least_levels[use.account] = so_far / kept / weight
        self._used[project][user] = used
        self._cores[project][user] = cores
        self._changed_projects.add(project)
        self._changed_users.add(user)

    def least_level(self, account: Account) -> float:
        """Returns an account's level at the time of the sums, leaving out all that comes after its latest record."""
        return self._least_levels.get(account, 0.0)

    def take_changed_users(self) -> set[str]:
        """Returns the users who have had a new record since the last call."""
        changed = self._changed_users
        self._changed_users = set()
        return changed

    @property
    def of_projects(self) -> dict[str, _Use]:
        for project in self._changed_projects:
            used = math.fsum(self._used[project].values())
            cores = sum(self._cores[project].values())
            self._of_projects[project] = _Use(used, cores, self.settings.project_weight(project))
        self._changed_projects.clear()
        return self._of_projects


class FairTree:
    """The levels at one instant. What is held may be changed on paper, which leaves the sums alone."""

    def __init__(self, sums: UseSums, time: float, cluster_cores: int) -> None:
        self.settings = sums.settings
        self._of_accounts = sums.of_accounts.copy()
        self._of_projects = sums.of_projects.copy()
        self._kept, accrued = sums.decay_until(time)
        history = math.fsum(one.used * self._kept + one.cores * accrued for one in self._of_projects.values())
        self._horizon = min(max(_HORIZON_PART * history / max(cluster_cores, 1), _SHORTEST_HORIZON), _LONGEST_HORIZON)
        self._per_core = accrued + self._horizon

    def hold(self, account: Account, cores: float) -> None:
        """Counts so many more cores as held by an account, or fewer if the number is negative."""
        project = account.project
        more = cores * self._horizon / self._kept
        own = self._of_accounts.get(account) or _Use(weight=self.settings.user_weight(account))
        self._of_accounts[account] = _Use(own.used + more, own.cores, own.weight)
        whole = self._of_projects.get(project) or _Use(weight=self.settings.project_weight(project))
        self._of_projects[project] = _Use(whole.used + more, whole.cores, whole.weight)

    def project_level(self, project: str) -> float:
        use = self._of_projects.get(project, _NO_USE)
        return (use.used * self._kept + use.cores * self._per_core) / use.weight

    def user_level(self, account: Account) -> float:
        use = self._of_accounts.get(account, _NO_USE)
        return (use.used * self._kept + use.cores * self._per_core) / use.weight

    def level_now(self, least_level: float) -> float:
        """Returns a number from `UseSums.least_level` as it has decayed by now."""
        return least_level * self._kept

    def standing(self, account: Account) -> Standing:
        return Standing(self.project_level(account.project), account.project, self.user_level(account))

    def cores_to_level(self, taker: Account, giver: Account) -> float:
        """Returns how many cores one account would have to take from another to be level with it."""
        ours, theirs = self._sides(taker, giver)
        return (theirs.level - ours.level) / (ours.level_per_core + theirs.level_per_core)

    def is_well_ahead(self, taker: Account, giver: Account, cores: float) -> bool:
        """Says whether one account would go before another by a clear margin, even if that one gave up these cores.

        The margin keeps two jobs that cannot run side by side from changing places after every sub-task.
        """
        ours, theirs = self._sides(taker, giver)
        return ours.level < theirs.level - 2 * cores * theirs.level_per_core

    def _sides(self, one: Account, other: Account) -> tuple[_Side, _Side]:
        side = self._user_side if one.project == other.project else self._project_side
        return side(one), side(other)

    def _user_side(self, account: Account) -> _Side:
        return _Side(self.user_level(account), self._horizon / self.settings.user_weight(account))

    def _project_side(self, account: Account) -> _Side:
        project = account.project
        return _Side(self.project_level(project), self._horizon / self.settings.project_weight(project))
