"""A task's command, paths and environment: compiled once, rendered for each sub-task."""

from collections.abc import Callable, Iterator
from copy import copy
from itertools import zip_longest
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from orchestrator.model.errors import UserError
from orchestrator.model.spec.containers import Container
from orchestrator.model.spec.frame_lists import parse_frames
from orchestrator.model.spec.globs import WILDCARD, escaped
from orchestrator.model.spec.secrets import FROM_FILE
from orchestrator.model.spec.specs import PATH_FIELDS, SWEEPS, Program, TaskKind, digest
from orchestrator.model.spec.sweeps import Item
from orchestrator.model.spec.systems import PathMap, System
from orchestrator.model.spec.task_files import FILE_FIELDS, Input, InputPath, Output
from orchestrator.placeholders.chunks import chunk_value
from orchestrator.placeholders.names import PATH_MAP, WRITE_LIST
from orchestrator.placeholders.scan import Hole, Piece, checked_words, misplaced_list, scan
from orchestrator.placeholders.shell import ShellCommand
from orchestrator.placeholders.values import wrap

Field = tuple[str | int, ...]  # a path within the task, such as ("env", "SEED")
Lists = dict[str, dict[str, list[str]]]  # by parent, then by "items" or "outputs"
T = TypeVar("T")

RUN_FIELDS = ("command", "shell", "container", "wrapper", "env", *PATH_FIELDS)  # these decide what a sub-task does
FIELDS_WITHOUT_STARS = ("env", "shell", "container", "wrapper")  # a * in these is never the index


class FieldError(UserError):
    def __init__(self, field: Field, error: UserError) -> None:
        super().__init__(error.message, error.remedy)
        self.field = field


class Setting(Struct, frozen=True):
    """The names that are the same for every sub-task of a task."""

    job: str
    job_id: int
    run: str | None
    task: str
    node: str
    scheduled_time: str = ""
    path_map: PathMap | None = None  # on a Windows node


class Script(Protocol):
    """A command text that is compiled for its shell."""

    def render(self, names: dict[str, Any], environment: dict[str, str]) -> str:
        """Returns the script, and adds the values that it refers to to `environment`."""


class Rendered(Struct, frozen=True):
    command: str | list[str]
    argv: list[str]  # without the wrapper, as is `ready`
    shell: list[str]
    wrapper: list[str]
    container: Container | None
    paths: dict[str, str]
    env: dict[str, str]
    secrets: dict[str, str]  # their paths
    values: dict[str, str]  # variables that the command refers to
    ready: list[str] | None
    ready_values: dict[str, str]


class RenderedFiles(Struct, frozen=True):
    """One sub-task's inputs and outputs, in the order of their entries. A relative path is in its workDir.

    In a chunk, an entry that has the index stands for a path for each frame.
    """

    inputs: list[Input]
    outputs: list[Output]
    declared_outputs: list[Output]  # for each of `outputs`, the entry that it comes from

    @property
    def input_paths(self) -> list[str]:
        return [path.text for entry in self.inputs for path in entry.paths]

    @property
    def output_paths(self) -> list[str]:
        return [output.path for output in self.outputs]


