"""Which nodes a job may use, and in what order it prefers them."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.spec.containers import RUNTIME_PURPOSE
from orchestrator.model.spec.resources import ResourceRequest
from orchestrator.model.spec.specs import Placement
from orchestrator.model.spec.systems import System

_CLASSES_KEPT = 256


class Option(NamedTuple):
    """A set of nodes that the job could run in. It must keep within one."""

    key: str  # the group or the single node; empty if there is no choice
    nodes: list[Node]


def is_excluded(job: Job, name: str) -> bool:
    return name.lower() in job.excluded_nodes or any(
        name.lower() == n.lower() for n in job.record.excluded_automatically
    )


def why_not(job: Job, node: Node) -> tuple[str, str] | None:
    """Returns a code and a phrase for why a job may not use a node, or None if it may."""
    placement = job.spec.placement
    if not node.is_member:
        return "NotInCluster", "is not part of the cluster"
    if is_excluded(job, node.name):
        return "Excluded", "is excluded"
    if placement.requested_nodes and node.key not in placement.requested_nodes:
        return "NotRequested", "is not in requestedNodes"
    if node.record.os not in placement.systems:
        return wrong_system(node, placement.systems)
    if not node.record.allows(owner := job.record.source.owner):
        return "OwnerNotAllowed", f"does not have {owner} among its allowedOwners"
    if is_too_old(job, node):
        return "OldRunner", "has a runner of an earlier release, which would ignore some of the job's fields"
    if missing := missing_runtime(job, node):
        return "NoContainerRuntime", f"has no {' or '.join(missing)} {RUNTIME_PURPOSE}"
    if not _is_in_groups(placement, node):
        return "WrongGroup", f"is not in its nodeGroups ({', '.join(placement.groups)})"
    return None if _passes_filter(placement, node) else ("NodeFilter", "does not pass its nodeFilter")


def wrong_system(node: Node, wanted: Iterable[System]) -> tuple[str, str]:
    """Returns the code and the phrase for a node that runs none of these systems."""
    names = " or ".join(dict.fromkeys(wanted)) or "a system that all its tasks can run on"
    return "WrongOS", f"runs {node.record.os}, and the job needs {names}"


def class_ranks(world: World, job: Job) -> dict[Node, int]:
    """Ranks the nodes that pass a job's groups and filter, best first. Jobs that agree on those share the answer."""
    ranks = world.placement_cache.node_classes.get(job.node_class)
    if ranks is None:
        placement = job.spec.placement
        nodes = [n for n in world.nodes.values() if _is_in_groups(placement, n) and _passes_filter(placement, n)]
        nodes = [node for node in nodes if node.record.os in placement.systems and not missing_runtime(job, node)]
        rank = partial(_rank, placement)
        nodes = sorted((node for node in nodes if node.is_member and not is_too_old(job, node)), key=rank)
        if len(world.placement_cache.node_classes) >= _CLASSES_KEPT:
            world.placement_cache.node_classes.clear()
        ranks = world.placement_cache.node_classes[job.node_class] = {node: place for place, node in enumerate(nodes)}
    return ranks


def candidates(world: World, job: Job, among: Iterable[Node] | None = None) -> list[Node]:
    """Returns the nodes that a job may use, best first, and so starting with those that it already holds."""
    ranks = class_ranks(world, job)
    nodes = list(ranks) if among is None else sorted(filter(ranks.__contains__, among), key=ranks.__getitem__)
    if requested := set(job.spec.placement.requested_nodes):
        nodes = [node for node in nodes if node.key in requested]
    if excluded := job.excluded_nodes.union(name.lower() for name in job.record.excluded_automatically):
        nodes = [node for node in nodes if node.key not in excluded]
    owner = job.record.source.owner
    nodes = [node for node in nodes if node.record.allowed_owners is None or node.record.allows(owner)]
    if job.allocations:
        nodes.sort(key=lambda node: node.record.name not in job.allocations)
    return nodes


