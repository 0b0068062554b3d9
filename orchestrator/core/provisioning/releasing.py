"""Picks the provisioned nodes to give back, and forgets them."""

import math
from typing import NamedTuple

from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.spec.provisions import Provision
from orchestrator.model.values import format_duration

_LOGS_FETCHED_WITHIN = 600.0  # a node is not paid for without end because its logs cannot be copied
_LOST_NODE_RETURNS_WITHIN = 3600.0


class _Release(NamedTuple):
    """When a node may be released if nothing changes, and why."""

    at: float
    why: str


_NEVER = _Release(math.inf, "")


def is_serviceable(world: World, node: Node) -> bool:
    """Says whether a provisioned node takes work, or can be expected to. Only these count towards `min`."""
    provisioned = node.provisioned
    has_closed = provisioned.closes_at is not None and provisioned.closes_at <= world.now.wall
    is_set_aside = node.kept_out or node.record.timed_offline or node.key in world.quarantines.nodes
    return not (has_closed or is_set_aside or provisioned.has_ended or node.record.lost_at is not None)


def release_due(world: World, provision: Provision | None, nodes: list[Node]) -> list[Node]:
    """Releases those of a template's nodes whose time has come, and returns the rest.

    `provision` is None if their template has gone, or no longer provisions nodes.
    """
    spare = sum(is_serviceable(world, node) for node in nodes) - (provision.min if provision else 0)
    over_max = len(nodes) - (provision.max if provision else 0)
    due = {}
    # A node that has yet to start goes before one that could take work at once.
    for node in sorted(nodes, key=lambda node: (is_serviceable(world, node), node.record.joined is not None)):
        release = _release_of(world, provision, node, is_spare=spare > 0, is_over_max=over_max > 0)
        if release.at <= world.now.wall:
            due[node] = release.why
            spare -= is_serviceable(world, node)
            over_max -= 1
        elif release is not _NEVER:
            world.provisioning.review_within(release.at - world.now.wall)
    kept = [node for node in nodes if node not in due]
    if provision and world.provisioning.known(provision).releases_together and kept:
        is_tied = any(node.provisioned.deployer == provision.key for node in kept)
        due = {node: why for node, why in due.items() if not (is_tied and is_serviceable(world, node))}
    for node, why in due.items():
        with Blame("Node", node.name):
            release_node(world, node, why)
    return [node for node in nodes if node not in due]


def release_node(world: World, node: Node, why: str) -> None:
    """Forgets a provisioned node, which has its deployer give it back, and records what is lost with it."""
    losses = ["its logs were not all fetched"] if node.provisioned.logged_jobs else []
    losses += ["a NodeRelease did not run there"] if any(lost.owes_release for lost in node.record.lost) else []
    world.note_about("Node", node.name, EventReason.RELEASED, "; ".join([why, *losses]))
    world.outbox.drop_orders(node.name)
    world.release_node(node.name)
    world.forget_node(node)
    world.node_table.invalidate_inventory()
    if node.provisioned.is_outdated:
        world.outbox.request_scan()  # its template may have stayed in force only for its sake


def _release_of(world: World, provision: Provision | None, node: Node, is_spare: bool, is_over_max: bool) -> _Release:
    """Says when a node is due for release. `is_spare` means that its template has more than its `min`."""
    record = node.record
    provisioned = node.provisioned
    now = world.now.wall
    if node.is_in_use:
        return _NEVER
    if provisioned.has_ended:
        return _Release(now, "its deployer no longer has it")
    idle_for = provision.idle_for if provision else 0
    if record.lost_at is not None:
        kept_for = max(idle_for, _LOST_NODE_RETURNS_WITHIN) if record.lost or provisioned.logged_jobs else idle_for
        return _Release(max(record.lost_at, world.provisioning.loaded_at) + kept_for, "was lost, and did not return")
    if provisioned.idle_since is None:
        return _NEVER
    if provisioned.is_outdated or is_over_max:
        release = _Release(now, "its template no longer asks for it")
    elif provisioned.closes_at is not None and provisioned.closes_at <= now:
        release = _Release(now, "its wall time is ending")
    elif is_spare or not is_serviceable(world, node):
        release = _Release(provisioned.idle_since + idle_for, f"was not needed for {format_duration(idle_for)}")
    else:
        return _NEVER
    if provisioned.logged_jobs:
        give_up_at = max(provisioned.idle_since, world.provisioning.loaded_at) + _LOGS_FETCHED_WITHIN
        return release._replace(at=max(release.at, give_up_at))
    return release
