"""The settings of fair share: how use is counted, and what each project and user is entitled to."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from msgspec import Struct

from orchestrator.model.values import parse_duration


class Account(NamedTuple):
    """One user within one project, to whom use is charged."""

    project: str  # in lower case, and empty for jobs with no project
    owner: str


class FairShare(Struct, frozen=True):
    half_life: float
    gpu_weight: float
    project_weights: dict[str, float]
    user_weights: dict[str, float]  # in every project that gives the user no weight of its own
    account_weights: dict[Account, float]

    def project_weight(self, project: str) -> float:
        return self.project_weights.get(project, 1)

    def user_weight(self, account: Account) -> float:
        return self.account_weights.get(account) or self.user_weights.get(account.owner, 1)

    def entitlements(self, accounts: Collection[Account]) -> dict[Account, float]:
        """Returns the part of the cluster that each of these accounts is due, if they all have work."""
        of_users = defaultdict[str, float](float)
        for account in accounts:
            of_users[account.project] += self.user_weight(account)
        of_projects = sum(map(self.project_weight, of_users))
        parts = {project: self.project_weight(project) / of_projects for project in of_users}
        return {one: parts[one.project] * self.user_weight(one) / of_users[one.project] for one in accounts}

    def cost(self, cores: float, gpus: float) -> float:
        """Returns the number of cores that these cores and GPUs count as."""
        return cores + self.gpu_weight * gpus


def fair_share(declared: dict[str, Any]) -> FairShare:
    """Reads a Cluster's `scheduling.fairShare`."""
    projects = {
        name.lower(): entry if isinstance(entry, dict) else {"weight": entry}
        for name, entry in declared.get("projects", {}).items()
    }
    return FairShare(
        half_life=parse_duration(declared.get("halfLife", "7d")),
        gpu_weight=declared.get("gpuWeight", 10),
        project_weights={name: entry.get("weight", 1) for name, entry in projects.items()},
        user_weights=declared.get("users", {}),
        account_weights={
            Account(name, user): weight
            for name, entry in projects.items()
            for user, weight in entry.get("users", {}).items()
        },
    )
