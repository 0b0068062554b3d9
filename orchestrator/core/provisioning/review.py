"""Brings the provisioned nodes into line with their templates and with the waiting work.

A review first gives up on the nodes that are past their startTimeout. It then makes a **stand-in** for each node that
is starting, and for each that a template's `max` still allows, and asks `demand` which nodes the waiting work would
use. A node that is neither in use nor in demand is idle, and `releasing` gives it back when its time has come. A node
is requested for each stand-in of the second kind that is in demand, and for what a template lacks of its `min`.
"""

from collections import defaultdict

from msgspec.structs import replace

from orchestrator.core.nodes.inventory import with_timezone
from orchestrator.core.placement.provisionable import stand_ins
from orchestrator.core.provisioning import reports
from orchestrator.core.provisioning.demand import nodes_in_demand
from orchestrator.core.provisioning.releasing import is_serviceable, release_due, release_node
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.folder import object_key
from orchestrator.model.protocol.deployers import Fault
from orchestrator.model.records.provisioning import Provisioned
from orchestrator.model.spec.node_specs import NodeTemplateSpec
from orchestrator.model.spec.provisions import Provision
from orchestrator.model.spec.windows import ALWAYS_OPEN, Moment, Phase, moment_at
from orchestrator.model.states import NodeReason
from orchestrator.model.values import format_duration, pluralize

_LONGEST_PREFIX = 110  # so that a node's name has room for its number


def follow_templates(world: World) -> None:
    """Notes which templates may grow, and has the nodes drained that no template asks for any more."""
    templates = {
        template.name.lower(): template
        for key, template in sorted(world.configuration.provisioning_templates.items())
        if world.mode.scope is None and not _is_missing(world, key)
    }
    if templates != world.provisioning.templates:
        world.provisioning.set_templates(templates)
        world.node_table.invalidate_inventory()
        for provision in filter(None, (template.provision for template in templates.values())):
            world.provisioning.remember(provision, world.provisioning.known(provision))  # a failure may be outdated
    if world.mode.scope is not None:  # `run` leaves the deployers to `serve`
        return
    keys = {template.provision.key for template in templates.values() if template.provision}
    for node in world.node_table.provisioned.values():
        if (is_outdated := node.provisioned.deployer not in keys) != node.provisioned.is_outdated:
            world.node_table.set_provisioned(node, replace(node.provisioned, is_outdated=is_outdated))
            world.node_table.invalidate_inventory()
        if node.connected and not node.provisioned.was_greeted:
            world.node_table.set_provisioned(node, replace(node.provisioned, was_greeted=True, idle_since=None))
            reports.note_greeted(world, node)


def review(world: World) -> None:
    """Releases and requests nodes. Call it when the scheduler has given out all that it can."""
    may_act = world.mode.scope is None and not world.starts_nothing and not world.node_table.awaits_runners
    if not world.provisioning.begin_review(world.now.monotonic, len(world.jobs) + len(world.nodes)) or not may_act:
        return
    by_template: defaultdict[str, list[Node]] = defaultdict(list)
    for node in list(world.node_table.provisioned.values()):
        if not _give_up_if_late(world, node):
            by_template[node.provisioned.template.lower()].append(node)
    templates = world.provisioning.templates
    starting = {key: _starting(world, template, by_template[key]) for key, template in templates.items()}
    possible = {key: _possible(world, template, by_template[key]) for key, template in templates.items()}
    stand_ins_for_starting = {node: stand_in for some in starting.values() for node, stand_in in some.items()}
    coming = [*_returning(world), *stand_ins_for_starting.values(), *(n for some in possible.values() for n in some)]
    in_demand = nodes_in_demand(world, coming)
    for node in world.node_table.provisioned.values():
        _note_idleness(world, node, is_needed=stand_ins_for_starting.get(node, node) in in_demand)
    for key, nodes in by_template.items():
        provision = templates[key].provision if key in templates else None
        kept = release_due(world, provision, nodes)
        if len(kept) < len(nodes):
            world.provisioning.review_within(0)  # there may be room under `max` now
        if provision:
            lacking = provision.min - sum(is_serviceable(world, node) for node in kept)
            wanted = max(len(in_demand.intersection(possible[key])), min(lacking, len(possible[key])))
            _request(world, provision, wanted, "to keep its min" if wanted <= lacking else "for waiting work")


def note_use(world: World) -> None:
    """Records the jobs that may leave logs on each provisioned node. Call it at the end of every decision."""
    for node in world.node_table.provisioned.values():
        if node.is_in_use:
            provisioned = node.provisioned
            job_ids = {allocation.record.job_id for allocation in node.allocations.values()}
            logged_jobs = sorted(job_ids.union(provisioned.logged_jobs))
            last = max(provisioned.last_allocation, *node.allocations, *node.quarantined_allocations)
            used = replace(provisioned, idle_since=None, logged_jobs=logged_jobs, last_allocation=last)
            world.node_table.set_provisioned(node, used)


