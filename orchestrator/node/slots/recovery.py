"""Finds and kills what dead slots have left running, and reads from their journals what became of their attempts."""

import time
from pathlib import Path

from orchestrator.host import processes
from orchestrator.host.identity import Identity
from orchestrator.model.protocol.messages import Ended, Ending, Returned
from orchestrator.model.states import Reason
from orchestrator.node.executor import MARKER
from orchestrator.node.ledger import Ledger, Result, Starting
from orchestrator.node.slots import attempt_logs, item_file, journal, slot_cgroups

_POLL_INTERVAL = 0.02


class SlotRecovery:
    def __init__(self, runner_folder: Path) -> None:
        self._folder = runner_folder
        self._state_dir = runner_folder.parent.parent

    def recover(self, ledger: Ledger) -> None:
        """Waits for a dead runner's slots to stop their tasks, and kills whatever is left."""
        started = [record for record in ledger.held.values() if record]
        started += [record.start for record in ledger.left_behind.values() if record.start]
        if started:
            self._end_attempts(started, ledger)
        slot_cgroups.clear_up_after_dead_runner(self._folder)

    def _end_attempts(self, started: list[Starting], ledger: Ledger) -> None:
        # A slot stops its tree by itself when its runner goes, and the task is owed its grace period.
        deadline = time.monotonic() + max(record.grace_period for record in started) + 1
        while time.monotonic() < deadline and any(processes.is_alive(record.slot) for record in started):
            time.sleep(_POLL_INTERVAL)
        known = [record.slot for record in started] + [record.process for record in ledger.spawned.values()]
        _kill_leftovers(known, {ledger.marker(record.id) for record in started})
        for slot in {record.slot for record in started}:
            item_file.remove_left_by(slot, self._state_dir)

    def result(self, start: Starting, why_lost: str) -> Result:
        """Says what became of an attempt, by its slot's journal. With no journal, it may have run and is lost.

        The attempt that was under way gets whatever output is in the slot's spare logs.
        """
        steps = journal.read(self._folder, start.slot)
        if steps is not None:
            for step in steps:
                if step.ended.id == start.id:
                    return step.ended
            if start.follows and all(step.next_id != start.id for step in steps):
                return Returned(start.id)
            attempt_logs.name_spares(start.slot, start.id, self._state_dir)
        return Ended(start.id, Ending.LOST, start.at, time.time(), None, Reason.NODE_LOST, f"was lost: {why_lost}")


def _kill_leftovers(known: list[Identity], markers: set[str]) -> None:
    while True:
        roots = [identity.pid for identity in known if processes.is_alive(identity)]
        roots += processes.with_variable(MARKER, markers)
        known = [identity for pid in processes.trees(roots) if (identity := processes.identify(pid))]
        if not known:
            return
        processes.send_signal(identity.pid for identity in known)
        time.sleep(_POLL_INTERVAL)
