"""Each node's state, from its settings, its window, its user and its runner."""

import math
from datetime import datetime

from orchestrator.core.execution.stopping import evict_allocation, recall_grants
from orchestrator.core.nodes import inventory
from orchestrator.core.state.node import Node, NodeStatus
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.faults import REPORT_IT, Blame
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.spec.windows import (
    ALWAYS_OPEN,
    Moment,
    Phase,
    closing_for_good,
    moment_at,
    why_work_must_leave,
    zone_of,
)
from orchestrator.model.states import NodeReason, NodeState, Reason
from orchestrator.model.values import local_time


def next_change(world: World) -> float | None:
    return min((node.changes_at for node in world.nodes.values() if node.changes_at is not None), default=None)


def update_states(world: World) -> None:
    # This runs in every turn, so the many nodes that are simply there cost no call.
    unsettled = [n for n in world.nodes.values() if n.record.retiring or n.is_moving or n.record.lost_at is not None]
    if any(_is_due_to_go(world, node) for node in unsettled):
        world.node_table.invalidate_inventory()
    inventory.rebuild_inventory(world)
    awaited = {node: node.awaited_until for node in world.nodes.values() if node.awaited_until is not None}
    for node, until in awaited.items():
        if node.connected or node.name in world.node_table.deferred or until <= world.now.monotonic:
            node.awaited_until = None
            world.request_review_of_all()
    world.node_table.awaits_runners = any(node.awaited_until is not None for node in awaited)
    due = next_change(world)
    now = world.now.wall
    has_clock_gone_back = now < world.node_table.states_worked_out_at
    if world.node_table.states_changed or has_clock_gone_back or (due is not None and due <= now):
        world.node_table.states_changed = False
        world.node_table.states_worked_out_at = now
        for node in world.nodes.values():
            if cause := world.quarantines.nodes.get(node.key):
                _show_quarantine(world, node, cause)
                continue
            with Blame("Node", node.name):
                _update(world, node)
        world.placement_cache.forget_fits()
    elif due is not None:  # what fits before a window closes depends on the time
        world.placement_cache.forget_fits()


def _is_due_to_go(world: World, node: Node) -> bool:
    if node.record.retiring or node.is_moving:
        return not node.is_in_use and not (node.is_moving and node.record.lost and node.connected)
    return node.record.lost_at is not None and inventory.is_gone(world, node)


def _show_quarantine(world: World, node: Node, cause: str) -> None:
    record = node.record
    remedy = f"to try it again, edit it or run: orchestrator node online {node.name}; {REPORT_IT}"
    message = f"is quarantined, as working on it raised {cause}; {remedy}"
    node.known_longest_window = math.inf
    if record.message != message:
        world.node_table.set_status(node, NodeStatus(NodeState.UNREACHABLE, Reason.INTERNAL_ERROR.value, message))
        world.request_review_of_all()
        world.note_about("Node", node.name, EventReason.QUARANTINED, message)


def _update(world: World, node: Node) -> None:
    record = node.record
    moment = moment_at(record.availability, world.now.wall) if record.availability else ALWAYS_OPEN
    if record.provisioned and record.provisioned.closes_at is not None:
        moment = closing_for_good(moment, record.provisioned.closes_at, world.now.wall)
    if record.timed_offline and record.timed_offline.until <= world.now.wall:
        world.node_table.set_timed_offline(node, None)
    offline_until = record.timed_offline.until if record.timed_offline else None
    node.changes_at = min(filter(None, [moment.changes_at, offline_until]), default=None)
    node.closes_at = moment.closes_at
    node.known_longest_window = None
    if record.provisioned and record.provisioned.closes_at is not None:
        node.known_longest_window = min(node.longest_window, max(record.provisioned.closes_at - world.now.wall, 0))
    before = node.status
    status = _state(world, node, moment)
    if eviction := _eviction(node, moment):
        for allocation in node.allocations.values():
            evict_allocation(world, allocation, eviction)
    if status == before:
        return
    world.node_table.set_status(node, status)
    world.request_review_of_all()
    if (status.state, status.reason) != (before.state, before.reason):
        starting = (NodeReason.RUNNER_AWAY, NodeReason.READY)
        is_routine = record.reason in starting and before.reason in ("", *starting)
        is_routine |= record.reason == NodeReason.DISCONNECTED and before.reason != NodeReason.READY
        if not is_routine:
            world.note_about("Node", node.name, record.state, record.message or "takes work")
    if record.state is NodeState.DRAINING:
        recall_grants(world, _work_on(world, node))


def _work_on(world: World, node: Node) -> list[Attempt]:
    jobs = (world.jobs[allocation.record.job_id] for allocation in node.allocations.values())
    return [attempt for job in jobs for attempt in job.active_attempts.values() if attempt.node == node.name]


