"""Turns the bytes of a text sheet into lines."""

import codecs
import io
import json
import re

from orchestrator.manifest.tables.rows import fail
from orchestrator.model.errors import UserError

_WHICH_ENCODING = "Excel's plain CSV is cp1252 on a Western European or American Windows"
# Python's codecs for escapes and host names. Some take quadratic time, and some give text that cannot be stored.
_NOT_FOR_FILES = frozenset({"idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape", "utf-7"})


def check_encoding(name: str) -> None:
    """Raises UserError unless a sheet can be in the encoding of this name."""
    try:
        "".encode(name)
        is_known = codecs.lookup(name).name not in _NOT_FOR_FILES
    except (LookupError, ValueError):
        is_known = False
    if not is_known:
        remedy = f"name one such as cp1252, mac-roman or shift-jis; {_WHICH_ENCODING}"
        raise UserError(f'unknown encoding "{name[:80]}"', remedy)


def text_lines(data: bytes, encoding: str | None) -> list[str]:
    """Returns the lines of a text. With no encoding, it is UTF-8 or UTF-16."""
    lines = io.StringIO(text := _decoded(data, encoding), newline=None).readlines()
    if "\0" in text or "<<<<<<< " in text:
        for number, line in enumerate(lines, 1):
            if "\0" in line:
                fail(number, "the line holds a NUL character", "save the sheet again, as CSV UTF-8")
            if line.startswith("<<<<<<< "):
                fail(number, "the sheet holds a merge conflict", "resolve the conflict and remove its markers")
    return lines


def _decoded(data: bytes, encoding: str | None) -> str:
    has_mark = data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if encoding and has_mark and not codecs.lookup(encoding).name.startswith("utf"):
        fail(1, f"the sheet is marked as UTF-8 or UTF-16, but encoding is {encoding}", "remove encoding from the sweep")
    codec = encoding or json.detect_encoding(data)
    try:
        return data.decode(codec).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        offset = error.start + len(data) - len(error.object)  # the error may not count a BOM
        line = len(re.split("\r\n|[\r\n]", data[:offset].decode(codec, errors="replace")))
        if encoding:
            fail(line, f"line {line} is not {encoding} text", "correct the sweep's encoding, or save it as CSV UTF-8")
        remedy = f"save it as CSV UTF-8, or add encoding: NAME to the sweep; {_WHICH_ENCODING}"
        fail(line, f"line {line} is not UTF-8 or UTF-16 text, and the sweep names no encoding", remedy)
