"""A task's command, paths and environment: compiled once, rendered for each sub-task."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from orchestrator.model.errors import UserError
from orchestrator.model.specs import Family, Program
from orchestrator.model.sweeps import Item
from orchestrator.placeholders.scan import Hole, Piece, scan
from orchestrator.placeholders.shell import ShellCommand
from orchestrator.placeholders.values import wrap

Field = tuple[str | int, ...]  # a path within the task, such as ("env", "SEED")
T = TypeVar("T")


class FieldError(UserError):
    def __init__(self, field: Field, error: UserError) -> None:
        super().__init__(error.message, error.remedy)
        self.field = field


@dataclass(frozen=True)
class Setting:
    """The names that are the same for every sub-task of a task."""

    job: str
    job_id: int
    run: str | None
    task: str
    node: str


@dataclass(frozen=True)
class Rendered:
    command: str | list[str]
    argv: list[str]
    paths: dict[str, str]
    env: dict[str, str]
    values: dict[str, str]  # variables that the command refers to


class CompiledProgram:
    """Raises FieldError for a field that cannot be compiled or rendered; `on_error` collects the former instead."""

    def __init__(self, program: Program, setting: Setting, on_error: Callable[[FieldError], None] | None = None):
        self.program = program
        self.fields: dict[Field, list[Piece]] = {}
        self._script: ShellCommand | None = None
        self._names = {
            "job": wrap("job", {"name": setting.job, "id": setting.job_id, "run": setting.run or ""}),
            "task": wrap("task", {"name": setting.task}),
            "node": wrap("node", {"name": setting.node}),
            "vars": wrap("vars", program.vars),
        }
        for field, text in texts_of(program):
            try:
                self.fields[field] = _in_field(field, self._compile, field, text)
            except FieldError as error:
                if on_error is None:
                    raise
                on_error(error)

    def names(self, index: int, item: Item, attempt: int) -> dict[str, Any]:
        return self._names | {"index": index, "item": wrap("item", item), "attempt": attempt}

    def render(self, index: int, item: Item, attempt: int) -> Rendered:
        names = self.names(index, item, attempt)
        values: dict[str, str] = {}
        texts = {field: self.render_field(field, names, values) for field in self.fields}
        words = [text for field, text in texts.items() if field[0] == "command"]
        return Rendered(
            command=words[0] if self._script else words,
            argv=self.program.shell + words if self._script else words,
            paths={name: texts[name,] for name in self.program.paths},
            env={name: texts["env", name] for name in self.program.env},
            values=values,
        )

    def render_field(self, field: Field, names: dict[str, Any], values: dict[str, str]) -> str:
        if self._script and field == ("command",):
            return _in_field(field, self._script.render, names, values)
        return _in_field(field, _join, self.fields[field], names)

    def _compile(self, field: Field, text: str) -> list[Piece]:
        is_sweep = self.program.family is not Family.BASIC
        pieces = scan(text, stars=is_sweep and field[0] != "env", expressions=self.program.templating)
        for hole in holes_of(pieces):
            if "item" in hole.expression.names and not is_sweep:
                raise UserError('unknown name "item": this task has no sweep', "add a sweep to the task, or use vars")
        if field == ("command",):
            self._script = ShellCommand(pieces, self.program.shell)
        return pieces


def texts_of(program: Program) -> Iterator[tuple[Field, str]]:
    if isinstance(program.command, str):
        yield ("command",), program.command
    else:
        yield from ((("command", position), word) for position, word in enumerate(program.command))
    yield from (((name,), path) for name, path in program.paths.items())
    yield from ((("env", name), value) for name, value in program.env.items())


def holes_of(pieces: list[Piece]) -> list[Hole]:
    return [piece for piece in pieces if isinstance(piece, Hole)]


def _join(pieces: list[Piece], names: dict[str, Any]) -> str:
    return "".join([piece if isinstance(piece, str) else piece.expression.render(names) for piece in pieces])


def _in_field(field: Field, action: Callable[..., T], *arguments: Any) -> T:
    try:
        return action(*arguments)
    except UserError as error:
        raise FieldError(field, error) from None
