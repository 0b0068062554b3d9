"""The most that each user may hold and queue at once."""

import math
from typing import Any, NamedTuple

from msgspec import Struct

_FIELDS = {"cores": "cores", "gpus": "gpus", "runningJobs": "running_jobs", "queuedJobs": "queued_jobs"}


class UserLimit(NamedTuple):
    """One user's limits, or what is left of them. Infinity stands for no limit."""

    cores: float = math.inf
    gpus: float = math.inf
    running_jobs: float = math.inf
    queued_jobs: float = math.inf


NO_LIMIT = UserLimit()
HAS_A_LIMIT = "has a limit of"  # follows the owner in the message of a job that is too large for one


class UserLimits(Struct, frozen=True):
    default: UserLimit
    users: dict[str, UserLimit]

    def of(self, user: str) -> UserLimit:
        return self.users.get(user, self.default)


def user_limits(declared: dict[str, Any]) -> UserLimits | None:
    """Reads a Cluster's `scheduling.limits`. Returns None if they limit nobody."""
    default = _overlay(NO_LIMIT, declared.get("default", {}))
    users = {str(name): _overlay(default, own) for name, own in declared.get("users", {}).items()}
    return UserLimits(default, users) if {default, *users.values()} != {NO_LIMIT} else None


def _overlay(base: UserLimit, declared: dict[str, Any]) -> UserLimit:
    given = {_FIELDS[field]: _number(value) for field, value in declared.items()}
    return base._replace(**given)


def _number(limit: int | str) -> float:
    return limit if isinstance(limit, int) else math.inf  # the only word that is allowed is Unlimited
