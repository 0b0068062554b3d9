"""How the templates that provision nodes are doing."""

from orchestrator.model.records.cluster import Header
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.provisioning import Failure
from orchestrator.model.spec.provisions import Provision, provision_of
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, iso_time


class FailureView(Answer):
    message: str
    detail: str  # empty for all but administrators
    count: int
    retry_at: str


class ProvisioningStatus(Answer):
    deployer: str
    min: int
    max: int
    starting: int
    joined: int
    failure: FailureView | None

    @property
    def text(self) -> str:
        parts = [f"{self.joined:,} of {self.max:,}"]
        parts += [f"{self.starting:,} starting"] if self.starting else []
        return ", ".join(parts) + (f"; {self.failure.message}" if self.failure else "")


class ProvisionedView(Answer):
    """The part of a node's status that only a provisioned node has."""

    requested_at: str
    idle_since: str | None
    closes_at: str | None  # shortly before its wall time ends


def provisioning_by_template(reader: Reader) -> dict[str, ProvisioningStatus]:
    provisions = list(filter(None, (provision_of(entry.document) for entry in reader.config_objects().values())))
    if not provisions:
        return {}
    header = reader.header()
    nodes = reader.nodes()
    return {provision.template: _status(provision, header, nodes) for provision in provisions}


def _status(provision: Provision, header: Header, nodes: list[NodeRecord]) -> ProvisioningStatus:
    key = provision.template.lower()
    own = [node.provisioned for node in nodes if node.provisioned and node.provisioned.template.lower() == key]
    joined = sum(provisioned.was_greeted for provisioned in own)
    failure = header.provisioning[key].failure if key in header.provisioning else None
    starting = len(own) - joined
    return ProvisioningStatus(
        provision.deployer, provision.min, provision.max, starting, joined, _failure_view(failure)
    )


def provisioned_view(node: NodeRecord) -> ProvisionedView | None:
    found = node.provisioned
    if found is None:
        return None
    return ProvisionedView(iso_time(found.requested_at), iso_time(found.idle_since), iso_time(found.closes_at))


def _failure_view(failure: Failure | None) -> FailureView | None:
    return FailureView(failure.summary, failure.detail, failure.count, iso_time(failure.retry_at)) if failure else None