def _eviction(node: Node, moment: Moment) -> Reason | None:
    if reason := why_work_must_leave(moment, is_user_active=bool(node.busy)):
        return reason
    return Reason.NODE_OFFLINE if node.record.is_forced_offline else None


def _state(world: World, node: Node, moment: Moment) -> NodeStatus:
    record = node.record
    if node.name in world.node_table.deferred:
        return NodeStatus(
            NodeState.OFFLINE, Reason.RECOVERY_HOLD.value, "keeps its results until the recovery hold ends"
        )
    kept_out = _why_kept_out(world, node)
    if not node.connected:
        return _state_while_away(node, moment, kept_out)
    if record.lost or node.strays:
        return NodeStatus(
            NodeState.DRAINING, NodeReason.RETURNING, "is back, and first stops and releases what was given up there"
        )
    if record.retiring:
        return NodeStatus(NodeState.DRAINING, NodeReason.REMOVED, "is no longer declared, and goes once its tasks end")
    if kept_out:
        return _draining_if_in_use(node, moment, kept_out)
    if moment.phase is Phase.CLOSED and record.provisioned and moment.changes_at is None:
        return NodeStatus(NodeState.OFFLINE, NodeReason.WINDOW_CLOSED, "is near the end of its wall time")
    if moment.phase is Phase.CLOSED:
        return NodeStatus(NodeState.OFFLINE, NodeReason.WINDOW_CLOSED, f"opens {_when(world, node, moment.changes_at)}")
    if record.availability and record.availability.user_activity and node.busy != "":
        return NodeStatus(
            NodeState.OFFLINE, NodeReason.USER_ACTIVE, f"is not idle: {node.busy or 'its probes have yet to answer'}"
        )
    if moment.phase is Phase.DRAINING:
        return NodeStatus(
            NodeState.DRAINING, NodeReason.WINDOW_CLOSING, f"closes {_when(world, node, moment.closes_at)}"
        )
    window = "" if moment.closes_at is None else f"is open until {_when(world, node, moment.closes_at)}"
    return NodeStatus(NodeState.ONLINE, NodeReason.READY, "; ".join(filter(None, [window, node.runner_warning])))


def _why_kept_out(world: World, node: Node) -> NodeStatus | None:
    if timed := node.record.timed_offline:
        message = f"was taken offline by {timed.by} until {time_text(world, node, timed.until)}"
        return NodeStatus(NodeState.OFFLINE, NodeReason.BY_HAND, message)
    return node.kept_out


def _draining_if_in_use(node: Node, moment: Moment, offline: NodeStatus) -> NodeStatus:
    is_draining = node.is_in_use and not _eviction(node, moment)
    return offline._replace(state=NodeState.DRAINING) if is_draining else offline


def _state_while_away(node: Node, moment: Moment, kept_out: NodeStatus | None) -> NodeStatus:
    """Returns the status of a node with no runner. One that was set offline is not expected to have one."""
    reason, message = _why_away(node)
    if kept_out and kept_out.reason in (NodeReason.BY_HAND, NodeReason.DESIRED_STATE):
        offline = kept_out._replace(message=f"{kept_out.message}, and {message}")
        return _draining_if_in_use(node, moment, offline)
    return NodeStatus(NodeState.UNREACHABLE, reason, message)


def _why_away(node: Node) -> tuple[NodeReason, str]:
    """Returns the reason and the message for a node that has no runner."""
    if node.record.hosted:
        return NodeReason.RUNNER_AWAY, "waits for its runner to start"
    if node.refusal:
        return NodeReason.REFUSED, f"was turned away: {node.refusal}"
    if node.record.provisioned and not node.record.provisioned.was_greeted and node.record.lost_at is None:
        return NodeReason.PROVISIONING, "has been requested from its template's deployer"
    if node.record.joined is None:
        return NodeReason.NOT_JOINED, f"has not joined; see: orchestrator node invite {node.name}"
    if node.record.provisioned and node.record.provisioned.has_ended:
        return NodeReason.LOST, "went away with its deployer's worker"
    if node.record.lost_at is not None:
        return NodeReason.LOST, "was silent for longer than nodeTimeout"
    return NodeReason.DISCONNECTED, "is not connected; its work stays there for nodeTimeout"


def time_text(world: World, node: Node, timestamp: float) -> str:
    """Formats a date and time in the zone of the node's windows, or else in the Cluster's."""
    policy = node.record.availability
    return local_time(timestamp, (policy and policy.timezone) or world.timezone)


def _when(world: World, node: Node, timestamp: float | None) -> str:
    if timestamp is None:
        return "never"
    if node.record.availability is None:
        return time_text(world, node, timestamp)
    zone = zone_of(node.record.availability)
    return datetime.fromtimestamp(timestamp, zone).astimezone(zone).strftime("%a %H:%M %Z")
