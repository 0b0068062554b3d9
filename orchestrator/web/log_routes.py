"""The routes of the API that read from a node: a sub-task's logs."""

from functools import partial

import msgspec
from aiohttp import web

from orchestrator.controller.api.requests import Requests
from orchestrator.model.errors import LogGone, NotFound, UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.messages import MAX_LOG_PIECE, LogPiece
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import find_job
from orchestrator.web import asking
from orchestrator.web.asking import user_of


async def log(requests: Requests, request: web.Request) -> web.StreamResponse:
    user = user_of(request)
    offset = asking.number(request, "offset", 0, least=-(10**15))
    order = await requests.read_as(user, partial(_log_order, request))

    async def read(start: int, length: int) -> LogPiece:
        piece = await requests.logs.piece(msgspec.structs.replace(order, offset=start, length=length), user)
        if piece.gone:
            raise LogGone(piece.gone)
        if piece.fault:
            raise UserError(f"its node cannot read this log: {piece.fault}")
        return piece

    size = (await read(0, 0)).size
    offset = min(offset, size) if offset >= 0 else max(size + offset, 0)
    end = min(size, offset + asking.number(request, "length", size))
    headers = {"Content-Type": "text/plain; charset=utf-8", "Log-Size": str(size), "Log-Offset": str(offset)}
    await (response := web.StreamResponse(headers=headers)).prepare(request)
    try:
        while offset < end and (data := (await read(offset, min(end - offset, MAX_LOG_PIECE))).data):
            await response.write(data)
            offset += len(data)
    except (UserError, ConnectionError):
        if request.transport:
            request.transport.abort()  # too late for a status, and half a log must not pass for a whole one
    return response


def _log_order(request: web.Request, reader: Reader) -> commands.GetLog:
    job = find_job(reader, request.match_info["job"])
    name = request.match_info["task"]
    index = asking.number(request, "index", 1)
    stored = reader.task(job.id, name)
    subtask = stored.numbering.number(index) if stored else None
    attempts = reader.status(job.id, stored.record.id, subtask).attempts if stored and subtask else 0
    attempt = asking.number(request, "attempt", attempts)
    if not (stored and subtask and 1 <= attempt <= attempts) or job.purged:
        raise NotFound(f"there is no such log of {job.name}/{name}/{index}", "it has not run, or has been purged")
    is_stderr = asking.choice(request, "stream", ("stdout", "stderr"), "stdout") == "stderr"
    return commands.GetLog(job.id, stored.record.id, subtask, attempt, "stderr" if is_stderr else "stdout", 0, 0)