def options(world: World, job: Job, among: Iterable[Node] | None = None) -> list[Option]:
    placement = job.spec.placement
    nodes = candidates(world, job, among)
    if placement.single_node:
        return [Option(node.name, [node]) for node in nodes]
    if placement.group_op == "Uniform" and placement.groups:
        return [Option(group, [node for node in nodes if _is_in(node, group)]) for group in placement.groups]
    return [Option("", nodes)]


def options_at_start(world: World, job: Job) -> list[Option]:
    """Returns a job's options in the order that they would have if it held nothing."""
    found = options(world, job)
    if not job.allocations:
        return found
    rank = class_ranks(world, job).__getitem__
    if job.spec.placement.single_node:
        return sorted(found, key=lambda option: rank(option.nodes[0]))
    return [Option(key, sorted(nodes, key=rank)) for key, nodes in found]


def open_options(world: World, job: Job, among: Iterable[Node] | None = None) -> list[Option]:
    """Returns the job's options, cut down to the nodes on which it may start something now."""
    found = options(world, job, among)
    placement = job.spec.placement
    if job.allocations and (placement.single_node or len(found) > 1):
        held = options(world, job, (world.nodes[name] for name in job.allocations))
        chosen = max(held, key=lambda option: len(option.nodes)).key if held else None
        found = [option for option in found if option.key == chosen]
    return [Option(key, [node for node in nodes if is_open_to(job, node)]) for key, nodes in found]


def whole_option(world: World, job: Job, key: str) -> list[Node]:
    """Returns an option's nodes, in an order that does not depend on what the job holds."""
    among = [world.nodes[key]] if job.spec.placement.single_node else None
    nodes = next(nodes for other, nodes in options(world, job, among) if other == key)
    return sorted(nodes, key=class_ranks(world, job).__getitem__)


def is_open_to(job: Job, node: Node) -> bool:
    allocation = job.allocations.get(node.record.name)
    return node.is_open and not (allocation and (allocation.record.leaving or allocation.is_empty))


def suits_task(needs: ResourceRequest, node: Node) -> bool:
    """Says whether a node has a task's own `os`, and is in its own `nodeGroups`."""
    return needs.os.includes(node.record.os) and all(_is_in(node, group) for group in needs.groups)


def is_too_old(job: Job, node: Node) -> bool:
    return job.needs_current_runner and not node.runner_knows_files


def may_suit_once_joined(job: Job, node: Node) -> bool:
    """Says whether a node is declared, has never joined and so has no known size, and is not ruled out by the job."""
    placement = job.spec.placement
    is_named = not placement.requested_nodes or node.key in placement.requested_nodes
    is_allowed = is_named and node.key not in job.excluded_nodes and _is_in_groups(placement, node)
    return is_allowed and not node.is_member and not node.record.retiring


def missing_runtime(job: Job, node: Node) -> tuple[str, ...]:
    """Returns the container runtimes of which a node would need one. Until its runner has said, it may have any."""
    installed = node.runner_runtimes
    if installed is None or not job.runtimes_needed or node.record.os is System.WINDOWS:  # it gets no such task
        return ()
    return next((choices for choices in job.runtimes_needed if set(choices).isdisjoint(installed)), ())


def _is_in(node: Node, group: str) -> bool:
    return any(group == name.lower() for name in node.record.all_groups)


def _is_in_groups(placement: Placement, node: Node) -> bool:
    combine = all if placement.group_op == "Intersect" else any
    return not placement.groups or combine(_is_in(node, group) for group in placement.groups)


def _passes_filter(placement: Placement, node: Node) -> bool:
    (fewest, most) = placement.cores
    (least, greatest) = placement.memory
    return fewest <= node.size.cores <= most and least <= node.size.memory <= greatest


def _rank(placement: Placement, node: Node) -> tuple[list[int], str]:
    """Returns a node's sort key for `orderBy`, in which `Memory` prefers the most and `-Memory` the least."""
    order = placement.order_by
    return [getattr(node.size, key.lstrip("-")) * (1 if key.startswith("-") else -1) for key in order], node.key
