"""Works out which limits each node enforces, and shares a machine's CPUs between the nodes that are on it."""

from collections import defaultdict
from itertools import chain, zip_longest

from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.spec.limits import CpusBySocket, Enforced, Enforcement, NodeLimits, all_cpus
from orchestrator.model.values import pluralize

_NOT_CONNECTED = Enforcement(obstacle="its runner is not connected")
_OLD_RUNNER = Enforcement(obstacle="its runner is from an earlier release")


def update_limits(world: World, beside: Node | None = None) -> list[Node]:
    """Updates the limits of all nodes, or of those on the same machine as `beside`. Returns the nodes that changed."""
    if not world.cluster.enforce:
        nodes = [beside] if beside else world.nodes.values()
        return [node for node in nodes if _apply_limits(world, node, NodeLimits())]
    by_host: defaultdict[str, list[Node]] = defaultdict(list)
    for node in world.nodes.values():
        by_host[_host_of(world, node)].append(node)
    changed = []
    for neighbours in [by_host[_host_of(world, beside)]] if beside else by_host.values():
        dealt = _deal_cpus(neighbours) if Enforced.CORES in world.cluster.enforce else {}
        for node in neighbours:
            if _apply_limits(world, node, _limits_of(world, node, dealt.get(node, []))):
                changed.append(node)
    return changed


def _host_of(world: World, node: Node) -> str:
    return node.record.joined.host if node.record.joined else world.machine.name


def _is_present(node: Node) -> bool:
    return node.connected or (node.record.spool != "" and node.record.lost_at is None)


def _usable_cpus(node: Node) -> CpusBySocket:
    support = node.record.limit_support
    return support.cpus if support and _is_present(node) else []


def _deal_cpus(nodes: list[Node]) -> dict[Node, CpusBySocket]:
    """Gives each node of one machine a CPU for each core, or none if too few are left. Earlier choices are kept."""
    dealt = {}
    taken: set[int] = set()
    for node in nodes:
        had = set(all_cpus(node.record.enforced.cpus))
        if had and len(had) == node.size.cores and had <= set(all_cpus(_usable_cpus(node))) - taken:
            dealt[node] = node.record.enforced.cpus
            taken |= had
    for node in sorted(nodes, key=lambda node: node.key):
        if node not in dealt:
            free = [[cpu for cpu in socket if cpu not in taken] for socket in _usable_cpus(node)]
            dealt[node] = _spread_over_sockets(free, node.size.cores, node.record.sockets)
            taken.update(all_cpus(dealt[node]))
    return dealt


def _spread_over_sockets(free: CpusBySocket, cores: int, sockets: int) -> CpusBySocket:
    """Takes CPUs evenly from as many sockets as the node has. Returns none if too few are free."""
    roomiest = sorted(free, key=len, reverse=True)
    in_turn = [cpu for cpu in chain.from_iterable(zip_longest(*roomiest[:sockets])) if cpu is not None]
    chosen = set([*in_turn, *all_cpus(roomiest[sockets:])][:cores])
    if len(chosen) < cores:
        return []
    return [part for socket in free if (part := [cpu for cpu in socket if cpu in chosen])]


def _limits_of(world: World, node: Node, cpus: CpusBySocket) -> NodeLimits:
    support = node.record.limit_support
    if not _is_present(node):
        memory = cores = _NOT_CONNECTED
    elif support is None:
        memory = cores = _OLD_RUNNER
    else:
        memory = Enforcement(support.memory_method, why_no_cgroups=support.why_no_cgroups)
        cores = Enforcement(support.cores_method) if cpus else Enforcement(obstacle=_why_too_few_cpus(node))
    return NodeLimits(
        memory=memory if Enforced.MEMORY in world.cluster.enforce else Enforcement(),
        cores=cores if Enforced.CORES in world.cluster.enforce else Enforcement(),
        cpus=cpus,
    )


def _why_too_few_cpus(node: Node) -> str:
    usable = len(all_cpus(_usable_cpus(node)))
    offer = f"it offers {pluralize(node.size.cores, 'core')}"
    if usable < node.size.cores:
        return f"{offer}, but its runner may use only {pluralize(usable, 'CPU')}"
    return f"{offer}, and the other nodes on its machine leave it too few of the {pluralize(usable, 'CPU')}"


def _apply_limits(world: World, node: Node, limits: NodeLimits) -> bool:
    """Records a node's limits, with an event for each that it cannot apply. Returns whether they have changed."""
    old = node.record.enforced
    if limits == old:
        return False
    world.node_table.set_limits(node, limits)
    for subject, was, now in (("memory is", old.memory, limits.memory), ("cores are", old.cores, limits.cores)):
        if now.obstacle and now not in (was, _NOT_CONNECTED):
            world.note_about("Node", node.name, EventReason.NOT_ENFORCED, f"{subject} not enforced: {now.obstacle}")
    return True