def _is_missing(world: World, key: str) -> bool:
    """Says whether a template is in force although its manifest has gone."""
    declaration = world.folder.declarations.get(key)
    is_held = declaration is not None and bool(declaration.is_kept_in_use or declaration.removal_held)
    return is_held or key in world.folder.missing_since


def _note_idleness(world: World, node: Node, is_needed: bool) -> None:
    # A node that has come back from being lost may still be running a NodeRelease.
    is_busy = node.is_in_use or node.record.lost or node.strays
    since = min(node.provisioned.idle_since or world.now.wall, world.now.wall)
    world.node_table.set_provisioned(
        node, replace(node.provisioned, idle_since=None if is_busy or is_needed else since)
    )


def _give_up_if_late(world: World, node: Node) -> bool:
    """Releases a node that is past its startTimeout, or was lost before its runner said hello. Says whether it did."""
    provisioned = node.provisioned
    template = world.provisioning.templates.get(provisioned.template.lower())
    if provisioned.was_greeted or provisioned.has_ended or template is None or template.provision is None:
        return False
    timeout = template.provision.start_timeout
    left = max(provisioned.requested_at, world.provisioning.loaded_at) + timeout - world.now.wall
    is_lost = node.record.lost_at is not None
    if left > 0 and not is_lost:
        world.provisioning.review_within(left)
        return False
    why = "could not start its runner" if is_lost else f"did not join within {format_duration(timeout)}"
    release_node(world, node, why)
    if not provisioned.is_outdated:
        reports.note_failure(world, template.provision, Fault(f"a node {why}", node.refusal))
    return True


def _returning(world: World) -> list[Node]:
    """Returns the nodes that are only disconnected, as all are for a moment after the controller has started."""
    found = []
    for node in world.nodes.values():
        provisioned = node.record.provisioned
        if provisioned:
            is_expected = provisioned.was_greeted and is_serviceable(world, node)
        else:
            is_expected = world.machine.has_network and not node.kept_out and not node.record.availability
        if is_expected and node.record.reason == NodeReason.DISCONNECTED:
            found.append(node)
    return found


def _starting(world: World, template: NodeTemplateSpec, nodes: list[Node]) -> dict[Node, Node]:
    """Returns a stand-in for each of a template's nodes that has been requested and has yet to join."""
    awaited = [node for node in nodes if not node.provisioned.was_greeted and is_serviceable(world, node)]
    return dict(zip(awaited, _within_window(world, template, len(awaited)), strict=False))


def _possible(world: World, template: NodeTemplateSpec, nodes: list[Node]) -> list[Node]:
    """Returns a stand-in for each node that a template may request now."""
    provision = template.provision
    assert provision
    failure = world.provisioning.known(provision).failure
    if failure and failure.retry_at > world.now.wall:
        world.provisioning.review_within(failure.retry_at - world.now.wall)
        return []
    return _within_window(world, template, provision.max - len(nodes))


def _within_window(world: World, template: NodeTemplateSpec, number: int) -> list[Node]:
    """Returns stand-ins that close with the template's window, or none while that window is not open."""
    moment = _moment(world, template)
    if moment.changes_at is not None:
        world.provisioning.review_within(moment.changes_at - world.now.wall)
    nodes = stand_ins(world, template, number) if moment.phase is Phase.OPEN else []
    for node in nodes:
        node.closes_at = min(filter(None, [node.closes_at, moment.closes_at]), default=None)
    return nodes


def _moment(world: World, template: NodeTemplateSpec) -> Moment:
    policy = template.availability
    return moment_at(with_timezone(world, policy, is_local=False), world.now.wall) if policy else ALWAYS_OPEN


def _request(world: World, provision: Provision, wanted: int, why: str) -> None:
    """Adds the records of so many new nodes of a template, which is what asks its deployer for them."""
    if not wanted:
        return
    known = world.provisioning.known(provision)
    taken = {node.key for node in world.nodes.values()}
    number = known.next_number
    names: list[str] = []
    while len(names) < wanted:
        name = f"{provision.template[:_LONGEST_PREFIX]}-{number}"
        number += 1
        if name.lower() not in taken and object_key("Node", name) not in world.config_objects:
            names.append(name)
    for name in names:
        provisioned = Provisioned(provision.template, world.now.wall, provision.key)
        world.node_table.set_provisioned(world.add_node(name), provisioned)
    world.node_table.invalidate_inventory()
    world.provisioning.remember(provision, replace(known, next_number=number))
    world.provisioning.review_within(provision.start_timeout)
    message = f"asks its deployer for {pluralize(wanted, 'node')} {why}"
    world.note_about("NodeTemplate", provision.template, EventReason.PROVISIONING, message)
