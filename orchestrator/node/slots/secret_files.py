"""Reads an attempt's secrets. A slot does so with the owner's rights, and no message ever quotes a file's contents."""

import codecs
from collections.abc import Mapping

from orchestrator.host import files
from orchestrator.model.states import Reason
from orchestrator.model.values import format_size
from orchestrator.node.slots.streams import NotStarted

_LARGEST = 2**16


class _Unusable(Exception):
    """A file's contents cannot be a variable's value."""


def read_secrets(paths: Mapping[str, str], node: str) -> dict[str, bytes]:
    """Returns the value of each variable, given the path of its file. Raises NotStarted."""
    values = {}
    for name, path in paths.items():
        try:
            values[name] = _value_of(files.read_as(None, path, _LARGEST + 1))
        except (OSError, _Unusable) as error:
            why = error.strerror if isinstance(error, OSError) else error
            message = f"could not read the secret {name} from {path} on node {node}: {why}"
            raise NotStarted(Reason.FILE_NOT_OPENED, message) from None
    return values


def _value_of(data: bytes) -> bytes:
    """Returns a file's contents without what an editor may have added. Raises _Unusable."""
    if len(data) > _LARGEST:
        raise _Unusable(f"it is larger than the limit of {format_size(_LARGEST)}")
    if b"\0" in data and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _Unusable("it is in UTF-16; save it as UTF-8")
    if b"\0" in data:
        raise _Unusable("it has a NUL byte, which no variable can hold; encode it, for example with base64")
    lines = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").split(b"\n")
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise _Unusable("it is empty")
    return b"\n".join(lines).rstrip(b"\r")
