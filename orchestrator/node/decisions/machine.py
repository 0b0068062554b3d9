"""The state machine itself: the events that it takes, and the duties of each turn."""

from collections.abc import Iterable
from functools import partial

from orchestrator.model.protocol import messages
from orchestrator.model.spec.limits import LimitSupport
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason
from orchestrator.node.decisions.allocations import NodeAllocation
from orchestrator.node.decisions.attempts import Attempts
from orchestrator.node.decisions.faults import Duty, Faults
from orchestrator.node.decisions.orders import OBEYING, Orders
from orchestrator.node.decisions.outbox import Outbox
from orchestrator.node.decisions.ports import Ports
from orchestrator.node.decisions.presence import Presence
from orchestrator.node.executor import AttemptReport

_BATCH_INTERVAL = 0.2  # results wait this long for others, but only while there is more to start
_SYNC_AFTER = 1.0  # a result that no controller has taken by then is synced to our own disk
_BACKLOG_TIMEOUT = 1.0  # a grant that has waited this long for room may do better on another node
_GUEST_MARGIN = 1.0


class RunnerMachine:
    def __init__(self, ports: Ports, faults: Faults) -> None:
        self.allocations: dict[int, NodeAllocation] = {}
        self.outbox = Outbox()
        self.attempts = Attempts(self.allocations, ports, self.outbox, faults)
        self._ports = ports
        self._faults = faults
        self._presence = Presence(ports.clock, ports.probes, self.outbox)
        self._orders = Orders(self.allocations, self.attempts, self._presence, ports, faults)
        self._health_error = ""  # as the controller was last told it
        self._limit_support: LimitSupport | None = None  # as the controller was last told it
        self._flushed_at = 0.0
        self._duties: dict[str, Duty] = {
            "tending its slots": ports.executor.clean_up,
            OBEYING: self._orders.obey_again,
            "following its windows and its user": self._presence.check_window,
            "checking its state folder": ports.health.check,
            "tending its jobs": self._review_allocations,
            "stopping a task": ports.executor.advance_stops,
            "starting a task": self.attempts.start,
            "failing an attempt": self.attempts.fail_abandoned,
            "reporting its trouble": self._report_health_error,
            "reporting": self._flush,
            "saving results": self._sync,
        }

    @property
    def has_work(self) -> bool:
        """Whether it holds a grant, or an allocation in which a NodePrep has run and that has not been wound down."""
        return bool(self.attempts.held) or any(
            allocation.leftovers or (allocation.was_prepared and not allocation.is_over)
            for allocation in self.allocations.values()
        )

    @property
    def has_started_attempts(self) -> bool:
        return any(held.slot for held in self.attempts.held.values())

    def connect(self) -> messages.Hello:
        """Takes a new controller's call, and returns the hello to send it."""
        ledger = self._ports.ledger
        self.outbox.is_connected = True
        # A hello must account for every grant, even one that an exception dropped just after it was recorded.
        for attempt_id in ledger.held.keys() - self.attempts.held.keys():
            ledger.add(messages.Returned(attempt_id))
        self.attempts.work.write_results()
        for allocation in list(self.allocations.values()):
            if not (allocation.held or allocation.was_prepared or allocation.eviction):
                del self.allocations[allocation.id]
            elif allocation.is_told_to_leave:
                # It is still over, but this controller may have more to say before its own Leave.
                allocation.is_told_to_leave = False
                allocation.eviction = allocation.eviction or Reason.NOT_NEEDED
        self._ports.logs.forget_reads()
        self._ports.inspector.forget_all()
        self._limit_support = self._ports.executor.limit_support()
        return messages.Hello(
            protocol=messages.PROTOCOL,
            pid=self._ports.pid,
            spool=ledger.name,
            last_grant=ledger.last_grant,
            held=list(self.attempts.held),
            allocations=list(self.allocations),
            backlog=self.outbox.batch(self._standing_reports()),
            logged_jobs=self._ports.logs.logged_jobs(),
            revision=messages.RUNNER_REVISION,
            limit_support=self._limit_support,
            container_runtimes=self._ports.executor.container_runtimes(),
            work_log=self._ports.work_log.name(),
            version=self._ports.version(),
        )

    def disconnect(self) -> None:
        self.outbox.disconnect()

    def obey(self, orders: list[messages.Order]) -> None:
        is_configured_anew = False
        for order in orders:
            if isinstance(order, messages.Acknowledge):
                self._ports.ledger.forget(self.outbox.acknowledge(order.number))
            elif isinstance(order, messages.Configure):
                is_configured_anew = True
        self._orders.obey(orders)
        if is_configured_anew and self.attempts.limits.is_enforcing:
            self._report_limit_support()

    def take_report(self, attempt_id: int, report: AttemptReport) -> None:
        self.attempts.take_report(attempt_id, report)

    def see_activity(self, activity: messages.Activity) -> None:
        self._presence.see(activity)

    def take_turn(self, now: float) -> float | None:
        """Does all that is due. Returns when it next needs calling if no event comes first, which may be at once."""
        wake_times = [self._faults.run(doing, duty, now) for doing, duty in self._duties.items()]
        wake_times.append(self._faults.expire(now))
        return earliest(wake_times)

    def evict(self, allocation: NodeAllocation, reason: Reason, now: float) -> None:
        """Ends an allocation without being told to, unless it is already over."""
        if allocation.is_over:
            return
        allocation.eviction = reason
        allocation.guest_gone_at = now + allocation.grace_period + _GUEST_MARGIN
        self.outbox.report(messages.Evicted(allocation.id, reason))
        self.attempts.clear_out(allocation, reason)

    def _standing_reports(self) -> list[messages.Report]:
        """Lists the reports that still hold, for a controller that may have missed any of them."""
        attempts = self.attempts.held.values()
        reports: list[messages.Report] = [held.started for held in attempts if held.started]
        reports += [messages.Up(held.grant.id) for held in attempts if held.is_up]
        reports += self._ports.ledger.results.values()
        reports.append(messages.HealthError(self._health_error))
        for allocation in self.allocations.values():
            if allocation.eviction:
                reports.append(messages.Evicted(allocation.id, allocation.eviction, allocation.has_handed_on))
        if self._presence.activity:
            reports.append(self._presence.activity)
        return reports

    def _report_limit_support(self) -> None:
        """Tells the controller of a change since the hello, as a runner looks for cgroups only once it needs them."""
        if (support := self._ports.executor.limit_support()) != self._limit_support:
            self._limit_support = support
            self.outbox.report(messages.LimitSupportChanged(support))

    def _report_health_error(self, now: float) -> float | None:
        health_error = self._ports.health.health_error or self._faults.health_error
        if health_error == self._health_error:
            return None
        self._health_error = health_error
        self.attempts.work.write_refused()  # the disk may have room again
        self.outbox.report(messages.HealthError(health_error))
        return now  # so that what it holds is given back at once

    def _review_allocations(self, now: float) -> float | None:
        if not self.outbox.is_connected:
            self.attempts.give_back_stranded()
        is_calm = not (self._health_error or self._presence.eviction or self._presence.is_draining)
        is_one_waiting = False
        wake_times = []
        for allocation in list(self.allocations.values()):
            # Dozens of jobs may be granted ahead, and only the oldest can be the next to have waited too long.
            if is_calm and is_one_waiting and allocation.awaits_cores:
                continue
            if allocation.has_handed_on and not (allocation.is_told_to_leave or allocation.held):
                continue
            # One job's fault must not keep the node from ending another's allocation.
            review = partial(self._review_allocation, allocation)
            wake_times.append(self._faults.run(f"tending allocation {allocation.id}", review, now))
            is_one_waiting |= allocation.awaits_cores
        return earliest(wake_times)

    def _review_allocation(self, allocation: NodeAllocation, now: float) -> float | None:
        """Evicts, gives back and winds down as is due. Returns when it next needs calling."""
        if allocation.deadline is not None and allocation.deadline <= now:
            self.evict(allocation, Reason.RUN_TIME_EXCEEDED, now)
        elif reason := self._presence.eviction:
            self.evict(allocation, reason, now)
        wake_at = None
        if not self.outbox.is_connected:
            wake_at = self._stand_in_for_controller(allocation, now)
        elif self._health_error:
            self._give_back_all(allocation)
        if allocation.is_over:
            self._wind_down(allocation)
            return wake_at
        if self.outbox.is_connected:
            wake_at = self._give_back_overdue(allocation, now)
        while allocation.backlog and self._presence.is_draining:
            self.attempts.give_back(allocation.backlog[-1])
        return earliest([wake_at, allocation.deadline])

    def _give_back_overdue(self, allocation: NodeAllocation, now: float) -> float | None:
        """Gives back a backlog that has waited too long for room. Returns when it will have, if it has not yet."""
        if not allocation.backlog:
            return None
        give_back_at = allocation.backlog[0].received_at + _BACKLOG_TIMEOUT
        if now < give_back_at:
            return give_back_at
        while allocation.backlog and allocation.next_to_start() is None:
            self.attempts.give_back(allocation.backlog[-1])
        return None

    def _give_back_all(self, allocation: NodeAllocation) -> None:
        """Lets other nodes have what this one cannot start. A NodeRelease that is owed can run nowhere else."""
        waives_release = (
            allocation.is_told_to_leave
            and allocation.is_unused
            and not any(held.slot for held in allocation.held.values())
        )
        for held in [*allocation.backlog, *allocation.releases]:
            if held.kind is not TaskKind.RELEASE or waives_release:
                self.attempts.give_back(held)

    def _stand_in_for_controller(self, allocation: NodeAllocation, now: float) -> float | None:
        """Ends the tasks that span nodes on time, as their runners cannot speak to each other.

        Returns when it next needs calling.
        """
        if now >= allocation.guest_gone_at:
            allocation.has_guest = False
        wake_times = [allocation.guest_gone_at] if allocation.has_guest else []
        for held in list(allocation.held.values()):
            if held.grant.closes_elsewhere and not held.stopped:
                if (left := held.grant.closes_elsewhere - self._ports.clock.time()) > 0:
                    wake_times.append(now + min(left, _GUEST_MARGIN))
                else:
                    held.eviction = Reason.WINDOW_CLOSED
                    self.attempts.stop(held, allocation.grace_period)
        return earliest(wake_times)

    def _wind_down(self, allocation: NodeAllocation) -> None:
        """Once the NodeRelease has run, stops what the NodePrep left, and then frees the allocation."""
        if allocation.held:
            return
        if leftovers := allocation.leftovers:
            order = messages.Stop(leftovers.attempt_id, allocation.grace_period)
            self._ports.executor.stop_leftovers(leftovers.slot, order)
        elif allocation.is_told_to_leave:
            del self.allocations[allocation.id]
            if allocation.owes_answer:
                self.outbox.report(messages.Left(allocation.id))

    def _flush(self, now: float) -> float | None:
        """Sends the waiting reports, unless the node has enough to do until more have gathered."""
        if not self.outbox.pending:
            return None
        due = self._flushed_at + _BATCH_INTERVAL
        if now < due and self._has_enough_to_do():
            return due
        self._flushed_at = now
        self.attempts.work.write_results()
        self._ports.link.send_reports(self.outbox.take_batch)
        return None

    def _has_enough_to_do(self) -> bool:
        """Says whether every core is in use, with enough work behind it to last until the controller has answered."""
        backlog = 0
        jobs_ahead = 0
        for allocation in self.allocations.values():
            if not allocation.backlog and allocation.used != allocation.size:
                return False
            backlog += len(allocation.backlog)
            jobs_ahead += not allocation.size.cores and bool(allocation.backlog)
        return backlog > 0 and (not jobs_ahead or len(self.outbox.pending) < jobs_ahead)

    def _sync(self, now: float) -> float | None:
        """Syncs the results that no controller has taken, after giving a connected one a moment to take them."""
        since = self._ports.ledger.unsynced_since
        if since is None:
            return None
        if self.outbox.is_connected and now < since + _SYNC_AFTER:
            return since + _SYNC_AFTER
        self.attempts.work.write_results()
        self._ports.ledger.sync()
        return None


def earliest(times: Iterable[float | None]) -> float | None:
    return min((at for at in times if at is not None), default=None)
