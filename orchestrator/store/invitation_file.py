"""The file beside the authority's key that lists the invitations and their revocations."""

from pathlib import Path

import msgspec

from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.invitations import Invitation


def read_invitations(state_dir: Path) -> list[Invitation]:
    """Returns the invitations that a state folder records. Raises UserError if the file is damaged."""
    path = state_dir / layout.INVITATIONS
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[Invitation])
    except FileNotFoundError:
        return []
    except (msgspec.DecodeError, UnicodeError) as error:
        remedy = "put it back from a backup; or delete it, which undoes every revocation, and revoke again"
        raise UserError(f"{path} is damaged ({error})", remedy) from None


def merge_invitations(*lists: list[Invitation]) -> list[Invitation]:
    """Joins lists of one cluster's invitations. What any of them has revoked stays revoked."""
    merged: dict[str, Invitation] = {}
    every = [invitation for some in lists for invitation in some]
    for one in sorted(every, key=lambda one: (one.revocation.at if one.revocation else 0, one.first_used_at or 0)):
        merged[one.serial or f"unseen {one.node.lower()}"] = one
    return list(merged.values())
