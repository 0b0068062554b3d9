"""Where the command line gets an attempt's output: from its file if that is ours to read, and else from its node."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrator.cli import client
from orchestrator.model import layout
from orchestrator.model.commands import GetLog
from orchestrator.model.errors import UserError
from orchestrator.model.records import Attempt, JobRecord
from orchestrator.views.logs import ReadPiece


def log_source(state_dir: Path, job: JobRecord) -> ReadPiece:
    from orchestrator.host import users

    is_on_a_node = os.path.exists(state_dir / layout.MACHINE_ID)
    # Another user's path could lead anywhere, so it is followed with our rights only if there is no other way.
    is_own = job.source.owner == users.user_name(os.geteuid())
    is_direct = not is_on_a_node and (is_own or client.controller_status(state_dir) is None)
    return partial(_read_piece, state_dir, is_direct)


def _read_piece(
    state_dir: Path, is_direct: bool, attempt: Attempt, stream: str, offset: int, length: int
) -> tuple[int, bytes]:
    from orchestrator.host import files

    if is_direct and not attempt.is_remote:
        path = state_dir / attempt.files.get(stream, layout.log_file(attempt.job_id, attempt.id, stream))
        with suppress(PermissionError):
            return files.read_piece(str(path), offset, length)
    request = GetLog(
        attempt.job_id,
        attempt.task_id,
        attempt.subtask,
        attempt.number,
        "stderr" if stream == "stderr" else "stdout",
        offset,
        length,
    )
    piece = client.get_log(state_dir, request)
    if piece.fault:
        raise UserError(f"the node {attempt.node} cannot read this log: {piece.fault}")
    return piece.size, piece.data
