"""Where the command line gets an attempt's output: from its file if that is ours to read, and else from its node."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from orchestrator.cli import client
from orchestrator.cli.server_state import ServerState
from orchestrator.model import layout
from orchestrator.model.errors import LogGone, UserError
from orchestrator.model.protocol.commands import GetLog, GetLogEnds
from orchestrator.model.protocol.log_ends import LogEnd
from orchestrator.model.records.jobs import Attempt, JobRecord
from orchestrator.views.logs import log_path


def log_source(state_dir: Path, job: JobRecord) -> "LogSource":
    if isinstance(state_dir, ServerState):
        return LogSource(state_dir, is_direct=False)
    from orchestrator.host import users

    is_on_a_node = os.path.exists(state_dir / layout.MACHINE_ID)
    # Another user's path could lead anywhere, so it is followed with our rights only if there is no other way.
    is_own = job.source.owner == users.own_name()
    return LogSource(state_dir, not is_on_a_node and (is_own or client.controller_status(state_dir) is None))


class LogSource:
    """A `ReadPiece` that can fetch the ends of many logs ahead, and then answers from those where it can."""

    def __init__(self, state_dir: Path, is_direct: bool) -> None:
        self._state_dir = state_dir
        self._is_direct = is_direct
        self._ends: dict[str, dict[int, LogEnd]] = {}  # by stream and attempt id

    def __call__(self, attempt: Attempt, stream: str, offset: int, length: int) -> tuple[int, bytes]:
        if end := self._ends.get(stream, {}).get(attempt.id):
            start = offset - (end.size - len(end.data))
            if start >= 0 or not length:
                return end.size, end.data[start : start + length]
        return self._read_piece(attempt, stream, offset, length)

    def fetch_ends(self, attempts: list[Attempt], stream: str, length: int) -> None:
        """Fetches the ends of the logs of one task's attempts, which must be in order.

        It forgets the ends of that stream that it fetched before.
        """
        local = [attempt for attempt in attempts if self._is_direct and not attempt.is_remote]
        ends = self._read_ends(local, stream, length) if local else {}
        if others := [attempt for attempt in attempts if attempt.id not in ends]:
            ends |= self._ask_for_ends(others, stream, length)
        self._ends[stream] = ends

    def is_known_empty(self, attempt: Attempt, stream: str) -> bool:
        end = self._ends.get(stream, {}).get(attempt.id)
        return end is not None and not end.size

    def _read_ends(self, attempts: list[Attempt], stream: str, length: int) -> dict[int, LogEnd]:
        from orchestrator.host.log_files import read_ends

        paths = (log_path(attempt, stream) for attempt in attempts)
        found = read_ends(str(self._state_dir), paths, length, (attempt.stamp_of(stream) for attempt in attempts))
        return {attempt.id: end for attempt, end in zip(attempts, found, strict=True) if end}

    def _ask_for_ends(self, attempts: list[Attempt], stream: str, length: int) -> dict[int, LogEnd]:
        first = attempts[0]
        ids = [attempt.id for attempt in attempts]
        request = GetLogEnds(
            first.job_id, first.task_id, first.subtask, attempts[-1].subtask, ids, _named(stream), length
        )
        try:
            return client.get_log_ends(self._state_dir, request)
        except UserError:  # such as from a controller of the first release
            return {}

    def _read_piece(self, attempt: Attempt, stream: str, offset: int, length: int) -> tuple[int, bytes]:
        if self._is_direct and not attempt.is_remote:
            from orchestrator.host import log_files

            with suppress(PermissionError):
                path = str(self._state_dir / log_path(attempt, stream))
                return log_files.read_piece(path, offset, length, attempt.stamp_of(stream))
        request = GetLog(
            attempt.job_id, attempt.task_id, attempt.subtask, attempt.number, _named(stream), offset, length
        )
        piece = client.get_log(self._state_dir, request)
        if piece.gone:
            raise LogGone(piece.gone)
        if piece.fault:
            raise UserError(f"the node {attempt.node} cannot read this log: {piece.fault}")
        return piece.size, piece.data


def _named(stream: str) -> Literal["stdout", "stderr"]:
    return "stderr" if stream == "stderr" else "stdout"
