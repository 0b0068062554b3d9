"""Fits a message to where it is shown. Messages are written to follow a name, as in "render is held"."""

import re

_COPULA = re.compile(r"^(?:is|was) ")


def alone(message: str) -> str:
    """Returns a message as it reads with nothing before it: "is held until noon" becomes "held until noon"."""
    return _COPULA.sub("", message)


def after_reason(message: str, reason: str) -> str:
    """Returns what a message adds to the reason before it: after Held, "is held until noon" becomes "until noon"."""
    text = alone(message)
    first_word = re.match(r"\w*[,:]? ?", text)
    assert first_word
    return text[first_word.end() :] if first_word[0].rstrip(",: ").lower() == reason.lower() else text


def reason_with_message(reason: str, message: str) -> str:
    """Returns `(REASON): MESSAGE`, or just `(REASON)` if the message adds nothing."""
    return f"({reason}): {message}" if after_reason(message, reason) else f"({reason})"
