"""What is stored and told about a named token. The token itself is never stored."""

from msgspec import Struct


class NamedToken(Struct, frozen=True):
    name: str
    user: str
    is_read_only: bool
    created_at: float
    created_by: str
    expires_at: float | None = None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at


class TokenReply(Struct, frozen=True):
    """The tokens that a command made, listed or revoked."""

    tokens: list[NamedToken]
    secret: str = ""  # the token that was made
    link: str | None = None  # to the dashboard, with that token
