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
        raise DeployerFailed(summary, _describe(error)[:_LONGEST_DETAIL]) from error


def _describe(error: BaseException) -> str:
    """Words an exception and its first cause. Dask wraps that in others, which say only that something failed."""
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    texts = (f"{type(one).__name__}: {one}".strip().removesuffix(":") for one in (error, chain[-1]))
    return " ".join(" Caused by ".join(dict.fromkeys(texts)).split())
