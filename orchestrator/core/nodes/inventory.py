"""Which nodes exist, and their settings: from the Node and NodeTemplate manifests and the controller's machine."""

from msgspec.structs import replace

from orchestrator.core.nodes.limits import update_limits
from orchestrator.core.state.node import Node, NodeStatus
from orchestrator.core.state.world import World
from orchestrator.model.faults import Blame
from orchestrator.model.folder import object_key
from orchestrator.model.protocol import messages
from orchestrator.model.spec.hpc_names import built_in_groups
from orchestrator.model.spec.node_specs import (
    NodeSpec,
    NodeTemplateSpec,
    node_spec,
    node_template_spec,
    template_of,
)
from orchestrator.model.spec.resources import NOTHING, Resources
from orchestrator.model.spec.systems import System
from orchestrator.model.spec.windows import Availability
from orchestrator.model.states import NodeReason, NodeState
from orchestrator.model.values import is_zone_name

_RUNNER_STARTS_WITHIN = 5.0
_WORKER_KEPT_FOR = 3600.0


def rebuild_inventory(world: World) -> None:
    if not world.node_table.inventory_changed:
        return
    world.node_table.inventory_changed = False
    world.node_table.invalidate_states()
    world.placement_cache.forget_node_classes()
    specs = _node_specs(world)
    templates = _templates(world)
    known = {name.lower(): node for name, node in world.nodes.items()}
    devices = _deal_gpus(world, specs)
    for name, spec in sorted(specs.items()):
        node = known.pop(name, None) or world.add_node(spec.name)
        node.is_moving = False
        if name in world.quarantines.nodes:
            continue
        if not spec.local and node.record.hosted and node.is_in_use:
            known[name] = node  # its jobs must leave this machine first
            continue
        if spec.local and node.record.joined and (node.is_in_use or (node.record.lost and node.connected)):
            spec = replace(spec, local=False)  # or that machine
            node.is_moving = True
        with Blame("Node", node.name):
            _configure(world, node, spec, template_of(spec, templates), devices.get(name, world.machine.gpus))
    for node in known.values():
        world.node_table.retire(node)
        if not node.is_in_use:
            world.forget_node(node)
    for node in update_limits(world):
        send_settings(world, node)
    world.node_table.has_inventory = True
    world.request_review_of_all()


def send_settings(world: World, node: Node) -> None:
    record = node.record
    limits_memory = bool(record.enforced.memory.method)
    retention = world.cluster.history_retention
    cpus = record.enforced.cpus
    order = messages.Configure(record.gpus, record.availability, limits_memory, cpus, retention, record.path_map)
    world.send(node.name, order)


def users_of_template(world: World, name: str) -> list[str]:
    rebuild_inventory(world)
    return [node.name for node in world.nodes.values() if (node.record.template or "").lower() == name.lower()]


def declared_states(world: World) -> dict[str, str | None]:
    """Returns the `desiredState` of each node's manifest, by the node's name in lower case."""
    return {key: spec.desired_state for key, spec in _node_specs(world).items()}


def _templates(world: World) -> list[NodeTemplateSpec]:
    found = [entry for entry in world.config_objects.values() if entry.document["kind"] == "NodeTemplate"]
    return [node_template_spec(entry.document, entry.folder) for entry in found]


def _node_specs(world: World) -> dict[str, NodeSpec]:
    found = [node_spec(entry.document) for entry in world.config_objects.values() if entry.document["kind"] == "Node"]
    specs = {spec.name.lower(): spec for spec in found}
    machine = world.machine
    if machine.is_node and not any(spec.local for spec in found):
        specs[machine.name.lower()] = replace(specs.get(machine.name.lower(), NodeSpec(machine.name)), local=True)
    for node in world.nodes.values():
        if node.record.joined and not is_gone(world, node):
            specs.setdefault(node.key, NodeSpec(node.name))
    for node in world.node_table.provisioned.values():
        declared = specs.get(node.key, NodeSpec(node.name))
        specs[node.key] = replace(declared, template=node.provisioned.template, local=False)
    return specs


def is_gone(world: World, node: Node) -> bool:
    """Says whether a node that joined, and has no manifest, has been lost for long enough to be forgotten."""
    record = node.record
    if (
        record.joined is None
        or record.provisioned
        or record.lost_at is None
        or record.by_hand
        or record.timed_offline
        or object_key("Node", node.key) in world.config_objects
    ):
        return False
    is_passing = record.joined.is_worker and not any(lost.owes_release or lost.attempts for lost in record.lost)
    return world.now.wall - record.lost_at > (_WORKER_KEPT_FOR if is_passing else world.cluster.history_retention)


