"""The controller's way onto Dask: a scheduler of its own or someone else's, and the keys that go with its own."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator.cluster.invitations import invitation_text
from orchestrator.cluster.packets import WORK, Endpoint
from orchestrator.controller.loop import Loop, log
from orchestrator.controller.nodes.dask_helpers import Gateway, Helper, listening_address, require_dask
from orchestrator.controller.nodes.hub import Hub
from orchestrator.host import files
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.node.api import Handler

_STALLED_AFTER = 60.0
_MOST_PATIENCE = 480.0
_WORK_INTERVAL = 0.5


@dataclass(frozen=True)
class Network:
    listen: tuple[str, int] | None = None
    dask: str | None = None


class NetworkService:
    def __init__(self, network: Network, state_dir: Path, loop: Loop, handler: Handler) -> None:
        require_dask()
        from orchestrator.cluster.certificates import Authority

        (folder := state_dir / layout.CLUSTER).mkdir(mode=0o700, exist_ok=True)
        # Topics and nodes' folders carry it, so that no runner mistakes another state's grants for this one's.
        self._cluster = files.lasting_token(folder / "id")
        self.address = listening_address(*network.listen) if network.listen else network.dask or ""
        self._authority = Authority(folder / "authority.pem") if network.listen else None
        self._gateway = Gateway(self._endpoint("controller"), folder / "dask.log")
        self._helpers: list[Helper] = [self._gateway]
        if self._authority:
            self._helpers.append(Helper("scheduler", self._endpoint("scheduler", is_server=True), folder / "dask.log"))
        elif not self.address.startswith("tls://"):
            log.warning("%s is not a tls:// address: whoever can reach it can run commands as any user", self.address)
        self._loop = loop
        self.hub = Hub(self._gateway, loop, handler)

    @property
    def health_error(self) -> str:
        connecting = "" if self.hub.is_listening else f"not connected to the Dask scheduler at {self.address}"
        return next((helper.health_error for helper in reversed(self._helpers) if helper.health_error), connecting)

    def invite(self, node: str) -> str:
        if self._authority is None:
            raise UserError("this controller takes its nodes from an existing Dask cluster", "start a worker there")
        return invitation_text(node, self._endpoint(node))

    async def run(self) -> None:
        duties = [*(helper.run() for helper in self._helpers), self.hub.run(), self._watch_for_stalls()]
        if self._authority is None:
            duties.append(self._report_work())
        await asyncio.gather(*duties)

    def _endpoint(self, name: str, is_server: bool = False) -> Endpoint:
        return Endpoint(
            self.address, self._cluster, self._authority.issue(name, is_server) if self._authority else None
        )

    async def _report_work(self) -> None:
        """Tells someone else's scheduler whether we have work, since it counts only Dask's tasks against idleness."""
        next_grant = None
        while True:
            has_work = True  # without a core we cannot tell
            if core := self._loop.core:
                # The count of grants shows work that came and went between two looks.
                has_work = core.has_remote_allocations or core.next_grant_id != next_grant
                next_grant = core.next_grant_id
            self._gateway.publish(WORK, b"1" if has_work else b"")
            await asyncio.sleep(_WORK_INTERVAL)

    async def _watch_for_stalls(self) -> None:
        """Has the helpers started again if none of our own messages comes back through them."""
        patience = _STALLED_AFTER
        while True:
            began = time.monotonic()
            await asyncio.sleep(patience)
            is_our_own_stall = time.monotonic() - began > 1.1 * patience
            if self.hub.echoed_at >= began:
                patience = _STALLED_AFTER
            elif not is_our_own_stall:
                for helper in self._helpers:
                    helper.kill()
                # On a slow machine they may only have been starting, and would never get any further.
                patience = min(2 * patience, _MOST_PATIENCE)
