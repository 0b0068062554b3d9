"""Records invitations and revocations, and judges each certificate by them."""

import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from orchestrator.host import files
from orchestrator.model import layout
from orchestrator.model.errors import NotFound, UserError, closest
from orchestrator.model.invitations import Invitation, NodeCertificate, Revocation
from orchestrator.model.protocol.commands import RevokeInvitation
from orchestrator.model.values import check_name
from orchestrator.store.invitation_file import merge_invitations, read_invitations


class InvitationList:
    """One state folder's invitations. Only the holder of the controller's lock may change them."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / layout.INVITATIONS
        self.entries = read_invitations(state_dir)
        self._is_saved = True

    def add(self, invitation: Invitation) -> None:
        self._put([invitation])

    def find(self, certificate: NodeCertificate) -> Invitation | None:
        return next((one for one in self.entries if one.serial == certificate.serial), None)

    def note_use(self, certificate: NodeCertificate, node: str) -> Invitation:
        """Returns a certificate's record, which is made if this is its first use.

        `node` is the name that its holder goes by, if that is known yet. It completes a name that was cut short.
        """
        if known := self.find(certificate):
            if known.first_used_at is None and known.revocation is None:
                self._put([known := replace(known, first_used_at=time.time())])
            return known
        is_whole = bool(node) and certificate.is_for(node)
        name = node if is_whole and certificate.may_be_cut_short else certificate.node
        seen = Invitation(certificate.serial, name, certificate.issued_at, first_used_at=time.time())
        if certificate.may_be_cut_short and not is_whole:
            return replace(seen, node="")
        self._put([seen := replace(seen, revocation=self._revocation_by_name(certificate, name))])
        return seen

    def revoke(self, command: RevokeInvitation, user: str) -> list[Invitation]:
        """Revokes the invitations that a command selects, and returns those that were in force."""
        check_name(command.node)
        named = [one for one in self.entries if one.node.lower() == command.node.lower()]
        if command.id is not None:
            chosen = [one for one in named if one.serial and one.id == command.id.lower()]
            if not chosen:
                raise NotFound(
                    f'{command.node} has no invitation "{command.id[:100]}"', "see: orchestrator get invitations"
                )
        elif named or command.unseen:
            chosen = [*(one for one in named if one.serial), Invitation("", named[0].node if named else command.node)]
        else:
            similar = closest(command.node, [one.node for one in self.entries])
            remedy = "add --unseen to revoke one that the first release made, or that was made after a restored backup"
            raise NotFound(
                f"no invitation for {command.node} is on record",
                f'did you mean "{similar}"? If not, {remedy}' if similar else remedy,
            )
        revoked = [replace(one, revocation=Revocation(time.time(), user)) for one in chosen if not one.revocation]
        self._put(revoked)
        return revoked

    def save(self) -> None:
        """Writes what has changed. Raises UserError if it cannot, and the changes then last only in memory."""
        if self._is_saved:
            return
        try:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            files.write_durably(self._path, msgspec.json.encode(self.entries))
        except OSError as error:
            raise UserError(f"cannot write {self._path}: {error.strerror}", "mend that, and try again") from None
        self._is_saved = True

    def forget(self, invitation: Invitation) -> None:
        """Removes the record of an invitation that was never handed out."""
        self.entries.remove(invitation)

    def _revocation_by_name(self, certificate: NodeCertificate, name: str) -> Revocation | None:
        """Returns the revocation of a name, if it came after this unrecorded certificate was made."""
        for one in self.entries:
            if not one.serial and one.revocation and one.node.lower() == name.lower():
                is_earlier = certificate.is_first_release or certificate.issued_at <= one.revocation.at
                return one.revocation if is_earlier else None
        return None

    def _put(self, changed: list[Invitation]) -> None:
        self.entries = merge_invitations(self.entries, changed)
        self._is_saved = False


def revocation_messages(node: str, revoked: list[Invitation]) -> list[str]:
    """Returns what to tell whoever has revoked these invitations."""
    if recorded := [one for one in revoked if one.serial]:
        return [f"Revoked the invitation {one.id} of {one.node}." for one in recorded]
    if revoked:
        return [f"No recorded invitation of {node} was in force. Any other that has been made so far is revoked."]
    return [f"That invitation of {node} was already revoked."]
