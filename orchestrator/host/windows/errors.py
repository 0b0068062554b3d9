"""Turns the errors of pywin32 into those of the standard library, which is what callers expect."""

from collections.abc import Iterator
from contextlib import contextmanager

import pywintypes


@contextmanager
def as_os_errors(path: object = None) -> Iterator[None]:
    """Raises OSError, with `winerror` set, in place of pywin32's error. It can decorate a function too."""
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), None if path is None else str(path), error.winerror) from None
