"""Takes out of a log what a terminal would obey instead of showing."""

import re

# No escape sequence spans a newline here, so removing them leaves the lines' numbers as they were.
_ESCAPE_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*\x07?|[ -/]*[0-~])")


def without_escapes(data: bytes) -> str:
    """Returns a piece of a log as text, without its colours and other escape sequences."""
    return _ESCAPE_SEQUENCE.sub(b"", data).decode(errors="replace")