class CompiledProgram:
    """A task's fields, compiled once and ready to be rendered for each sub-task.

    It raises FieldError for a field that cannot be compiled or rendered. `on_error` collects the former instead.
    """

    def __init__(self, program: Program, setting: Setting, on_error: Callable[[FieldError], None] | None = None):
        self.program = program
        self.fields: dict[Field, list[Piece]] = {}
        self._scripts: dict[Field, Script] = {}
        self._whole_lists: dict[Field, Hole] = {}  # the entries of `command` or `inputs` that stand for many
        job = {"name": setting.job, "id": setting.job_id, "run": setting.run or ""}
        self._names = {
            "job": wrap("job", job | {"scheduledTime": setting.scheduled_time}),
            "task": wrap("task", {"name": setting.task}),
            "node": wrap("node", {"name": setting.node}),
            "vars": wrap("vars", program.vars),
            "tasks": wrap("tasks", {}),
            WRITE_LIST: _stand_in_path,
            PATH_MAP: setting.path_map,
        }
        self._lists: Lists = {}
        self._has_shell_templates = bool(program.shell_templates)
        for field, text in texts_of(program):
            try:
                self.fields[field] = _in_field(field, self._compile, field, text)
            except FieldError as error:
                if on_error is None:
                    raise
                on_error(error)
        names = {name for field in self.fields for name in self._names_in(field)}
        self._command_fields = [field for field in self.fields if field[0] not in FILE_FIELDS]
        self._globs = {field for field, pieces in self.fields.items() if field[0] == "inputs" and _is_glob(pieces)}
        self._uses_item = "item" in names
        self._uses_chunk = "chunk" in names
        self.maps_paths = PATH_MAP in names

    def with_lists(self, lists: Lists) -> "CompiledProgram":
        """Returns the program with these of its parents' lists, besides those that it has."""
        filled = copy(self)
        filled._lists = self._lists | lists  # noqa: SLF001
        filled._names = self._names | {"tasks": wrap("tasks", self._lists | lists)}  # noqa: SLF001
        return filled

    def with_sample_lists(self, size: int) -> "CompiledProgram":
        """Returns the program with made-up lists, for trying it where the real ones are not known."""
        if not self.program.lists:
            return self
        sample = ["x"] * size
        return self.with_lists({name: {"items": sample, "outputs": sample} for name in self.program.lists})

    def names(self, index: int, item: Item, attempt: int) -> dict[str, Any]:
        # An item that is too long for a placeholder may still be read from its file.
        shown = item if self._uses_item else ""
        names = self._names | {"index": index, "item": wrap("item", shown), "attempt": attempt}
        if self._uses_chunk:
            names["chunk"] = chunk_value(str(item or index))  # a trial may have no item
        return names

    def render(self, index: int, item: Item, attempt: int, write_list: Callable[[str], str] | None = None) -> Rendered:
        """Renders one sub-task. `write_list` takes the text of a file for `listfile`, and returns its path."""
        names = self.names(index, item, attempt)
        if write_list:
            names[WRITE_LIST] = write_list
        values: dict[str | int, dict[str, str]] = {"command": {}, "ready": {}}
        texts = {field: self.render_field(field, names, values.get(field[0], {})) for field in self._command_fields}
        shell = self.program.shell
        if self._has_shell_templates:
            shell = [texts.get(("shell", position), word) for position, word in enumerate(shell)]

        def argv(name: str) -> list[str]:
            words = []
            for field, text in texts.items():
                if field[0] == name:
                    hole = self._whole_lists.get(field)
                    words += checked_words(hole, names) if hole else [text]
            return shell + words if (name,) in texts else words

        return Rendered(
            command=texts.get(("command",), argv("command")),
            argv=argv("command"),
            shell=shell,
            wrapper=argv("wrapper") if self.program.wrapper else [],
            container=self.program.container and self.program.container.with_texts(texts),
            paths={name: texts[name,] for name in self.program.paths},
            env={name: texts["env", name] for name in self.program.env},
            secrets={name: texts["env", name, FROM_FILE] for name in self.program.secrets},
            values=values["command"],
            ready=argv("ready") if self.program.ready else None,
            ready_values=values["ready"],
        )

    def render_paths(self, index: int, item: Item, attempt: int) -> dict[str, str]:
        """Renders only a sub-task's workDir, stdin, stdout and stderr, as far as the task has them."""
        names = self.names(index, item, attempt)
        return {name: self.render_field((name,), names, {}) for name in self.program.paths}

    def render_files(self, index: int, item: Item, attempt: int) -> RenderedFiles:
        names = self.names(index, item, attempt)
        inputs = []
        for position, declared in enumerate(self.program.inputs):
            field = ("inputs", position)
            by_frame = self._names_by_frame(field, names, item)
            inputs.append(Input(declared, [path for one in by_frame for path in self._input_paths(field, one)]))
        outputs = self.render_outputs(names, item)
        return RenderedFiles(
            inputs=inputs,
            outputs=[Output(path, declared.min_size, declared.temporary) for declared, path in outputs],
            declared_outputs=[declared for declared, _ in outputs],
        )

    def render_outputs(self, names: dict[str, Any], item: Item) -> list[tuple[Output, str]]:
        """Returns each path that a sub-task makes, after its entry of `outputs`. A chunk's come frame by frame."""
        by_entry = []
        for position, declared in enumerate(self.program.outputs):
            field = ("outputs", position)
            paths = (self.render_field(field, one, {}) for one in self._names_by_frame(field, names, item))
            by_entry.append([(declared, path) for path in dict.fromkeys(paths)])
        return [output for of_frame in zip_longest(*by_entry) for output in of_frame if output]

    def render_field(self, field: Field, names: dict[str, Any], values: dict[str, str]) -> str:
        if field in self._scripts:
            return _in_field(field, self._scripts[field].render, names, values)
        if field in self._whole_lists:
            return "\0".join(_in_field(field, self._whole_lists[field].expression.words, names))
        return _in_field(field, _join_path if field[0] in FILE_FIELDS else _join, self.fields[field], names)

    def _names_in(self, field: Field) -> set[str]:
        return {name for hole in holes_of(self.fields[field]) for name in hole.expression.names}

    def _names_by_frame(self, field: Field, names: dict[str, Any], item: Item) -> list[dict[str, Any]]:
        """Returns the names for each rendering of an input or output: one, or one for each frame of a chunk."""
        if self.program.is_chunked and "index" in self._names_in(field):
            return [names | {"index": frame} for frame in parse_frames(str(item))]
        return [names]

    def _input_paths(self, field: Field, names: dict[str, Any]) -> list[InputPath]:
        """Returns the paths for which one entry of `inputs` stands."""
        if field in self._whole_lists:
            return [InputPath(word) for word in _in_field(field, self._whole_lists[field].expression.words, names)]
        text = self.render_field(field, names, {})
        return [InputPath(text, _join_glob(self.fields[field], names) if field in self._globs else None)]

    def _compile(self, field: Field, text: str) -> list[Piece]:
        kind = self.program.kind
        stars = kind is not TaskKind.BASIC and field[0] not in FIELDS_WITHOUT_STARS
        pieces = scan(text, stars=stars, expressions=self.program.templating)
        for hole in holes_of(pieces):
            if "chunk" in hole.expression.names and not self.program.is_chunked:
                remedy = "write the sweep like {frames: 1-100, chunk: 8}"
                raise UserError('unknown name "chunk": this task is not cut into chunks', remedy)
            if "item" in hole.expression.names and kind not in SWEEPS:
                raise UserError('unknown name "item": this task has no sweep', "add a sweep to the task, or use vars")
        if self.program.os is not System.LINUX:
            from orchestrator.placeholders.windows_shells import windows_script

            if script := windows_script(self.program, field, pieces):
                self._scripts[field] = script
                return pieces
        if field in (("command",), ("ready",)):
            self._scripts[field] = ShellCommand(pieces, self.program.shell, self.program.os is System.WINDOWS)
        elif hole_with_list := next((hole for hole in holes_of(pieces) if hole.expression.is_list), None):
            is_whole_entry = field[0] in ("command", "ready", "inputs") and pieces == ["", hole_with_list, ""]
            if not is_whole_entry or field == ("command", 0):
                raise misplaced_list(hole_with_list, "alone in an entry of inputs, or after the program in command")
            self._whole_lists[field] = hole_with_list
        return pieces


