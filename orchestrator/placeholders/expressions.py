"""Compiles one `{{ expression }}` in Jinja's sandbox, which is narrowed until time and memory are bounded too."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, Undefined, nodes
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from orchestrator.model.errors import UserError, suggest
from orchestrator.placeholders.filters import FILTERS, TESTS
from orchestrator.placeholders.names import LITERAL_BRACES, PATH_MAP, WRITE_LIST
from orchestrator.placeholders.values import MAX_NUMBER, Collection, Typed, to_number, to_text, wrap

T = TypeVar("T")

NAMES = ("index", "item", "chunk", "job", "task", "node", "attempt", "vars", "tasks")
MAX_NODES = 100
_FINAL_FILTERS = ("raw", "listfile")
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
    final_filter: str  # "raw", "listfile" or nothing
    is_list: bool  # it is one of a task's lists, and stands for a word for each entry
    names: frozenset[str]
    # Lookups such as vars.x that no `default` or `is defined` covers, so that they can be checked in any branch.
    required: tuple[tuple[str, str], ...]
    _render: Callable[[dict[str, Any]], str]
    _value: Callable[[dict[str, Any]], Any] | None  # only where it must be a list

    @property
    def raw(self) -> bool:
        return self.final_filter == "raw"

    def render(self, names: dict[str, Any]) -> str:
        if self.final_filter == "listfile":
            return self._explaining_errors(self._list_file, names)
        return self._explaining_errors(self._render, names)

    def words(self, names: dict[str, Any]) -> list[str]:
        """Returns the entries of the list that the expression stands for."""
        return self._explaining_errors(self._entries, names)

    def _entries(self, names: dict[str, Any]) -> list[str]:
        assert self._value
        value = self._value(names)
        if not isinstance(value.entries if isinstance(value, Collection) else value, list):
            raise UserError(f'"{to_text(value)[:80]}" is not a list', "use a list, such as tasks.NAME.outputs")
        return [to_text(entry) for entry in value]

    def _list_file(self, names: dict[str, Any]) -> str:
        entries = self._entries(names)
        if broken := next((entry for entry in entries if "\n" in entry), None):
            raise UserError(f"the entry {broken[:80]!r} has more than one line", "pass the list in the command")
        return str(names[WRITE_LIST]("".join([f"{entry}\n" for entry in entries])))

    def _explaining_errors(self, work_out: Callable[[dict[str, Any]], T], names: dict[str, Any]) -> T:
        try:
            return work_out(names)
        except UserError as error:
            raise UserError(f"{{{{{self.source}}}}}: {error.message}", error.remedy) from None
        except _EVALUATION_ERRORS as error:
            problem = f"{{{{{self.source}}}}} cannot be worked out: {error}"
            raise UserError(problem, "check the values, and the arguments of its filters") from None

    def tree(self) -> nodes.Expr:
        """Returns the expression's syntax tree, without its final filter."""
        tree = _parse(self.source)
        return tree.node if self.final_filter and isinstance(tree, nodes.Filter) and tree.node else tree

    def check_lookups(self, names: dict[str, Any]) -> None:
        for name, key in self.required:
            if name not in ("item", "tasks") and isinstance(found := _sandbox.getitem(names[name], key), Undefined):
                str(found)


@lru_cache(maxsize=4096)
def compile_expression(source: str) -> Expression:
    tree = _parse(source)
    final_filter = ""
    if isinstance(tree, nodes.Filter) and tree.name in _FINAL_FILTERS and tree.node is not None:
        final_filter = tree.name
        tree = tree.node
    every = [tree, *tree.find_all(nodes.Node)]
    if len(every) > MAX_NODES:
        raise UserError(f"the expression has more than {MAX_NODES} parts", "work the value out in the command")
    for node in every:
        _check(node)
    used = frozenset(node.name for node in every if isinstance(node, nodes.Name))
    if any(isinstance(node, nodes.Filter) and node.name == "path" for node in every):
        used |= {"node", PATH_MAP}
    required = _required_lookups(every)
    is_list = not final_filter and _is_list_of_a_task(tree)
    lowered = _lowered(tree)
    value = _compile_value(lowered) if is_list or final_filter == "listfile" else None
    output = nodes.Output([_call("string", lowered)])
    template = _sandbox.from_string(nodes.Template([output]).set_lineno(1).set_environment(_sandbox))  # type: ignore[arg-type]

    def render(names: dict[str, Any]) -> str:
        # Template.render would copy the names on every call.
        return "".join(template.root_render_func(template.new_context(names, shared=True)))

    return Expression(source, final_filter, is_list, used, required, render, value)


def padded_index(width: int) -> Expression:
    """Returns the expression for a run of asterisks. Most sweeps have several, so it is rendered without Jinja."""
    expression = compile_expression("index" if width == 1 else f"'%0{width}d' | format(index)")
    return replace(expression, _render=lambda names: str(names["index"]).zfill(width))


def evaluate(part: nodes.Expr, names: dict[str, Any]) -> Any:
    """Returns the value of a part of an expression's tree, which it uses up. Raises UserError if there is none."""
    try:
        return _compile_value(_lowered(part))(names)
    except _EVALUATION_ERRORS as error:
        raise UserError(str(error)) from None


def _compile_value(lowered: nodes.Expr) -> Callable[[dict[str, Any]], Any]:
    assignment = nodes.Assign(nodes.Name("value", "store"), lowered)
    template = _sandbox.from_string(nodes.Template([assignment]).set_lineno(1).set_environment(_sandbox))  # type: ignore[arg-type]
    return lambda names: vars(template.make_module(names))["value"]


def _is_list_of_a_task(tree: nodes.Node) -> bool:
    """Recognises `tasks.NAME.items` and `tasks.NAME.outputs`, and slices of them."""
    match tree:
        case nodes.Getitem(node=whole, arg=nodes.Slice()):
            return _is_list_of_a_task(whole)
        case (
            nodes.Getattr(node=nodes.Getattr() | nodes.Getitem() as task, attr="items" | "outputs")
            | nodes.Getitem(node=nodes.Getattr() | nodes.Getitem() as task, arg=nodes.Const(value="items" | "outputs"))
        ):
            return isinstance(task.node, nodes.Name) and task.node.name == "tasks"
    return False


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
    if isinstance(node, nodes.Filter) and node.name in _FINAL_FILTERS:
        example = "(a ~ b)" if node.name == "raw" else "tasks.NAME.outputs"
        raise UserError(
            f"{node.name} applies to a whole expression", f"write it last: {{{{ {example} | {node.name} }}}}"
        )
    if isinstance(node, nodes.Filter) and node.name not in FILTERS:
        raise UserError(f'unknown filter "{node.name}"', suggest(node.name, [*FILTERS, *_FINAL_FILTERS]))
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
