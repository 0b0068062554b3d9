"""The controller's end of its own Dask scheduler, which asks it whether to admit each certificate."""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from orchestrator.cluster import admission
from orchestrator.cluster.packets import Endpoint
from orchestrator.controller.loop import log
from orchestrator.controller.nodes.dask_helpers import Helper
from orchestrator.controller.nodes.invitation_list import InvitationList
from orchestrator.model.errors import UserError

_EXPELS_WITHIN = 5.0
_decoder: msgpack.Decoder[admission.FromScheduler] = msgpack.Decoder(admission.FromScheduler)


class SchedulerHelper(Helper):
    def __init__(self, endpoint: Endpoint, log_file: Path, invitations: InvitationList) -> None:
        super().__init__("scheduler", endpoint, log_file)
        self.on_packet = self._receive
        self._invitations = invitations
        self._one_expulsion = asyncio.Lock()
        self._has_expelled = asyncio.Event()
        self._warnings: set[str] = set()

    async def expel(self, serials: list[str]) -> None:
        """Returns when the scheduler has no connection left that was made with one of these certificates."""
        async with self._one_expulsion:
            self._has_expelled.clear()
            self._tell(admission.Expel(serials))
            with suppress(TimeoutError):
                async with asyncio.timeout(_EXPELS_WITHIN):
                    await self._has_expelled.wait()
                    return
            self.kill()  # that closes them too, and it is started again

    def _receive(self, payload: bytes) -> None:
        match _decoder.decode(payload):
            case admission.Question() as question:
                self._tell(self._judge(question))
            case admission.Expelled():
                self._has_expelled.set()
            case admission.Overstepped(certificate, what):
                self._warn_once(f"the holder of an invitation for {certificate.node} is refused: {what}")

    def _judge(self, question: admission.Question) -> admission.Verdict:
        invitation = self._invitations.note_use(question.certificate, question.node)
        try:
            self._invitations.save()
        except UserError as error:  # a full disk must not keep nodes from reporting
            self._warn_once(error.message)
        if invitation.revocation is None:
            return admission.Verdict(question.id, invitation.node)
        self._warn_once(f"the revoked invitation {invitation.id} of {invitation.node} was used, and is refused")
        return admission.Verdict(question.id, "", f"the invitation for {invitation.node} has been revoked")

    def _tell(self, message: admission.ToScheduler) -> None:
        self.publish("", msgpack.encode(message))

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            log.warning("%s", warning)
