"""Puts values into a shell command so that they arrive exactly and cannot run.

A plain value is written into the command. Any other goes into an environment variable, and the command gets a
reference to it, quoted to suit its place.
"""

import posixpath
import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from orchestrator.model.errors import UserError
from orchestrator.placeholders.scan import Hole, Piece, checked_words, misplaced_list
from orchestrator.placeholders.shell_context import OTHER_HOLE, VALUE, Place, Quoting, find_places

POSIX_SHELLS = frozenset({"ash", "bash", "dash", "ksh", "mksh", "sh", "zsh"})

_PLAIN = re.compile(r"[A-Za-z0-9_./:+@-][A-Za-z0-9_./:+@=%-]*")
_BEFORE_A_WORD = " \t\n("
_AFTER_A_WORD = " \t\n;|&)"
_REFERENCES = {
    Quoting.BARE: '"${%s}"',
    Quoting.DOUBLE: "${%s}",
    Quoting.HERE_DOCUMENT: "${%s}",
    Quoting.SINGLE: "'\"${%s}\"'",
    Quoting.ANSI_C: "'\"${%s}\"$'",
}
# Bash runs the command in `a[$(command)]` wherever it reads text as a number or a name, even from a variable.
_EVALUATES_TEXT = re.compile(
    r"\(\(|\$\[|\[\[|\$\{!|\$\{#?\w+(?:\[|:[^-=?+])|\w\[[^\s\]]*\]\+?="
    r"|\b(?:let|declare|typeset|local|read|unset)\s| -v\s"
)
_IN_SUBSCRIPT = re.compile(rf"\w\[[^\s\]]{{0,200}}{VALUE}")


class ShellCommand:
    def __init__(self, pieces: list[Piece], shell: list[str], may_meet_cmd: bool = False) -> None:
        self._shell = shell
        self._may_meet_cmd = may_meet_cmd  # on Windows an unknown shell may be a batch file, which expands %NAME%
        self._holes = [piece for piece in pieces if isinstance(piece, Hole)]
        script = "".join(p if isinstance(p, str) else VALUE if p.is_value else OTHER_HOLE for p in pieces)
        self._places: list[Place] | None = None
        if VALUE in script and any(posixpath.basename(word) in POSIX_SHELLS for word in shell):
            script, self._places = find_places(script)
        self._texts = re.split(f"[{VALUE}{OTHER_HOLE}]", script)
        self._evaluates_text = bool(self._places and _EVALUATES_TEXT.search(script))
        self._check_lists()
        self._subscript = "[" if self._evaluates_text and _IN_SUBSCRIPT.search(script) else ""

    def render(self, names: dict[str, Any], environment: dict[str, str]) -> str:
        """Returns the script, and adds the values that it refers to to `environment`."""
        parts = [self._texts[0]]
        values: list[str] = []
        places = self._value_places()
        for hole, following in zip(self._holes, self._texts[1:], strict=True):
            if not hole.is_value:
                parts += [hole.expression.render(names), following]
                continue
            place = next(places)
            words = checked_words(hole, names) if hole.expression.is_list else [hole.expression.render(names)]
            protected = []
            for word in words:
                values.append(word)
                protected.append(self._protected(word, len(values), place, parts[-1], following, environment))
            parts += [" ".join(protected), following]
        if self._evaluates_text and re.search(r"[$`]", (self._subscript + "".join(values)).partition("[")[2]):
            raise UserError(
                "a value holds [ and then $ or `, which this command's arithmetic or arrays could run",
                "move the arithmetic into a script of its own, or change the value",
            )
        return "".join(parts)

    def _value_places(self) -> Iterator[Place | None]:
        """Yields the place of each hole that holds a value, or None if the shell's syntax is not known."""
        return repeat(None) if self._places is None else iter(self._places)

    def _check_lists(self) -> None:
        """Raises UserError unless each list stands alone, which is the only place where it can be several words."""
        places = self._value_places()
        for position, hole in enumerate(self._holes):
            place = next(places) if hole.is_value else None
            if not hole.expression.is_list:
                continue
            before = self._texts[position]
            after = self._texts[position + 1]
            starts_word = before[-1:] in _BEFORE_A_WORD if before else position == 0
            ends_word = after[0] in _AFTER_A_WORD if after else position == len(self._holes) - 1
            if not (starts_word and ends_word) or (place and place.quoting is not Quoting.BARE):
                raise misplaced_list(hole, "outside quotes and with spaces around it")

    def _protected(
        self, value: str, number: int, place: Place | None, before: str, after: str, environment: dict[str, str]
    ) -> str:
        if place is None:
            if _PLAIN.fullmatch(value) and not (self._may_meet_cmd and "%" in value):
                return value
            raise UserError(
                f'the value "{value[:80]}" cannot be quoted for {self._shell[0]}, which is not a POSIX shell',
                "pass it through env, or write | raw if it is meant to be code",
            )
        if place.quoting is Quoting.ARITHMETIC:
            if whole := re.fullmatch(r"([+-]?)0*([0-9]+)", value):
                # The shell would read 010 as octal, unless it is the rest of a longer word.
                return whole[1] + whole[2] if re.search(r"[^\w#]$", before[-1:]) else value
            raise UserError(f'shell arithmetic needs a whole number, not "{value[:80]}"', "move it out of (( ))")
        if _PLAIN.fullmatch(value) and not _joins_syntax(value, place, before, after):
            return value
        name = f"ORCHESTRATOR_VALUE_{number}"
        environment[name] = value
        # A wrapper such as `docker run ... sh -c` may drop the environment: fail rather than use nothing.
        is_wrapped = posixpath.basename(self._shell[0]) not in POSIX_SHELLS
        return _REFERENCES[place.quoting] % (f"{name}?" if is_wrapped else name)


def _joins_syntax(value: str, place: Place, before: str, after: str) -> bool:
    """Says whether a plain value would still change the meaning of the text around it."""
    if any(value in delimiter for delimiter in place.delimiters):
        return True
    if place.quoting is Quoting.SINGLE:
        return False
    if re.search(r"\$\w+$|\\\w+$", before[-100:]):
        return True
    if place.quoting is not Quoting.BARE:
        return False
    is_descriptor = value.isdigit() and after[:1] in ("<", ">")
    is_assignment = "=" in value and re.search(r"(?:^|[\n;&|(`])\s*$", before[-100:]) is not None
    return is_descriptor or is_assignment or before.endswith("~") or (".." in value and "{" in before[-100:])
