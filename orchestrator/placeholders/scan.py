"""The single left-to-right scan that splits a field into text, runs of `*` and `{{ }}` expressions.

Jinja is slow to import, so it is loaded only when a field has a placeholder.
"""

import re
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from orchestrator.model.errors import UserError
from orchestrator.model.spec.lookups import EXPRESSION
from orchestrator.placeholders.names import LITERAL_BRACES
from orchestrator.placeholders.values import MAX_TEXT

if TYPE_CHECKING:
    from orchestrator.placeholders.expressions import Expression

MAX_STARS = 999

_SPECIAL = re.compile(r"\^[*^]|\*+|\{\{(?!\{)")


class Hole(Struct, frozen=True):
    """A place in a field that is filled in for each sub-task."""

    expression: "Expression"
    is_star: bool = False

    @property
    def is_value(self) -> bool:
        """Says whether the hole's text needs protecting from the shell. An index is digits, and `raw` opts out."""
        return not self.is_star and not self.expression.raw


Piece = str | Hole


def scan(text: str, *, stars: bool, expressions: bool) -> list[Piece]:
    """Splits a field into text and holes in turn, starting and ending with text."""
    pieces: list[Piece] = []
    literal: list[str] = []
    position = 0
    while match := _SPECIAL.search(text, position):
        literal.append(text[position : match.start()])
        found = match[0]
        position = match.end()
        if not (expressions if found == "{{" else stars):
            literal.append(found)
        elif found[0] == "^":
            literal.append(found[1])
        else:
            if found == "{{":
                hole, position = _expression_at(text, match.start())
            else:
                hole = _stars(len(found))
            pieces += ["".join(literal), hole]
            literal = []
    return [*pieces, "".join(literal) + text[position:]]


def checked_words(hole: Hole, names: dict[str, Any]) -> list[str]:
    """Returns the words that a list gives a command. Raises UserError if no command line could hold them."""
    words = hole.expression.words(names)
    if sum(len(word) + 1 for word in words) > MAX_TEXT:
        source = hole.expression.source.strip()
        message = f"{source} is longer than {MAX_TEXT:,} characters, which is too long for a command; use | listfile"
        raise UserError(message, f"pass it in a file: {{{{ {source} | listfile }}}}")
    return words


def misplaced_list(hole: Hole, right_place: str) -> UserError:
    source = hole.expression.source.strip()
    remedy = f"put it {right_place}, or make it one text with | join(',') or | listfile"
    return UserError(f"{source} is a list, which cannot be used here", remedy)


def _expression_at(text: str, start: int) -> tuple[Hole, int]:
    from orchestrator.placeholders.expressions import compile_expression

    match = EXPRESSION.match(text, start)
    if not match:
        raise UserError("{{ is not closed by }} within 2,000 characters", LITERAL_BRACES)
    return Hole(compile_expression(match[1])), match.end()


def _stars(width: int) -> Hole:
    from orchestrator.placeholders.expressions import padded_index

    if width > MAX_STARS:
        raise UserError(f"a run of more than {MAX_STARS} asterisks", "write ^* for each literal asterisk")
    return Hole(padded_index(width), is_star=True)
