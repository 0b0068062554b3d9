"""What a token or a cookie lets a request do, and the ending of the requests of a token that is revoked."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from orchestrator.controller.api.named_tokens import PREFIX, NamedTokens, digest_of
from orchestrator.web.tokens import Fault, Tokens

_COOKIE_LIFETIME = 30 * 86400


class Access(NamedTuple):
    user: str
    is_read_only: bool = False
    digest: str = ""  # of the named token from which it comes, if it does


class Authenticator:
    """Checks signed and named tokens, and the cookies for which they are exchanged."""

    def __init__(self, signed: Tokens, named: NamedTokens) -> None:
        self._signed = signed
        self._named = named
        self._in_progress: list[tuple[str, asyncio.Transport]] = []  # each with its named token's digest
        self.cookie_name = signed.cookie_name
        named.on_revoked.append(self._hang_up)

    def check_token(self, token: str) -> Access | Fault:
        if token.startswith(PREFIX):
            return self._check_digest(digest_of(token))
        user = self._signed.user_of("link", token)
        return Access(user) if user else self._signed.fault_of("link", token) or "wrong"

    def check_cookie(self, cookie: str) -> Access | Fault:
        if user := self._signed.user_of("cookie", cookie):
            return Access(user)
        if digest := self._signed.user_of("named-cookie", cookie):
            return self._check_digest(digest)
        if self._signed.fault_of("named-cookie", cookie) == "expired":
            return "expired"
        return self._signed.fault_of("cookie", cookie) or "wrong"

    def cookie_for(self, access: Access) -> str:
        """Returns a cookie. One for a named token holds only its digest, and so has no rights of its own."""
        if access.digest:
            return self._signed.issue("named-cookie", access.digest, _COOKIE_LIFETIME)
        return self._signed.issue("cookie", access.user, _COOKIE_LIFETIME)

    @contextmanager
    def until_revoked(self, access: Access, connection: asyncio.Transport | None) -> Iterator[None]:
        """Breaks a connection if the token is revoked while the block runs."""
        if not access.digest or connection is None:
            yield
            return
        self._in_progress.append(entry := (access.digest, connection))
        try:
            yield
        finally:
            self._in_progress.remove(entry)

    def _check_digest(self, digest: str) -> Access | Fault:
        token = self._named.find(digest)
        if token is None:
            return "wrong"
        return "expired" if token.has_expired(time.time()) else Access(token.user, token.is_read_only, digest)

    def _hang_up(self, revoked: str) -> None:
        for digest, connection in self._in_progress:
            if digest == revoked:
                connection.abort()
