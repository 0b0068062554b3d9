"""Sends a message as plain-text e-mail."""

import smtplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from email.message import EmailMessage

from orchestrator.model.spec.notifications import EmailChannel
from orchestrator.notify.errors import NotSent, Rejected
from orchestrator.notify.messages import Message
from orchestrator.notify.secret_files import read_secret


def send(channel: EmailChannel, folder: str, message: Message, to: list[str]) -> None:
    with _session(channel, folder) as connection:
        refused = connection.send_message(_as_email(channel, message, to), channel.sender, to)
    if refused:
        reached = [address for address in to if address not in refused]
        raise Rejected(_refusals(f"{channel.host}:{channel.port}", refused), reached=reached)


def probe(channel: EmailChannel, folder: str) -> None:
    """Logs in to the server, and sends nothing. Raises NotSent."""
    with _session(channel, folder) as connection:
        connection.ehlo_or_helo_if_needed()


@contextmanager
def _session(channel: EmailChannel, folder: str) -> Iterator[smtplib.SMTP]:
    """Gives a connection that is ready for a message, and turns every failure into NotSent."""
    server = f"{channel.host}:{channel.port}"
    password = read_secret(folder, channel.password_file) if channel.password_file else ""
    try:
        with closing(_connect(channel)) as connection:
            if channel.uses_tls and not channel.is_tls_implicit:
                connection.starttls(context=ssl.create_default_context())
            if channel.user:
                connection.login(channel.user, password)
            yield connection
            with suppress(OSError):  # the server has taken it
                connection.quit()
    except smtplib.SMTPRecipientsRefused as error:
        raise Rejected(_refusals(server, error.recipients)) from None
    except smtplib.SMTPDataError as error:
        raise Rejected(f"{server} rejected the message: {_answer(error.smtp_code, error.smtp_error)}") from None
    except smtplib.SMTPAuthenticationError as error:
        raise NotSent(f"{server} refused the login: {_answer(error.smtp_code, error.smtp_error)}") from None
    except smtplib.SMTPResponseException as error:
        raise NotSent(f"{server} answered: {_answer(error.smtp_code, error.smtp_error)}") from None
    except UnicodeEncodeError:
        raise NotSent("the user and the password must be ASCII") from None
    except OSError as error:
        raise NotSent(f"{server}: {error.strerror or error}") from None


def _connect(channel: EmailChannel) -> smtplib.SMTP:
    own_name = socket.gethostname()  # the default is looked up in the DNS, with no time limit
    if channel.is_tls_implicit:
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(channel.host, channel.port, own_name, timeout=channel.timeout, context=context)
    return smtplib.SMTP(channel.host, channel.port, own_name, timeout=channel.timeout)


def _as_email(channel: EmailChannel, message: Message, to: list[str]) -> EmailMessage:
    email = EmailMessage()
    email["From"] = channel.sender
    email["To"] = ", ".join(to)
    email["Subject"] = message.subject.replace("=?", "= ?")  # or a file's name could be decoded as an encoded word
    email["Date"] = datetime.fromtimestamp(message.time, UTC)
    email["Message-ID"] = f"<{message.id}@{channel.sender.rpartition('@')[2]}>"
    email["Auto-Submitted"] = "auto-generated"  # so that it gets no out-of-office reply
    email.set_content(message.text, cte="quoted-printable")
    return email


def _refusals(server: str, refused: dict[str, tuple[int, bytes]]) -> str:
    return "; ".join(f"{server} refused {address}: {_answer(*answer)}" for address, answer in refused.items())


def _answer(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"
