"""What the core knows of the templates that provision nodes, and when it next reviews them."""

from collections.abc import Mapping

from orchestrator.core.state.header import HeaderState
from orchestrator.core.state.timers import Now
from orchestrator.model.records.cluster import Header
from orchestrator.model.records.provisioning import TemplateProvisioning
from orchestrator.model.spec.node_specs import NodeTemplateSpec
from orchestrator.model.spec.provisions import Provision

# A review reads every waiting job, so it is not made for every input, and is made less often in a large cluster.
_REVIEW_INTERVAL = 1.0
_SECONDS_PER_JOB_OR_NODE = 0.001


class ProvisioningState:
    def __init__(self, header: Header, header_state: HeaderState, now: Now) -> None:
        self._header = header
        self._header_state = header_state
        self._templates: dict[str, NodeTemplateSpec] = {}
        self.templates: Mapping[str, NodeTemplateSpec] = self._templates  # those that may grow, by lower-case name
        self.loaded_at = now.wall  # time with no controller counts against no node
        self.review_at: float | None = None  # monotonic
        self._reviewed_at = now.monotonic  # so the first review waits for the folder, and for nodes to connect again

    def set_templates(self, templates: dict[str, NodeTemplateSpec]) -> None:
        self._templates.clear()
        self._templates.update(templates)

    def known(self, provision: Provision) -> TemplateProvisioning:
        """Returns what has been learned of a deployer since its options last changed."""
        record = self._header.provisioning.get(provision.template.lower(), TemplateProvisioning())
        return record if record.deployer == provision.key else TemplateProvisioning(record.next_number, provision.key)

    def remember(self, provision: Provision, record: TemplateProvisioning) -> None:
        if record != self._header.provisioning.get(provision.template.lower()):
            self._header_state.set_provisioning(provision.template.lower(), record)

    def begin_review(self, now: float, jobs_and_nodes: int) -> bool:
        """Says whether a review may be made now. If the last one is too recent, the next is set for later."""
        earliest = self._reviewed_at + max(_REVIEW_INTERVAL, jobs_and_nodes * _SECONDS_PER_JOB_OR_NODE)
        if self._reviewed_at <= now < earliest:
            self.review_at = earliest
            return False
        self._reviewed_at = now
        self.review_at = None
        return True

    def cancel_review(self) -> None:
        self.review_at = None

    def review_within(self, seconds: float) -> None:
        """Has the next review made no later than so many seconds after this one."""
        due = self._reviewed_at + max(seconds, _REVIEW_INTERVAL)
        self.review_at = due if self.review_at is None else min(self.review_at, due)
