"""Puts values into commands for `cmd` and PowerShell, so that they stay text. What cannot be passed so is refused.

`cmd` has no safe way to refer to a value: it reads the result of `%NAME%` as code, and a batch file reads its
arguments as code again. So a value is written into the command, and may hold only characters that mean nothing to
`cmd`. PowerShell gets a value through a variable, unless it is plain and part of a longer word or text.

The quoting around a value is a guess. After a wrong guess a value may be split into words, but it adds no syntax.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

from orchestrator.model.errors import UserError
from orchestrator.model.spec.specs import Program
from orchestrator.model.spec.systems import NAMED_SHELLS, System, is_batch_file, program_name
from orchestrator.placeholders.scan import Hole, Piece, checked_words, misplaced_list

_PLAIN_FOR_CMD = frozenset("_./\\:+@~#$-")
_QUOTABLE_FOR_CMD = _PLAIN_FOR_CMD | frozenset(" ,;='()[]{}")
_PLAIN_FOR_POWERSHELL = re.compile(r"[A-Za-z0-9_./\\:+-]+")
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_POWERSHELL_QUOTES = {**dict.fromkeys("'\u2018\u2019\u201a\u201b", "'"), **dict.fromkeys('"\u201c\u201d\u201e', '"')}
_COMMENT_ENDS = {"#": "\n", "<#": "#>"}
_OPENS_HERE_STRING = re.compile(rf"@[{''.join(_POWERSHELL_QUOTES)}][ \t]*\r?\n")
_NAMES_BATCH_FILE = re.compile(r"\.(?:bat|cmd)\b|\bcmd\b", re.IGNORECASE)
_FILE_OPTION = re.compile(r"(?:--?|/)f(?:i|il|ile)?", re.IGNORECASE)
_COMMAND_OPTION = re.compile(r"(?:--?|/)(?:c|co|com[a-z]*|cwa)", re.IGNORECASE)
# Where PowerShell would run a bare word although no space comes before it: `a;WORD`, `$a=WORD` and `@{a=WORD}`.
_BEFORE_A_STATEMENT = re.compile(r"(?:[;|&{]|(?:\$[\w:.\[\]{}]+|[{;]\s*\w+)\s*[-+*/]?=)$")
# Without this, PowerShell turns every failure of a program into the exit code 1.
_PASS_ON_EXIT_CODE = "\nif (Test-Path variable:LASTEXITCODE) { exit $LASTEXITCODE }"
_AS_TEXT = "write the command as one text, or pass the list with | listfile"
_OTHER_WAY = "start the program itself with a list of words, or pass the value through env"


def _runs_through_cmd(words: list[str]) -> bool:
    return any(program_name(word) == "cmd" or is_batch_file(word) for word in words)


def _is_code_for_powershell(words: list[str]) -> bool:
    """Says whether PowerShell would join whatever follows these words into a script."""
    is_code = has_started = False
    for word in words:
        if has_started and (_FILE_OPTION.fullmatch(word) or _COMMAND_OPTION.fullmatch(word)):
            return not _FILE_OPTION.fullmatch(word)
        if not has_started and program_name(word) in ("powershell", "pwsh"):
            has_started = True
            is_code = program_name(word) == "powershell"  # with neither option, pwsh takes a file
    return is_code


def windows_script(program: Program, field: tuple[str | int, ...], pieces: list[Piece]) -> "_WindowsCommand | None":
    """Compiles a field that `cmd` or PowerShell will read. Returns None for any other field."""
    if field in (("command",), ("ready",)):
        if program_name(program.shell[0]) in ("powershell", "pwsh"):
            return _PowerShellCommand(pieces, program.shell)
        return _CmdCommand(pieces) if _runs_through_cmd(program.shell) else None
    if field[0] in ("command", "ready") and program.os is System.WINDOWS:
        command = getattr(program, str(field[0]))
        position = int(field[1])
        words = [*program.wrapper, *command[:position]]
        is_code = _is_code_for_powershell(words)
        if not (is_code or _runs_through_cmd(words)):
            return None
        if any(isinstance(piece, Hole) and piece.expression.is_list for piece in pieces):
            reader = "PowerShell" if is_code else "cmd or a batch file"
            raise UserError(f"a list cannot be passed to {reader} in this form", _AS_TEXT)
        if is_code:
            return _PowerShellArgument(pieces)
        if is_batch_file(words[0]):
            return _BatchArgument(pieces)
        is_whole_script = words[-1].lower() == "/c" and position == len(command) - 1
        return _CmdCommand(pieces) if is_whole_script else _CmdArgument(pieces)
    return None


def _check_text_for_cmd(value: str) -> None:
    """Raises UserError unless `cmd` takes this value for text when it stands in double quotes."""
    if odd := _first_not_among(_QUOTABLE_FOR_CMD, value):
        message = f'the value "{value[:80]}" holds {odd!r}, which cannot be passed safely through cmd or a batch file'
        raise UserError(message, _OTHER_WAY)


def _first_not_among(allowed: frozenset[str], value: str) -> str:
    # A program that takes its arguments in a code page gets a quotation mark for some modifier letters.
    others = (one for one in value if one not in allowed and (not one.isalnum() or unicodedata.category(one) == "Lm"))
    return next(others, "")


class _WindowsCommand(ABC):
    """A command for a Windows shell. It notes which quotes are open at each placeholder, to insert values safely."""

    def __init__(self, pieces: list[Piece]) -> None:
        self._texts = [piece for piece in pieces if isinstance(piece, str)]
        self._holes = [piece for piece in pieces if isinstance(piece, Hole)]
        self._quotes: list[str] = []  # the quotation mark that is open at each hole
        quote = ""
        for position, hole in enumerate(self._holes):
            # The first character stands for what comes before the text: the start of the script, or a value.
            quote = self._quote_after(("x" if position else "\n") + self._texts[position], quote)
            self._quotes.append(quote)
            if hole.is_value and hole.expression.is_list and (quote or not self._stands_alone(position)):
                raise misplaced_list(hole, "outside quotes and with spaces around it")

    def render(self, names: dict[str, Any], environment: dict[str, str]) -> str:
        """Returns the script, and adds the values that it refers to to `environment`."""
        parts = [self._texts[0]]
        for position, hole in enumerate(self._holes):
            if hole.expression.is_list and hole.is_value:
                parts.append(" ".join([self._word(word, position, environment) for word in checked_words(hole, names)]))
            elif hole.is_value:
                parts.append(self._value(hole.expression.render(names), position, environment))
            else:
                parts.append(hole.expression.render(names))
            parts.append(self._texts[position + 1])
        return "".join(parts)

    def _stands_alone(self, position: int) -> bool:
        before = self._texts[position]
        after = self._texts[position + 1]
        starts_word = before[-1] in " \t\n(" if before else position == 0
        return starts_word and (after[0] in " \t\n;|&)" if after else position == len(self._holes) - 1)

    def _quote_after(self, text: str, quote: str) -> str:
        """Returns the quotation mark that is open after a text, given the one that was open before it."""
        return ""

    @abstractmethod
    def _value(self, value: str, position: int, environment: dict[str, str]) -> str:
        """Returns what stands in the script for a placeholder's value. Raises UserError if that cannot stay text."""

    def _word(self, word: str, position: int, environment: dict[str, str]) -> str:
        """Returns what stands in the script for one entry of a list."""
        return self._value(word, position, environment)


