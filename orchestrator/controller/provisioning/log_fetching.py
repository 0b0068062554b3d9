"""Copies the logs of provisioned nodes whenever they are idle, so that they can be released with nothing lost."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.loop import Loop, log
from orchestrator.controller.nodes.connection import RunnerConnection
from orchestrator.controller.nodes.hub import Hub
from orchestrator.controller.provisioning.fetched_logs import FetchedLogs
from orchestrator.core.engine import inputs
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.deployers import Deployment, LogsToFetch
from orchestrator.model.protocol.log_ends import END_LENGTH
from orchestrator.model.protocol.messages import MAX_LOG_PIECE, LogPiece, ReadLog
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.states import Reason
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader
from orchestrator.views.logs import log_path

_CHECK_INTERVAL = 0.5
_RETRY_INTERVAL = 15.0
_ANSWERS_WITHIN = 30.0
_LOGS_IN_ONE_QUESTION = 500


async def keep_fetching(state_dir: Path, loop: Loop, hub: Hub, deployment: Callable[[], Deployment | None]) -> None:
    under_way: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            await asyncio.sleep(_CHECK_INTERVAL)
            under_way = {node: task for node, task in under_way.items() if not task.done()}
            current = deployment()
            if current is None:
                continue
            for wanted in current.logs:
                if wanted.node not in under_way and (connection := hub.runner_connection(wanted.node)):
                    under_way[wanted.node] = group.create_task(_fetch(state_dir, loop, connection, wanted))


async def _fetch(state_dir: Path, loop: Loop, connection: RunnerConnection, wanted: LogsToFetch) -> None:
    """Copies what it can of a node's logs, and tells the core if that is all of them."""
    outcomes = [await _fetch_job(state_dir, loop, connection, wanted, job_id) for job_id in wanted.job_ids]
    if all(outcomes):
        with suppress(UserError):
            await loop.submit(inputs.LogsFetched(wanted.node, wanted.last_allocation))
            return
    await asyncio.sleep(_RETRY_INTERVAL)


async def _fetch_job(
    state_dir: Path, loop: Loop, connection: RunnerConnection, wanted: LogsToFetch, job_id: int
) -> bool:
    try:
        record = loop.store.record(job_id)
        if record and not record.purged:
            copies = FetchedLogs(state_dir, job_id, wanted.node)
            ids = range(copies.fetched_below, wanted.below)
            attempts = await asyncio.to_thread(_attempts, state_dir, job_id, wanted.node, ids)
            await _Copier(connection, loop.machine.account_for(record.source.owner), copies).copy(attempts)
            await asyncio.to_thread(copies.mark_fetched, wanted.below)
        return True
    except (UserError, OSError, sqlite3.OperationalError) as error:
        why = str(error) or "it does not answer"
        log.warning("the logs of job %d cannot be fetched from %s for now: %s", job_id, wanted.node, why)
    except Exception as error:
        log_fault(error, f"the logs of {wanted.node} are fetched again")
    return False


def _attempts(state_dir: Path, job_id: int, node: str, ids: range) -> list[Attempt]:
    with closing(Reader(open_for_reading(state_dir))) as reader:
        # With no account there is no log, and nobody as whom the node could look for one.
        return [one for one in reader.attempts_on(job_id, node, ids) if one.reason is not Reason.ACCOUNT_MISSING]


class _Copier:
    """Copies one job's logs from one node, which reads them as the job's account."""

    def __init__(self, connection: RunnerConnection, account: str, copies: FetchedLogs) -> None:
        self._connection = connection
        self._account = account
        self._copies = copies

    async def copy(self, attempts: list[Attempt]) -> None:
        logs = [(one, stream) for one in attempts for stream in ("stdout", "stderr") if stream not in one.files]
        done = 0
        while some := logs[done : done + _LOGS_IN_ONE_QUESTION]:
            # Most logs are so short that their end is the whole.
            paths = [log_path(attempt, stream) for attempt, stream in some]
            piece = await self._ask(ReadLog(0, self._account, "", 0, END_LENGTH, paths))
            if not piece.ends:
                raise UserError(piece.fault or "its runner did not list them")
            short = []
            for (attempt, stream), end in zip(some, piece.ends, strict=False):
                if end is None or end.size > len(end.data):
                    await self._copy_in_pieces(attempt, stream)
                elif end.data:
                    short.append((attempt, stream, end.data))
            await asyncio.to_thread(self._copies.write_whole, short)
            done += len(piece.ends)

    async def _copy_in_pieces(self, attempt: Attempt, stream: str) -> None:
        path = log_path(attempt, stream)
        offset = 0
        while True:
            piece = await self._ask(ReadLog(0, self._account, path, offset, MAX_LOG_PIECE))
            if piece.fault:
                raise UserError(piece.fault)
            await asyncio.to_thread(self._copies.write, attempt, stream, offset, piece.data)
            offset += len(piece.data)
            if not piece.data or offset >= piece.size:
                return

    async def _ask(self, order: ReadLog) -> LogPiece:
        async with asyncio.timeout(_ANSWERS_WITHIN):
            return await self._connection.read_log(order)
