"""Globs in `inputs`. Only the manifest's own text can hold a wildcard, and a placeholder's value never does."""

import re

WILDCARD = re.compile(r"[*?[]")


def escaped(text: str) -> str:
    """Returns the glob that matches just this text."""
    return WILDCARD.sub(r"[\g<0>]", text)
