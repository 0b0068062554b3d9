"""Carries out the administrators' commands that make, list and revoke invitations."""

from functools import cached_property
from pathlib import Path

from orchestrator.controller.api.requester import Requester
from orchestrator.controller.loop import log
from orchestrator.controller.nodes.invitation_list import InvitationList, revocation_messages
from orchestrator.controller.nodes.network import NetworkService
from orchestrator.model.errors import UserError
from orchestrator.model.invitations import Invitation
from orchestrator.model.protocol import commands


class InvitationCommands:
    """Carries out the commands. Invitations can be listed and revoked even while no node can join."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir

    def entries(self, network: NetworkService | None) -> list[Invitation]:
        return self._list(network).entries

    async def answer(
        self, command: commands.InvitationCommand, requester: Requester, network: NetworkService | None
    ) -> commands.Reply | list[Invitation]:
        requester.require_admin()
        user = requester.user
        match command:
            case commands.ListInvitations():
                return self.entries(network)
            case commands.Invite():
                if network is None:
                    raise UserError(
                        "the controller takes no nodes over the network", "start it with --listen HOST:PORT"
                    )
                return commands.Reply(messages=[network.invite(command, user)])
            case commands.RevokeInvitation():
                return await self._revoke(command, user, network)

    async def _revoke(
        self, command: commands.RevokeInvitation, user: str, network: NetworkService | None
    ) -> commands.Reply:
        invitations = self._list(network)
        revoked = invitations.revoke(command, user)
        try:
            invitations.save()
        except UserError as error:
            message = f"the revocation holds only until the controller stops: {error.message}"
            raise UserError(message, error.remedy) from None
        finally:
            if network:
                await network.shut_out(revoked, user)
        messages = revocation_messages(command.node, revoked)
        log.info("%s [user %s]", " ".join(messages), user)
        return commands.Reply(messages=messages)

    def _list(self, network: NetworkService | None) -> InvitationList:
        return network.invitations if network and network.invitations else self._list_without_network

    @cached_property
    def _list_without_network(self) -> InvitationList:
        return InvitationList(self._state_dir)
