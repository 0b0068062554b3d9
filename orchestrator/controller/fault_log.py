"""Writes unexpected exceptions to the controller's log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from orchestrator.model.errors import describe_exception

log = logging.getLogger("orchestrator")


def log_fault(error: BaseException, consequence: str) -> None:
    """Logs an exception with its traceback, unless the same one has lately been logged with the same consequence."""
    seen = _results(line := f"InternalError: {describe_exception(error)}; {consequence}")
    if not seen:
        seen.append(True)
        log.error("%s", line, exc_info=error)


@contextmanager
def logging_faults(consequence: str) -> Iterator[None]:
    """Logs an exception in place of raising it, for work that nothing else depends on."""
    try:
        yield
    except Exception as error:
        log_fault(error, consequence)


@lru_cache(maxsize=256)
def _results(line: str) -> list[bool]:
    return []
