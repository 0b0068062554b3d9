"""Sends a message through a channel of any kind."""

from orchestrator.model.spec.notifications import AppriseChannel, Channel, CommandChannel, EmailChannel, WebhookChannel
from orchestrator.notify import chat, command, mail, webhook
from orchestrator.notify.messages import Message


def send(channel: Channel, folder: str, message: Message, to: list[str]) -> None:
    """Blocks until the channel has taken the message. Raises NotSent."""
    match channel:
        case EmailChannel():
            mail.send(channel, folder, message, to)
        case WebhookChannel():
            webhook.send(channel, folder, message)
        case AppriseChannel():
            chat.send(channel, folder, message)
        case CommandChannel():
            command.send(channel, folder, message)
