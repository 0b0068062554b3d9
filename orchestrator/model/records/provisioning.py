"""The stored records of provisioning: one on each provisioned node, and one for each template that has had any."""

from msgspec import Struct

from orchestrator.model.spec.resources import Hardware


class Provisioned(Struct, frozen=True, omit_defaults=True):
    """Marks a node that a deployer was asked for. The node's record exists from that request until its release."""

    template: str
    requested_at: float
    deployer: str = ""  # the key of the `Provision` that it was requested under
    was_greeted: bool = False  # its runner has said hello
    closes_at: float | None = None  # shortly before its wall time ends
    idle_since: float | None = None
    logged_jobs: list[int] = []  # those whose logs may not all have been fetched from it
    last_allocation: int = 0  # the highest id among the allocations that it has had
    is_outdated: bool = False  # its template no longer asks for such a node
    has_ended: bool = False  # its deployer no longer has it


class Failure(Struct, frozen=True):
    """Why a template's deployer last failed, and when it is next tried."""

    summary: str  # anyone may read this
    retry_at: float
    count: int  # in a row
    detail: str = ""  # the deployer's own words, which may quote its options


class TemplateProvisioning(Struct, frozen=True, omit_defaults=True):
    """What is known of a template's deployer. All but the number is forgotten when its `Provision` gets a new key."""

    next_number: int = 1  # no name is used twice, since attempts find their logs by it
    deployer: str = ""
    failure: Failure | None = None
    hardware: Hardware | None = None  # of the largest node that has joined
    container_runtimes: list[str] | None = None
    wall_time: float | None = None  # from Dask's own configuration
    releases_together: bool = False  # the deployer cannot be told which worker to remove
