"""Makes, lists and revokes named tokens.

Each is one file in the state folder, named by the token's digest. Revoking deletes the file, so it works even when the
disk is full or the database is damaged.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from orchestrator.controller.api.requester import Requester
from orchestrator.host import files
from orchestrator.model import layout
from orchestrator.model.errors import NotFound, UserError, suggest
from orchestrator.model.protocol.commands import CreateToken, ListTokens, RevokeToken, TokenCommand
from orchestrator.model.protocol.named_tokens import NamedToken, TokenReply

PREFIX = "orch_"  # no signed token begins so, and a scanner for leaked secrets can look for it

_NAME = "[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_MOST_PER_USER = 100


def digest_of(token: str) -> str:
    """Returns a token's digest. A token is 256 random bits, so a fast hash with no salt is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class NamedTokens:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / layout.TOKENS
        self.on_revoked: list[Callable[[str], None]] = []  # each is given the digest
        self.link_with: Callable[[str], str] | None = None  # from a token to the dashboard's link

    def find(self, digest: str) -> NamedToken | None:
        """Returns the token with this digest, even if it has expired."""
        try:
            return msgspec.json.decode((self._folder / digest).read_bytes(), type=NamedToken)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def visible_to(self, requester: Requester) -> list[NamedToken]:
        """Lists a user's own tokens or, for an administrator, everyone's."""
        tokens = (token for token in self._by_digest().values() if requester.is_admin or token.user == requester.user)
        return sorted(tokens, key=lambda token: (token.user, token.name))

    def answer(self, command: TokenCommand, requester: Requester) -> TokenReply:
        """Carries out a command within a user's rights. Raises UserError."""
        if command.user not in (None, requester.user):
            requester.require_admin("you can manage only your own tokens")
        try:
            match command:
                case CreateToken():
                    return self._create(command, requester)
                case ListTokens():
                    return TokenReply([one for one in self.visible_to(requester) if command.user in (None, one.user)])
                case RevokeToken():
                    return self._revoke(command, requester)
        except OSError as error:
            raise UserError(f"cannot use {self._folder}: {error.strerror}", "check the state folder's disk") from None

    def _create(self, command: CreateToken, requester: Requester) -> TokenReply:
        user = command.user or requester.user
        if not re.fullmatch(_NAME, command.name):
            remedy = "use up to 64 letters, digits, ., _ and -, with a letter or digit first"
            raise UserError(f'"{command.name[:100]}" cannot be the name of a token', remedy)
        names = [token.name for token in self._by_digest().values() if token.user == user]
        if command.name in names:
            raise UserError(f'{user} already has a token "{command.name}"', "revoke it first, or choose another name")
        if len(names) >= _MOST_PER_USER:
            raise UserError(f"{user} has {len(names)} tokens, which is the limit", "revoke those that are not in use")
        now = time.time()
        expires_at = now + command.lifetime if command.lifetime else None
        token = NamedToken(command.name, user, command.is_read_only, now, requester.user, expires_at)
        secret = PREFIX + os.urandom(32).hex()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        files.sync_folder(self._folder.parent)
        files.write_durably(self._folder / digest_of(secret), msgspec.json.encode(token))
        return TokenReply([token], secret, self.link_with(secret) if self.link_with else None)

    def _revoke(self, command: RevokeToken, requester: Requester) -> TokenReply:
        user = command.user or requester.user
        for digest, token in self._by_digest().items():
            if (token.user, token.name) == (user, command.name):
                (self._folder / digest).unlink()
                for hook in self.on_revoked:
                    hook(digest)
                files.sync_folder(self._folder)
                return TokenReply([token])
        visible = self.visible_to(requester)
        remedy = suggest(command.name, [token.name for token in visible if token.user == user])
        if owners := [token.user for token in visible if token.name == command.name]:
            remedy = f"for the one of {owners[0]}, give --user {owners[0]}"
        raise NotFound(f'{user} has no token "{command.name[:100]}"', remedy)

    def _by_digest(self) -> dict[str, NamedToken]:
        digests = (path.name for path in self._folder.glob("*") if re.fullmatch(layout.TOKEN_FILE, path.name))
        return {digest: token for digest in digests if (token := self.find(digest))}
