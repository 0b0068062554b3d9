"""Decodes requests, and encodes the refusals that errors become."""

import msgspec

from orchestrator.model.errors import BadRequest, UserError
from orchestrator.model.protocol import commands

_decoder: msgspec.json.Decoder[commands.Request] = msgspec.json.Decoder(commands.Request)


def decode_request(body: bytes) -> commands.Request:
    """Returns the request that a body holds. Raises BadRequest."""
    try:
        return _decoder.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise not_understood(error) from None


def not_understood(error: Exception) -> BadRequest:
    message = f"the controller does not understand this request: {error}"
    return BadRequest(message, "if you have upgraded, restart the controller")


def refusal_of(error: UserError) -> commands.Refusal:
    """Returns the API's answer to a request that ended in this error."""
    return commands.Refusal(error.message, error.remedy, error.code, error.diagnostics or msgspec.UNSET)


def encode_refusal(error: UserError, request: bytes) -> tuple[int, bytes]:
    """Returns the HTTP status and the body that refuse a request, in a form that its sender can read."""
    refusal = refusal_of(error)
    if _is_from_command_line(request):
        # The first release's command fails on any other key. Later ones take the code from the status.
        return refusal.status, msgspec.json.encode({"message": refusal.message, "remedy": refusal.remedy})
    return refusal.status, msgspec.json.encode(refusal)


def _is_from_command_line(request: bytes) -> bool:
    """Recognises the command line by the internal key `isChecked`, which is in all of its requests."""
    try:
        return "isChecked" in msgspec.json.decode(request, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
