"""Nodes, with their free resources and their weekly windows."""

import time
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from msgspec import UNSET, UnsetType

from orchestrator.model import versions
from orchestrator.model.errors import NotFound, suggest
from orchestrator.model.folder import object_key
from orchestrator.model.records.jobs import AllocationRecord
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.spec.resources import NOTHING
from orchestrator.model.spec.specs import Document
from orchestrator.model.spec.windows import (
    ALWAYS_OPEN,
    DAY,
    Availability,
    Phase,
    instant,
    moment_at,
    open_spans,
    zone_of,
)
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, ManifestAnswer, iso_time
from orchestrator.views.confinement import confined
from orchestrator.views.node_limits import LimitsView, limits_view
from orchestrator.views.provisioning import ProvisionedView, provisioned_view

_STATE_IN = {Phase.OPEN: "Online", Phase.DRAINING: "Draining", Phase.CLOSED: "Offline"}


class OpenDay(Answer):
    date: str
    open: list[list[str]]  # the wall times at which each window starts and ends


class NextChange(Answer):
    at: str
    state: str


class NodeStatus(Answer):
    state: str
    reason: str
    message: str
    cores: int
    free_cores: int
    gpus: int
    free_gpus: int
    memory: int
    free_memory: int
    sockets: int
    host: str | None
    jobs: list[int]
    groups: list[str]
    template: str | None
    probes: list[str]
    timezone: str | None
    week: list[OpenDay]
    next_change: NextChange | None
    watches_user: bool
    offline_until: str | None  # the end of a `node offline --for`
    limits: LimitsView
    container_runtimes: list[str] | None  # None until its runner has connected
    version: str | None  # of its runner, likewise
    agent_version: str | None  # None for a local node too
    os: str | None  # None until it has joined
    account: str | None  # that runs all its tasks, on Windows
    allowed_owners: list[str] | None  # None for everybody
    path_map: dict[str, str]
    provisioned: ProvisionedView | UnsetType = UNSET

    @property
    def version_text(self) -> str | None:
        """The runner's version, with the agent's if that is another."""
        if self.version and self.agent_version and versions.differ(self.version, self.agent_version):
            return f"{self.version} (agent {self.agent_version})"
        return self.version

    @property
    def container_runtimes_text(self) -> str:
        if self.container_runtimes is None:
            return "not known until its runner connects"
        return ", ".join(self.container_runtimes) or "none, so it takes no job with a container"

    @property
    def system_text(self) -> str | None:
        return f"{self.os}, where every task runs as {self.account}" if self.account else self.os

    @property
    def allowed_owners_text(self) -> str | None:
        if self.allowed_owners is None:
            return None
        return ", ".join(self.allowed_owners) or "nobody, until its Node or NodeTemplate has allowedOwners"

    @property
    def path_map_lines(self) -> list[str]:
        return [f"{start} is {target}" for start, target in self.path_map.items()]

    @property
    def held_cores(self) -> int:
        return self.cores - self.free_cores


class NodeView(ManifestAnswer, kw_only=True):
    """A node's manifest and its status. A node that has no manifest has only a name in its metadata."""

    api_version: str | UnsetType = UNSET
    kind: str | UnsetType = UNSET
    metadata: Document
    spec: Document | UnsetType = UNSET
    status: NodeStatus

    @property
    def name(self) -> str:
        return str(self.metadata["name"])


class _Calendar(NamedTuple):
    """The part of a node's status that follows from its availability."""

    timezone: str | None
    week: list[OpenDay]
    next_change: NextChange | None
    watches_user: bool
    fault: str = ""  # why the rest could not be worked out


def node_views(reader: Reader, has_controller: bool) -> list[NodeView]:
    allocations: dict[str, list[AllocationRecord]] = {}
    for allocation in reader.allocations():
        allocations.setdefault(allocation.node, []).append(allocation)
    config_objects = reader.config_objects()
    calendars: dict[str, _Calendar] = {}
    views = []
    for node in reader.nodes():
        if (key := repr(node.availability)) not in calendars:  # nodes of one template share theirs
            calendars[key] = confined(partial(_calendar, node.availability), _without_calendar)
        declared = config_objects.get(object_key("Node", node.name))
        manifest = declared.document if declared else {"metadata": {"name": node.name}}
        calendar = calendars[key]
        if node.timed_offline and not calendar.fault:
            calendar = calendar._replace(next_change=_return_to_work(node, manifest, node.timed_offline.until))
        status = _status(node, allocations.get(node.name, []), calendar)
        if not has_controller:
            status.state = "Offline"
            status.reason = "NoController"
            status.message = "no controller is running"
        views.append(_node_view(manifest, status))
    return views