class _BatchArgument(_WindowsCommand):
    """An entry of a list of words that starts with a batch file. The node puts quotes around it if it needs them."""

    def _value(self, value: str, position: int, environment: dict[str, str]) -> str:
        _check_text_for_cmd(value)
        return value


class _CmdArgument(_WindowsCommand):
    """An entry of any other list of words that `cmd` reads. It gets quotes only if it has a space."""

    def _value(self, value: str, position: int, environment: dict[str, str]) -> str:
        _check_text_for_cmd(value)
        if " " in value:
            _check_before_quote(value)
        elif _first_not_among(_PLAIN_FOR_CMD, value):
            remedy = "start the list with the program or batch file itself"
            raise UserError(f'cmd would not take the value "{value[:80]}" as one word', remedy)
        return value


class _PowerShellArgument(_WindowsCommand):
    """An entry of a list of words that PowerShell joins to the others and reads as code."""

    def _value(self, value: str, position: int, environment: dict[str, str]) -> str:
        if not _PLAIN_FOR_POWERSHELL.fullmatch(value):
            remedy = "put -File before the script's name, or write the command as one text with shell: powershell"
            raise UserError(f'PowerShell would read the value "{value[:80]}" as code', remedy)
        return value


class _CmdCommand(_WindowsCommand):
    def __init__(self, pieces: list[Piece]) -> None:
        super().__init__(pieces)
        _check_one_line("x".join(self._texts))

    def render(self, names: dict[str, Any], environment: dict[str, str]) -> str:
        script = super().render(names, environment).strip()
        _check_one_line(script)  # `raw` may have added lines
        return script

    def _quote_after(self, text: str, quote: str) -> str:
        is_escaped = False
        for character in text:
            if character == '"' and not is_escaped:
                quote = "" if quote else '"'
            is_escaped = character == "^" and not quote and not is_escaped
        return quote

    def _value(self, value: str, position: int, environment: dict[str, str]) -> str:
        _check_text_for_cmd(value)
        after = self._texts[position + 1]
        if after.startswith('"'):
            _check_before_quote(value)
        if self._quotes[position]:
            return value
        if not value or _first_not_among(_PLAIN_FOR_CMD, value):
            raise UserError(f'cmd would not take the value "{value[:80]}" as one word', "put it in double quotes")
        if value[-1].isdigit() and after.startswith(("<", ">")):
            message = f'cmd could take the value "{value[:80]}" for the number of a stream'
            raise UserError(message, f"put a space before {after[0]}")
        return value

    def _word(self, word: str, position: int, environment: dict[str, str]) -> str:
        _check_text_for_cmd(word)
        if word and not _first_not_among(_PLAIN_FOR_CMD, word):
            return word
        _check_before_quote(word)
        return f'"{word}"'