def texts_of(program: Program) -> Iterator[tuple[Field, str]]:
    for name, command in (("command", program.command), ("ready", program.ready)):
        if isinstance(command, str):
            yield (name,), command
        else:
            yield from (((name, position), word) for position, word in enumerate(command or ()))
    yield from ((("shell", position), word) for position, word in program.shell_templates.items())
    yield from ((("wrapper", position), word) for position, word in enumerate(program.wrapper))
    yield from program.container.fields() if program.container else ()
    yield from (((name,), path) for name, path in program.paths.items())
    yield from ((("env", name), value) for name, value in program.env.items())
    yield from ((("env", name, FROM_FILE), path) for name, path in program.secrets.items())
    yield from ((("inputs", position), path) for position, path in enumerate(program.inputs))
    yield from ((("outputs", position), output.path) for position, output in enumerate(program.outputs))


def holes_of(pieces: list[Piece]) -> list[Hole]:
    return [piece for piece in pieces if isinstance(piece, Hole)]


def _stand_in_path(text: str) -> str:
    """Names a list's file where none is written. Other lists get other names, so that they can be compared."""
    return f"list-{digest(text)}"


def _join(pieces: list[Piece], names: dict[str, Any]) -> str:
    return "".join([piece if isinstance(piece, str) else piece.expression.render(names) for piece in pieces])


def _join_path(pieces: list[Piece], names: dict[str, Any]) -> str:
    if path := _join(pieces, names):
        return path
    raise UserError("the path is empty", "give it a value, or remove the entry")


def _is_glob(pieces: list[Piece]) -> bool:
    return any(WILDCARD.search(piece) for piece in pieces if isinstance(piece, str))


def _join_glob(pieces: list[Piece], names: dict[str, Any]) -> str:
    return "".join([piece if isinstance(piece, str) else escaped(piece.expression.render(names)) for piece in pieces])


def _in_field(field: Field, action: Callable[..., T], *arguments: Any) -> T:
    try:
        return action(*arguments)
    except UserError as error:
        raise FieldError(field, error) from None
