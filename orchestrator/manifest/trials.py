"""A task's program, compiled with made-up values so that it can be tried."""

from collections.abc import Callable

from msgspec.structs import replace

from orchestrator.manifest.text_places import SpanFinder, faulty_placeholder
from orchestrator.model.spec.specs import Program
from orchestrator.placeholders.program import CompiledProgram, Field, FieldError, Setting

_SAMPLE_LIST_SIZE = 100


class Trial:
    def __init__(self, program: Program, setting: Setting) -> None:
        self._setting = setting
        self.errors: list[FieldError] = []  # of the fields that cannot be compiled
        self.compiled = CompiledProgram(program, setting, self.errors.append).with_sample_lists(_SAMPLE_LIST_SIZE)

    def culprit(self, field: Field, has_fault: Callable[["Trial", Field], bool]) -> SpanFinder:
        """Returns a finder of the placeholder that gives a field its fault."""

        def has_fault_with(text: str) -> bool:
            return has_fault(Trial(_with_text(self.compiled.program, field, text), self._setting), field)

        return faulty_placeholder(has_fault_with)


def _with_text(program: Program, field: Field, text: str) -> Program:
    """Returns the program with another text in one field."""
    match field:
        case ("command" | "ready" as name,):
            return replace(program, **{name: text})
        case ("env", str(name)):
            return replace(program, env=program.env | {name: text})
        case ("env", str(name), _):
            return replace(program, secrets=program.secrets | {name: text})
        case (str(name),):
            return replace(program, paths=program.paths | {name: text})
        case (str(name), int(position)):
            entries = list(getattr(program, name))
            entries[position] = replace(entries[position], path=text) if name == "outputs" else text
            return replace(program, **{name: entries})
    raise ValueError(f"a program has no field {field}")
