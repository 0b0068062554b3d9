"""The operations on the cluster, its nodes and its node groups, under `/cluster` and under the older `/nodes`."""

import uuid
import zlib
from collections import Counter

from aiohttp import web

from orchestrator.host import hardware
from orchestrator.hpcpack import values
from orchestrator.hpcpack.properties import DATE_FORMAT
from orchestrator.hpcpack.states import NODE_HEALTHS, NODE_STATES, node_health, node_state
from orchestrator.model.errors import NotFound, suggest
from orchestrator.model.folder import object_key
from orchestrator.model.protocol.commands import SetNodeState
from orchestrator.model.records.cluster import groups_among
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.spec.hpc_names import BUILT_IN_GROUPS
from orchestrator.model.spec.specs import Document, lower_names
from orchestrator.store.reader import Reader
from orchestrator.views.nodes import is_set_offline
from orchestrator.web.hpc import bodies, listing
from orchestrator.web.hpc.bodies import Array, Contract
from orchestrator.web.hpc.calls import Call

_VERSION = "6.0.0.0"  # HPC Pack 2019, whose description of the API this follows
_NODE_PROPERTIES = (
    *("Id", "Name", "State", "Reachable", "MoveToOffline", "Availability", "Location", "JobType", "NodeGroups"),
    *("NumCores", "NumSockets", "MemorySize", "Guid"),
    *("CpuSpeed", "OnlineTime", "OfflineTime", "DnsSuffix", "AzureServiceName"),
)


class Node(Contract):
    name: str
    state: str
    health: str
    template: str
    location: str
    memory_size: int  # in MB
    cores: int
    sockets: int
    hpc_pack_version: str
    on_azure: bool
    groups: list[str]
    roles: list[str]
    installed_service_roles: list[str]
    active_service_roles: list[str]


class NodeGroup(Contract):
    name: str
    description: str
    managed: bool  # it is built in


class NodeStat(Contract):
    name: str
    value: int


async def version(_: Call) -> str:
    return _VERSION


async def head_node(_: Call) -> str:
    return hardware.host_name()


async def date_format(_: Call) -> str:
    return DATE_FORMAT


async def user_roles(call: Call) -> Array:
    requester = await call.requests.requester(call.caller.name)
    return Array(str, ["User", "Administrator"] if requester.is_admin else ["User"])


async def list_nodes(call: Call) -> Array:
    names = call.parameter("names", lambda text: lower_names(values.read_list(text)))
    job_ids = call.parameter("jobs", listing.each_of(values.read_number))
    group = call.parameter("group", str.strip)
    states = call.parameter("state", listing.states_among(NODE_STATES)) or NODE_STATES
    healths = call.parameter("health", listing.states_among(NODE_HEALTHS)) or NODE_HEALTHS

    def read(reader: Reader) -> list[Node]:
        nodes = [node for node in _nodes(reader) if node.state in states and node.health in healths]
        if job_ids:
            held = {allocation.node for allocation in reader.allocations() if allocation.job_id in job_ids}
            nodes = [node for node in nodes if node.name in held]
        nodes = [node for node in nodes if not names or node.name.lower() in names]
        return _members(nodes, group) if group else nodes

    return Array(Node, await call.read(read))


async def get_node(call: Call) -> Node:
    nodes = await call.read(_nodes)
    for node in nodes:
        if node.name.lower() == call.path["name"].lower():
            return node
    raise NotFound(f'there is no node "{call.path["name"][:80]}"', suggest(call.path["name"], (n.name for n in nodes)))


async def set_node_state(call: Call) -> web.Response:
    is_online = call.path["operation"].lower() == "bringonline"
    await call.send(SetNodeState([call.path["name"]], "Online" if is_online else "Offline"))
    return web.Response(status=web.HTTPAccepted.status_code)


async def node_stats(call: Call) -> Array:
    is_of_health = call.path["of"].lower() == "health"
    counts = Counter(node.health if is_of_health else node.state for node in await call.read(_nodes))
    return Array(NodeStat, [NodeStat(name, count) for name, count in counts.items()])


async def list_groups(call: Call) -> Array:
    return Array(NodeGroup, list((await call.read(_groups)).values()))


