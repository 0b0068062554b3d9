"""Keeps a link and a hub for each deployer that has nodes, or whose process is still there."""

import asyncio
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.loop import RETRY_INTERVAL, Loop, wait_for
from orchestrator.controller.nodes.connection import RunnerConnection
from orchestrator.controller.nodes.hub import Hub, NodeHandler
from orchestrator.core.engine import Decisions
from orchestrator.model import layout

if TYPE_CHECKING:
    from orchestrator.controller.provisioning.link import DeployerLink
    from orchestrator.model.protocol.deployers import Deployment


class _Deployer(NamedTuple):
    link: "DeployerLink"
    hub: Hub


class ProvisioningService:
    def __init__(self, state_dir: Path, loop: Loop, handler: NodeHandler) -> None:
        self._state_dir = state_dir
        self._loop = loop
        self._handler = handler
        self._deployments: dict[str, Deployment] = {}
        self._inherited: set[str] | None = None  # the deployers whose nodes an earlier controller requested
        self._deployers: dict[str, _Deployer] = {}
        self._wake = asyncio.Event()

    def runner_connection(self, node: str) -> RunnerConnection | None:
        return next(filter(None, (one.hub.runner_connection(node) for one in self._deployers.values())), None)

    def carry_out(self, decisions: Decisions) -> None:
        assert self._loop.core
        self._deployments = self._loop.core.deployments
        if self._inherited is None:
            self._inherited = set(self._deployments)
        for key, deployer in self._deployers.items():
            # The process must know that a node is in use before that node can have work.
            deployer.link.follow(self._deployments.get(key))
            deployer.hub.send(decisions.orders)
        if self._deployments and not self._deployments.keys() <= self._deployers.keys():
            self._wake.set()

    def hang_up(self) -> None:
        for deployer in self._deployers.values():
            deployer.hub.hang_up()

    def drop_logs(self, job_ids: list[int]) -> None:
        for deployer in self._deployers.values():
            deployer.hub.drop_logs(job_ids)
        for job_id in job_ids:
            shutil.rmtree(self._state_dir / layout.FETCHED_LOGS / str(job_id), ignore_errors=True)

    async def run(self) -> None:
        left_behind = self._folders()
        async with asyncio.TaskGroup() as group:
            while True:
                for key in (self._deployments.keys() | left_behind) - self._deployers.keys():
                    group.create_task(self._serve(key, self._add(key)))
                left_behind = set()
                await wait_for(self._wake, None)

    def _folders(self) -> set[str]:
        """Returns the keys of the deployers whose processes an earlier controller may have left."""
        with suppress(OSError):
            return {entry.name for entry in os.scandir(self._state_dir / layout.DEPLOYERS) if entry.is_dir()}
        return set()

    def _add(self, key: str) -> _Deployer:
        from orchestrator.controller.provisioning.link import DeployerLink

        link = DeployerLink(key, self._state_dir, self._loop, key in (self._inherited or ()))
        link.follow(self._deployments.get(key))
        self._deployers[key] = _Deployer(link, Hub(link, self._loop, self._handler, key))
        return self._deployers[key]

    async def _serve(self, key: str, deployer: _Deployer) -> None:
        from orchestrator.controller.provisioning.log_fetching import keep_fetching

        fetching = keep_fetching(self._state_dir, self._loop, deployer.hub, lambda: self._deployments.get(key))
        duties = [asyncio.create_task(duty) for duty in (deployer.hub.run(), fetching)]
        try:
            await deployer.link.run()
            if self._inherited:
                self._inherited.discard(key)
        except Exception as error:
            log_fault(error, "the deployer is connected to again")
            await asyncio.sleep(RETRY_INTERVAL)
        finally:
            for duty in duties:
                duty.cancel()
            del self._deployers[key]
            self._wake.set()
