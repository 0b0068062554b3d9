"""Limits how long a deployer's call that never returns can keep its machines, and its process, from going."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

# A request that is interrupted can leave a job or a machine whose id was never learned, so this is long.
CALL_ENDS_WITHIN = 300.0
_CHECK_INTERVAL = 0.5


async def while_wanted(call: Awaitable[T], is_wanted: Callable[[], bool]) -> T:
    """Waits for a call for as long as its result is wanted, and then for a limited time. Raises TimeoutError."""
    task = asyncio.ensure_future(call)
    while not task.done() and is_wanted():
        await asyncio.wait([task], timeout=_CHECK_INTERVAL)
    return await in_time(task)


async def in_time(call: Awaitable[T]) -> T:
    """Waits for a call for a limited time, and then cancels it. Raises TimeoutError."""
    limit = asyncio.timeout(CALL_ENDS_WITHIN)
    try:
        async with limit:
            return await call
    except TimeoutError:
        if not limit.expired():
            raise
        raise TimeoutError("the deployer did not answer, so it was interrupted and may have left a machine") from None
