"""Works out the kind of quoting that each value in a POSIX shell script stands in.

This is a guess, not a parser. A wrong guess can give a value stray quotes, but cannot run it, because any value
that the shell might read as syntax travels in the environment.
"""

import re
from enum import Enum, auto

from msgspec import Struct

from orchestrator.model.errors import UserError

# Stand-ins for holes. Lone surrogates cannot come out of a manifest.
VALUE = "\ud800"
OTHER_HOLE = "\ud801"

MAX_NESTING = 64

_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)""")
_CASE = re.compile(r"case[ \t]+\S+[ \t\n]+in\b|esac\b")


class Quoting(Enum):
    BARE = auto()
    DOUBLE = auto()
    SINGLE = auto()
    ANSI_C = auto()
    HERE_DOCUMENT = auto()
    ARITHMETIC = auto()


class Place(Struct, frozen=True):
    quoting: Quoting
    delimiters: tuple[str, ...]  # of the here-documents around it


def find_places(script: str) -> tuple[str, list[Place]]:
    """Returns the script, with the same meaning but ready to take `${NAME}`, and the place of each VALUE."""
    reader = _Reader(script)
    reader.commands(closer=None)
    pieces = []
    position = 0
    for start, end, replacement in sorted(reader.edits):
        pieces += [script[position:start], replacement]
        position = end
    return "".join(pieces) + script[position:], reader.places


class _Reader:
    def __init__(self, script: str) -> None:
        self.script = script
        self.at = 0
        self.end = len(script)
        self.depth = 0
        self.delimiters: tuple[str, ...] = ()
        self.places: list[Place] = []
        self.edits: list[tuple[int, int, str]] = []

    def commands(self, closer: str | None) -> None:
        here_documents: list[re.Match[str]] = []
        open_parentheses = open_cases = 0
        while self.at < self.end:
            character = self.script[self.at]
            starts_word = self.at == 0 or self.script[self.at - 1] in " \t\n;&|("
            if character == closer and (closer == "`" or not (open_parentheses or open_cases)):
                self.at += 1
                return
            if character == "#" and starts_word:
                self._literal_until("\n", Quoting.BARE)
            elif character == "\n":
                self.at += 1
                while here_documents:
                    self._here_document(here_documents.pop(0))
            elif self._take("<<<"):
                pass
            elif character == "<" and (opening := _HERE_DOCUMENT.match(self.script, self.at, self.end)):
                here_documents.append(opening)
                self.at = opening.end()
            elif character == "(" and self._take("(("):
                self._arithmetic("(", ")", 2)
            elif character in "()":
                open_parentheses = max(open_parentheses + (1 if character == "(" else -1), 0)
                self.at += 1
            elif starts_word and (word := _CASE.match(self.script, self.at, self.end)):
                open_cases = max(open_cases + (-1 if word[0] == "esac" else 1), 0)
                self.at += len("case")
            elif not self._quotes():
                self._step(Quoting.BARE)

    def _quotes(self) -> bool:
        if self._take("'"):
            self._literal_until("'", Quoting.SINGLE)
        elif self._take("$'"):
            while self.at < self.end and self.script[self.at] != "'":
                self._escape_or_value(Quoting.ANSI_C)
        elif self._take('"'):
            while self.at < self.end and self.script[self.at] != '"':
                self._step(Quoting.DOUBLE)
        else:
            return False
        self.at += 1
        return True

    def _step(self, quoting: Quoting) -> None:
        """Passes one character, or one whole expansion."""
        if self.script[self.at] not in "$`":
            self._escape_or_value(quoting)
            return
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise UserError(f"the command nests more than {MAX_NESTING} deep", "move it into a script file")
        if self._take("$(("):
            self._arithmetic("(", ")", 2)
        elif self._take("$["):
            self._arithmetic("[", "]", 1)
        elif self._take("$("):
            self.commands(")")
        elif self._take("`"):
            self.commands("`")
        elif self._take("${"):
            self._parameter(quoting)
        elif not self._take("$$"):
            if self.script.startswith(VALUE, self.at + 1):
                self.edits.append((self.at, self.at, "\\"))  # a dollar sign before a value is just that
            self.at += 1
        self.depth -= 1

    def _escape_or_value(self, quoting: Quoting) -> None:
        character = self.script[self.at]
        self.at += 1
        if character == VALUE:
            self.places.append(Place(quoting, self.delimiters))
        elif character == "\\" and self.script.startswith(VALUE, self.at):
            # As before any plain letter: the backslash vanishes outside quotes and stays inside them.
            self.edits.append((self.at - 1, self.at, "" if quoting is Quoting.BARE else "\\\\"))
        elif character == "\\":
            self.at += 1

    def _parameter(self, around: Quoting) -> None:
        while self.at < self.end and not self._take("}"):
            single_quote_is_text = around is not Quoting.BARE and self.script[self.at] == "'"
            if single_quote_is_text or not self._quotes():
                self._step(around if around is Quoting.ARITHMETIC else Quoting.BARE)

    def _arithmetic(self, opener: str, closer: str, depth: int) -> None:
        while self.at < self.end and depth:
            depth += (self.script[self.at] == opener) - (self.script[self.at] == closer)
            self._step(Quoting.ARITHMETIC)

    def _here_document(self, opening: re.Match[str]) -> None:
        strips_tabs, word = opening.groups()
        if VALUE in word:
            raise UserError("a value cannot be a here-document's delimiter", "use a fixed word such as EOF")
        delimiter = re.sub(r"""['"\\]""", "", word)
        last_line = re.compile("^" + ("\t*" if strips_tabs else "") + re.escape(delimiter) + "$", re.MULTILINE)
        closing = last_line.search(self.script, self.at, self.end)
        body_end, after = closing.span() if closing else (self.end, self.end)
        outer = self.end, self.delimiters
        self.end = body_end
        self.delimiters = (*self.delimiters, delimiter)
        if delimiter == word:
            while self.at < self.end:
                self._step(Quoting.HERE_DOCUMENT)
        elif VALUE in self.script[self.at : body_end]:
            self._unquote_here_document(opening, delimiter, closing)
        self.end, self.delimiters = outer
        self.at = after

    def _unquote_here_document(self, opening: re.Match[str], delimiter: str, closing: re.Match[str] | None) -> None:
        """Turns a quoted here-document, which expands nothing, into a plain one with all its own text escaped."""
        plain = delimiter if re.fullmatch(r"\w+", delimiter) else "ORCHESTRATOR_END"
        self.delimiters += (plain,)
        self.edits.append((*opening.span(2), plain))
        if closing:
            self.edits.append((*closing.span(), plain))
        for position in range(self.at, self.end):
            if self.script[position] in "\\$`":
                self.edits.append((position, position, "\\"))
            elif self.script[position] == VALUE:
                self.places.append(Place(Quoting.HERE_DOCUMENT, self.delimiters))

    def _literal_until(self, closer: str, quoting: Quoting) -> None:
        end = self.script.find(closer, self.at, self.end)
        end = self.end if end < 0 else end
        self.places += [Place(quoting, self.delimiters)] * self.script.count(VALUE, self.at, end)
        self.at = end

    def _take(self, text: str) -> bool:
        found = self.script.startswith(text, self.at, self.end)
        self.at += len(text) * found
        return found
