"""Reads the files that hold a channel's password, key or URLs."""

from pathlib import Path

from orchestrator.notify.errors import NotSent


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