def _deal_gpus(world: World, specs: dict[str, NodeSpec]) -> dict[str, list[str]]:
    """Gives devices of its own to each local node that states a number of GPUs. Each keeps those that it has."""
    wanted = {name: spec.gpus for name, spec in sorted(specs.items()) if spec.local and spec.gpus is not None}
    unclaimed = list(world.machine.gpus)
    dealt = {}
    had = {name.lower(): node.record.gpus for name, node in world.nodes.items()}
    for name, number in wanted.items():
        dealt[name] = [gpu for gpu in had.get(name, ()) if gpu in unclaimed][:number]
        unclaimed = [gpu for gpu in unclaimed if gpu not in dealt[name]]
    for name, number in wanted.items():
        # A node may state more than we can see. The rest are then named by their place.
        spare = (gpu for gpu in (*unclaimed, *_unseen_gpus(world.machine.gpus, number)) if gpu not in dealt[name])
        dealt[name] = list(dict.fromkeys([*dealt[name], *spare]))[:number]
        unclaimed = [gpu for gpu in unclaimed if gpu not in dealt[name]]
    return dealt


def _unseen_gpus(found: list[str], number: int) -> list[str]:
    """Names devices that a Node states but that were not found. A low number may be a device that is known by UUID."""
    first = 0 if all(name.isdigit() for name in found) else len(found)
    return [str(place) for place in range(first, first + number)]


def with_timezone(world: World, availability: Availability, is_local: bool) -> Availability:
    timezone = availability.timezone or world.cluster.timezone
    # A runner of the first release reads only `timezone`, and knows only names.
    if timezone is None and not is_local and is_zone_name(world.machine.timezone):
        timezone = world.machine.timezone
    return replace(availability, timezone=timezone, controller_timezone=world.machine.timezone)


def _configure(world: World, node: Node, spec: NodeSpec, template: NodeTemplateSpec | None, gpus: list[str]) -> None:
    record = node.record
    has_just_become_local = spec.local and not record.hosted
    if spec.local != record.hosted:
        record = replace(record, spool="", lost=[])
        world.node_table.note_disconnected(node)
        world.node_table.deferred.pop(node.name, None)
    if spec.local:
        record = replace(record, joined=None, lost_at=None)
    machine = record.joined or world.machine
    if record.joined:
        own = record.joined.gpus
        gpus = own if spec.gpus is None else list(dict.fromkeys([*own, *_unseen_gpus(own, spec.gpus)]))[: spec.gpus]
    availability = template.availability if template else None
    if availability:
        availability = with_timezone(world, availability, spec.local)
    if (availability and availability.user_activity) != (record.availability and record.availability.user_activity):
        node.busy = None
        record = replace(record, probes=[])
    if record.by_hand and (availability or record.by_hand.masked != spec.desired_state):
        record = replace(record, by_hand=None)
    if spec.local and not node.connected and (has_just_become_local or not world.node_table.has_inventory):
        node.awaited_until = world.now.monotonic + _RUNNER_STARTS_WITHIN
    cores = spec.cores or machine.cores
    size = Resources(cores, len(gpus), machine.memory if spec.memory is None else spec.memory)
    record = replace(
        record,
        size=size if spec.local or record.joined else NOTHING,
        sockets=min(spec.sockets or machine.sockets, cores),
        gpus=gpus,
        hosted=spec.local,
        retiring=False,
        availability=availability,
        template=template.name if template else None,
        groups=list(dict.fromkeys([*spec.groups, *(template.groups if template else ())])),
        built_in_groups=built_in_groups(spec.local, bool(availability), record.os, world.configuration.declared_groups),
        allowed_owners=_allowed_owners(spec, template, record.os),
        path_map=template.path_map if template and record.os is System.WINDOWS else {},
    )
    world.node_table.configure(node, record)
    node.kept_out = _why_kept_out(node, spec)
    send_settings(world, node)


def _allowed_owners(spec: NodeSpec, template: NodeTemplateSpec | None, system: System) -> list[str] | None:
    if spec.allowed_owners is not None:
        return spec.allowed_owners
    if template and template.allowed_owners is not None:
        return template.allowed_owners
    # All tasks on a Windows node share one account, so somebody has to decide whose they may be.
    return [] if system is System.WINDOWS else None


def _why_kept_out(node: Node, spec: NodeSpec) -> NodeStatus | None:
    record = node.record
    if node.is_moving:
        return NodeStatus(NodeState.OFFLINE, NodeReason.REMOVED, "is to be a local node, once its tasks have ended")
    if record.provisioned and record.provisioned.is_outdated:
        return NodeStatus(
            NodeState.OFFLINE, NodeReason.REMOVED, "is released once its tasks end, as its template has changed"
        )
    if spec.template and record.template is None:
        return NodeStatus(NodeState.OFFLINE, NodeReason.TEMPLATE_MISSING, f'waits for its template "{spec.template}"')
    if record.by_hand and record.by_hand.value != "Online":
        return NodeStatus(NodeState.OFFLINE, NodeReason.BY_HAND, f"was taken offline by {record.by_hand.by}")
    if spec.desired_state == "Offline" and not record.availability and not record.by_hand:
        return NodeStatus(NodeState.OFFLINE, NodeReason.DESIRED_STATE, "has desiredState Offline")
    return None
