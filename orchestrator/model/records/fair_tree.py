"""Ranks projects, and users within them, by recent use against entitlement, as Slurm's Fair Tree does.

A project's or a user's level is its use divided by its weight, and the lower level goes first. Two users of different
projects are compared by their projects' levels alone.

What an account holds now counts as if it were held for a while longer, which is the horizon. So accounts that are
about level share the cores between them, instead of taking all of them in turns.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.model.records.recent_use import RecentUse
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


class FairTree:
    def __init__(self, settings: FairShare, uses: Iterable[RecentUse], cluster_cores: int) -> None:
        """Takes records that are all as of the present time."""
        self.settings = settings
        self._of_accounts = defaultdict[Account, float](float)
        self._of_projects = defaultdict[str, float](float)
        uses = list(uses)
        for use in uses:
            self._charge(use.account, settings.cost(use.core_seconds, use.gpu_seconds))
        history = sum(self._of_projects.values()) / max(cluster_cores, 1)
        self._horizon = min(max(_HORIZON_PART * history, _SHORTEST_HORIZON), _LONGEST_HORIZON)
        for use in uses:
            if use.cores or use.gpus:
                self.hold(use.account, settings.cost(use.cores, use.gpus))

    def hold(self, account: Account, cores: float) -> None:
        """Counts so many more cores as held by an account, or fewer if the number is negative."""
        self._charge(account, cores * self._horizon)

    def project_level(self, project: str) -> float:
        return self._of_projects[project] / self.settings.project_weight(project)

    def user_level(self, account: Account) -> float:
        return self._of_accounts[account] / self.settings.user_weight(account)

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

    def _charge(self, account: Account, core_seconds: float) -> None:
        self._of_accounts[account] += core_seconds
        self._of_projects[account.project] += core_seconds
