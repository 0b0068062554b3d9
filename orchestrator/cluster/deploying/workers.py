"""Takes each requested node through its life: starts a worker, makes it that node, and gives it back."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from orchestrator.cluster.deploying import on_worker
from orchestrator.cluster.deploying.faults import DeployerFailed, failing_as
from orchestrator.cluster.deploying.fleets import Fleet
from orchestrator.cluster.deploying.timeouts import in_time, while_wanted
from orchestrator.model.protocol.deployers import Fault, WorkerReport

log = logging.getLogger("orchestrator")

_LOOK_INTERVAL = 0.5
_RETURNS_WITHIN = 10.0  # a nanny starts its worker again
_ANSWERS_WITHIN = 30.0
_RELEASE_STEP_WITHIN = 10.0
_STOP_PAUSES = (1, 5, 30, 120, 0)
_WENT_AWAY = Fault("a node went away before it was released")


class Roster:
    """The workers that a deployer's scheduler has, and the node that each has become."""

    def __init__(self, fleet: Fleet, client: Any, cluster: str) -> None:
        self.fleet = fleet
        self.client = client
        self.cluster = cluster
        self.addresses: dict[str, str] = {}  # by the worker's name
        self.claimed: set[str] = set()

    async def keep_current(self) -> None:
        while True:
            identity = await self.client.scheduler.identity(n_workers=-1)
            self.addresses = {str(worker["name"]): address for address, worker in identity["workers"].items()}
            await asyncio.sleep(_LOOK_INTERVAL)

    def claim(self, node: str) -> str | None:
        worker = self.fleet.claim(node, [name for name in self.addresses if name not in self.claimed])
        if worker is not None:
            self.claimed.add(worker)
        return worker

    async def run_on(self, address: str, function: Callable[..., Any], *arguments: object) -> Any:
        async with asyncio.timeout(_ANSWERS_WITHIN):
            answers = await self.client.run(function, *arguments, workers=[address])
        return answers[address]


class Worker:
    """One node's worker, from the request for it until it has been given back."""

    def __init__(self, node: str, roster: Roster, on_change: Callable[[], None]) -> None:
        self._node = node
        self._roster = roster
        self._on_change = on_change
        self._name: str | None = None
        self._requested_at = time.time()
        self._is_wanted = True
        self.report = WorkerReport()
        self.life = asyncio.create_task(self._live())

    def release(self) -> None:
        self._is_wanted = False

    async def has_runner(self) -> bool:
        """Says whether work may be running on the node. One that does not answer may have some."""
        if self._address is None:
            return False
        try:
            return bool(
                await self._roster.run_on(self._address, on_worker.has_runner, self._roster.cluster, self._node)
            )
        except Exception:
            return True

    @property
    def _address(self) -> str | None:
        return None if self._name is None else self._roster.addresses.get(self._name)

    async def _live(self) -> None:
        fault = None
        try:
            with failing_as("the deployer could not start a node"):
                await while_wanted(self._roster.fleet.start(self._node), lambda: self._is_wanted)
            with failing_as("a worker could not become a node; its Python may lack orchestrator"):
                await self._serve()
        except DeployerFailed as error:
            log.error("%s: %s", self._node, error, exc_info=error.__cause__)
            fault = error.fault
        if self._is_wanted and fault is None:
            fault = _WENT_AWAY
        self._set_report(replace(self.report, has_ended=True, fault=fault))
        await self._give_back()

    async def _serve(self) -> None:
        """Keeps the worker a node until it is released or has gone."""
        node_address = None
        seen_at = time.monotonic()
        while self._is_wanted:
            self._name = self._name or self._roster.claim(self._node)
            if self._name is None:
                seen_at = time.monotonic()
            elif address := self._address:
                if address != node_address:
                    await self._make_node(address)
                    node_address = address
                seen_at = time.monotonic()
            elif time.monotonic() > seen_at + _RETURNS_WITHIN:
                return
            await asyncio.sleep(_LOOK_INTERVAL / 2)

    async def _make_node(self, address: str) -> None:
        if self.report.started_at is None:
            # The controller must know when the node closes before it can give it work.
            age = await self._roster.run_on(address, on_worker.allocation_age)
            self._set_report(WorkerReport(started_at=max(time.time() - age, self._requested_at)))
        await self._roster.run_on(address, on_worker.become_node, self._roster.cluster, self._node)

    async def _give_back(self) -> None:
        roster = self._roster
        if address := self._address:
            with suppress(Exception):
                async with asyncio.timeout(_RELEASE_STEP_WITHIN):
                    await roster.run_on(address, on_worker.clear_out, roster.cluster, self._node)
        for pause in _STOP_PAUSES:
            try:
                await in_time(roster.fleet.stop(self._node))
                break
            except Exception:
                log.exception("%s could not be given back, and its machine may still be running", self._node)
                await asyncio.sleep(pause)
        if not roster.fleet.releases_together:
            await self._close_if_still_there()
        roster.claimed.discard(self._name or "")

    async def _close_if_still_there(self) -> None:
        """Has the worker exit, which ends its batch job. dask-jobqueue says nothing if it fails to cancel one."""
        give_up_at = time.monotonic() + _RELEASE_STEP_WITHIN
        while self._address and time.monotonic() < give_up_at:
            await asyncio.sleep(_LOOK_INTERVAL / 2)
        if address := self._address:
            with suppress(Exception):
                async with asyncio.timeout(_RELEASE_STEP_WITHIN):
                    await self._roster.client.retire_workers([address], close_workers=True)

    def _set_report(self, report: WorkerReport) -> None:
        self.report = report
        self._on_change()
