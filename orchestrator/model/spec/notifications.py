"""The channels that a Cluster declares, and the rules that say who is told of what."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, ClassVar

from msgspec import Struct

from orchestrator.model.errors import UserError, suggest
from orchestrator.model.values import as_list, parse_duration

# It leaves out quotes, `%` and `!`, with which an address at one domain can be routed to another.
_ADDRESS = re.compile(r"[A-Za-z0-9.+_'=-]{1,64}@[A-Za-z0-9](?:[A-Za-z0-9.-]{0,251}[A-Za-z0-9])?")
_URL = re.compile(r"https?://(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?(?:[/?][!-~]*)?", re.IGNORECASE)
_PLAIN_PORT = 25
_IMPLICIT_TLS_PORT = 465
_STARTTLS_PORT = 587
_DEFAULT_TIMEOUT = "30s"


class NotifyEvent(StrEnum):
    # Of a job:
    STARTED = "Started"
    FINISHED = "Finished"
    FAILED = "Failed"
    CANCELED = "Canceled"
    FIRST_FAILURE = "FirstFailure"
    RECOVERED = "Recovered"
    MISSED = "Missed"
    EDIT_REFUSED = "EditRefused"
    AT_RISK = "AtRisk"
    LATE = "Late"

    # Of the cluster:
    NODE_LOST = "NodeLost"
    FILE_INVALID = "FileInvalid"
    REMOVAL_HELD = "RemovalHeld"
    CONTROLLER_TROUBLE = "ControllerTrouble"

    TEST = "Test"  # sent only by `notify test`


class EmailChannel(Struct, frozen=True):
    kind: ClassVar[str] = "email"

    host: str
    port: int
    sender: str
    user: str | None
    password_file: str | None
    uses_tls: bool
    is_tls_implicit: bool  # from the first byte, and not after STARTTLS
    domains: list[str]  # in lower case; with none, any recipient is allowed
    timeout: float


class WebhookChannel(Struct, frozen=True):
    kind: ClassVar[str] = "webhook"

    url: str
    secret_file: str | None
    timeout: float


class AppriseChannel(Struct, frozen=True):
    kind: ClassVar[str] = "apprise"

    url_file: str
    timeout: float


class CommandChannel(Struct, frozen=True):
    kind: ClassVar[str] = "command"

    argv: list[str]
    timeout: float


Channel = EmailChannel | WebhookChannel | AppriseChannel | CommandChannel
CHANNEL_KINDS = (EmailChannel.kind, WebhookChannel.kind, AppriseChannel.kind, CommandChannel.kind)


class NotifyRule(Struct, frozen=True):
    events: frozenset[NotifyEvent]
    channel: str  # in lower case
    to: list[str]


class Notifications(Struct, frozen=True):
    """What a Cluster says about notifications."""

    cluster_name: str
    folder: str  # relative paths in channels start here
    url: str | None  # of the dashboard, with no slash at its end
    channels: dict[str, Channel]  # by name in lower case
    rules: list[NotifyRule]

    @property
    def email_channel(self) -> str | None:
        """The name of the first e-mail channel, which is the one for HPC Pack's jobs."""
        return next((name for name, channel in self.channels.items() if isinstance(channel, EmailChannel)), None)


def notifications_of(cluster: Mapping[str, Any], folder: str) -> Notifications:
    """Reads a Cluster's manifest. In the copy that other users are shown, a channel has nothing but its kind."""
    spec = cluster.get("spec", {})
    return Notifications(
        cluster_name=cluster.get("metadata", {}).get("name", "orchestrator"),
        folder=folder,
        url=spec["url"].rstrip("/") if "url" in spec else None,
        channels={name.lower(): _channel(declared) for name, declared in spec.get("channels", {}).items()},
        rules=notify_rules(spec),
    )


def notify_rules(spec: Mapping[str, Any]) -> list[NotifyRule]:
    """Returns the rules in the `spec` of a job or of the Cluster."""
    return [
        NotifyRule(frozenset(map(NotifyEvent, as_list(rule["when"]))), rule["channel"].lower(), as_list(rule.get("to")))
        for rule in spec.get("notify", ())
    ]


def check_rules(spec: Mapping[str, Any], channels: Mapping[str, Channel]) -> None:
    """Raises UserError if one of the rules in a `spec` could not be followed with these channels."""
    for rule in notify_rules(spec):
        check_recipients(rule.channel, rule.to, channels)


def check_recipients(name: str, to: list[str], channels: Mapping[str, Channel]) -> None:
    """Raises UserError unless the named channel exists and may deliver to these recipients."""
    channel = channels.get(name)
    if channel is None:
        remedy = suggest(name, channels) if channels else "an administrator declares them in the Cluster's channels"
        raise UserError(f'the Cluster has no channel "{name}"', remedy, "notify")
    if not isinstance(channel, EmailChannel):
        return
    if not to:
        raise UserError(f'the e-mail channel "{name}" needs a recipient', "add to: [ADDRESS]", "notify")
    for address in to:
        try:
            check_address(address)
        except UserError as error:
            raise UserError(error.message, error.remedy, "notify") from None
        if channel.domains and address.rpartition("@")[2].lower() not in channel.domains:
            remedy = "use your address at this site, or ask an administrator"
            raise UserError(f'the channel "{name}" does not deliver to {address}', remedy, "notify")


def check_address(address: str | int) -> None:
    if not _ADDRESS.fullmatch(str(address)):
        remedy = "write it like ops@example.org, with no name; put several in a list"
        raise UserError(f'"{str(address)[:100]}" is not an e-mail address', remedy)


def check_url(url: str | int) -> None:
    if not _URL.fullmatch(str(url)):
        remedy = "write it like https://example.org/path, with no user, password or space"
        raise UserError("this is not an HTTP address", remedy)


def check_base_url(url: str | int) -> None:
    check_url(url)
    if re.search("[?#]", str(url)):
        raise UserError("it cannot have a query, since a link must hold no token", "leave out ? and what follows it")


def _channel(declared: Mapping[str, Any]) -> Channel:
    timeout = parse_duration(declared.get("timeout", _DEFAULT_TIMEOUT))
    if (email := declared.get("email")) is not None:
        uses_tls = email.get("tls", True)
        usual_port = _STARTTLS_PORT if uses_tls else _PLAIN_PORT
        if email.get("implicitTls"):
            usual_port = _IMPLICIT_TLS_PORT
        port = email.get("port", usual_port)
        return EmailChannel(
            host=email.get("host", ""),
            port=port,
            sender=email.get("from", ""),
            user=email.get("user"),
            password_file=email.get("passwordFile"),
            uses_tls=uses_tls,
            is_tls_implicit=uses_tls and email.get("implicitTls", port == _IMPLICIT_TLS_PORT),
            domains=[domain.lower().removeprefix("@") for domain in as_list(email.get("domains"))],
            timeout=timeout,
        )
    if (webhook := declared.get("webhook")) is not None:
        return WebhookChannel(webhook.get("url", ""), webhook.get("secretFile"), timeout)
    if (apprise := declared.get("apprise")) is not None:
        return AppriseChannel(apprise.get("urlFile", ""), timeout)
    return CommandChannel(declared.get("command", []), timeout)
