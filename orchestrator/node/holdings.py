"""Follows the messages between a controller and a runner of any release, to tell when the runner could exit."""

from orchestrator.model.protocol import messages
from orchestrator.model.spec.specs import TaskKind


class Holdings:
    """What a runner has to look after. A wrong guess is harmless, since a runner that is needed does not exit."""

    def __init__(self, hello: messages.Hello) -> None:
        self._grants = set(hello.held)
        # A runner with no grant lists only the allocations that it must stay for. Otherwise a hello does not tell.
        self._prepared = set() if hello.held else set(hello.allocations)
        self._with_guests: set[int] = set()
        self._unacknowledged: int | None = hello.backlog.number

    @property
    def is_empty(self) -> bool:
        """Whether the runner holds no work, and the controller has saved all that it has reported."""
        return not (self._grants or self._prepared or self._with_guests) and self._unacknowledged is None

    def see_order(self, order: messages.Order) -> None:
        match order:
            case messages.Grant():
                self._grants.add(order.id)
            case messages.Define() if order.program.kind is TaskKind.PREP:
                self._prepared.add(order.allocation_id)
            case messages.SetAllocation() if order.has_guest:
                self._with_guests.add(order.id)
            case messages.SetAllocation():
                self._with_guests.discard(order.id)
            case messages.Leave() if not order.wants_answer:
                self._forget(order.allocation_id)
            case messages.Acknowledge() if order.number == self._unacknowledged:
                self._unacknowledged = None

    def see_reports(self, batch: messages.Reports) -> None:
        self._unacknowledged = batch.number
        for report in batch.reports:
            if isinstance(report, messages.Ended | messages.Returned):
                self._grants.discard(report.id)
            elif isinstance(report, messages.Left):
                self._forget(report.allocation_id)

    def _forget(self, allocation_id: int) -> None:
        self._prepared.discard(allocation_id)
        self._with_guests.discard(allocation_id)
