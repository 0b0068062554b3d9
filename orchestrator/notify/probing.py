"""Finds what would keep the Cluster's channels from working, without sending anything through them."""

from functools import partial

from orchestrator.host.time_limits import LimitedCall
from orchestrator.model.spec.notifications import (
    AppriseChannel,
    Channel,
    CommandChannel,
    EmailChannel,
    Notifications,
    WebhookChannel,
)
from orchestrator.notify import chat, command, mail, webhook
from orchestrator.notify.errors import NotSent


def probe_channels(settings: Notifications, seconds: float) -> dict[str, str]:
    """Returns each channel's fault, or an empty string. It tries them all at once, for at most so long."""
    calls = {
        name: LimitedCall(partial(_probe, channel, settings.folder), seconds)
        for name, channel in settings.channels.items()
    }
    faults = dict.fromkeys(calls, "")
    for name, call in calls.items():
        try:
            call.result()
        except NotSent as error:
            faults[name] = str(error)
        except TimeoutError:
            faults[name] = f"it gave no answer within {seconds:g}s"
    return faults


def _probe(channel: Channel, folder: str) -> None:
    match channel:
        case EmailChannel():
            mail.probe(channel, folder)
        case WebhookChannel():
            webhook.probe(channel, folder)
        case AppriseChannel():
            if not chat.services_of(channel, folder):
                raise NotSent(f"{channel.url_file} has no URL")
        case CommandChannel():
            command.probe(channel, folder)
