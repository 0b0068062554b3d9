"""Posts a message as JSON, with the headers and the signature that Standard Webhooks specifies."""

import base64
import binascii
import hmac
import time
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.error import HTTPError, URLError
from urllib.request import HTTPRedirectHandler, Request, build_opener, getproxies, proxy_bypass

from orchestrator.model.spec.notifications import WebhookChannel
from orchestrator.notify.errors import NotSent, Rejected
from orchestrator.notify.messages import Message
from orchestrator.notify.secret_files import read_secret

# These are about one message. Any other status that is not a success is taken to be about the endpoint.
_ABOUT_THE_MESSAGE = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
    HTTPStatus.INTERNAL_SERVER_ERROR,
)


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def send(channel: WebhookChannel, folder: str, message: Message) -> None:
    timestamp = str(int(time.time()))
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "orchestrator",
        "webhook-id": message.id,
        "webhook-timestamp": timestamp,
    }
    if channel.secret_file:
        signed = f"{message.id}.{timestamp}.".encode() + message.json
        signature = hmac.digest(_key(folder, channel.secret_file), signed, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    request = Request(channel.url, message.json, headers, method="POST")
    # Only the host is named, since the rest of a webhook's address is often a secret.
    host = request.host
    try:
        build_opener(_NoRedirects).open(request, timeout=channel.timeout).close()
    except HTTPError as error:
        error.close()
        is_redirect = HTTPStatus.MULTIPLE_CHOICES <= error.code < HTTPStatus.BAD_REQUEST
        why = f"{host} answered {error.code} {error.reason}" + (", and no redirect is followed" if is_redirect else "")
        raise (Rejected if error.code in _ABOUT_THE_MESSAGE else NotSent)(why) from None
    except URLError as error:
        raise NotSent(f"{host}: {getattr(error.reason, 'strerror', None) or error.reason}") from None
    except (OSError, HTTPException) as error:
        raise NotSent(f"{host}: {error}") from None


def probe(channel: WebhookChannel, folder: str) -> None:
    """Reads the secret and connects to the server, unless that is behind a proxy. It sends no request."""
    if channel.secret_file:
        _key(folder, channel.secret_file)
    request = Request(channel.url)
    if request.type in getproxies() and not proxy_bypass(request.host):
        return
    kind = HTTPSConnection if request.type == "https" else HTTPConnection
    try:
        with closing(kind(request.host, timeout=channel.timeout)) as connection:
            connection.connect()
    except OSError as error:
        raise NotSent(f"{request.host}: {error.strerror or error}") from None


def _key(folder: str, secret_file: str) -> bytes:
    encoded = read_secret(folder, secret_file).removeprefix("whsec_").rstrip("=")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except (binascii.Error, ValueError):
        remedy = 'make one with: echo "whsec_$(openssl rand -base64 32)"'
        raise NotSent(f"the secret in {secret_file} is not base64; {remedy}") from None
