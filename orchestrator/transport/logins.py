"""The servers that `orchestrator login` has kept, in a file that only its user can read."""

import os
import sys
from pathlib import Path

import msgspec

from orchestrator.model.errors import UserError
from orchestrator.transport.servers import Server


def logins_file() -> Path:
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME"
    return Path(os.environ.get(variable) or os.path.expanduser("~/.config"), "orchestrator", "logins.json")


def read_logins() -> list[Server]:
    """Returns the logins, the latest first."""
    path = logins_file()
    if not os.path.exists(path):
        return []
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[Server])
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UserError(f"cannot read {path}: {error}", "delete it, and use `orchestrator login` again") from None


def write_logins(logins: list[Server]) -> None:
    """Replaces the file in one step."""
    import tempfile  # slow, and only `login` and `logout` need it

    path = logins_file()
    if not logins:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)  # only its owner can read it
    try:
        with open(descriptor, "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(logins)) + b"\n")
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
