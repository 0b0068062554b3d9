"""Keeps a controller at hand for `run` on this machine: the one that is running, or else one of its own."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from orchestrator.cli import client
from orchestrator.cli.following import JOBS_PER_INTERVAL, Follower
from orchestrator.cli.options import open_reader
from orchestrator.cli.output import say
from orchestrator.host import garbage
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import (
    ControllerStatus,
    Reply,
    Request,
    RunJobs,
)
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import NodeReason
from orchestrator.node.standby import StandbyRunner
from orchestrator.store.damage import noted_damage
from orchestrator.store.database import FILE_NAME

if TYPE_CHECKING:
    from orchestrator.controller.embedded import EmbeddedController

_POLL_INTERVAL = 0.05
_SHORT_POLL_INTERVAL = 0.005
_SHORT_RUN = 0.2  # until then, waiting for the next look would be much of the whole time
_SERVE_RETURNS_WITHIN = 10.0  # a restart of `serve` must not find its place taken
_START_WITHIN = 60.0
_RUNNERS_CONNECT_WITHIN = 0.5


class LocalFollower(Follower):
    def __init__(self, state_dir: Path, cores: int | None) -> None:
        super().__init__(state_dir, cores)
        self._controller: ControllerStatus | None = None
        self._own: EmbeddedController | None = None
        self._standby: StandbyRunner | None = None
        self._database: os.stat_result | None = None

    def __enter__(self) -> Self:
        garbage.pause_collection()
        self._cleanup.callback(garbage.resume_collection)
        if not os.path.exists(self._state_dir / layout.CONTROLLER_SOCKET):
            with suppress(OSError):  # the controller tries again, and reports why it cannot
                self._standby = StandbyRunner(self._state_dir / layout.runner_folder(socket.gethostname()))
                self._cleanup.callback(self._standby.dismiss)
        return self

    def _prepare_for(self, command: RunJobs) -> None:
        if not self._state_dir.exists():  # or a run from another folder would repeat all the work unnoticed
            say(f"Starting a new state in {self._state_dir}")
        if self._ensure_controller().folder is None:
            from orchestrator.controller.folder.claim import refuse_served_files

            refuse_served_files({submitted.file for submitted in command.manifests if submitted.file}, self._state_dir)
        if not self._own:
            self._warn_of_ignored_cores()
        if self._own and len(command.manifests) > JOBS_PER_INTERVAL:
            self._wait_for_runners()
        self.began = time.time()

    def _pause(self, active: list[JobRecord]) -> None:
        is_short = len(active) < JOBS_PER_INTERVAL and time.time() - self.began < _SHORT_RUN
        for _ in range(1 + len(active) // JOBS_PER_INTERVAL):
            time.sleep(_SHORT_POLL_INTERVAL if is_short else _POLL_INTERVAL)
            if self._interrupts > self._interrupts_sent:
                break

    @property
    def _direct_call(self) -> client.DirectCall | None:
        return self._own.call if self._own and self._own.is_running else None

    def _send(self, request: Request) -> Reply:
        return client.send(self._state_dir, request, self._direct_call)

    def _wait_for_runners(self) -> None:
        """Gives the local runners a moment to connect. Each job that came before them would be reviewed twice."""
        reader = open_reader(self._state_dir)
        give_up_at = time.monotonic() + _RUNNERS_CONNECT_WITHIN
        while time.monotonic() < give_up_at and any(node.reason == NodeReason.RUNNER_AWAY for node in reader.nodes()):
            time.sleep(_SHORT_POLL_INTERVAL)

    def _ensure_controller(self) -> ControllerStatus:
        was_serving = self._controller is not None and self._controller.folder is not None
        take_over_at = time.monotonic() + (_SERVE_RETURNS_WITHIN if was_serving else 0)
        while (found := client.controller_status(self._state_dir, direct=self._direct_call)) is None:
            self._require_same_state()
            if time.monotonic() >= take_over_at or self._interrupts:
                self._start_controller(give_up=time.monotonic() > take_over_at + _START_WITHIN)
            else:
                time.sleep(_POLL_INTERVAL)
        garbage.resume_collection()
        self._controller = found
        self._checked_at = time.monotonic()
        self._require_same_state()
        return found

    def _require_same_state(self) -> None:
        """Raises if the state is damaged or replaced, as a controller on a new one would not know the followed jobs."""
        if self._own and self._own.failure:
            raise self._own.failure
        if damaged := noted_damage(self._state_dir) if self._controller else None:
            raise damaged
        path = self._state_dir / FILE_NAME
        found = None
        with suppress(OSError):
            found = path.stat()
        if self._database and not (found and os.path.samestat(found, self._database)):
            raise UserError(f"{path} has been deleted or replaced; any running tasks go on", "put it back if you can")
        self._database = found if self._controller else None

    def _start_controller(self, give_up: bool) -> None:
        from orchestrator.controller.controller import AlreadyRunning, Settings
        from orchestrator.controller.embedded import EmbeddedController

        try:
            self._own = EmbeddedController(Settings(self._state_dir, self._cores, standby=self._standby))
            self._cleanup.callback(self._own.stop)
        except AlreadyRunning:  # another is starting or stopping
            if give_up:
                raise
            time.sleep(_POLL_INTERVAL)
