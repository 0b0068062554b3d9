"""Finds out whether the node can record and start work, without needing a grant to try."""

import socket
import time
from collections.abc import Callable

from orchestrator.host import file_systems
from orchestrator.node import log_store
from orchestrator.node.decisions.faults import BackOff
from orchestrator.node.home import Home, Taken
from orchestrator.node.spool import Spool

_CHECK_INTERVAL = 1.0


class Health:
    def __init__(self, home: Home, spool: Spool, on_rebuilt: Callable[[socket.socket], None]) -> None:
        self.is_homeless = False
        self.is_replaced = False  # by another runner
        self._home = home
        self._spool = spool
        self._on_rebuilt = on_rebuilt
        self._why = ""
        self._check_at = 0.0
        self._refusals = BackOff()

    @property
    def health_error(self) -> str:
        return self._why or self._spool.health_error

    def could_not_start(self, why: str) -> None:
        """Pauses the node after a start that failed through no fault of the task's."""
        if not self._why:
            # Our own checks may not see this cause. The pause then grows, so that work is not passed back and forth.
            self._refusals.fail(time.monotonic())
            self._why = self._why_unable() or why
            self._check_at = self._refusals.retry_at

    def check(self, now: float) -> float:
        """Looks at the folder and the disk, if that is due. Returns when it next needs calling."""
        if now >= self._check_at:
            self._check_at = now + _CHECK_INTERVAL
            if self.is_homeless or not self._home.is_intact:
                self._why = self._rebuild()
            elif self.health_error or not self._looks_well():
                self._why = self._why_unable()
        return self._check_at

    def _looks_well(self) -> bool:
        """Checks the disk without writing to it, so that an idle node leaves its disk alone."""
        return file_systems.can_take_files(str(self._home.state_dir)) and self._spool.path.exists()

    def _why_unable(self) -> str:
        if not self._home.is_intact:
            return self._gone
        why = log_store.why_unusable(self._home.state_dir)
        if self._spool.health_error or not why:
            self._spool.rewrite()
        return why or self._spool.health_error

    @property
    def _gone(self) -> str:
        return f"its state folder has been deleted or replaced: {self._home.state_dir}"

    def _rebuild(self) -> str:
        # It waits for a second look, since a deletion that is under way would fail on what we made.
        was_homeless = self.is_homeless
        self.is_homeless = True
        if not (was_homeless and self._home.may_be_rebuilt):
            return self._gone
        try:
            self._on_rebuilt(self._home.rebuild())
        except Taken:
            self.is_replaced = True
            return self._gone
        except OSError as error:
            return f"{self._gone}, and it cannot be made again: {error.strerror}"
        self.is_homeless = False
        self._spool.rewrite()
        return self._why_unable()
