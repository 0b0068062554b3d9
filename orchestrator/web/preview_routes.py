"""The routes of the API that show an attempt's declared outputs as images. A client never names a path."""

from functools import partial

from aiohttp import web

from orchestrator.controller.api.log_reads import ANY_CONTENTS
from orchestrator.controller.api.requests import Requests
from orchestrator.model.errors import NotFound, UserError
from orchestrator.model.protocol.log_ends import FileStamp
from orchestrator.model.protocol.messages import MAX_LOG_PIECE, LogPiece
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Listing
from orchestrator.views.details import started_attempts
from orchestrator.views.previews import DeclaredOutput, Preview, PreviewState, declared_outputs
from orchestrator.web import params, streaming
from orchestrator.web.job_context import named_task
from orchestrator.web.params import user_of
from orchestrator.web.subtask_page import chosen_attempt

_MISSING = "there is no such file: it was never written, or has been deleted or moved"
_NEWER = "the file has changed since this attempt ended, so it is a later attempt's or has been edited"
_OLDER = "this attempt did not write the file, which is from before it started"


class _OutputFile:
    """A declared output on its node, as one user may read it."""

    def __init__(self, requests: Requests, output: DeclaredOutput, user: str) -> None:
        self._requests = requests
        self._output = output
        self._user = user

    async def preview(self) -> Preview:
        output = self._output
        start = await self._piece(range(MAX_LOG_PIECE), ANY_CONTENTS)
        if start.fault:
            return output.without_image(PreviewState.UNREADABLE, f"it cannot be read: {start.fault}")
        if start.gone:
            return output.without_image(PreviewState.MISSING, _MISSING)
        preview = output.preview(start.data, start.size)
        if preview.state == PreviewState.NOT_AN_IMAGE:
            return preview
        if not await self._fits(output.not_newer):
            return output.without_image(PreviewState.NEWER, _NEWER)
        if output.older and await self._fits(output.older):
            return output.without_image(PreviewState.OLDER, _OLDER)
        return preview

    async def read(self, offset: int, length: int) -> LogPiece:
        piece = await self._piece(range(offset, offset + length), self._output.not_newer)
        if piece.gone or piece.fault:
            raise UserError(piece.gone or piece.fault)
        return piece

    async def _fits(self, stamp: FileStamp) -> bool:
        return not (await self._piece(range(0), stamp)).gone

    async def _piece(self, span: range, stamp: FileStamp) -> LogPiece:
        output = self._output
        logs = self._requests.logs
        return await logs.output_piece(output.job, output.attempt, output.full_path, span, stamp, self._user)


async def previews(requests: Requests, request: web.Request) -> web.StreamResponse:
    """Says of each output of an attempt whether it can be shown, or why not."""
    user = user_of(request)
    outputs = await requests.read_as(user, partial(_outputs, request))
    found = [await _OutputFile(requests, output, user).preview() for output in outputs]
    return web.json_response(Listing(found).as_data())


async def image(requests: Requests, request: web.Request) -> web.StreamResponse:
    """Answers with one output of an attempt, if it is an image that the attempt left."""
    user = user_of(request)
    number = params.number(request, "output", 1, least=1)
    outputs = await requests.read_as(user, partial(_outputs, request))
    if number > len(outputs):
        raise NotFound(f"this attempt has no output {number}")
    file = _OutputFile(requests, outputs[number - 1], user)
    preview = await file.preview()
    if preview.media_type is None or preview.size is None:
        is_gone = preview.state in (PreviewState.MISSING, PreviewState.NEWER, PreviewState.OLDER)
        raise (NotFound if is_gone else UserError)(f"{preview.path}: {preview.message}")
    headers = {"Content-Type": preview.media_type, "Content-Length": str(preview.size)}
    return await streaming.send(request, file.read, range(preview.size), headers)


def _outputs(request: web.Request, reader: Reader) -> list[DeclaredOutput]:
    _, task = named_task(reader, request, params.index(request))
    attempts = started_attempts(reader, task)
    attempt = chosen_attempt(request, attempts, task.label(task.first_number))
    return declared_outputs(reader, task, attempt, attempts)
