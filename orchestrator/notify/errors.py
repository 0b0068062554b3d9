"""Why a message was not sent. The text may name a channel's host and files, so it is only for administrators."""

from pathlib import Path


class NotSent(Exception):
    """The channel does not work at present, so no other message would get through either."""


class Rejected(NotSent):
    """The channel works, but has turned this message down. Others may get through."""

    def __init__(self, why: str, reached: list[str] | None = None) -> None:
        super().__init__(why)
        self.reached = reached or []  # the recipients that did get it


def read_secret(folder: str, name: str) -> str:
    """Returns the text of a file that holds a secret, without the white space around it. Raises NotSent."""
    path = Path(folder, name)
    try:
        secret = path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise NotSent(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise NotSent(f"{path} is not UTF-8 text") from None
    if not secret:
        raise NotSent(f"{path} is empty")
    return secret
