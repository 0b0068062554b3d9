"""Loads the modules that a controller can start without, before an upgrade can replace them with another release's."""

import asyncio
from importlib import import_module

from orchestrator.controller.fault_log import logging_faults

_DELAY = 5.0  # a short `run` has ended by then

MODULES = (
    "orchestrator.controller.api.diagnosis",
    "orchestrator.controller.filters.formats",
    "orchestrator.placeholders.comparison",
)


async def import_the_rest() -> None:
    await asyncio.sleep(_DELAY)
    for name in MODULES:
        with logging_faults("it is tried again when it is needed"):
            import_module(name)
        await asyncio.sleep(0)
