"""The words of a `job`, `task` or `node` command."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from orchestrator.model.errors import UserError, closest

_FLAG = re.compile(r"/(\?|[A-Za-z]+)(?::(.*))?", re.DOTALL)
_ALIASES = {
    "?": "help",
    "numprocessors": "numcores",
    "askednodes": "requestednodes",
    "addexludednodes": "addexcludednodes",  # as Microsoft's own page spells it
}
_ALWAYS_KNOWN = ("help", "scheduler", "user", "password")
_FOR_THE_SHELL = re.compile(
    r"(?:[0-9&]?>>?|<)?(?:[\w@%+=:,./*^?~-]|\$\w|\$\{\w+\})+|[0-9&]?>>?|[0-9]?>&[0-9]|<|;|&&?|\|\|?"
)


class Misuse(UserError):
    pass


@dataclass
class Arguments:
    flags: dict[str, list[str | None]] = field(default_factory=dict)  # each time that it was given; None if bare
    words: list[str] = field(default_factory=list)
    command: str | None = None  # for Bash
    command_words: list[str] = field(default_factory=list)
    state: str | None = None

    def __contains__(self, flag: str) -> bool:
        return flag in self.flags

    def values(self, flag: str) -> list[str]:
        if None in (given := self.flags.get(flag, [])):
            raise Misuse(f"/{flag} needs a value", f"write /{flag}:VALUE, with no space")
        return [value for value in given if value is not None]

    def value(self, flag: str) -> str | None:
        return next(reversed(self.values(flag)), None)

    def switch(self, flag: str) -> str:
        """Returns the text of a flag that is true or false. A bare flag is true, and a missing one false."""
        return self.flags[flag][-1] or "true" if flag in self else "false"


def parse_arguments(words: Sequence[str], known: Collection[str], command_after: int | None) -> Arguments:
    """Splits words into flags, plain words and a command.

    `command_after` is how many plain words come before the command, if there may be one.
    """
    arguments = Arguments()
    rest = iter(words)
    for word in rest:
        if match := _FLAG.fullmatch("/help" if word in ("--help", "-h") else word):
            flag = _ALIASES.get(match[1].lower(), match[1].lower())
            if flag not in known and flag not in _ALWAYS_KNOWN:
                similar = closest(flag, known)
                remedy = f"did you mean /{similar}?" if similar else "/? lists the flags"
                raise Misuse(f"unknown flag /{match[1]}", remedy)
            arguments.flags.setdefault(flag, []).append(match[2])
        elif word == "--state" or word.startswith("--state="):
            _, _, folder = word.partition("=")
            arguments.state = folder or next(rest, None)
        elif len(arguments.words) == command_after:
            arguments.command_words = [word, *rest]
            arguments.command = _command_line(arguments.command_words)
        else:
            arguments.words.append(word)
    return arguments


def _command_line(words: list[str]) -> str:
    """Joins words into a command line.

    As in HPC Pack, operators and variables are left to the task's shell. Anything else arrives as one word.
    """
    if len(words) == 1:
        return shlex.quote(words[0]) if os.path.isfile(words[0]) else words[0]
    return " ".join(word if _FOR_THE_SHELL.fullmatch(word) else shlex.quote(word) for word in words)


def windows_command_line(words: list[str]) -> str:
    """Joins words into a command line for `cmd`. Operators and variables are left to it, as in HPC Pack."""
    from subprocess import list2cmdline

    return words[0] if len(words) == 1 and not os.path.isfile(words[0]) else list2cmdline(words)
