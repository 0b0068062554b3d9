"""Tokens that carry a user's name. They are signed rather than stored, so they outlast a restart."""

import base64
import hmac
import secrets
import time
from pathlib import Path
from typing import Literal

from orchestrator.host import files
from orchestrator.model import layout

# A cookie cannot be traded for another, so no token can be kept alive for ever.
# In place of a user's name, a "named-cookie" carries the digest of a named token.
Purpose = Literal["link", "cookie", "named-cookie"]
Fault = Literal["missing", "wrong", "expired"]


class Tokens:
    def __init__(self, state_dir: Path) -> None:
        if not (path := state_dir / layout.TOKEN_KEY).exists():
            files.write_durably(path, secrets.token_bytes(32))
        self._key = path.read_bytes()
        self.cookie_name = f"orchestrator-{self._signature('name')[:8]}"  # one browser may use several controllers

    def issue(self, purpose: Purpose, user: str, lifetime: float) -> str:
        claim = f"{user.encode().hex()}.{int(time.time() + lifetime):x}"
        return f"{claim}.{self._signature(f'{purpose}.{claim}')}"

    def user_of(self, purpose: Purpose, token: str) -> str | None:
        """Returns the token's user, or None if the token cannot be used."""
        return None if self.fault_of(purpose, token) else bytes.fromhex(token.partition(".")[0]).decode()

    def fault_of(self, purpose: Purpose, token: str) -> Fault | None:
        """Says why a token cannot be used. Only one with our signature is called expired."""
        if not token:
            return "missing"
        claim, _, signature = token.rpartition(".")
        if not token.isascii() or not hmac.compare_digest(signature, self._signature(f"{purpose}.{claim}")):
            return "wrong"
        _user, expiry = claim.split(".")
        return None if time.time() < int(expiry, 16) else "expired"

    def _signature(self, text: str) -> str:
        return base64.b32encode(hmac.digest(self._key, text.encode(), "sha256")[:20]).decode().lower()