async def get_group(call: Call) -> NodeGroup:
    groups = await call.read(_groups)
    name = call.path["name"]
    if group := groups.get(name.lower()) or groups.get(values.as_name(name).lower()):
        return group
    raise NotFound(f'there is no node group "{name[:80]}"', suggest(name, (group.name for group in groups.values())))


async def list_members(call: Call) -> Array:
    group = await get_group(call)
    return Array(str, [node.name for node in _members(await call.read(_nodes), group.name)])


async def list_group_properties(call: Call) -> Array:
    groups = await call.read(_groups)
    return bodies.objects({"Name": group.name, "Description": group.description} for group in groups.values())


async def list_node_properties(call: Call) -> Array:
    paging = listing.Paging(call)
    names = listing.chosen_properties(call, _NODE_PROPERTIES, _NODE_PROPERTIES)
    states = listing.filters(call, {"NodeState": listing.states_among(NODE_STATES)}).get("NodeState", NODE_STATES)
    sort = listing.sort_property(call, "sortNodesBy", _NODE_PROPERTIES) or "Id"
    nodes = [_properties(node) for node in await call.read(_nodes) if node.state in states]
    by_id = {int(node["Id"]): node for node in nodes}
    ids = paging.ids_on_page({node_id: node[sort] for node_id, node in by_id.items()})
    return bodies.objects({name: by_id[node_id][name] for name in names} for node_id in ids)


async def get_node_properties(call: Call) -> Array:
    names = listing.chosen_properties(call, _NODE_PROPERTIES, _NODE_PROPERTIES)
    known = _properties(await get_node(call))
    return bodies.properties({name: known[name] for name in names})


def _nodes(reader: Reader) -> list[Node]:
    manifests = {key: entry.document for key, entry in reader.config_objects().items()}
    return [_node(record, manifests.get(object_key("Node", record.name), {})) for record in reader.nodes()]


def _node(record: NodeRecord, manifest: Document) -> Node:
    is_offline = bool(record.timed_offline) or is_set_offline(record, manifest)
    roles = ["WorkstationNode" if record.availability else "ComputeNode"]
    service_roles = [*roles, "HeadNode"] if record.hosted else roles
    return Node(
        name=record.name,
        state=node_state(record, is_offline),
        health=node_health(record),
        template=record.template or "",
        location="",
        memory_size=record.size.memory // 2**20,
        cores=record.size.cores,
        sockets=record.sockets,
        hpc_pack_version=_VERSION,
        on_azure=False,
        groups=record.all_groups,
        roles=roles,
        installed_service_roles=service_roles,
        active_service_roles=service_roles,
    )


def _properties(node: Node) -> dict[str, str]:
    """Returns a node's properties in the older form. A node has no number here, so its ids are made from its name."""
    key = node.name.lower()
    return dict.fromkeys(_NODE_PROPERTIES, "") | {
        "Id": str(zlib.crc32(key.encode()) >> 1),
        "Guid": str(uuid.uuid5(uuid.NAMESPACE_DNS, key)),
        "Name": node.name,
        "State": node.state,
        "Reachable": str(node.health in ("OK", "Warning")),
        "MoveToOffline": str(node.state == "Draining"),
        "Availability": "Available" if "WorkstationNode" in node.roles else "AlwaysOn",
        "Location": "OnPremise",
        "JobType": "Batch",
        "NodeGroups": ",".join(node.groups),
        "NumCores": str(node.cores),
        "NumSockets": str(node.sockets),
        "MemorySize": str(node.memory_size),
        "CpuSpeed": "0",
    }


def _groups(reader: Reader) -> dict[str, NodeGroup]:
    """Returns the node groups by name in lower case. One that a manifest names hides a built-in one."""
    built_in = {name.lower(): NodeGroup(name, description, True) for name, description in BUILT_IN_GROUPS.items()}
    return built_in | {key: NodeGroup(name, "", False) for key, name in groups_among(reader.config_objects()).items()}


def _members(nodes: list[Node], group: str) -> list[Node]:
    return [node for node in nodes if values.as_name(group).lower() in lower_names(node.groups)]
