"""The shipped runner's state machine on the rig's clock, with a fake executor. The test says when things happen."""

from collections import Counter, deque

from msgspec import msgpack

from orchestrator.model import versions
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.work_records import Position
from orchestrator.node.decisions.faults import Faults
from orchestrator.node.decisions.machine import RunnerMachine
from orchestrator.node.decisions.ports import Ports
from orchestrator.node.decisions.recovery import recover
from orchestrator.node.ledger import Ledger
from tests.support.fake_executor import Attempt, FakeExecutor


class _Surroundings:
    """The other ports: the rig's clock, and a healthy node with no logs."""

    health_error = ""

    def __init__(self, rig):
        self._rig = rig
        self._last_seen = rig.now.monotonic
        self._offset = 0.0

    def monotonic(self):
        """Follows the rig's clock, but does not go back with it when the controller's machine reboots alone."""
        now = self._rig.now.monotonic
        self._offset += max(self._last_seen - now, 0)
        self._last_seen = now
        return now + self._offset

    def time(self):
        return self._rig.now.wall

    def logged_jobs(self):
        return []

    def _do_nothing(self, *arguments):
        pass

    check = start = stop = forget_reads = forget_all = drop = _do_nothing


def _raise(doing, error):
    """Fails the test with an exception that a real runner would log and survive."""
    raise error


class FakeWorkLog:
    """Keeps its records in memory, and gives few in a page. A power cut loses nothing unless the test says so."""

    def __init__(self, name):
        self.retention = None
        self.records = []
        self.synced = 0
        self._name = name

    def name(self):
        return self._name

    def append(self, record, must_sync=False):
        self.records.append(msgpack.encode(record))
        self.synced = len(self.records) if must_sync else self.synced
        return ""

    def read(self, order):
        offset = order.position.offset if order.position else 0
        page = [msgpack.decode(data, type=messages.WorkRecord) for data in self.records[offset : offset + 5]]
        return messages.LogExcerpt(page, Position(1, offset + len(page)), is_last=not page)


class SimulatedRunner:
    def __init__(self, name, rig):
        self.name = name
        self.rig = rig
        self.orders = deque()  # on their way to it
        self.executor = FakeExecutor(self)
        self._boots = 0
        self._ledger = Ledger()
        self.work_log = FakeWorkLog(f"log-of-{name}")
        self.answers = deque()  # on their way from it
        self.reboot()

    # What it holds

    @property
    def is_connected(self):
        return self.machine.outbox.is_connected

    @property
    def pending(self):
        return self.machine.outbox.pending

    @property
    def results(self):
        return self._ledger.results

    @property
    def running(self):
        return self.executor.running

    @property
    def held(self):
        running = {attempt.grant.id: attempt for attempt in self.running}
        return {
            key: running.get(key) or Attempt(self, held.grant, held.launcher.definition)
            for key, held in self.machine.attempts.held.items()
        }

    @property
    def allocations(self):
        """The last order that set each of its allocations."""
        return {key: self._last_set[key] for key in self.machine.allocations if key in self._last_set}

    @property
    def start_counts(self):
        return Counter(held.label for held in self.rig.starts if held.runner is self)

    # The line to the controller

    def hello(self):
        self.machine.disconnect()
        self.answers.clear()
        hello = self.machine.connect()
        self.machine.obey([messages.Welcome(self.name, self.name, "/state", {})])
        return hello

    def hang_up(self):
        self.machine.disconnect()
        self.orders.clear()
        self.answers.clear()

    def send(self, answer):
        self.answers.append(answer)

    def send_reports(self, take_batch):
        """Leaves the reports waiting until the test flushes them."""

    def flush(self):
        self.machine.attempts.work.write_results()
        return self.machine.outbox.take_batch()

    def obey(self, order):
        if isinstance(order, messages.SetAllocation):
            self._last_set[order.id] = order
        elif isinstance(order, messages.Leave) and self.name not in self.rig.world.node_table.deferred:
            work = [one for one in self.held.values() if one.is_work and one.grant.allocation_id == order.allocation_id]
            assert all(self.rig.is_given_up(held) for held in work), "told to leave with work that is still wanted"
        self.machine.obey([order])

    # What happens on the node

    def start_what_fits(self):
        """Gives the state machine turns until nothing more is due."""
        now = self._clock.monotonic()
        for _ in range(100):
            self._wake_at = self.machine.take_turn(now)
            if not self.is_due:
                return
        raise AssertionError("the runner spins")

    @property
    def is_due(self):
        """Whether one of its timers has run out."""
        return self._wake_at is not None and self._wake_at <= self._clock.monotonic()

    def end(self, held, ending, leaves_processes=False):
        self.executor.end(held, ending, leaves_processes)

    def evict(self, allocation_id, reason):
        self.machine.evict(self.machine.allocations[allocation_id], reason, self._clock.monotonic())

    def see_user(self, busy):
        self.machine.see_activity(messages.Activity(busy, ["model"]))

    def crash(self):
        """Replaces the runner with one that finds its spool and journals."""
        recover(self._ledger, self.executor)
        self._start()

    def reboot(self):
        self._boots += 1
        self._ledger.start_afresh(f"spool-{self._boots}", f"boot-{self._boots}")
        self._start()

    def _start(self):
        self._clock = others = _Surroundings(self.rig)
        ports = Ports(
            clock=others,
            executor=self.executor,
            ledger=self._ledger,
            link=self,
            health=others,
            probes=others,
            logs=others,
            checks=others,
            work_log=self.work_log,
            inspector=others,
            version=lambda: versions.NUMBER,
            pid=1,
            log_path="runner.log",
        )
        self.machine = RunnerMachine(ports, Faults(others, _raise))
        self.executor.slots.clear()
        self.orders.clear()
        self.answers.clear()
        self._last_set = {}
        self._wake_at = None
