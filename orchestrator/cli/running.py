"""Sees jobs through for `run`: keeps a controller at hand, shows progress, and turns Ctrl-C into a cancel."""

import os
import signal
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from orchestrator.cli import client
from orchestrator.cli.options import open_reader
from orchestrator.cli.output import complain, say
from orchestrator.cli.progress import show_progress
from orchestrator.model import layout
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
from orchestrator.node.standby import StandbyRunner
from orchestrator.store.damage import noted_damage
from orchestrator.store.database import FILE_NAME
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import find_job, is_stuck

if TYPE_CHECKING:
    from orchestrator.controller.embedded import EmbeddedController

_POLL_INTERVAL = 0.05
_JOBS_PER_INTERVAL = 50  # a look at many jobs takes time from the controller, so it is taken less often
_CHECK_INTERVAL = 0.5
_SERVE_RETURNS_WITHIN = 10.0  # a restart of `serve` must not find its place taken
_START_WITHIN = 60.0
_RUNNERS_CONNECT_WITHIN = 0.5


def send_to_any_controller(state_dir: Path, job: str, request: Request) -> Reply:
    """Sends a request about an existing job to the running controller, or else to one started just for it."""
    find_job(open_reader(state_dir), job)  # before a controller makes a state where there is none
    with Follower(state_dir, cores=None) as follower:
        return follower.send(request)


def _records_to_refresh(reader: Reader, job_ids: list[int], is_first: bool) -> list[JobRecord]:
    """Reads the current records of the jobs that are being followed.

    Reading thousands would slow the controller, so the queued ones are skipped while any other is running.
    """
    if len(job_ids) > _JOBS_PER_INTERVAL and not is_first:
        others = reader.records(job_ids, with_queued=False)
        if any(job.reason is Reason.RUNNING for job in others):
            return others
    return reader.records(job_ids)


class Follower:
    def __init__(self, state_dir: Path, cores: int | None) -> None:
        self.began = time.time()
        self._state_dir = state_dir
        self._cores = cores
        self._cleanup = ExitStack()
        self._controller: ControllerStatus | None = None
        self._seen_at = 0.0
        self._own: EmbeddedController | None = None
        self._standby: StandbyRunner | None = None
        self._database: os.stat_result | None = None
        self._health_error = ""
        self._has_jobs = False
        self._interrupts = 0
        self._interrupts_sent = 0

    def __enter__(self) -> Self:
        if not os.path.exists(self._state_dir / layout.CONTROLLER_SOCKET):
            with suppress(OSError):  # the controller tries again, and reports why it cannot
                self._standby = StandbyRunner(self._state_dir / layout.runner_folder(socket.gethostname()))
                self._cleanup.callback(self._standby.dismiss)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def send(self, request: Request) -> Reply:
        """Gives one command to the running controller, or else to one that lasts only as long as this follower."""
        self._ensure_controller()
        return self._send(request)

    def run(self, command: RunJobs) -> list[JobRecord]:
        if not self._state_dir.exists():  # or a run from another folder would repeat all the work unnoticed
            say(f"Starting a new state in {self._state_dir}")
        self._ensure_controller()
        if self._controller and self._controller.folder is None:
            from orchestrator.controller.folder.claim import refuse_served_files

            refuse_served_files({offer.file for offer in command.offers if offer.file}, self._state_dir)
        if self._cores and not self._own:
            complain("--cores is ignored, because a controller is already running", severity="warning")
        if self._own and len(command.offers) > _JOBS_PER_INTERVAL:
            self._wait_for_runners()
        previous = signal.signal(signal.SIGINT, self._interrupted)
        self._cleanup.callback(signal.signal, signal.SIGINT, previous)
        self.began = time.time()
        reply = self._send(command)
        self._has_jobs = True
        for message in reply.messages:
            say(message)
        return self._follow(open_reader(self._state_dir), reply.job_ids)

    @property
    def _direct_call(self) -> client.DirectCall | None:
        return self._own.call if self._own and self._own.is_running else None

    def _send(self, request: Request) -> Reply:
        return client.send(self._state_dir, request, self._direct_call)

    def _wait_for_runners(self) -> None:
        """Gives the local runners a moment to connect. Each job that came before them would be reviewed twice."""
        reader = open_reader(self._state_dir)
        give_up_at = time.monotonic() + _RUNNERS_CONNECT_WITHIN
        while time.monotonic() < give_up_at and any(node.reason == "RunnerAway" for node in reader.nodes()):
            time.sleep(_POLL_INTERVAL / 10)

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
                for _ in range(1 + len(active) // _JOBS_PER_INTERVAL):
                    time.sleep(_POLL_INTERVAL)
                    if self._interrupts > self._interrupts_sent:
                        break

    def _check_controller(self, reader: Reader, active: list[JobRecord]) -> None:
        if time.monotonic() - self._seen_at > _CHECK_INTERVAL:
            self._ensure_controller()
            assert self._controller
            health_error = self._controller.health_error or next(
                (node.health_error for node in reader.nodes() if node.health_error), ""
            )
            if health_error and health_error != self._health_error:
                complain(health_error, "nothing more starts until that is mended", "warning")
            self._health_error = health_error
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

    def _ensure_controller(self) -> None:
        was_serving = self._controller is not None and self._controller.folder is not None
        take_over_at = time.monotonic() + (_SERVE_RETURNS_WITHIN if was_serving else 0)
        while (found := client.controller_status(self._state_dir, direct=self._direct_call)) is None:
            self._require_same_state()
            if time.monotonic() >= take_over_at or self._interrupts:
                self._start_controller(give_up=time.monotonic() > take_over_at + _START_WITHIN)
            else:
                time.sleep(_POLL_INTERVAL)
        self._controller = found
        self._seen_at = time.monotonic()
        self._require_same_state()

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
