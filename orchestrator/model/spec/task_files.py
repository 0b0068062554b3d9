"""The files that a task says it reads and makes: as they are declared, and as one sub-task has them."""

from typing import Any

from msgspec import Struct

from orchestrator.model.values import as_list, parse_file_size

FILE_FIELDS = ("inputs", "outputs")


class Output(Struct, frozen=True, omit_defaults=True):
    """An entry of `outputs`. Its path holds placeholders until it is rendered."""

    path: str
    min_size: int = 0
    temporary: bool = False


class InputPath(Struct, frozen=True, array_like=True):
    """The rendered path of a file or folder, or a glob."""

    text: str
    pattern: str | None = None  # for a glob: the text, with whatever came from placeholders escaped


class Input(Struct, frozen=True, array_like=True):
    """A rendered entry of `inputs`. It has one fingerprint, however many paths and files it stands for."""

    declared: str  # the entry as it is written, by which its fingerprint is found again
    paths: list[InputPath]


def outputs_of(task: dict[str, Any]) -> list[Output]:
    """Returns the outputs that a task's manifest declares."""
    entries = [entry if isinstance(entry, dict) else {"path": entry} for entry in as_list(task.get("outputs"))]
    return [
        Output(entry["path"], parse_file_size(entry.get("minSize", 0)), entry.get("temporary", False))
        for entry in entries
    ]


def file_texts(task: dict[str, Any]) -> list[str]:
    """Returns the paths of a task's inputs and outputs, as its manifest has them."""
    return [*as_list(task.get("inputs")), *(output.path for output in outputs_of(task))]
