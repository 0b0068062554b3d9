"""The runner's loop, which gives the state machine its events and the time, and decides when the process may exit."""

import os
import selectors
import socket
import sys
import time
from collections.abc import Callable

from orchestrator.model import layout
from orchestrator.model.protocol.messages import Activity
from orchestrator.node.decisions.faults import Faults
from orchestrator.node.decisions.machine import RunnerMachine, earliest
from orchestrator.node.decisions.ports import Ports
from orchestrator.node.executor import AttemptReport
from orchestrator.node.fault_log import FaultLog
from orchestrator.node.health import Health
from orchestrator.node.home import Home
from orchestrator.node.inspector import Inspector
from orchestrator.node.probes import Probes
from orchestrator.node.slots.check_orders import CheckOrders
from orchestrator.node.slots.log_orders import LogOrders
from orchestrator.node.slots.slot_requests import SlotAnswer, SlotRequests
from orchestrator.node.spool import Spool
from orchestrator.node.uplink import Uplink
from orchestrator.node.work_log import WorkLog

if sys.platform == "win32":
    from orchestrator.node.windows.executor import WindowsExecutor as SlotExecutor
    from orchestrator.node.windows.executor import WindowsPool as Pool
    from orchestrator.node.windows.launching import WindowsLauncher as Launcher
else:
    from orchestrator.node.slots.executor import SlotExecutor
    from orchestrator.node.slots.launching import Launcher
    from orchestrator.node.slots.pool import Pool

_PAUSE_AFTER_A_FAULT = 0.05
_FIRST_CALL_WITHIN = 10.0
_LONGEST_WAIT = 3600.0


class Runner:
    def __init__(self, home: Home, listener: socket.socket, spool: Spool, version: Callable[[], str]) -> None:
        fault_log = FaultLog()
        self._home = home
        self._spool = spool
        self._selector = selectors.DefaultSelector()
        self._faults = Faults(time, fault_log.log)
        self._health = Health(home, spool, self._move_in)
        self._uplink = Uplink(self._selector, self._faults)
        self._probes = Probes(self._selector, self._on_activity)
        self._inspector = Inspector(self._selector, self._uplink.send)
        self._pool = Pool(self._selector, self._on_slot_report, self._helper_pids, home, fault_log)
        self._requests = SlotRequests(self._pool, self._uplink.send)
        ports = Ports(
            clock=time,
            executor=SlotExecutor(home, self._pool),
            ledger=spool,
            link=self._uplink,
            health=self._health,
            probes=self._probes,
            logs=LogOrders(home.state_dir, self._requests),
            checks=CheckOrders(self._requests, Launcher),
            work_log=WorkLog(home.folder, lambda: spool.last_grant),
            inspector=self._inspector,
            version=version,
            pid=os.getpid(),
            log_path=str(home.folder / layout.RUNNER_LOG),
        )
        self._machine = RunnerMachine(ports, self._faults)
        self._uplink.serve(listener, self._machine)

    def run(self) -> None:
        """Works until the runner is no longer needed. No exception ends it."""
        give_up_at = time.monotonic() + _FIRST_CALL_WITHIN
        while not self._health.is_replaced:  # if it is, the slots stop their tasks when we exit
            now = time.monotonic()
            listen_at = self._faults.run("listening for its controller", self._uplink.resume_listening, now)
            wake_times = [listen_at, self._machine.take_turn(now)]
            if self._is_stranded():
                break
            if not self._uplink.expects_a_call and not self._is_needed():
                if self._uplink.has_been_called or now >= give_up_at:
                    break
                wake_times.append(give_up_at)
            wake_at = earliest(wake_times)
            timeout = _LONGEST_WAIT if wake_at is None else min(wake_at - now, _LONGEST_WAIT)
            for key, events in self._selector.select(timeout):
                self._call_back(key.data, events)
        self._probes.stop()
        if not self._health.is_replaced:
            self._pool.close()
        if self._home.is_intact:
            self._spool.rewrite()

    def _call_back(self, callback: Callable[[int], None], events: int) -> None:
        try:
            callback(events)
        except Exception as error:
            self._faults.note("handling an event", error)
            time.sleep(_PAUSE_AFTER_A_FAULT)  # the event may still be there

    def _is_needed(self) -> bool:
        """Says whether the runner has work, or results that the next runner would not find."""
        if self._machine.has_work:
            return True
        return bool(self._spool.results and (self._spool.health_error or not self._home.is_intact))

    def _is_stranded(self) -> bool:
        """Says whether this is a local runner that has lost its folder, and has nothing a controller could use."""
        if not self._health.is_homeless or self._home.is_joined:
            return False
        if self._home.may_be_rebuilt:
            return not (self._machine.has_work or self._spool.results)
        return not self._machine.has_started_attempts

    def _move_in(self, listener: socket.socket) -> None:
        """Starts using a folder that has been made again."""
        self._uplink.listen_on(listener)
        self._pool.spend_all()  # they hold the old folder open

    def _helper_pids(self) -> list[int]:
        return self._probes.pids() + self._inspector.pids()

    def _on_activity(self, activity: Activity) -> None:
        self._machine.see_activity(activity)

    def _on_slot_report(self, attempt_id: int, report: AttemptReport | SlotAnswer) -> None:
        if isinstance(report, SlotAnswer):
            self._requests.finish(attempt_id, report)
        elif self._requests.is_request(attempt_id):
            self._requests.finish(attempt_id, None)
        else:
            self._machine.take_report(attempt_id, report)
