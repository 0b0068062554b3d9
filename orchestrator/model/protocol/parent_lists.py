"""What a node needs in order to work out `tasks.NAME.items` and `tasks.NAME.outputs`."""

from msgspec import Struct

from orchestrator.model.spec.specs import Program
from orchestrator.model.spec.sweeps import Item

MAX_LISTED = 250_000  # sub-tasks of a parent whose lists another task reads


class ParentList(Struct, frozen=True):
    """Some of a parent's sub-tasks, in the order of its sweep, with the program that says what they make."""

    program: Program
    key: list[str]
    indexes: list[int]
    items: list[Item]
