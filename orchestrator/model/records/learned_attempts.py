"""The attempts of which nodes' work logs tell, after the database has lost them."""

from typing import NamedTuple

from msgspec import Struct

from orchestrator.model.protocol.messages import Ended, Started
from orchestrator.model.protocol.work_records import GrantedSubtask, Launched
from orchestrator.model.spec.resources import Resources


class NodeAttempt(NamedTuple):
    """An attempt as its node tells of it."""

    node: str
    launch: Launched
    subtask: GrantedSubtask
    result: Ended | None = None  # None while the node still holds it
    started: Started | None = None
    allocation_size: Resources | None = None


class KeptResult(Struct, frozen=True):
    """An ended attempt that is stored until the database has its job, task and item, or until its time is up."""

    attempt: NodeAttempt
    until: float  # a wall time
