"""Compiles one `{{ expression }}` in Jinja's sandbox, which is narrowed until time and memory are bounded too."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, Undefined, nodes
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from orchestrator.model.errors import UserError, suggest
from orchestrator.placeholders.filters import FILTERS, TESTS
from orchestrator.placeholders.values import MAX_NUMBER, Collection, Typed, to_number, to_text, wrap

NAMES = ("index", "item", "job", "task", "node", "attempt", "vars")
LITERAL_BRACES = "to pass {{ to the command, write {{ '{{' }} or set templating: false on the task"
MAX_NODES = 100
_EVALUATION_ERRORS = (ArithmeticError, LookupError, RuntimeError, TemplateError, TypeError, ValueError)

_ALLOWED = (
    nodes.BinExpr,
    nodes.Compare,
    nodes.Concat,
    nodes.CondExpr,
    nodes.Const,
    nodes.Filter,
    nodes.Getattr,
    nodes.Getitem,
    nodes.Keyword,
    nodes.List,
    nodes.Name,
    nodes.Operand,
    nodes.Slice,
    nodes.Test,
    nodes.UnaryExpr,
)


class _Missing(StrictUndefined):
    """A key that is not there. Only `default` and `is defined` can use it."""

    __slots__ = ()

    def __init__(self, problem: Callable[[], UserError]) -> None:
        super().__init__(exc=lambda _message: problem())  # type: ignore[arg-type]


class _Sandbox(SandboxedEnvironment):
    # Intercepted operators are also never folded while compiling.
    intercepted_binops = frozenset(SandboxedEnvironment.default_binop_table)
    intercepted_unops = frozenset(SandboxedEnvironment.default_unop_table)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        a = to_number(left)
        b = to_number(right)
        if operator == "**" and a and b * math.log10(abs(a)) > math.log10(MAX_NUMBER):
            return to_number(math.inf)
        return to_number(self.binop_table[operator](a, b))

    def call_unop(self, context: Context, operator: str, arg: Any) -> Any:
        return self.unop_table[operator](to_number(arg))

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Undefined):
            return obj
        label = obj.label if isinstance(obj, Collection) else "this"
        entries = obj.entries if isinstance(obj, Collection) else obj
        if isinstance(entries, dict):
            key = to_text(argument)
            if key in entries:
                return wrap(f"{label}.{key}", entries[key])
            return _Missing(lambda: UserError(f'unknown name "{label}.{key}"', suggest(key, entries)))
        position = to_number(argument) if isinstance(argument, Typed) and isinstance(entries, list) else argument
        if isinstance(entries, list | str) and isinstance(position, int) and -len(entries) <= position < len(entries):
            return wrap(f"{label}[{position}]", entries[position])
        subject = "the list" if isinstance(entries, list) else f'the value "{to_text(obj)[:80]}"'
        return _Missing(lambda: UserError(f'{subject} has no "{argument}"', "check the name against the values"))


def _slice(value: Any, start: Any, stop: Any, step: Any) -> Any:
    bounds = slice(*(None if bound is None else int(to_number(bound)) for bound in (start, stop, step)))
    return list(value)[bounds] if isinstance(value, Collection | list) else Typed(to_text(value)[bounds])


_sandbox = _Sandbox(optimized=False)
_sandbox.globals.clear()
_sandbox.filters = FILTERS | {"_slice": _slice}
_sandbox.tests = TESTS  # type: ignore[assignment]


@dataclass(frozen=True)
class Expression:
    source: str
    raw: bool
    names: frozenset[str]
    # Lookups such as vars.x that no `default` or `is defined` covers, so that they can be checked in any branch.
    required: tuple[tuple[str, str], ...]
    _render: Callable[[dict[str, Any]], str]

    def render(self, names: dict[str, Any]) -> str:
        try:
            return self._render(names)
        except UserError as error:
            raise UserError(f"{{{{{self.source}}}}}: {error.message}", error.remedy) from None
        except _EVALUATION_ERRORS as error:
            problem = f"{{{{{self.source}}}}} cannot be worked out: {error}"
            raise UserError(problem, "check the values, and the arguments of its filters") from None

    def tree(self) -> nodes.Expr:
        """Returns the expression's syntax tree, without a final `raw`."""
        tree = _parse(self.source)
        return tree.node if self.raw and isinstance(tree, nodes.Filter) and tree.node else tree

    def check_lookups(self, names: dict[str, Any]) -> None:
        for name, key in self.required:
            if name != "item" and isinstance(found := _sandbox.getitem(names[name], key), Undefined):
                str(found)


