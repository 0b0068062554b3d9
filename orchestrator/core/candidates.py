"""Which nodes a job may use, and in what order it prefers them."""

from orchestrator.core.job import Job
from orchestrator.core.world import Node, World


def is_excluded(job: Job, name: str) -> bool:
    record = job.record
    return any(name.lower() == other.lower() for other in (*record.excluded_by_request, *record.excluded_automatically))


def why_not(job: Job, node: Node) -> str:
    """Empty for a candidate."""
    placement = job.spec.placement
    if not node.record.hosted or node.record.retiring:
        return "is not part of the cluster"
    if is_excluded(job, node.name):
        return "is excluded"
    if placement.requested_nodes and node.name.lower() not in placement.requested_nodes:
        return "is not in requestedNodes"
    memberships = [_is_in(node, group) for group in placement.groups]
    if memberships and not (all if placement.group_op == "Intersect" else any)(memberships):
        return "is not in its nodeGroups"
    (fewest, most), (least, greatest) = placement.cores, placement.memory
    passes = fewest <= node.size.cores <= most and least <= node.size.memory <= greatest
    return "" if passes else "does not pass its nodeFilter"


def options(world: World, job: Job) -> list[list[Node]]:
    """The sets of nodes that the job could run in, best first. It must keep within one of them."""
    placement = job.spec.placement
    nodes = sorted((node for node in world.nodes.values() if not why_not(job, node)), key=lambda n: _rank(job, n))
    if placement.single_node:
        return [[node] for node in nodes]
    if placement.group_op == "Uniform" and placement.groups:
        return [[node for node in nodes if _is_in(node, group)] for group in placement.groups]
    return [nodes]


def open_options(world: World, job: Job) -> list[list[Node]]:
    """The same, cut down to where it may start something now, given the nodes that it already holds."""
    found = options(world, job)
    if job.spec.placement.single_node and job.stays:
        found = [nodes for nodes in found if nodes[0].name in job.stays][:1]
    elif len(found) > 1 and job.stays:
        found = [max(found, key=lambda nodes: sum(node.name in job.stays for node in nodes))]
    return [[node for node in nodes if is_open_to(job, node)] for nodes in found]


def is_open_to(job: Job, node: Node) -> bool:
    stay = job.stays.get(node.name)
    return node.is_open and not (stay and stay.record.leaving)


def _is_in(node: Node, group: str) -> bool:
    return any(group == name.lower() for name in node.record.groups)


def _rank(job: Job, node: Node) -> tuple[bool, list[int], str]:
    """Nodes that it already holds come first. `Memory` prefers the most, and `-Memory` the least."""
    order = job.spec.placement.order_by
    amounts = [getattr(node.size, key.lstrip("-")) * (1 if key.startswith("-") else -1) for key in order]
    return node.name not in job.stays, amounts, node.name.lower()
