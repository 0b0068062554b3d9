"""The values that the scheduler keeps on each job, so that a pass need not work them out again."""

from typing import NamedTuple

from orchestrator.model.spec.resources import Resources


class QueueKey(NamedTuple):
    """A job's place by priority and then by submission. Lower keys come first, and `queue_order` makes them."""

    rank: int  # equal for jobs of one priority, and lower for a higher priority
    turn: int
    job_id: int


class MinimumRequest(NamedTuple):
    """The least that would be of any use to a job in the queue."""

    shape: object  # equal for jobs that a pass would treat alike
    cores: int
    part: Resources  # on one node
    needs_empty_node: bool


class Holding(NamedTuple):
    """What a job holds and is not leaving."""

    size: Resources
    least: int  # the cores below which it cannot go on
    step: int  # the cores by which it grows and shrinks: its widest sub-task, or one of its units


class Claims(NamedTuple):
    """How often in a row a job has taken cores from one victim."""

    times: int = 0
    last_at: float = 0.0  # monotonic