@lru_cache(maxsize=4096)
def compile_expression(source: str) -> Expression:
    tree = _parse(source)
    raw = isinstance(tree, nodes.Filter) and tree.name == "raw"
    if isinstance(tree, nodes.Filter) and raw and tree.node is not None:
        tree = tree.node
    every = [tree, *tree.find_all(nodes.Node)]
    if len(every) > MAX_NODES:
        raise UserError(f"the expression has more than {MAX_NODES} parts", "work the value out in the command")
    for node in every:
        _check(node)
    used = frozenset(node.name for node in every if isinstance(node, nodes.Name))
    required = _required_lookups(every)
    output = nodes.Output([_call("string", _lowered(tree))])
    template = _sandbox.from_string(nodes.Template([output]).set_lineno(1).set_environment(_sandbox))  # type: ignore[arg-type]

    def render(names: dict[str, Any]) -> str:
        # Template.render would copy the names on every call.
        return "".join(template.root_render_func(template.new_context(names, shared=True)))

    return Expression(source, raw, used, required, render)


def evaluate(part: nodes.Expr, names: dict[str, Any]) -> Any:
    """Returns the value of a part of an expression's tree, which it uses up. Raises UserError if there is none."""
    assignment = nodes.Assign(nodes.Name("value", "store"), _lowered(part))
    template = _sandbox.from_string(nodes.Template([assignment]).set_lineno(1).set_environment(_sandbox))  # type: ignore[arg-type]
    try:
        return vars(template.make_module(names))["value"]
    except _EVALUATION_ERRORS as error:
        raise UserError(str(error)) from None


def _parse(source: str) -> nodes.Expr:
    if source[:2] in ("- ", "+ "):
        raise UserError("whitespace control such as {{- is not supported", "write a plain {{")
    try:
        parser = Parser(_sandbox, source, state="variable")
        tree = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail(f"unexpected {parser.stream.current.value!r}")
    except TemplateSyntaxError as error:
        raise UserError(f"{{{{{source}}}}} is not an expression: {error.message}", LITERAL_BRACES) from None
    except SyntaxError:  # Jinja leaves numbers to Python
        raise UserError("the expression has a number that cannot be read", "write it in plain digits") from None
    except RecursionError:
        raise UserError("the expression is nested too deeply", "work the value out in the command") from None
    return tree


def _check(node: nodes.Node) -> None:
    if not isinstance(node, _ALLOWED) or getattr(node, "dyn_args", None) or getattr(node, "dyn_kwargs", None):
        what = "calls" if isinstance(node, nodes.Call | nodes.Filter) else "tuples and mappings"
        raise UserError(f"{what} are not allowed in an expression", "use operators and filters, such as | upper")
    if isinstance(node, nodes.Name) and node.name not in NAMES:
        raise UserError(f'unknown name "{node.name}"', f"{suggest(node.name, NAMES)} ({LITERAL_BRACES})")
    if isinstance(node, nodes.Const) and isinstance(node.value, int | float):
        to_number(node.value)
    if isinstance(node, nodes.Const) and isinstance(node.value, str) and not _can_be_passed(node.value):
        raise UserError("the expression holds a character that no command can be given", "remove the escape")
    if isinstance(node, nodes.Filter) and node.name == "raw":
        raise UserError("raw applies to a whole expression", "write it last: {{ (a ~ b) | raw }}")
    if isinstance(node, nodes.Filter) and node.name not in FILTERS:
        raise UserError(f'unknown filter "{node.name}"', suggest(node.name, [*FILTERS, "raw"]))
    if isinstance(node, nodes.Test) and node.name not in TESTS:
        raise UserError(f'unknown test "{node.name}"', suggest(node.name, TESTS))


def _can_be_passed(text: str) -> bool:
    return not any(character == "\0" or "\ud800" <= character <= "\udfff" for character in text)


def _required_lookups(every: list[nodes.Node]) -> tuple[tuple[str, str], ...]:
    def lookups(candidates: list[nodes.Node]) -> dict[tuple[str, str], None]:
        return {
            (node.node.name, node.attr): None
            for node in candidates
            if isinstance(node, nodes.Getattr) and isinstance(node.node, nodes.Name)
        }

    guards = [n for n in every if isinstance(n, nodes.Filter | nodes.Test) and n.name in ("default", *TESTS)]
    optional = lookups([inner for guard in guards for inner in guard.find_all(nodes.Getattr)])
    return tuple(lookup for lookup in lookups(every) if lookup not in optional)


def _call(name: str, subject: nodes.Expr, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(subject, name, list(arguments), [], None, None)


def _lowered(node: Any) -> Any:
    """Routes `~` and slices through filters, because Jinja compiles both past the sandbox's hooks."""
    if isinstance(node, list):
        return [_lowered(entry) for entry in node]
    if not isinstance(node, nodes.Node):
        return node
    for name, value in node.iter_fields():
        setattr(node, name, _lowered(value))
    if isinstance(node, nodes.Concat):
        return _call("join", nodes.List(node.nodes))
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
        bounds = (node.arg.start, node.arg.stop, node.arg.step)
        return _call("_slice", node.node, *(bound or nodes.Const(None) for bound in bounds))
    return node