def _check_one_line(script: str) -> None:
    if "\n" in script.strip():
        remedy = "join the lines with &&, keep them in a .cmd file, or set shell: powershell"
        raise UserError("cmd would run only the first line of this command", remedy)


def _check_before_quote(value: str) -> None:
    if value.endswith("\\"):
        message = f'the value "{value[:80]}" ends in a backslash, which most programs would join to the next quote'
        raise UserError(message, "leave the backslash out, or put a . after the placeholder")


class _PowerShellCommand(_WindowsCommand):
    def __init__(self, pieces: list[Piece], shell: list[str]) -> None:
        super().__init__(pieces)
        self._name = program_name(shell[0])
        self._ending = _PASS_ON_EXIT_CODE if shell[1:] == NAMED_SHELLS[self._name][1:] else ""
        self._may_reach_cmd = any(map(_NAMES_BATCH_FILE.search, self._texts))
        # A here-string may hold any quotes, so from the first one on there is no telling which are open.
        opening = (position for position, text in enumerate(self._texts) if _OPENS_HERE_STRING.search(text))
        self._unknown_quotes_from = next(opening, len(self._texts))

    def render(self, names: dict[str, Any], environment: dict[str, str]) -> str:
        return super().render(names, environment).rstrip() + self._ending

    def _quote_after(self, text: str, quote: str) -> str:
        is_escaped = False
        for previous, character in pairwise(text):
            mark = "" if is_escaped else _POWERSHELL_QUOTES.get(character, "")
            if quote in _COMMENT_ENDS:  # a comment counts as a quotation, since an apostrophe in it opens none
                quote = "" if (previous + character).endswith(_COMMENT_ENDS[quote]) else quote
            elif not quote and character == "#" and previous in " \t\n;|(){}<":
                quote = "<#" if previous == "<" else "#"
            elif mark and quote in ("", mark):
                quote = "" if quote else mark
            is_escaped = character == "`" and quote in ("", '"') and not is_escaped
        return quote

    def _is_own_word(self, position: int) -> bool:
        after = self._texts[position + 1]
        ends_word = after[0] in " \t\n;|&)}" if after else position == len(self._holes) - 1
        before = self._texts[position][-100:]
        starts_word = before[-1] in " \t\n(" or _BEFORE_A_STATEMENT.search(before) if before else position == 0
        return bool(starts_word and ends_word)

    def _value(self, value: str, position: int, environment: dict[str, str]) -> str:
        quote = self._quotes[position]
        before = self._texts[position][-100:]
        would_join = quote != "'" and re.search(r"(?:\$\w*|`)$", before)
        if position >= self._unknown_quotes_from and (would_join or not _WHOLE_NUMBER.fullmatch(value)):
            message = f'the value "{value[:80]}" cannot be passed to PowerShell within or after a here-string'
            raise UserError(message, "put it in a variable before the here-string, as in $name = {{ item }}")
        is_own_word = not quote and self._is_own_word(position)
        # PowerShell reads a word as a command, an option or a number if it can, so only a whole number is written so.
        plain = _WHOLE_NUMBER if is_own_word else _PLAIN_FOR_POWERSHELL
        starts_option = not quote and value.startswith("-") and not before[-1:].strip()
        if plain.fullmatch(value) and not (would_join or starts_option):
            return value
        if self._may_reach_cmd:
            _check_text_for_cmd(value)
        is_altered = self._name == "powershell" and (not value or '"' in value or re.fullmatch(r".*\s.*\\", value))
        if is_altered or value == "--%":
            message = f'{self._name} would alter the value "{value[:80]}" when it passes it to a program'
            raise UserError(message, _OTHER_WAY)
        if not (is_own_word or quote == '"'):
            message = f'the value "{value[:80]}" cannot be passed to PowerShell at this place'
            raise UserError(message, "put the whole word in double quotes")
        name = f"ORCHESTRATOR_VALUE_{len(environment) + 1}"
        environment[name] = value
        return f"${{env:{name}}}" if quote else f'"${{env:{name}}}"'
