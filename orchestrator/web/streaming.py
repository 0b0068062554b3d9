"""Sends a file from a node to a client a piece at a time, so that it is never held whole."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from orchestrator.model.errors import UserError
from orchestrator.model.protocol.messages import MAX_LOG_PIECE, LogPiece

Read = Callable[[int, int], Awaitable[LogPiece]]  # from an offset and a length. It raises UserError


async def send(request: web.Request, read: Read, span: range, headers: dict[str, str]) -> web.StreamResponse:
    """Answers with a span of a file's bytes. Breaks the connection if they cannot all be read."""
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    offset = span.stop if request.method == "HEAD" else span.start
    try:
        while offset < span.stop:
            piece = await read(offset, min(span.stop - offset, MAX_LOG_PIECE))
            if not piece.data:
                raise UserError("the file has become shorter")
            await response.write(piece.data)
            offset += len(piece.data)
    except (UserError, ConnectionError):
        if request.transport:
            request.transport.abort()  # too late for a status, and half a file must not pass for a whole one
    return response
