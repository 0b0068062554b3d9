"""What the pages about nodes show."""

import time
from collections import Counter
from datetime import datetime
from typing import NamedTuple

from aiohttp import web

from orchestrator.host.zones import local_zone
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.policy import Order
from orchestrator.model.spec.resources import Resources
from orchestrator.model.values import zone_named
from orchestrator.store.reader import Reader
from orchestrator.views.nodes import NodeStatus, NodeView, OpenDay, find_node, is_set_offline, node_views
from orchestrator.views.pools import pool_views, pool_weights
from orchestrator.views.provisioning import provisioning_by_template
from orchestrator.views.shares import scheduling_of, share_views
from orchestrator.web import heat_map, params
from orchestrator.web.paging import paging
from orchestrator.web.rendering import Context, PageTable

_NODES = 2000
_SHARES = 200


class Holder(NamedTuple):
    """A job, and what it holds of a node."""

    job: JobRecord | None
    size: Resources


class Windows(NamedTuple):
    """A node's coming week, with all times in the zone of its windows."""

    zone: str
    week: list[OpenDay]
    next_change: str


def nodes(reader: Reader, request: web.Request) -> Context:
    by = params.choice(request, "by", heat_map.GROUPINGS, "state")
    found = node_views(reader, has_controller=True)
    page = paging(request, _NODES, len(found))
    statuses = [one.status for one in found]
    with_windows = [status for status in statuses if status.week]
    # A node that is offline for a set time has a next change of its own, so another stands for its template.
    timed_first = sorted(with_windows, key=lambda status: status.offline_until is None)
    by_template = {status.template: status for status in timed_first}
    scheduling = scheduling_of(reader)
    is_fair = scheduling.order is Order.FAIR_SHARE
    shares = share_views(reader, time.time()) if is_fair or scheduling.limits else []
    return {
        "groupings": list(heat_map.GROUPINGS),
        "by": by,
        "sections": heat_map.sections(found, by, page.span),
        "page": page,
        "states": Counter(status.state for status in statuses),
        "node_versions": Counter(status.version_text for status in statuses if status.version).most_common(),
        "held": sum(status.held_cores for status in statuses),
        "free": sum(status.free_cores for status in statuses if status.state == "Online"),
        "windows": {template: _windows(status) for template, status in by_template.items()},
        "pools": pool_views(reader, has_controller=True) if pool_weights(reader) else [],
        "is_fair": is_fair,
        "has_limits": scheduling.limits is not None,
        "shares": shares[:_SHARES],
        "more_shares": len(shares[_SHARES:]),
        "provisioning": provisioning_by_template(reader),
        "members": Counter(status.template for status in with_windows),
    }


def node(reader: Reader, request: web.Request) -> Context:
    view = find_node(node_views(reader, has_controller=True), request.match_info["node"])
    allocations = [allocation for allocation in reader.allocations() if allocation.node == view.name]
    return {
        "node": view,
        "holders": [Holder(reader.record(allocation.job_id), allocation.size) for allocation in allocations],
        "windows": _windows(view.status) if view.status.week else None,
        "is_set_offline": _is_set_offline(reader, view),
    }


def _is_set_offline(reader: Reader, view: NodeView) -> bool:
    """Says whether a person or a manifest keeps the node offline. Its status may give a more urgent reason."""
    record = next(record for record in reader.nodes() if record.name.lower() == view.name.lower())
    return record.timed_offline is not None or is_set_offline(record, view.manifest)


def _windows(status: NodeStatus) -> Windows:
    zone = status.timezone or local_zone()
    if status.next_change is None:
        return Windows(zone, status.week, "none")
    at = datetime.fromisoformat(status.next_change.at).astimezone(zone_named(zone))
    return Windows(zone, status.week, f"{status.next_change.state} at {at:%a %H:%M %Z}")


PAGES: PageTable = {"/nodes": ("nodes", nodes), "/nodes/{node}": ("node", node)}
