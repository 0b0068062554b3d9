"""What is left of each user's limits during one pass."""

from collections import defaultdict

from orchestrator.core.execution import user_limits
from orchestrator.core.placement.packing import Caps, Layout
from orchestrator.core.placement.units import is_running
from orchestrator.core.state.accounts import Held
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.spec.user_limits import UserLimit


class UserRoom:
    """Besides what users hold, it counts what this pass has set aside for their jobs."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._promised = defaultdict[str, Held](Held)
        self._rooms: dict[str, UserLimit] = {}

    def of(self, job: Job) -> UserLimit:
        owner = job.account.owner
        if owner not in self._rooms:
            self._rooms[owner] = user_limits.room_of(self._world, owner, self._promised[owner])
        return self._rooms[owner]

    def admits(self, job: Job) -> bool:
        """Says whether its owner's limits might let a job start or grow."""
        room = self.of(job)
        if job.allocations and is_running(job):
            return room.cores > 0 or not job.minimum_request.part.cores  # it may lack only memory or GPUs
        return user_limits.has_room(job, room)

    def caps_of(self, job: Job) -> Caps:
        return user_limits.caps_of(self._world, job, self._promised[job.account.owner])

    def note_served(self, job: Job) -> None:
        self._rooms.pop(job.account.owner, None)

    def promise(self, job: Job, layout: Layout | None = None) -> None:
        """Sets aside what a job lacks of a layout or, with no layout, what it needs in order to start."""
        held = self._world.account_table.held_by_job(job)
        wanted = Held(layout.cores, layout.gpus, 1) if layout else user_limits.held_at_start(job.size_to_start)
        lacking = Held(*(max(amount, 0) for amount in wanted.plus(held, -1)))
        owner = job.account.owner
        self._promised[owner] = self._promised[owner].plus(lacking)
        self._rooms.pop(owner, None)
