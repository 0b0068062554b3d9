"""Simplifies an expression for a whole interval of indexes, so that two can be compared without rendering each index.

A term is an expression in which everything that is the same for all sub-tasks has been worked out. Equal terms render
alike. Unequal terms may or may not, so nothing here can make changed work look unchanged.
"""

import operator
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Undefined, nodes

from orchestrator.model.errors import UserError
from orchestrator.placeholders.expressions import Expression, evaluate
from orchestrator.placeholders.values import Collection, whole_number

_COMPARISONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
}


@dataclass(frozen=True)
class Constant:
    identity: Hashable  # equal only for values that behave alike
    value: Any = field(compare=False)


@dataclass(frozen=True)
class Linear:
    """The whole number `slope * index + offset`."""

    slope: int
    offset: int

    def at(self, index: int) -> int:
        return self.slope * index + self.offset


@dataclass(frozen=True)
class Operation:
    """A node of Jinja's tree: its class, its name or attribute if it has one, and its operands."""

    kind: type[nodes.Node]
    name: str
    operands: tuple["Term", ...]


Term = Constant | Linear | Operation


def term_of(expression: Expression, constants: dict[str, Any], index_names: frozenset[str]) -> Term:
    """Returns an expression with all worked out that reads only `constants`. `index_names` stand for the index."""

    def convert(node: nodes.Node) -> Term:
        names = {found.name for found in (node, *node.find_all(nodes.Name)) if isinstance(found, nodes.Name)}
        if names <= constants.keys() and isinstance(node, nodes.Expr) and not isinstance(node, nodes.Slice):
            try:
                return _constant(evaluate(node, constants))
            except UserError:
                return Operation(nodes.Const, "", (Constant(object(), None),))  # it equals no other term
        if isinstance(node, nodes.Name) and node.name in index_names:
            return Linear(1, 0)
        operands = tuple(convert(child) for child in node.iter_child_nodes())
        return Operation(type(node), _name_of(node), operands)

    return convert(expression.tree())


def operations_in(term: Term) -> list[Operation]:
    if not isinstance(term, Operation):
        return []
    return [term, *(inner for operand in term.operands for inner in operations_in(operand))]


def reads_index(term: Term) -> bool:
    return isinstance(term, Linear) or (isinstance(term, Operation) and any(map(reads_index, term.operands)))


class Interval:
    """The indexes from `first` to `last`. Within it, a minimum, maximum or condition may always come out one way."""

    def __init__(self, first: int, last: int) -> None:
        self._first = first
        self._last = last
        self.has_open_choice = False  # whether a term that it simplified takes different ways within it

    def simplify(self, term: Term) -> Term:
        if not isinstance(term, Operation):
            return term
        term = Operation(term.kind, term.name, tuple(map(self.simplify, term.operands)))
        return _arithmetic(term) or _branch(term) or self._extreme(term) or self._comparison(term) or term

    def _extreme(self, term: Operation) -> Term | None:
        match term:
            case Operation(nodes.Filter, "min" | "max", (Operation(nodes.List, _, entries),)):
                lines = [line for entry in entries if (line := _as_linear(entry))]
            case _:
                return None
        if len(lines) != len(entries):
            return None
        choose = min if term.name == "min" else max
        places = range(len(lines))
        at_first = choose(places, key=lambda place: lines[place].at(self._first))
        at_last = choose(places, key=lambda place: lines[place].at(self._last))
        if at_first != at_last:
            self.has_open_choice = True
            return None
        return entries[at_first]

    def _comparison(self, term: Operation) -> Term | None:
        match term:
            case Operation(nodes.Compare, _, (left, Operation(nodes.Operand, name, (right,)))) if name in _COMPARISONS:
                difference = _arithmetic(Operation(nodes.Sub, "", (left, right)))
            case _:
                return None
        line = _as_linear(difference) if difference else None
        if line is None:
            return None
        if _sign(line.at(self._first)) != _sign(line.at(self._last)):
            self.has_open_choice = True
            return None
        return _constant(_COMPARISONS[name](line.at(self._first), 0))


def _constant(value: Any) -> Constant:
    if isinstance(value, Undefined):
        return Constant(Undefined, value)
    if isinstance(value, Collection):
        return Constant((Collection, repr(value.entries)), value)
    if isinstance(value, list):
        return Constant(tuple(map(_constant, value)), value)
    return Constant((type(value).__name__, str(value)), value)


def _name_of(node: nodes.Node) -> str:
    if isinstance(node, nodes.Slice):  # its operands alone do not say which bounds it has
        return repr([bound is None for bound in (node.start, node.stop, node.step)])
    return " ".join(value for _, value in node.iter_fields(exclude=("ctx",)) if isinstance(value, str))


def _as_linear(term: Term) -> Linear | None:
    if isinstance(term, Constant) and (number := whole_number(term.value)) is not None:
        return Linear(0, number)
    return term if isinstance(term, Linear) else None


def _arithmetic(term: Operation) -> Term | None:
    match term.kind, [_as_linear(operand) for operand in term.operands]:
        case nodes.Add, [Linear() as left, Linear() as right]:
            line = Linear(left.slope + right.slope, left.offset + right.offset)
        case nodes.Sub, [Linear() as left, Linear() as right]:
            line = Linear(left.slope - right.slope, left.offset - right.offset)
        case nodes.Mul, [Linear() as left, Linear() as right] if not (left.slope and right.slope):
            line = Linear(left.slope * right.offset + right.slope * left.offset, left.offset * right.offset)
        case _:
            return None
    return line if line.slope else _constant(line.offset)


def _branch(term: Operation) -> Term | None:
    match term:
        case Operation(nodes.CondExpr, _, (Constant(value=bool() as test), if_true, if_false)):
            return if_true if test else if_false
        case Operation(nodes.And, _, (Constant(value=bool() as test) as left, right)):
            return right if test else left
        case Operation(nodes.Or, _, (Constant(value=bool() as test) as left, right)):
            return left if test else right
    return None


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)
