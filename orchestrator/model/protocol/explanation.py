"""Why a job waits, as `explain` prints it."""

from msgspec import Struct


class NodeVerdict(Struct, frozen=True):
    name: str
    reason: str
    message: str


class OtherJob(Struct, frozen=True):
    id: int
    name: str
    role: str  # what it does that makes the other wait


class Explanation(Struct, frozen=True):
    id: int
    name: str
    state: str
    reason: str
    message: str
    help: str = ""
    position: int | None = None  # in the queue, from 1
    starts_at: float | None = None
    never_starts: bool = False
    nodes: list[NodeVerdict] = []
    in_the_way: list[OtherJob] = []
    why_no_estimate: str = ""
    templates: list[NodeVerdict] = []  # of the node templates that provision nodes
    why_this_place: str = ""  # unless the queue is in the order of submission
