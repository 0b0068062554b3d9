"""`wait`: until jobs have ended."""

import math
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import click

from orchestrator.cli import client
from orchestrator.cli.options import JOB, Parsed, complete_job, open_reader, state_option
from orchestrator.cli.output import complain, say
from orchestrator.cli.server_state import ServerState
from orchestrator.model.errors import NoController, UserError
from orchestrator.model.protocol.commands import Sync
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import ENDED, State
from orchestrator.model.values import format_duration, parse_duration
from orchestrator.store.reader import Reader
from orchestrator.transport.changes import Changes
from orchestrator.transport.local import is_locked, no_controller
from orchestrator.views.jobs import conditions, find_job, look_up

POLL_INTERVAL = 0.05

_CHECK_INTERVAL = 0.5
_RESTART_WITHIN = 10.0
_START_WITHIN = 2.0


class ControllerProbe:
    """Waits for a controller's changes. It gives up when there is none, but not while one starts or restarts."""

    def __init__(self, state_dir: Path, interval: float = POLL_INTERVAL) -> None:
        self._state_dir = state_dir
        self._changes = Changes(client.transport_to(state_dir), interval)
        self._check_at = 0.0
        self._give_up_at = time.monotonic() + _START_WITHIN
        self._is_there = False

    def check(self, is_last_chance: bool = False) -> bool:
        """Says whether a controller is there. Raises NoController when it has been away too long."""
        if isinstance(self._state_dir, ServerState):
            return True  # every request to a server waits for it to come back, and raises if it does not
        now = time.monotonic()
        if now >= self._check_at or not self._is_there:
            self._check_at = now + _CHECK_INTERVAL
            self._is_there = client.controller_status(self._state_dir) is not None
        if self._is_there:
            self._give_up_at = now + _RESTART_WITHIN
        elif is_last_chance or (now >= self._give_up_at and not is_locked(self._state_dir)):
            raise no_controller(self._state_dir)
        return self._is_there

    def wait(
        self,
        job_ids: Collection[int] = (),
        only_events: bool = False,
        until: float = math.inf,
        give_up_at: float = math.inf,
    ) -> None:
        """Waits as `Changes.wait` does. It also returns if this machine's controller is away, for `check` to judge."""
        try:
            self._changes.wait(job_ids, only_events, until, give_up_at)
        except NoController:
            if isinstance(self._state_dir, ServerState):
                raise
            if self._is_there:
                self._give_up_at = time.monotonic() + _RESTART_WITHIN
            self._is_there = False


@click.command()
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True, type=JOB, shell_complete=complete_job)
@click.option("--timeout", type=Parsed("duration", parse_duration), help="Give up after this long, such as 90s or 2h.")
@state_option
def wait(jobs: tuple[str, ...], timeout: float | None, state_dir: Path) -> None:
    """Wait for jobs to end. Exits 0 only if all Finished."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    probe = ControllerProbe(state_dir)
    if unknown := next((job for job in jobs if not look_up(open_reader(state_dir), job)), None):
        _look_for_new_files(state_dir, unknown, probe, deadline)
    reader = open_reader(state_dir)
    # Said at once, since nobody wants to learn after hours that they have waited for the wrong version.
    warnings = _refused_edits(reader, [find_job(reader, job) for job in jobs])
    for warning in warnings:
        complain(warning, severity="warning")
    while True:
        records = [find_job(reader, job) for job in jobs]
        if all(record.state in ENDED for record in records):
            break
        is_late = time.monotonic() >= deadline
        probe.check(is_last_chance=is_late)
        if is_late:
            say(f"Timed out after {format_duration(timeout or 0)}.")
            break
        probe.wait([record.id for record in records], only_events=True, until=deadline, give_up_at=deadline)
    for warning in _refused_edits(reader, records):
        if warning not in warnings:
            complain(warning, severity="warning")
    for record in records:
        say(f"{record.name} (job {record.id}) {record.state}: {record.message or record.reason}")
    sys.exit(0 if all(record.state is State.FINISHED for record in records) else 1)


def _refused_edits(reader: Reader, records: list[JobRecord]) -> list[str]:
    """Returns a warning for each of these jobs that is not what its file now says."""
    return [
        f"the latest edit of {record.name} was refused, and {condition.message}"
        for record in records
        for condition in conditions(reader, record)
        if condition.type == "ManifestInvalid"
    ]


def _look_for_new_files(state_dir: Path, job: str, probe: ControllerProbe, deadline: float) -> None:
    """Has the controller scan its folder, since the job's file may have been put there a moment ago."""
    try:
        while not probe.check(is_last_chance=time.monotonic() >= deadline):
            time.sleep(POLL_INTERVAL)
    except NoController as error:
        raise NoController(f'there is no job "{job}", and {error.message}', error.remedy) from None
    with suppress(UserError):
        client.send(state_dir, Sync())
