"""Pools, each with the cores that it is guaranteed and the cores that its jobs hold."""

from collections import Counter

from orchestrator.model.records.cluster import templates_among
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.policy import DEFAULT_POOL
from orchestrator.model.spec.pool_shares import guaranteed_cores
from orchestrator.model.states import NodeState, State
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer


class PoolView(Answer):
    name: str
    weight: int  # 0 for a pool that the Cluster does not list
    guaranteed_cores: int
    used_cores: int
    borrowed_cores: int  # those of the used cores that are beyond its guarantee
    running_jobs: int
    queued_jobs: int
    templates: list[str]


def pool_weights(reader: Reader) -> dict[str, int]:
    return cluster_spec(reader.header().cluster).scheduling.pools


def pool_views(reader: Reader, has_controller: bool) -> list[PoolView]:
    """Returns every pool that the Cluster lists or a template names. With no controller, no node is Online."""
    weights = pool_weights(reader)
    templates = templates_among(reader.config_objects())
    nodes = reader.nodes()
    online_cores = sum(node.size.cores for node in nodes if has_controller and node.state is NodeState.ONLINE)
    guarantees = Counter(guaranteed_cores(weights, online_cores))
    held = _cores_by_job(reader, nodes)
    used = Counter[str]()
    running = Counter[str]()
    queued = Counter[str]()
    for job in reader.active_jobs():
        template = templates.get(job.template.lower())
        pool = template.pool if template else DEFAULT_POOL
        used[pool] += held[job.id]
        running[pool] += job.state is State.RUNNING
        queued[pool] += job.state is State.QUEUED
    has_guarantees = any(weights.values())  # without them, nobody lends or borrows
    return [
        PoolView(
            name=name,
            weight=weights.get(name, 0),
            guaranteed_cores=guarantees[name],
            used_cores=used[name],
            borrowed_cores=max(used[name] - guarantees[name], 0) if has_guarantees else 0,
            running_jobs=running[name],
            queued_jobs=queued[name],
            templates=sorted(template.name for template in templates.values() if template.pool == name),
        )
        for name in sorted({*weights, *used, *(template.pool for template in templates.values())})
    ]


def _cores_by_job(reader: Reader, nodes: list[NodeRecord]) -> Counter[int]:
    """Returns the cores that each job keeps from others, which on an exclusive node are all of them."""
    sizes = {node.name: node.size for node in nodes}
    held = Counter[int]()
    for allocation in reader.allocations():
        size = sizes.get(allocation.node, allocation.size) if allocation.exclusive else allocation.size
        held[allocation.job_id] += size.cores
    return held
