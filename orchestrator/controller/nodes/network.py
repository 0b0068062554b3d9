"""The controller's way onto Dask: a scheduler of its own or someone else's, and the keys that go with its own."""

import asyncio
import re
import time
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from orchestrator.cluster.installed import require_dask
from orchestrator.cluster.invitations import ADDRESS_PATTERN, invitation_text
from orchestrator.cluster.packets import WORK, Endpoint
from orchestrator.controller.loop import Loop, log
from orchestrator.controller.nodes.dask_helpers import Gateway, Helper, listening_address
from orchestrator.controller.nodes.hub import Hub, NodeHandler
from orchestrator.controller.nodes.invitation_list import InvitationList
from orchestrator.controller.nodes.scheduler_helper import SchedulerHelper
from orchestrator.host import files
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.invitations import Invitation
from orchestrator.model.protocol.commands import Invite
from orchestrator.model.values import check_name
from orchestrator.store.restore_mark import last_restore_epoch

_STALLED_AFTER = 60.0
_LONGEST_STALL_TIMEOUT = 480.0
_WORK_INTERVAL = 0.5


@dataclass(frozen=True)
class Network:
    listen: tuple[str, int] | None = None
    dask: str | None = None


class NetworkService:
    def __init__(self, network: Network, state_dir: Path, loop: Loop, handler: NodeHandler) -> None:
        require_dask()
        from orchestrator.cluster.certificates import Authority

        (folder := state_dir / layout.CLUSTER).mkdir(mode=0o700, exist_ok=True)
        # Topics and nodes' folders carry it, so that no runner mistakes another state's grants for this one's.
        self._cluster = files.lasting_token(state_dir / layout.CLUSTER_ID)
        self.address = listening_address(*network.listen) if network.listen else network.dask or ""
        self._epoch = last_restore_epoch(state_dir)
        if network.listen and not (state_dir / layout.AUTHORITY).exists():
            (state_dir / layout.INVITATIONS).unlink(missing_ok=True)  # none of them is good with a new authority
        self._authority = Authority(state_dir / layout.AUTHORITY) if network.listen else None
        self.invitations = InvitationList(state_dir) if network.listen else None
        gateway = self._endpoint("controller")
        if self.invitations:
            gateway = replace(gateway, gateway_serial=_serial_of(gateway))
        self._gateway = Gateway(gateway, folder / "dask.log")
        self._scheduler: SchedulerHelper | None = None
        self._helpers: list[Helper] = [self._gateway]
        if self.invitations:
            scheduler = replace(self._endpoint("scheduler", is_server=True), gateway_serial=gateway.gateway_serial)
            self._scheduler = SchedulerHelper(scheduler, folder / "dask.log", self.invitations)
            self._helpers.append(self._scheduler)
        elif not self.address.startswith("tls://"):
            log.warning("%s is not a tls:// address: whoever can reach it can run commands as any user", self.address)
        self._loop = loop
        self.hub = Hub(self._gateway, loop, handler)

    @property
    def health_error(self) -> str:
        connecting = "" if self.hub.is_listening else f"not connected to the Dask scheduler at {self.address}"
        return next((helper.health_error for helper in reversed(self._helpers) if helper.health_error), connecting)

    def invite(self, command: Invite, user: str) -> str:
        """Records a new invitation, and returns its text."""
        if self.invitations is None:
            raise UserError("this controller takes its nodes from an existing Dask cluster", "start a worker there")
        check_name(command.node)
        if not all(re.fullmatch(ADDRESS_PATTERN, address) for address in command.addresses):
            raise UserError("one of those is not an address", "write it like tls://10.0.0.1:8786")
        endpoint = self._endpoint(command.node)
        addresses = list(dict.fromkeys([self.address, *command.addresses]))
        invitation = Invitation(_serial_of(endpoint), command.node, time.time(), user, addresses)
        self.invitations.add(invitation)
        try:
            self.invitations.save()
        except UserError:
            self.invitations.forget(invitation)
            raise
        return invitation_text(command.node, endpoint, addresses[1:])

    async def shut_out(self, revoked: list[Invitation], user: str) -> None:
        """Closes the connections and the sessions that invitations had before they were revoked."""
        used = [invitation for invitation in revoked if invitation.first_used_at]
        if self._scheduler and used:
            await self._scheduler.expel([invitation.serial for invitation in used])
            for invitation in used:
                self.hub.shut_out(invitation.node, f"{user} revoked the invitation {invitation.id}")

    async def run(self) -> None:
        duties = [*(helper.run() for helper in self._helpers), self.hub.run(), self._watch_for_stalls()]
        if self._authority is None:
            duties.append(self._report_work())
        await asyncio.gather(*duties)

    def _endpoint(self, name: str, is_server: bool = False) -> Endpoint:
        credentials = self._authority.issue(name, is_server) if self._authority else None
        return Endpoint(self.address, self._cluster, credentials, self._epoch)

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
        timeout = _STALLED_AFTER
        while True:
            began = time.monotonic()
            await asyncio.sleep(timeout)
            is_our_own_stall = time.monotonic() - began > 1.1 * timeout
            if self.hub.echoed_at >= began:
                timeout = _STALLED_AFTER
            elif not is_our_own_stall:
                for helper in self._helpers:
                    helper.kill()
                # On a slow machine they may only have been starting, and would never get any further.
                timeout = min(2 * timeout, _LONGEST_STALL_TIMEOUT)


def _serial_of(endpoint: Endpoint) -> str:
    from orchestrator.cluster.certificates import read_certificate

    assert endpoint.credentials
    return read_certificate(endpoint.credentials.certificate).serial
