"""Puts what goes wrong in a deployer into words."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.model.protocol.deployers import Fault

_LONGEST_DETAIL = 600


class DeployerFailed(Exception):
    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(f"{summary}: {detail}" if detail else summary)
        self.fault = Fault(summary, detail)


@contextmanager
def failing_as(summary: str) -> Iterator[None]:
    """Raises DeployerFailed for any exception. Its text becomes the detail, because it may quote the options."""
    try:
        yield
    except DeployerFailed:
        raise
    except Exception as error:
        detail = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
        raise DeployerFailed(summary, detail[:_LONGEST_DETAIL]) from error
