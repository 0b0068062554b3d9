"""Invitations, as they are listed."""

from orchestrator.model.invitations import Invitation
from orchestrator.views.answers import Answer, iso_time


class InvitationView(Answer):
    node: str
    id: str | None  # None for a name that was revoked with no invitation on record
    state: str
    created_at: str | None
    created_by: str | None
    addresses: list[str]
    first_used_at: str | None
    revoked_at: str | None
    revoked_by: str | None


def invitation_views(invitations: list[Invitation]) -> list[InvitationView]:
    """Lists invitations by name and age. A name's own revocation is shown only if it has no invitation to show it."""
    names = {one.node.lower() for one in invitations if one.serial}
    shown = (one for one in invitations if one.serial or one.node.lower() not in names)
    return [_view(one) for one in sorted(shown, key=lambda one: (one.node.lower(), one.created_at or 0))]


def _view(invitation: Invitation) -> InvitationView:
    revocation = invitation.revocation
    return InvitationView(
        node=invitation.node,
        id=invitation.id or None,
        state="Revoked" if revocation else "Used" if invitation.first_used_at else "Unused",
        created_at=iso_time(invitation.created_at),
        created_by=invitation.created_by,
        addresses=invitation.addresses,
        first_used_at=iso_time(invitation.first_used_at),
        revoked_at=iso_time(revocation.at) if revocation else None,
        revoked_by=revocation.by if revocation else None,
    )
