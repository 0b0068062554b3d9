"""Backs up the state, loses the database and restores it, in the way that the manual describes."""

import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator.cli import client
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Sync
from orchestrator.model.records.recovery import NodeAccount
from tests.soak.cluster import NODES


@dataclass
class Restore:
    backed_up_at: float
    lost_database: Path  # a folder, which the audit reads
    confirmed_at: float | None = None
    had_gaps: bool = False  # a node's work log was incomplete, so `recover` listed work in doubt


class Restores:
    def __init__(self, cluster, workload):
        self.cluster = cluster
        self.workspace = cluster.workspace
        self.workload = workload
        self.history = []
        self._backup = self.workspace.path / "backup.tar.gz"
        self._backed_up_at = None

    @property
    def is_held(self):
        return bool(self.history) and self.history[-1].confirmed_at is None

    def back_up(self):
        """Returns whether this is a time for a backup."""
        if self.is_held or "controller" in self.cluster.disks.full:
            return False
        ended_files, self._backed_up_at = self.workload.ended_files(), time.time()
        self.workspace.cli("backup", self._backup)
        self.workload.retire(ended_files)
        return True

    def can_restore(self):
        return self._backed_up_at and not self.is_held and "controller" not in self.cluster.disks.full

    def restore(self):
        """Replaces the database of a controller that has been killed."""
        (lost := self.workspace.path / f"lost-{len(self.history)}").mkdir()
        for path in self.workspace.state.glob("state.db*"):
            (lost / path.name).write_bytes(path.read_bytes())
            path.unlink()
        self.workspace.cli("restore", self._backup)
        self.history.append(Restore(self._backed_up_at, lost))
        self.workload.active |= self.workload.files.keys()

    def confirm_if_all_have_reported(self):
        """Returns whether it has ended the hold."""
        hold = self.is_held and self.cluster.read(lambda reader: reader.header().recovery_hold)
        if not hold or self.cluster.disks.full:
            return False
        if any(hold.nodes.get(name, NodeAccount.AWAITED) is NodeAccount.AWAITED for name in NODES):
            return False
        self.workload.mend_all()
        try:
            client.send(self.workspace.state, Sync())
        except UserError:  # the controller has been killed, or has yet to see that there is room
            return False
        restore = self.history[-1]
        self.workload.repeat_cancels(since=restore.backed_up_at)
        restore.had_gaps = self.cluster.read(lambda reader: reader.header().recovery_hold.has_gaps)
        self.workspace.cli("recover", "--confirm")
        restore.confirmed_at = time.time()
        return True
