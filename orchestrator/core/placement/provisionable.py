"""The nodes that templates could provision, as stand-ins on which work is laid out before they exist."""

import math
from collections.abc import Collection

from orchestrator.core.placement.eligibility import Option, options_at_start, why_not
from orchestrator.core.placement.packing import kind_of, most_licensed_units, remember, units_for
from orchestrator.core.placement.units import least_units
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.spec.hpc_names import built_in_groups
from orchestrator.model.spec.node_specs import NodeTemplateSpec
from orchestrator.model.spec.provisions import closing_margin
from orchestrator.model.spec.resources import Hardware, ResourceRequest
from orchestrator.model.spec.windows import longest_window
from orchestrator.model.states import NodeState
from orchestrator.model.values import MAX_MEMORY

# What is not known is taken to be enough. The first node to join then shows what there is.
_ANY_CORES = 4096


def wall_time_of(world: World, template: NodeTemplateSpec) -> float | None:
    assert template.provision
    return template.provision.wall_time or world.provisioning.known(template.provision).wall_time


def stand_ins(world: World, template: NodeTemplateSpec, number: int) -> list[Node]:
    """Returns nodes like those that the template would start now. They are in no table."""
    provision = template.provision
    assert provision
    known = world.provisioning.known(provision)
    gpus = [str(place) for place in range(provision.gpus)]
    hardware = known.hardware or Hardware("", provision.cores or _ANY_CORES, 1, provision.memory or MAX_MEMORY, gpus)
    wall_time = wall_time_of(world, template)
    # One margin is for starting up, and the other for closing.
    lifetime = wall_time - 2 * closing_margin(wall_time) if wall_time else math.inf
    window = longest_window(template.availability, world.now.wall) if template.availability else math.inf
    nodes = []
    for place in range(number):
        record = NodeRecord(
            f"{template.name}/{place}",
            hardware.size,
            min(hardware.sockets, hardware.cores),
            groups=template.groups,
            built_in_groups=built_in_groups(
                False, bool(template.availability), hardware.os, world.configuration.declared_groups
            ),
            joined=hardware,
            allowed_owners=template.allowed_owners,
            state=NodeState.ONLINE,
        )
        node = Node(record, runner_runtimes=known.container_runtimes, known_longest_window=min(lifetime, window))
        node.closes_at = world.now.wall + lifetime if wall_time else None
        nodes.append(node)
    return nodes


def may_need_several(job: Job, requests: Collection[ResourceRequest]) -> bool:
    """Says whether a job may be unable to start until it has more than one node."""
    return not job.spec.placement.single_node and (least_units(job) > 1 or any(n.spans_nodes for n in requests))


def templates_for(world: World, job: Job, requests: Collection[ResourceRequest]) -> list[NodeTemplateSpec]:
    """Returns the templates whose nodes would let a job start one of these requests."""
    return [template for template in world.provisioning.templates.values() if suits(world, job, template, requests)]


def suits(world: World, job: Job, template: NodeTemplateSpec, requests: Collection[ResourceRequest]) -> bool:
    """Says whether a job could start on as many nodes as a template may have, together with the lasting nodes."""
    key = kind_of(job), "provisioned", template.name, *requests
    if key not in world.placement_cache.empty_fits:
        remember(world, key, _units_on(world, job, template, requests))
    units = world.placement_cache.empty_fits[key]
    return units is not None and units <= most_licensed_units(world, job)


def _units_on(world: World, job: Job, template: NodeTemplateSpec, requests: Collection[ResourceRequest]) -> int | None:
    assert template.provision
    needs_several = may_need_several(job, requests)
    nodes = stand_ins(world, template, template.provision.max if needs_several else min(template.provision.max, 1))
    if not nodes or why_not(job, nodes[0]):
        return None
    found = [Option("", nodes)]
    if needs_several:
        groups = {"", *(group.lower() for group in nodes[0].record.all_groups)}
        others = (option for option in options_at_start(world, job) if option.key in groups)
        found = [Option(key, nodes + [n for n in some if not _is_from(n, template)]) for key, some in others]
    return units_for(world, job, found, requests, now=False)


def _is_from(node: Node, template: NodeTemplateSpec) -> bool:
    provisioned = node.record.provisioned
    return provisioned is not None and provisioned.template.lower() == template.name.lower()
