"""The parts of a question to a node about the files of finished sub-tasks, and of its answer."""

from typing import Any

from msgspec import Struct

from orchestrator.model.protocol.fingerprints import Fingerprint
from orchestrator.model.protocol.parent_lists import ParentList


class Subject(Struct, frozen=True, array_like=True):
    """A sub-task whose files are to be looked at."""

    number: int
    index: int
    item: Any
    attempt: int  # the number of the one that made its result
    fingerprints: list[Fingerprint]  # an input that has none is not looked at
    lists: dict[str, ParentList] = {}  # as in its grant
    is_remade: bool = False  # its temporary outputs may have been written again since they were read


class Difference(Struct, frozen=True, array_like=True):
    """An input or an output that is not as its sub-task left it."""

    phrase: str  # such as "its output a.png is gone"
    full_path: str  # an output's path, or a glob for an input's files. Empty for an input that is a list


class CheckResult(Struct, frozen=True, omit_defaults=True):
    """How one sub-task's files differ from when it finished, as a node has found them."""

    number: int
    unchecked: str = ""  # why they could not be seen, in which case nothing else is said
    inputs: list[Difference] = []
    outputs: list[Difference] = []
    temporaries: list[Difference] = []
    remade: list[str] = []  # the full paths of its temporary outputs, if its `Subject` is remade
    fingerprints: list[Fingerprint] | None = None  # with new stamps, if files were touched and did not change
