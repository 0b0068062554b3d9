"""What a controller and a deployer's process say to each other.

Each side sends the whole of what it wants or has, so a message may be repeated, and a new connection needs no history.
"""

from typing import Any, NamedTuple

from msgspec import Struct


class Deploy(Struct, frozen=True, tag=True):
    """Says which deployer to use. A process that has one already keeps it."""

    deployer: str
    options: dict[str, Any]


class Want(Struct, frozen=True, tag=True):
    """Lists the nodes that are to exist. The others are released."""

    nodes: list[str]
    in_use: list[str]  # those that may have work, results or logs
    idle_for: float


class Finish(Struct, frozen=True, tag=True):
    """Has the process release everything and exit."""


class Fault(Struct, frozen=True):
    summary: str  # it quotes nothing, so anyone may read it
    detail: str = ""


class WorkerReport(Struct, frozen=True):
    started_at: float | None = None  # when its allocation began, once its worker has connected
    has_ended: bool = False
    fault: Fault | None = None  # why it has ended, unless it was released


class DeployerReport(Struct, frozen=True, tag=True):
    workers: dict[str, WorkerReport] = {}  # by the node's name
    is_ready: bool = False  # packets can pass
    wall_time: float | None = None
    releases_together: bool = False
    has_ended: bool = False  # and all its nodes with it
    fault: Fault | None = None  # why it has ended


class LogsToFetch(NamedTuple):
    """The logs on a node that no job holds. Every attempt there whose id is below `below` has ended."""

    node: str
    job_ids: list[int]
    below: int
    last_allocation: int


class Deployment(NamedTuple):
    """What the core has decided for one deployer."""

    deploy: Deploy | None  # None once its template has changed, since only a process that exists still serves it
    want: Want
    logs: list[LogsToFetch]