def is_set_offline(node: NodeRecord, manifest: Document) -> bool:
    """Says whether a person or a manifest keeps the node offline until further notice."""
    wanted = node.by_hand.value if node.by_hand else manifest.get("spec", {}).get("desiredState", "Online")
    return node.availability is None and bool(wanted != "Online")


def _node_view(manifest: Document, status: NodeStatus) -> NodeView:
    return NodeView(
        api_version=manifest.get("apiVersion", UNSET),
        kind=manifest.get("kind", UNSET),
        metadata=manifest["metadata"],
        spec=manifest.get("spec", UNSET),
        status=status,
    ).ordered_like(manifest)


def find_node(nodes: list[NodeView], name: str) -> NodeView:
    for node in nodes:
        if node.name.lower() == name.lower():
            return node
    raise NotFound(f'there is no node "{name}"', suggest(name, [node.name for node in nodes]))


def _status(node: NodeRecord, allocations: list[AllocationRecord], calendar: _Calendar) -> NodeStatus:
    if any(allocation.exclusive for allocation in allocations):
        held = node.size
    else:
        held = sum((allocation.size for allocation in allocations), NOTHING)
    free = (node.size - held).at_least(NOTHING)
    return NodeStatus(
        state=node.state.value,
        reason="Paused" if node.health_error else node.reason,
        message=calendar.fault or node.health_error or node.message,
        cores=node.size.cores,
        free_cores=free.cores,
        gpus=node.size.gpus,
        free_gpus=free.gpus,
        memory=node.size.memory,
        free_memory=free.memory,
        sockets=node.sockets,
        host=node.joined.host if node.joined else None,
        jobs=[allocation.job_id for allocation in allocations],
        groups=node.groups,
        template=node.template,
        probes=node.probes,
        timezone=calendar.timezone,
        week=calendar.week,
        next_change=calendar.next_change,
        watches_user=calendar.watches_user,
        offline_until=iso_time(node.timed_offline.until) if node.timed_offline else None,
        limits=limits_view(node.enforced),
        container_runtimes=node.container_runtimes,
        provisioned=provisioned_view(node) or UNSET,
        version=node.runner_version,
        agent_version=_agent_version(node),
        os=node.os.value if node.hosted or node.joined else None,
        account=(node.joined and node.joined.account) or None,
        allowed_owners=node.allowed_owners,
        path_map=node.path_map,
    )


def _agent_version(node: NodeRecord) -> str | None:
    # A controller of the first release stores neither version, whatever the agent has said.
    return versions.as_reported(node.joined.agent_version) if node.joined and node.runner_version else None


def _calendar(policy: Availability | None) -> _Calendar:
    if policy is None:
        return _Calendar(timezone=None, week=[], next_change=None, watches_user=False)
    now = time.time()
    return _Calendar(policy.timezone, _week(policy, now), _next_change(policy, now), bool(policy.user_activity))


def _without_calendar(fault: str) -> _Calendar:
    return _calendar(None)._replace(fault=fault)


def _next_change(policy: Availability, now: float) -> NextChange | None:
    at = moment_at(policy, now).changes_at
    return None if at is None else _change_at(policy, at)


def _change_at(policy: Availability | None, at: float) -> NextChange:
    local = datetime.fromtimestamp(at).astimezone(zone_of(policy) if policy else None)
    phase = moment_at(policy, at).phase if policy else Phase.OPEN
    return NextChange(local.isoformat(timespec="seconds"), _STATE_IN[phase])


def _return_to_work(node: NodeRecord, manifest: Document, offline_until: float) -> NextChange | None:
    """Returns when a node that is offline for a set time next takes work, which may be in a later window."""
    if is_set_offline(node, manifest):
        return None
    at: float | None = offline_until
    for _ in Phase:  # the window may have to drain and close before it opens again
        if at is None:
            break
        moment = moment_at(node.availability, at) if node.availability else ALWAYS_OPEN
        if moment.phase is Phase.OPEN:
            return _change_at(node.availability, at)
        at = moment.changes_at
    return None


def _week(policy: Availability, now: float) -> list[OpenDay]:
    """Returns today and the next six days, each with the wall times at which it is open."""
    zone = zone_of(policy)
    spans = open_spans(policy, now)

    def wall(at: float) -> str:
        return datetime.fromtimestamp(at, zone).time().isoformat("seconds").removesuffix(":00")

    days = []
    for offset in range(7):
        day = datetime.fromtimestamp(now, zone).date() + timedelta(days=offset)
        first = instant(day, 0, zone)
        last = instant(day, DAY, zone)
        today = [(max(start, first), end) for start, end in spans if start < last and end > first]
        windows = [[wall(start), "24:00" if end >= last else wall(end)] for start, end in today]
        days.append(OpenDay(day.isoformat(), windows))
    return days
