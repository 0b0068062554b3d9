"""Fetches the ends of many attempts' logs, with one question to each node."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import GetLogEnds
from orchestrator.model.protocol.log_ends import LogEnd
from orchestrator.model.protocol.messages import LogPiece, ReadLog
from orchestrator.model.records.jobs import Attempt
from orchestrator.store.reader import Reader
from orchestrator.views.logs import log_path

_Ask = Callable[[Attempt, ReadLog], Awaitable[LogPiece]]  # puts an order to the node that has the attempt's logs


def wanted_attempts(request: GetLogEnds, reader: Reader) -> list[Attempt]:
    ended = reader.ended_attempts(request.job_id, request.task_id, request.first, request.last)
    wanted = set(request.attempt_ids)
    return [attempt for attempt in (*ended, *reader.live_attempts(request.job_id)) if attempt.id in wanted]


async def log_ends(request: GetLogEnds, attempts: list[Attempt], account: str, ask: _Ask) -> dict[int, LogEnd]:
    """Returns the logs' ends by attempt id. One that cannot be fetched is left out, and `GetLog` then says why."""
    by_node: defaultdict[tuple[str | None, str | None], list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        by_node[attempt.node if attempt.is_remote else None, attempt.windows_encoding].append(attempt)
    found: dict[int, LogEnd] = {}

    async def fetch(some: list[Attempt]) -> None:
        with suppress(UserError):
            while some:
                paths = [log_path(attempt, request.stream) for attempt in some]
                stamps = [attempt.stamp_of(request.stream) for attempt in some]
                order = ReadLog(0, account, "", 0, request.length, paths, stamps, some[0].windows_encoding)
                piece = await ask(some[0], order)
                if not piece.ends:  # a fault, or a runner of the first release
                    return
                found.update((attempt.id, end) for attempt, end in zip(some, piece.ends, strict=False) if end)
                some = some[len(piece.ends) :]

    await asyncio.gather(*map(fetch, by_node.values()))
    return found
