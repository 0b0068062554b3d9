"""Each user's recent use within each project, beside what fair share and the user limits allow."""

import math
from collections import Counter

from orchestrator.model.records.fair_tree import FairTree, UseSums
from orchestrator.model.records.recent_use import RecentUse
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.fair_share import Account
from orchestrator.model.spec.policy import Scheduling
from orchestrator.model.spec.user_limits import NO_LIMIT
from orchestrator.model.states import State
from orchestrator.model.values import pluralize
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer


class UserLimitsView(Answer):
    """A user's limits, which hold for all of their projects together. None stands for no limit."""

    cores: int | None
    gpus: int | None
    running_jobs: int | None
    queued_jobs: int | None

    @property
    def text(self) -> str:
        nouns = {"core": self.cores, "GPU": self.gpus, "running job": self.running_jobs, "queued job": self.queued_jobs}
        return ", ".join(pluralize(most, noun) for noun, most in nouns.items() if most is not None)


class ShareView(Answer):
    rank: int  # under fair share, the waiting jobs of rank 1 go first
    project: str
    user: str
    project_weight: float
    weight: float
    entitlement: float  # as a part of the whole, among the accounts that are listed
    use: float  # likewise
    core_hours: float  # after decay, and without the GPUs
    gpu_hours: float
    cores: int
    gpus: int
    running_jobs: int
    queued_jobs: int
    limits: UserLimitsView


def scheduling_of(reader: Reader) -> Scheduling:
    return cluster_spec(reader.header().cluster).scheduling


def share_views(reader: Reader, now: float) -> list[ShareView]:
    """Returns every account that has recent use or an active job, in the order in which fair share serves them."""
    scheduling = scheduling_of(reader)
    settings = scheduling.fair_share
    uses = {use.account: use.as_of(now, settings.half_life) for use in reader.recent_use()}
    running = Counter[Account]()
    queued = Counter[Account]()
    for job in reader.active_jobs():
        account = Account(job.project.lower(), job.source.owner)
        uses.setdefault(account, RecentUse(account, now))
        is_waiting = job.state in (State.CONFIGURING, State.SUBMITTED, State.QUEUED)
        (queued if is_waiting else running)[account] += 1
    tree = FairTree(UseSums(settings, uses.values(), now), now, sum(node.size.cores for node in reader.nodes()))
    entitlements = settings.entitlements(uses)
    total = sum(settings.cost(use.core_seconds, use.gpu_seconds) for use in uses.values()) or 1.0
    in_order = sorted(uses.values(), key=lambda use: (tree.standing(use.account), use.account.owner))
    return [
        ShareView(
            rank=rank,
            project=use.account.project,
            user=use.account.owner,
            project_weight=settings.project_weight(use.account.project),
            weight=settings.user_weight(use.account),
            entitlement=round(entitlements[use.account], 4),
            use=round(settings.cost(use.core_seconds, use.gpu_seconds) / total, 4),
            core_hours=round(use.core_seconds / 3600, 6),
            gpu_hours=round(use.gpu_seconds / 3600, 6),
            cores=use.cores,
            gpus=use.gpus,
            running_jobs=running[use.account],
            queued_jobs=queued[use.account],
            limits=_limits_view(scheduling, use.account.owner),
        )
        for rank, use in enumerate(in_order, 1)
    ]


def _limits_view(scheduling: Scheduling, user: str) -> UserLimitsView:
    limit = scheduling.limits.of(user) if scheduling.limits else NO_LIMIT
    return UserLimitsView(**{name: None if most == math.inf else int(most) for name, most in limit._asdict().items()})
