"""The routes of the API that read and search a sub-task's logs."""

import re
from functools import partial

import msgspec
from aiohttp import web

from orchestrator.controller.api.requests import Requests
from orchestrator.model.errors import BadRequest, LogGone, NotFound, UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.messages import MAX_LOG_PIECE, LogPiece
from orchestrator.store.reader import Reader
from orchestrator.views.log_search import LONGEST_SEARCH, LogSearch
from orchestrator.web import params, streaming
from orchestrator.web.job_context import named_task
from orchestrator.web.params import user_of

MOST_MATCHES = 1000

_USUAL_MATCHES = 100
_SEARCHED_AT_ONCE = 2**24  # bytes, so that a search soon answers, and ends when its client stops asking


async def log(requests: Requests, request: web.Request) -> web.StreamResponse:
    """Answers with a log's bytes, or with the part of them that `offset` and `length` select."""
    offset = params.number(request, "offset", 0, least=-params.LARGEST_NUMBER)
    is_download = params.is_true(request, "download")
    order = await requests.read_as(user_of(request), partial(_log_order, request))
    read = partial(_read, requests, order, user_of(request))
    size = (await read(0, 0)).size
    offset = min(offset, size) if offset >= 0 else max(size + offset, 0)
    end = min(size, offset + params.number(request, "length", size))
    headers = {"Content-Type": "text/plain; charset=utf-8", "Log-Size": str(size), "Log-Offset": str(offset)}
    if is_download:
        headers["Content-Disposition"] = f'attachment; filename="{_file_name(request, order)}"'
        headers["Content-Length"] = str(end - offset)
    return await streaming.send(request, read, range(offset, end), headers)


async def search(requests: Requests, request: web.Request) -> web.StreamResponse:
    """Answers with the next lines of a log that contain `text`, and with the offset from which to search on."""
    text = request.query.get("text", "")
    if not 1 <= len(text) <= LONGEST_SEARCH or re.search("[\r\n]", text):
        raise BadRequest("text must say what to search for", f"give one line of 1 to {LONGEST_SEARCH} characters")
    start = params.number(request, "offset", 0)
    finder = LogSearch(text, start, params.number(request, "limit", _USUAL_MATCHES, least=1, most=MOST_MATCHES))
    order = await requests.read_as(user_of(request), partial(_log_order, request))
    while finder.wants_more and finder.offset - start < _SEARCHED_AT_ONCE:
        piece = await _read(requests, order, user_of(request), finder.offset, MAX_LOG_PIECE)
        finder.take(piece.data, piece.size)
    return web.json_response(finder.result().as_data())


async def _read(requests: Requests, order: commands.GetLog, user: str, offset: int, length: int) -> LogPiece:
    piece = await requests.logs.piece(msgspec.structs.replace(order, offset=offset, length=length), user)
    if piece.gone:
        raise LogGone(piece.gone)
    if piece.fault:
        raise UserError(f"its node cannot read this log: {piece.fault}")
    return piece


def _log_order(request: web.Request, reader: Reader) -> commands.GetLog:
    job, task = named_task(reader, request, params.index(request))
    task_id = task.stored.record.id
    subtask = task.first_number
    attempts = reader.status(job.id, task_id, subtask).attempts
    attempt = params.number(request, "attempt", attempts)
    if job.purged or not 1 <= attempt <= attempts:
        message = f"there is no such log of {job.name}/{task.label(subtask)}"
        raise NotFound(message, "it has not run, or has been purged")
    is_stderr = params.choice(request, "stream", ("stdout", "stderr"), "stdout") == "stderr"
    return commands.GetLog(job.id, task_id, subtask, attempt, "stderr" if is_stderr else "stdout", 0, 0)


def _file_name(request: web.Request, order: commands.GetLog) -> str:
    """Names a downloaded log, with only such characters as need no quoting in a header."""
    subtask = f"{request.match_info['task']}-{request.match_info['index']}"
    name = f"job-{order.job_id}-{subtask}-attempt-{order.number}-{order.stream}.log"
    return re.sub(r"[^A-Za-z0-9._-]", "_", name)
