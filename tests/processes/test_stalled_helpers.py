"""When the controller kills its Dask helpers for their silence, on a virtual clock."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

from orchestrator.controller.nodes import network


class Helpers:
    """Stands for the helpers and the hub. They echo from some time after each start, until they freeze once."""

    def __init__(self, start_takes, freezes_at):
        self.start_takes = start_takes
        self.freezes_at = freezes_at
        self.now = 0.0
        self.echoed_at = -1.0
        self.starts = [0.0]

    def kill(self):
        self.starts.append(self.now)

    async def sleep(self, seconds):
        for _ in range(int(seconds)):
            self.now += 1
            is_frozen = self.starts[-1] < self.freezes_at <= self.now
            if self.now >= self.starts[-1] + self.start_takes and not is_frozen:
                self.echoed_at = self.now
        if self.now > 3000:
            raise TimeoutError


def test_helpers_that_start_slowly_get_longer_and_are_still_killed_soon_after_they_freeze(monkeypatch):
    helpers = Helpers(start_takes=200, freezes_at=1000)
    monkeypatch.setattr(network, "time", SimpleNamespace(monotonic=lambda: helpers.now))
    monkeypatch.setattr(network, "asyncio", helpers)
    with suppress(TimeoutError):
        asyncio.run(network.NetworkService._watch_for_stalls(SimpleNamespace(hub=helpers, _helpers=[helpers])))
    assert helpers.starts == [0, 60, 180, 1080, 1200]
    assert helpers.echoed_at == helpers.now
