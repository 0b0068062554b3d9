"""Starts and stops a deployer's workers one at a time, by the names of their nodes."""

import inspect
from abc import ABC, abstractmethod
from typing import Any

from distributed.utils import import_term

from orchestrator.cluster.deploying.faults import DeployerFailed


class Fleet(ABC):
    """Asks one kind of deployer for workers, and gives them back."""

    releases_together = False

    def __init__(self, cluster: Any) -> None:
        self.cluster = cluster
        self.wall_time: float | None = None

    @abstractmethod
    async def start(self, node: str) -> None:
        """Asks for a worker. It may return long before that worker runs."""

    @abstractmethod
    async def stop(self, node: str) -> None:
        """Gives a worker back, or withdraws the request for it."""

    @abstractmethod
    def claim(self, node: str, free_workers: list[str]) -> str | None:
        """Returns the name of a node's worker, if it is among those that have connected and are no node yet."""

    async def close(self) -> None:
        await self.cluster.close()


class SpecFleet(Fleet):
    """The workers of a `SpecCluster`, made from its specs as it would make them.

    Its own `scale` cannot say which worker to remove, and does not tell which of several has failed.
    """

    def __init__(self, cluster: Any) -> None:
        super().__init__(cluster)
        # A deployer with fixed machines, such as SSH, has a spec for each and would start them all.
        self._unused_specs: list[Any] = [] if cluster.new_spec else list(cluster.worker_spec.values())
        cluster.worker_spec.clear()
        self._specs: dict[str, Any] = {}
        self._workers: dict[str, Any] = {}

    async def start(self, node: str) -> None:
        spec = self._specs[node] = self._take_spec()
        options = spec.get("options", {}) | {"name": node}
        if "kwargs" in options:  # SSH gives its worker only these
            options["kwargs"] = options["kwargs"] | {"name": node}
        kind = import_term(spec["cls"]) if isinstance(spec["cls"], str) else spec["cls"]
        scheduler = self.cluster.scheduler
        self._workers[node] = kind(getattr(scheduler, "contact_address", None) or scheduler.address, **options)
        await self._workers[node]

    async def stop(self, node: str) -> None:
        if node in self._workers:
            await self._workers[node].close()
            del self._workers[node]
        if (spec := self._specs.pop(node, None)) and not self.cluster.new_spec:
            self._unused_specs.append(spec)  # last, so that a host which has failed is not the next to be tried

    def claim(self, node: str, free_workers: list[str]) -> str | None:
        name = str(getattr(self._workers.get(node), "name", None) or node)  # some clouds choose their own
        return name if name in free_workers else None

    def _take_spec(self) -> Any:
        spec = self.cluster.new_spec or (self._unused_specs.pop(0) if self._unused_specs else None)
        if spec is None:
            raise DeployerFailed("the deployer has no more machines", "lower max, or give it more hosts")
        if len(spec.get("group", ())) > 1:
            raise DeployerFailed("the deployer starts several workers together", "have it start one at a time")
        return spec


class CountedFleet(Fleet):
    """The workers of a deployer that can only be told how many to have.

    A lower number could cost a worker that is busy, so the number falls only to zero.
    """

    releases_together = True

    def __init__(self, cluster: Any) -> None:
        super().__init__(cluster)
        self._nodes: set[str] = set()
        self._number = 0

    async def start(self, node: str) -> None:
        self._nodes.add(node)
        if len(self._nodes) > self._number:
            await self._scale(len(self._nodes))

    async def stop(self, node: str) -> None:
        self._nodes.discard(node)
        if not self._nodes:
            await self._scale(0)

    def claim(self, node: str, free_workers: list[str]) -> str | None:
        return next(iter(free_workers), None)

    async def _scale(self, number: int) -> None:
        self._number = number
        if inspect.isawaitable(scaling := self.cluster.scale(number)):
            await scaling
