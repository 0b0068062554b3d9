"""The public JSON of `simulate`."""

from orchestrator.model.values import pluralize
from orchestrator.simulation import results
from orchestrator.simulation.replay import Policy, Wait
from orchestrator.simulation.trace import Trace
from orchestrator.views.answers import Answer


class WaitsView(Answer):
    jobs: int
    mean_wait: float
    max_wait: float
    mean_bounded_slowdown: float


class SimulationView(WaitsView):
    utilization: float
    skipped: int
    cores: int


class SizeView(WaitsView):
    min_cores: int
    max_cores: int

    @property
    def label(self) -> str:
        most = pluralize(self.max_cores, "core")
        return most if self.min_cores == self.max_cores else f"{self.min_cores:,} to {most}"


class UserView(WaitsView):
    user: str

    @property
    def label(self) -> str:
        return self.user


class PolicyView(WaitsView):
    utilization: float
    order: str
    backfill: str
    by_size: list[SizeView]
    by_user: list[UserView]

    @property
    def label(self) -> str:
        return f"{self.order}/{self.backfill}"


class ComparisonView(Answer):
    jobs: int
    skipped: int
    cores: int
    policies: list[PolicyView]


def simulation_view(trace: Trace, policy: PolicyView) -> SimulationView:
    return SimulationView(
        jobs=policy.jobs,
        mean_wait=policy.mean_wait,
        max_wait=policy.max_wait,
        mean_bounded_slowdown=policy.mean_bounded_slowdown,
        utilization=policy.utilization,
        skipped=trace.skipped,
        cores=trace.cores,
    )


def policy_view(trace: Trace, policy: Policy, waits: list[Wait]) -> PolicyView:
    return PolicyView(
        *results.summary_of(waits),
        utilization=results.utilization_of(trace, waits),
        order=policy.order.value,
        backfill=policy.backfill.value,
        by_size=[SizeView(*summary, *size) for size, summary in results.by_size(trace, waits).items()],
        by_user=[UserView(*summary, user) for user, summary in results.by_user(trace, waits).items()],
    )
