"""What the scheduler keeps from one pass to the next. Only the `scheduler` package assigns to it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.lanes import Lanes
from orchestrator.core.state.node import Node
from orchestrator.core.state.pending_filters import Activation
from orchestrator.core.state.queue_entries import QueueKey


@dataclass(eq=False, slots=True)
class SchedulerState:
    """The queue and the results of the last pass. None of it is stored: the first pass works it out again."""

    queue: list[QueueKey] = field(default_factory=list)  # the jobs that could use more, sorted
    lanes: Lanes | None = None  # the same jobs, unless the order in force is that of submission
    activations: dict[int, Activation] = field(default_factory=dict)  # by job id
    passes: int = 0
    has_scheduled: bool = False  # until a whole pass has run, no job knows of the claims on it

    # The results of the last pass:
    reserver: int | None = None  # the id of the job that has the reservation
    is_reserved: Callable[[Node], bool] = lambda node: False
    set_aside: dict[Node, list[Job]] = field(default_factory=dict)  # for claims, and while filters are asked
    blocker: QueueKey | None = None  # the place at which a filter has stopped the queue
    claims: dict[int, Why] = field(default_factory=dict)  # by job id: why it waits for preemption
    yielding: dict[Job, list[Job]] = field(default_factory=dict)  # each victim, with the jobs that it yields to
