"""Sees jobs through for `run`: shows their progress, and turns Ctrl-C into a cancel."""

import signal
import sys
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from orchestrator.cli import client
from orchestrator.cli.options import open_reader
from orchestrator.cli.output import complain, say
from orchestrator.cli.progress import show_progress
from orchestrator.cli.server_state import ServerState
from orchestrator.model.errors import NoController, UserError
from orchestrator.model.protocol.commands import (
    Cancel,
    ControllerStatus,
    Follow,
    Reply,
    Request,
    RunJobs,
)
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import ENDED, Reason
from orchestrator.model.targets import Target
from orchestrator.store.reader import Reader
from orchestrator.transport.changes import Changes
from orchestrator.views.jobs import find_job, is_stuck

JOBS_PER_INTERVAL = 50  # a look at many jobs takes time from the controller, so it is taken less often

_CHECK_INTERVAL = 0.5
_SERVER_INTERVAL = 0.2
_SERVER_CHECK_INTERVAL = 10.0  # trouble that stops all work may leave no change to report


def follower_for(state_dir: Path, cores: int | None) -> "Follower":
    if isinstance(state_dir, ServerState):
        return _ServerFollower(state_dir, cores)
    from orchestrator.cli.running import LocalFollower  # it needs Linux

    return LocalFollower(state_dir, cores)


def send_to_any_controller(state_dir: Path, job: str, request: Request) -> Reply:
    """Sends a request about an existing job to the running controller, or else to one started just for it."""
    find_job(open_reader(state_dir), job)  # before a controller makes a state where there is none
    with follower_for(state_dir, cores=None) as follower:
        return follower.send(request)


def _records_to_refresh(reader: Reader, job_ids: list[int], is_first: bool) -> list[JobRecord]:
    """Reads the current records of the jobs that are being followed.

    Reading thousands would slow the controller, so the queued ones are skipped while any other is running.
    """
    if len(job_ids) > JOBS_PER_INTERVAL and not is_first:
        others = reader.records(job_ids, with_queued=False)
        if any(job.reason is Reason.RUNNING for job in others):
            return others
    return reader.records(job_ids)


class Follower(ABC):
    def __init__(self, state_dir: Path, cores: int | None) -> None:
        self.began = time.time()  # by the controller's clock
        self._state_dir = state_dir
        self._cores = cores
        self._cleanup = ExitStack()
        self._checked_at = 0.0
        self._health_error = ""
        self._has_jobs = False
        self._interrupts = 0
        self._interrupts_sent = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def send(self, request: Request) -> Reply:
        """Gives one command to the running controller, or else to one that lasts only as long as this follower."""
        self._ensure_controller()
        return self._send(request)

    def run(self, command: RunJobs) -> list[JobRecord]:
        self._prepare_for(command)
        previous = signal.signal(signal.SIGINT, self._interrupted)
        self._cleanup.callback(signal.signal, signal.SIGINT, previous)
        reply = self._send(command)
        self._has_jobs = True
        for message in reply.messages:
            say(message)
        return self._follow(open_reader(self._state_dir), reply.job_ids)

    @abstractmethod
    def _prepare_for(self, command: RunJobs) -> None:
        """Makes sure that a controller can take the jobs, and sets `began`."""

    @abstractmethod
    def _ensure_controller(self) -> ControllerStatus:
        """Returns the status of the controller, once there is one."""

    @abstractmethod
    def _pause(self, active: list[JobRecord]) -> None:
        """Waits until it is worth looking at the jobs again, or until Ctrl-C."""

    def _send(self, request: Request) -> Reply:
        return client.send(self._state_dir, request)

    def _warn_of_ignored_cores(self) -> None:
        if self._cores:
            complain("--cores is ignored, because a controller is already running", severity="warning")

    def _follow(self, reader: Reader, job_ids: list[int]) -> list[JobRecord]:
        jobs: dict[int, JobRecord] = {}
        with show_progress(reader) as show:
            while True:
                with reader.read_transaction():
                    unended = [job_id for job_id in job_ids if job_id not in jobs or jobs[job_id].state not in ENDED]
                    jobs |= {job.id: job for job in _records_to_refresh(reader, unended, is_first=not jobs)}
                    active = [job for job in jobs.values() if job.state not in ENDED]
                    is_over = all(is_stuck(reader, job) for job in active)
                show(list(jobs.values()))  # after the transaction, as the terminal may block
                if is_over:
                    return list(jobs.values())
                with suppress(NoController):
                    self._check_controller(reader, active)
                self._pause(active)

    def _check_controller(self, reader: Reader, active: list[JobRecord]) -> None:
        if time.monotonic() - self._checked_at > _CHECK_INTERVAL:
            health_error = self._ensure_controller().health_error or next(
                (node.health_error for node in reader.nodes() if node.health_error), ""
            )
            if health_error and health_error != self._health_error:
                complain(health_error, "nothing more starts until that is mended", "warning")
            self._health_error = health_error
            self._checked_at = time.monotonic()
            if unattended := [job.id for job in active if job.reason is Reason.WAITING_FOR_CONTROLLER]:
                self._send(Follow(unattended))
        if self._interrupts > self._interrupts_sent:
            interrupts = self._interrupts
            say("Canceling by force." if interrupts > 1 else "Canceling. Press Ctrl-C again to kill the tasks at once.")
            for job in active:
                try:
                    self._send(Cancel(Target(str(job.id)), "force" if interrupts > 1 else "plain"))
                except NoController:
                    raise
                except UserError as error:
                    say(error.message)
            self._interrupts_sent = interrupts

    def _interrupted(self, *_: object) -> None:
        self._interrupts += 1
        if self._interrupts == 1 and not self._has_jobs:
            say("The jobs will be canceled once the controller has taken them and checked their files.")
        if self._interrupts > 2:
            raise KeyboardInterrupt


class _Interrupted(Exception):
    """Ctrl-C has ended a wait for the server."""


class _ServerFollower(Follower):
    def __init__(self, state_dir: ServerState, cores: int | None) -> None:
        super().__init__(state_dir, cores)
        self._changes = Changes(state_dir.transport, _SERVER_INTERVAL)
        self._is_pausing = False

    def _prepare_for(self, command: RunJobs) -> None:
        self._warn_of_ignored_cores()
        self.began = self._ensure_controller().time

    def _ensure_controller(self) -> ControllerStatus:
        status = client.controller_status(self._state_dir)
        assert status
        return status

    def _pause(self, active: list[JobRecord]) -> None:
        with suppress(_Interrupted):
            try:
                self._is_pausing = True
                if self._interrupts == self._interrupts_sent:
                    self._wait_for_change([job.id for job in active])
            finally:
                self._is_pausing = False

    def _wait_for_change(self, job_ids: list[int]) -> None:
        only_events = not sys.stderr.isatty()  # only the bars on a terminal show more than the jobs' states
        self._changes.wait(job_ids, only_events, until=time.monotonic() + _SERVER_CHECK_INTERVAL)

    def _interrupted(self, *_: object) -> None:
        super()._interrupted()
        if self._is_pausing:
            self._is_pausing = False
            raise _Interrupted
