"""The cluster's nodes, and what must be worked out again about them. Only the `nodes` package assigns to it."""

from collections.abc import Mapping

from orchestrator.core.state.node import Node, NodeStatus
from orchestrator.core.state.outbox import Outbox
from orchestrator.model import versions
from orchestrator.model.protocol.messages import Activity, Hello, Reports
from orchestrator.model.records.jobs import Override
from orchestrator.model.records.nodes import LostAllocation, NodeRecord, TimedOffline
from orchestrator.model.records.provisioning import Provisioned
from orchestrator.model.spec.limits import LimitSupport, NodeLimits
from orchestrator.model.spec.resources import NOTHING, Hardware


class NodeTable:
    """A node's record changes only through these methods, which have it saved and its state worked out again."""

    def __init__(self, records: list[NodeRecord], now: float, outbox: Outbox) -> None:
        self._outbox = outbox
        self._nodes = {record.name: Node(record) for record in records}
        self.by_name: Mapping[str, Node] = self._nodes
        self._provisioned = {name: node for name, node in self._nodes.items() if node.record.provisioned}
        self.provisioned: Mapping[str, Node] = self._provisioned
        self.inventory_changed = True
        self.has_inventory = False
        self.states_changed = True
        self.states_worked_out_at = now
        self.awaits_runners = False  # while local runners first start, no job is placed
        self.has_lost_allocations = any(record.lost for record in records)
        self.deferred: dict[str, list[Hello | Reports]] = {}  # by node: what is unanswered, for a hold or a quarantine
        self.unread_reports: dict[str, list[Reports]] = {}  # by node, while there is no room to save them

    def add(self, record: NodeRecord) -> Node:
        node = Node(record)
        self._nodes[record.name] = node
        self._outbox.save_node(record)
        return node

    def remove(self, node: Node) -> None:
        del self._nodes[node.name]
        self._provisioned.pop(node.name, None)
        self.deferred.pop(node.name, None)
        self._outbox.delete_node(node.record)

    def configure(self, node: Node, record: NodeRecord) -> None:
        """Replaces a node's record with one that has the settings which its manifests now give it."""
        node.record = record
        node.hold(NOTHING)
        self._note_changed(node)

    def retire(self, node: Node) -> None:
        node.record.retiring = True
        self._note_changed(node)

    def set_hardware(self, node: Node, hardware: Hardware) -> None:
        node.record.joined = hardware
        self._note_changed(node)
        self.invalidate_inventory()

    def set_provisioned(self, node: Node, provisioned: Provisioned) -> None:
        if provisioned != node.record.provisioned:
            node.record.provisioned = provisioned
            self._provisioned[node.name] = node
            self._outbox.save_node(node.record)

    def set_by_hand(self, node: Node, override: Override | None) -> None:
        node.record.by_hand = override
        self._note_changed(node)
        self.invalidate_inventory()

    def set_timed_offline(self, node: Node, timed: TimedOffline | None) -> None:
        node.record.timed_offline = timed
        self._note_changed(node)

    def set_status(self, node: Node, status: NodeStatus) -> None:
        node.record.state = status.state
        node.record.reason = status.reason
        node.record.message = status.message
        self._outbox.save_node(node.record)

    def set_activity(self, node: Node, report: Activity) -> None:
        node.busy = report.busy
        node.record.probes = report.probes
        self._note_changed(node)

    def set_typical_job_duration(self, node: Node, seconds: float | None) -> None:
        node.typical_job_duration = seconds

    def set_health_error(self, node: Node, message: str) -> None:
        node.record.health_error = message
        self._note_changed(node)

    def set_limits(self, node: Node, limits: NodeLimits) -> None:
        node.record.enforced = limits
        self._outbox.save_node(node.record)

    def set_limit_support(self, node: Node, support: LimitSupport) -> None:
        node.record.limit_support = support
        self._outbox.save_node(node.record)

    def set_grant_ceiling(self, node: Node, ceiling: int) -> None:
        node.record.grant_ceiling = ceiling
        self._outbox.save_node(node.record)

    def set_unlearned_from(self, node: Node, attempt_id: int) -> None:
        node.record.unlearned_from = attempt_id
        self._outbox.save_node(node.record)

    def note_connected(self, node: Node, hello: Hello) -> None:
        node.connected = True
        node.refusal = ""
        node.record.spool = hello.spool
        node.record.limit_support = hello.limit_support
        node.record.container_runtimes = hello.container_runtimes
        node.record.grant_ceiling = None
        node.record.work_log = hello.work_log
        node.record.runner_version = versions.as_reported(hello.version)
        node.record.unlearned_from = None
        self._note_changed(node)

    def note_disconnected(self, node: Node) -> None:
        node.connected = False
        self.invalidate_states()

    def set_lost_at(self, node: Node, time: float | None) -> None:
        node.record.lost_at = time
        self._note_changed(node)

    def add_lost_allocation(self, node: Node, lost: LostAllocation) -> None:
        node.record.lost = [*node.record.lost, lost]
        self.has_lost_allocations = True
        self._note_changed(node)

    def update_lost_allocation(self, node: Node, lost: LostAllocation) -> None:
        """Replaces what is kept about the same allocation."""
        node.record.lost = [lost if old.allocation.id == lost.allocation.id else old for old in node.record.lost]
        self._outbox.save_node(node.record)

    def remove_lost_allocation(self, node: Node, allocation_id: int) -> None:
        node.record.lost = [lost for lost in node.record.lost if lost.allocation.id != allocation_id]
        self._note_changed(node)

    def invalidate_inventory(self) -> None:
        """Has it worked out again which nodes exist, and with what settings."""
        self.inventory_changed = True

    def invalidate_states(self) -> None:
        """Has every node's state worked out again."""
        self.states_changed = True

    def _note_changed(self, node: Node) -> None:
        self._outbox.save_node(node.record)
        self.invalidate_states()
