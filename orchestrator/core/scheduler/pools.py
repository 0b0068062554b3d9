"""Each pool's guaranteed cores, and how many it has or has been promised, during one pass."""

from collections import Counter

from orchestrator.core.placement.units import held_cores
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.spec.pool_shares import guaranteed_cores
from orchestrator.model.states import NodeState


class Pools:
    def __init__(self, world: World) -> None:
        self._world = world
        self.guarantees: Counter[str] = Counter()
        self.usage: Counter[str] = Counter()
        weights = world.cluster.scheduling.pools
        if any(weights.values()):
            online = sum(node.size.cores for node in world.nodes.values() if node.record.state is NodeState.ONLINE)
            self.guarantees.update(guaranteed_cores(weights, online))
            for job in world.holders.values():
                if not job.is_being_stopped:
                    self.usage[self.of(job)] += held_cores(world, job)

    def of(self, job: Job) -> str:
        return self._world.template_of(job).pool if self.guarantees else ""

    def owed(self, pool: str) -> int:
        """Returns the cores that a pool lacks of its guarantee, which is negative for a pool that borrows."""
        return self.guarantees[pool] - self.usage[pool]

    def add(self, job: Job, cores: int) -> None:
        self.usage[self.of(job)] += cores
