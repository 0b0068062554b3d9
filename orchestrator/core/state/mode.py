"""What the program that runs the core has told it to leave undone. Only the `engine` package assigns to it."""

from dataclasses import dataclass

from orchestrator.model.disk import DiskRoom


@dataclass(eq=False, slots=True)
class Mode:
    disk_room: DiskRoom = DiskRoom.ENOUGH
    scope: set[str] | None = None  # if set, only these jobs start work
    runs_filters: bool = True
    knows_owners: bool = True  # if not, anyone may use any template
    makes_estimates: bool = True
