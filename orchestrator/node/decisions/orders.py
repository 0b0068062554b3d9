"""Carries out a controller's orders. An exception in one does not keep the next from being obeyed."""

from msgspec.structs import replace

from orchestrator.model.protocol import messages
from orchestrator.model.protocol.messages import Grant
from orchestrator.model.spec.systems import mapped_if_possible
from orchestrator.node.decisions.allocations import NodeAllocation
from orchestrator.node.decisions.attempts import Attempts
from orchestrator.node.decisions.faults import Faults
from orchestrator.node.decisions.ports import Ports
from orchestrator.node.decisions.presence import Presence
from orchestrator.node.ledger import Accepted

OBEYING = "obeying an order"


class Orders:
    def __init__(
        self,
        allocations: dict[int, NodeAllocation],
        attempts: Attempts,
        presence: Presence,
        ports: Ports,
        faults: Faults,
    ) -> None:
        self._allocations = allocations
        self._attempts = attempts
        self._presence = presence
        self._ports = ports
        self._ledger = ports.ledger
        self._faults = faults
        self._welcome: messages.Welcome | None = None
        self._unobeyed: dict[object, messages.Order] = {}  # a Leave by its allocation, and a Configure by its type

    def obey(self, orders: list[messages.Order]) -> None:
        # Grants are written down before anything else can be said of them. One at or below the mark is a repeat.
        mark = self._ledger.last_grant
        fresh = {order.id: None for order in orders if isinstance(order, Grant) and order.id > mark}
        try:
            if fresh:
                self._ledger.add(Accepted(list(fresh)))
        except Exception as error:  # memory has them, and the file catches up before anything starts
            self._faults.note("recording a grant", error)
            self._ledger.health_error = self._faults.health_error
        for order in orders:
            if isinstance(order, Grant):
                if order.id not in fresh:
                    continue
                del fresh[order.id]
            try:
                self._carry_out(order, mark)
            except Exception as error:
                self._confine(order, error)

    def obey_again(self, _now: float) -> None:
        """Tries the orders that raised and that the node cannot do without."""
        for key, order in list(self._unobeyed.items()):
            try:
                self._carry_out(order, self._ledger.last_grant)
            except Exception:
                self._unobeyed[key] = order
                raise
            self._unobeyed.pop(key, None)

    def _carry_out(self, order: messages.Order, mark: int) -> None:
        match order:
            case Grant():
                self._attempts.accept(order)
            case messages.SetAllocation():
                self._set_allocation(order, mark)
            case messages.Define():
                self._define(order)
            case messages.Recall() if held := self._attempts.held.get(order.id):
                self._attempts.recall(held)
            case messages.Stop() if held := self._attempts.held.get(order.id):
                self._attempts.stop(held, order.grace_period)
            case messages.Leave():
                allocation = self._allocation(order.allocation_id)
                allocation.is_told_to_leave = True
                allocation.grace_period = order.grace_period
                allocation.owes_answer = order.wants_answer
                self._attempts.clear_out(allocation, None)
            case messages.Configure():
                assert self._welcome
                self._unobeyed.pop(messages.Configure, None)
                self._welcome = replace(self._welcome, path_map=order.path_map)
                self._attempts.gpus = order.gpus
                self._ports.work_log.retention = order.history_retention
                self._attempts.limits.configure(order, self._welcome.host)
                self._ports.executor.set_enforcing(self._attempts.limits.is_enforcing)
                self._presence.configure(order.availability, self._welcome)
                self._ports.executor.set_low_priority(self._presence.policy is not None)
            case messages.Welcome():
                self._welcome = order
                self._attempts.node = order.node
            case messages.Ping():
                self._ports.link.send(order)
            case messages.ReadLog():
                self._ports.logs.read(replace(order, path=self._mapped(order.path)))
            case messages.CheckFiles():
                assert self._welcome
                self._ports.checks.check(self._welcome, order)
            case messages.ReadWork():
                page = self._attempts.work.page(order, self._attempts.held.values(), self._allocations)
                self._ports.link.send(page)
            case messages.Inspect():
                files = [self._mapped(path) for path in order.files]
                order = replace(order, folder=order.folder and self._mapped(order.folder), files=files)
                self._ports.inspector.inspect(order, self._presence.activity)
            case messages.DropLogs():
                self._ports.logs.drop(order)

    def _mapped(self, path: str) -> str:
        """Returns a path of the controller's as this node reaches it."""
        return mapped_if_possible(path, self._welcome.path_map) if self._welcome else path

    def _allocation(self, allocation_id: int) -> NodeAllocation:
        """Returns an allocation, and opens an empty one if it is not known."""
        return self._allocations.setdefault(allocation_id, NodeAllocation(allocation_id))

    def _set_allocation(self, order: messages.SetAllocation, mark: int) -> None:
        # Allocations and grants share their ids, so nothing has been granted in one that is above the mark.
        allocation = self._allocations.setdefault(order.id, NodeAllocation(order.id, is_unused=order.id > mark))
        allocation.time_left = order.time_left
        if not allocation.has_handed_on:  # or it would seem to have idle cores, and every report would go at once
            allocation.resize(order.size, self._ports.clock.monotonic())
        allocation.has_guest = order.has_guest
        if order.has_guest:
            allocation.is_unused = False
        claimed = {gpu for other in self._allocations.values() for gpu in other.gpus}
        allocation.fit_gpus([gpu for gpu in self._attempts.gpus if gpu not in claimed])
        allocation.fault = ""
        if order.cores_given:
            self._attempts.serve_waiting_jobs(order.cores_given)

    def _define(self, order: messages.Define) -> None:
        assert self._welcome
        allocation = self._allocations[order.allocation_id]
        allocation.launchers[order.task_id] = self._ports.executor.define(self._welcome, order)
        allocation.grace_period = order.grace_period
        allocation.task_faults.pop(order.task_id, None)
        # A release is known by its name, since a restored database may have given its id to another task.
        for release in allocation.releases:
            if order.program.kind is release.kind and order.task == release.launcher.definition.task:
                release.launcher = allocation.launchers[order.task_id]

    def _confine(self, order: messages.Order, error: Exception) -> None:
        """Has an order's exception fail the attempts that depend on the order, or else pause the node."""
        cause = self._faults.log(f"obeying a {type(order).__name__}", error)
        match order:
            case Grant() | messages.Stop() | messages.Recall() if held := self._attempts.held.get(order.id):
                self._attempts.abandon(held, cause)
            case Grant() if order.id in self._ledger.held:
                self._attempts.report_result(self._attempts.internal_failure(order.id, cause))
            case messages.SetAllocation():
                self._allocation(order.id).fault = cause
            case messages.Define():
                self._allocation(order.allocation_id).task_faults[order.task_id] = cause
            case messages.ReadLog():
                self._ports.link.send(messages.LogPiece(order.id, fault=f"internal error: {cause}"))
            case messages.CheckFiles():
                self._ports.link.send(messages.FilesChecked(order.id, fault=f"internal error: {cause}"))
            case messages.Configure() | messages.Leave():
                self._unobeyed[order.allocation_id if isinstance(order, messages.Leave) else messages.Configure] = order
                self._faults.note(OBEYING, error)
