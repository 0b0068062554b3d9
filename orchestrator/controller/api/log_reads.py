"""Reads attempts' logs and outputs through the runners of their nodes, for users who may see them."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from orchestrator.controller.api.log_ends import log_ends, wanted_attempts
from orchestrator.controller.api.requester import Requester
from orchestrator.controller.loop import Loop
from orchestrator.controller.nodes.connection import RunnerConnection, unreachable
from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.log_ends import FileStamp, LogEnd
from orchestrator.model.protocol.messages import LogPiece, ReadLog
from orchestrator.model.records.jobs import Attempt, JobRecord
from orchestrator.model.spec.home_paths import starts_at_home
from orchestrator.model.spec.systems import is_windows_path
from orchestrator.store.reader import Reader
from orchestrator.views.logs import log_path

ANY_CONTENTS = FileStamp(None, sys.float_info.max)  # every file fits it, so a read finds only whether it is gone

_LOG_PIECE_WITHIN = 30.0
_RUNNER_CONNECTS_WITHIN = 10.0  # of the controller's start
_RUNNER_POLL_INTERVAL = 0.05


class LogReads:
    """Reads logs for the API. `connection_to` finds the runner that has an attempt's logs, if it is connected."""

    def __init__(
        self,
        loop: Loop,
        read: Callable[[Callable[[Reader], list[Attempt]]], Awaitable[list[Attempt]]],
        connection_to: Callable[[Attempt], RunnerConnection | None],
    ) -> None:
        self._loop = loop
        self._read = read
        self._connection_to = connection_to
        self._started_at = time.monotonic()

    async def piece(self, request: commands.GetLog, user: str) -> LogPiece:
        """Fetches a piece of a log. The node reads it as the job's owner, who decides what the path leads to."""
        requester = Requester(user, await self._loop.is_admin(user))
        store = self._loop.store
        record = store.record(request.job_id)
        if record:
            requester.require_access(record, "read")
        attempt = store.attempt(request.job_id, request.task_id, request.subtask, request.number)
        if record is None or attempt is None:
            return LogPiece(0)
        path = log_path(attempt, request.stream)
        account = self._loop.machine.account_for(record.source.owner)
        stamp = attempt.stamp_of(request.stream) or (ANY_CONTENTS if request.stream in attempt.files else None)
        order = ReadLog(0, account, path, request.offset, request.length, [], [stamp], attempt.windows_encoding)
        return await self._read_log(attempt, order)

    async def output_piece(
        self, job: JobRecord, attempt: Attempt, path: str, span: range, stamp: FileStamp, user: str
    ) -> LogPiece:
        """Fetches a piece of a declared output, which the attempt's node reads as the job's owner.

        The path is absolute, or starts with `~`.
        """
        Requester(user, await self._loop.is_admin(user)).require_access(job, "read")
        account = self._loop.machine.account_for(job.source.owner)
        if starts_at_home(path):
            if attempt.is_remote:
                return LogPiece(0, fault=f"only the node {attempt.node} knows where ~ is")
            path = await asyncio.to_thread(os.path.expanduser, f"~{account}{path[1:]}")
        is_full = os.path.isabs(path) or (attempt.windows_encoding and is_windows_path(path))
        if not is_full:  # the node would look among its logs
            return LogPiece(0, fault=f"the folder of {path} is not known")
        try:
            return await self._read_log(attempt, ReadLog(0, account, path, span.start, len(span), stamps=[stamp]))
        except UserError as error:
            raise UserError(f"the outputs are on the node {attempt.node}, which is unreachable", error.remedy) from None

    async def ends(self, request: commands.GetLogEnds, user: str) -> dict[int, LogEnd]:
        requester = Requester(user, await self._loop.is_admin(user))
        record = self._loop.store.record(request.job_id)
        if record is None:
            return {}
        requester.require_access(record, "read")
        attempts = await self._read(partial(wanted_attempts, request))
        return await log_ends(request, attempts, self._loop.machine.account_for(record.source.owner), self._read_log)

    @property
    def _expects_local_runner(self) -> bool:
        """Whether this machine's runner is about to connect. A client that outlasts a restart asks before it has."""
        core = self._loop.core
        return bool(core and core.local_nodes) and time.monotonic() < self._started_at + _RUNNER_CONNECTS_WITHIN

    async def _read_log(self, attempt: Attempt, order: ReadLog) -> LogPiece:
        while not (attempt.is_remote or self._connection_to(attempt)) and self._expects_local_runner:
            await asyncio.sleep(_RUNNER_POLL_INTERVAL)
        runner_connection = self._connection_to(attempt)
        if runner_connection is None and attempt.is_remote:
            return await self._read_without_node(attempt, order)
        if runner_connection is None:
            raise unreachable(attempt.node)
        try:
            async with asyncio.timeout(_LOG_PIECE_WITHIN):
                return await runner_connection.read_log(order)
        except TimeoutError:
            raise unreachable(attempt.node) from None

    async def _read_without_node(self, attempt: Attempt, order: ReadLog) -> LogPiece:
        """Reads a log of a provisioned node that has gone, from the copy that was fetched before it went."""
        from orchestrator.controller.provisioning.fetched_logs import FetchedLogs

        copies = FetchedLogs.of(self._loop.storage.state_dir, attempt)
        if attempt.id >= copies.fetched_below:
            core = self._loop.core
            if core and core.has_released(attempt.node):
                return LogPiece(0, gone=f"the node {attempt.node} went away before this log could be fetched")
            raise unreachable(attempt.node)
        if not os.path.isabs(order.path):
            return await asyncio.to_thread(copies.read, order)
        # A task's own file is normally on a shared file system, and its stamp shows whether it is the same here.
        here = replace(attempt, is_remote=False)
        if self._connection_to(here) is None:
            return LogPiece(0, gone=f"the output went to {order.path}, and no node is left to read it")
        return await self._read_log(here, order)
