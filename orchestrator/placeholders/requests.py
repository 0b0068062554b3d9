"""What one attempt asks for, in a task whose `cores`, `gpus`, `memory` or `runTime` is an expression."""

import re

from msgspec.structs import replace

from orchestrator.model.errors import UserError
from orchestrator.model.spec.resources import ResourceRequest
from orchestrator.model.spec.specs import SWEEPS, TaskSpec
from orchestrator.model.spec.sweeps import Item
from orchestrator.model.values import parse_duration, parse_memory
from orchestrator.placeholders.chunks import chunk_value
from orchestrator.placeholders.program import FieldError, holes_of
from orchestrator.placeholders.scan import Piece, scan
from orchestrator.placeholders.values import wrap

# The names that a request may read. The rest depend on a node that is yet to be chosen, or on results that may change.
_NAMES = frozenset({"item", "index", "chunk", "vars", "attempt"})
# Arithmetic leaves numbers such as 2.9999999999999996 and 5e-05, which no field would take.
_RAW_FLOAT = re.compile(r"^[0-9]{1,18}(?:(?:\.[0-9]+)?e-[0-9]+|\.[0-9]{10,})")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,12})(?:\.0*)?")
_LONGEST_VALUE = 60


class CompiledRequest:
    """A task's request, compiled once. It raises FieldError for a field that cannot be compiled or rendered."""

    def __init__(self, task: TaskSpec) -> None:
        assert task.request_expressions
        self._least = task.needs
        self._vars = wrap("vars", task.request_expressions.vars)
        self._fields: dict[str, list[Piece]] = {}
        for field, text in task.request_expressions.texts.items():
            try:
                self._fields[field] = self._compile(field, text, task)
            except UserError as error:
                raise FieldError((field,), error) from None
        holes = (hole for pieces in self._fields.values() for hole in holes_of(pieces))
        self.names = frozenset(name for hole in holes for name in hole.expression.names)  # those that it reads

    def render(self, index: int, item: Item, attempt: int) -> ResourceRequest:
        request = self._least
        for field, pieces in self._fields.items():
            try:
                request = _with_value(request, field, self._text_of(pieces, index, item, attempt))
            except UserError as error:
                raise FieldError((field,), UserError(f"{field}: {error.message}", error.remedy)) from None
        return request

    def _text_of(self, pieces: list[Piece], index: int, item: Item, attempt: int) -> str:
        names = {"vars": self._vars, "index": index, "attempt": attempt}
        if "item" in self.names:
            names["item"] = wrap("item", item)
        if "chunk" in self.names:
            names["chunk"] = chunk_value(str(item))
        text = "".join([piece if isinstance(piece, str) else piece.expression.render(names) for piece in pieces])
        return _RAW_FLOAT.sub(lambda match: f"{float(match[0]):.9f}", text.strip())

    def _compile(self, field: str, text: str, task: TaskSpec) -> list[Piece]:
        pieces = scan(text, stars=False, expressions=True)
        for hole in holes_of(pieces):
            names = hole.expression.names
            if others := sorted(names - _NAMES):
                raise UserError(f'{field} cannot depend on "{others[0]}"', "use item, index, chunk, vars or attempt")
            if hole.expression.final_filter:
                raise UserError(f"{hole.expression.final_filter} has no meaning in {field}", "remove it")
            if "chunk" in names and not task.program.is_chunked:
                remedy = "write the sweep like {frames: 1-100, chunk: 8}"
                raise UserError('unknown name "chunk": this task is not cut into chunks', remedy)
            if "item" in names and task.program.kind not in SWEEPS:
                raise UserError('unknown name "item": this task has no sweep', "add a sweep to the task, or use vars")
            hole.expression.check_lookups({"vars": self._vars, "index": 1, "attempt": 1, "chunk": chunk_value("1")})
        return pieces


def _with_value(request: ResourceRequest, field: str, text: str) -> ResourceRequest:
    if len(text) > _LONGEST_VALUE:
        raise UserError(f'"{text[:_LONGEST_VALUE]}..." is too long', "check the values")
    match field:
        case "cores":
            return replace(request, amount=max(_count(text, least=1), len(request.required_nodes)))
        case "gpus":
            return replace(request, gpus=_count(text, least=0))
        case "memory":
            return replace(request, memory=parse_memory(text))
    return replace(request, run_time=parse_duration(text))


def _count(text: str, least: int) -> int:
    match = _WHOLE_NUMBER.fullmatch(text)
    if match is None:
        raise UserError(f'"{text}" is not a whole number', "check the value, or round it: {{ (a / b) | round }}")
    if int(match[1]) < least:
        raise UserError(f"{text} is less than {least}", f"set a floor: {{{{ [VALUE, {least}] | max }}}}")
    return int(match[1])
