"""Sends a message through Apprise, which speaks to Slack, Teams and many other services."""

import logging
from typing import TYPE_CHECKING

from orchestrator.model.spec.notifications import AppriseChannel
from orchestrator.notify.errors import NotSent
from orchestrator.notify.messages import Message
from orchestrator.notify.secret_files import read_secret

if TYPE_CHECKING:
    import apprise

# Apprise escapes text for HTML and Markdown, but passes on mentions and Slack's <links>, escaped or not.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "@\u200b", "]": "]\u200b"})


def services_of(channel: AppriseChannel, folder: str) -> "apprise.Apprise":
    """Reads a channel's URLs, and contacts none of them. Raises NotSent."""
    try:
        import apprise
    except ImportError:
        raise NotSent("Apprise is not installed; in a clone of orchestrator: pip install '.[notify]'") from None

    logging.getLogger("apprise").propagate = False
    services = apprise.Apprise()
    for number, line in enumerate(read_secret(folder, channel.url_file).splitlines(), 1):
        is_url = line.strip() and not line.lstrip().startswith("#")
        if is_url and not services.add(line.strip()):
            raise NotSent(f"line {number} of {channel.url_file} is not a URL that Apprise knows")
    return services


def send(channel: AppriseChannel, folder: str, message: Message) -> None:
    services = services_of(channel, folder)
    import apprise

    for service in services:
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # a service refuses what is too long for it
            service.overflow_mode = apprise.OverflowMode.TRUNCATE
    result = services.notify(
        title=message.subject.translate(_INERT),
        body=message.text.translate(_INERT),
        body_format=apprise.NotifyFormat.TEXT,
        timeout=channel.timeout,
    )
    if not result:
        warnings = [entry.message for entry in result.logs() if entry.level in ("WARNING", "ERROR")]
        raise NotSent("; ".join(warnings) or f"Apprise sent nothing to the URLs in {channel.url_file}")
