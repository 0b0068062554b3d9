"""Gives a message's JSON to a program on its standard input."""

import os
import shutil

from orchestrator.host import children
from orchestrator.model.spec.notifications import CommandChannel
from orchestrator.model.terminal_text import without_escapes
from orchestrator.model.values import format_duration
from orchestrator.notify.errors import NotSent, Rejected
from orchestrator.notify.messages import Message


def probe(channel: CommandChannel, folder: str) -> None:
    """Looks for the program, and does not run it. Raises NotSent."""
    program = channel.argv[0]
    if shutil.which(_path_of(program, folder)) is None:
        raise NotSent(f"{program} is missing, or is not executable")


def _path_of(program: str, folder: str) -> str:
    return os.path.join(folder, program) if "/" in program else program


def send(channel: CommandChannel, folder: str, message: Message) -> None:
    program, *arguments = channel.argv
    path = _path_of(program, folder)
    try:
        ended = children.run_with_input([path, *arguments], folder or "/", message.json + b"\n", channel.timeout)
    except TimeoutError:
        raise NotSent(f"{program} was killed after {format_duration(channel.timeout)}") from None
    except OSError as error:
        raise NotSent(f"{program} could not be started: {error.strerror}") from None
    if ended.returncode:
        said = " ".join(without_escapes(ended.stdout).split())
        raise Rejected(f"{program} exited with {ended.returncode}" + (f": {said}" if said else ""))
