"""Decides which failed attempts count as having failed in the same way."""

import re

from orchestrator.model.records.jobs import Attempt
from orchestrator.model.states import State

# The words of an error that are likely to differ from item to item: those with a digit, quotations and file names.
_NAME_OR_NUMBER = re.compile(r"""'[^']*'|"[^"]*"|\S*(?:\d|\w[./]\w)\S*""")
# The numbers that say what went wrong, and not where or when.
_CODE = re.compile(
    r"""
    \b(?:http(?:/[\d.]+)?|status|(?:status_?)?code|errno|signal) ["':=\s(]* (\d{1,5}) (?!\w|\.\d)
    | \b(?:error|returned) [:=\s(]* (\d{1,5}) (?!\w|\.\d|\s(?-i:[a-z]))  # not "error: 12 frames are missing"
    """,
    re.IGNORECASE | re.VERBOSE,
)


def failure_key(attempt: Attempt) -> str | None:
    """Returns a text that is equal for attempts that failed alike, or None if this one did not fail."""
    if attempt.state is not State.FAILED:
        return None
    key = f"{attempt.reason} {attempt.exit_code} {attempt.node}"
    if not attempt.last_line:
        return key
    line = attempt.last_line
    values = attempt.item.values() if isinstance(attempt.item, dict) else [attempt.item]
    for value in values:
        if isinstance(value, str) and value.strip() and value.strip() in line:
            line = re.sub(rf"(?<!\w){re.escape(value.strip())}(?!\w)", "*", line)
    codes = map("".join, _CODE.findall(line))
    return " ".join([key, *_NAME_OR_NUMBER.sub("*", line).split(), *codes])
