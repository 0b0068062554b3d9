"""Named tokens, as they are listed."""

import time

from orchestrator.model.protocol.named_tokens import NamedToken
from orchestrator.views.answers import Answer, iso_time


class TokenView(Answer):
    name: str
    user: str
    read_only: bool
    created_at: str
    created_by: str
    expires_at: str | None
    expired: bool


def token_view(token: NamedToken) -> TokenView:
    return TokenView(
        name=token.name,
        user=token.user,
        read_only=token.is_read_only,
        created_at=iso_time(token.created_at),
        created_by=token.created_by,
        expires_at=iso_time(token.expires_at),
        expired=token.has_expired(time.time()),
    )
