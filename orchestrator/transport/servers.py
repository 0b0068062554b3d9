"""The address of a controller's HTTP server, with the credentials for it."""

import re
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.model.errors import UserError

_FORM = "write it like https://head.example:8470, or give the link that `orchestrator status` prints there"
_FINGERPRINT_PREFIXES = ("sha256=", "sha256:")


class Server(Struct, frozen=True, omit_defaults=True):
    url: str  # the scheme, the host and the port
    token: str = ""
    ca_file: str = ""  # the authorities to trust, in place of the system's
    fingerprint: str = ""  # the SHA-256 digest of the one certificate to trust, in place of any authority

    def __repr__(self) -> str:
        return f"Server({self.url!r})"  # without the token, which would end up in tracebacks

    @property
    def is_https(self) -> bool:
        return self.url.startswith("https:")

    def trusting(self, ca: str) -> Self:
        """Returns the same server, to be verified by a file of authorities or by `sha256:FINGERPRINT`."""
        if ca.lower().startswith(_FINGERPRINT_PREFIXES):
            return replace(self, ca_file="", fingerprint=_parse_fingerprint(ca))
        return replace(self, ca_file=ca, fingerprint="")


def parse_server(text: str) -> Server:
    """Reads an address, or a link to the dashboard with its token and fingerprint. The default scheme is HTTPS."""
    from urllib.parse import parse_qs, urlsplit  # commands for the local state start faster without it

    text = text.strip()
    refusal = UserError(f'"{text.partition("?")[0][:200]}" is not the address of a server', _FORM)
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host = (parts.hostname or "").encode("idna").decode()
        port = parts.port
    except ValueError:
        raise refusal from None
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:-]+", host) or parts.username is not None:
        raise refusal
    if port is None:
        port = 443 if parts.scheme == "https" else 80
    url = f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    server = Server(url, parse_qs(parts.query).get("token", [""])[0])
    return server.trusting(parts.fragment) if parts.fragment.lower().startswith(_FINGERPRINT_PREFIXES) else server


def _parse_fingerprint(text: str) -> str:
    digits = text[len("sha256=") :].replace(":", "").strip().lower()
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise UserError(f'"{text[:200]}" is not a fingerprint', "it has 64 hexadecimal digits; copy the whole of it")
    return digits
