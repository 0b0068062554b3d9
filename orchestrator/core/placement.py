"""Lays a job's sub-tasks out on nodes, on paper. Sizing, shrinking, dispatch and reservation all use this."""

import math
from typing import NamedTuple

from orchestrator.core.candidates import open_options, options
from orchestrator.core.job import Job, Task
from orchestrator.core.world import Node, World
from orchestrator.model.resources import NOTHING, Needs, Resources, Unit
from orchestrator.model.specs import Family

Parts = dict[Node, Resources]  # the first is where the sub-task starts


class Placed(NamedTuple):
    task: Task
    avoid: str
    parts: Parts


def cores_per(unit: Unit, node: Node) -> int:
    return (
        node.size.cores if unit is Unit.NODE else node.size.cores // node.record.sockets if unit is Unit.SOCKET else 1
    )


def units_in(unit: Unit, node: Node, size: Resources) -> int:
    units = size.gpus if unit is Unit.GPU else -(-size.cores // cores_per(unit, node))
    return min(units, node.record.sockets) if unit is Unit.SOCKET else units  # the cores may not divide evenly


def size_of_units(unit: Unit, node: Node, number: int) -> Resources:
    if unit is Unit.NODE and number:
        return node.size
    return Resources(number * cores_per(unit, node), number * (unit is Unit.GPU))


def least_units(job: Job) -> int:
    return job.spec.placement.min or int(job.runs_until_stopped)


def wanted_units(job: Job) -> int:
    """What the job holds even with no sub-task to run. A Service has a use for all that it may have."""
    most = job.spec.placement.max
    return most if most and Family.SERVICE in job.node_tasks else least_units(job)


def held_units(world: World, job: Job) -> int:
    unit = job.spec.placement.unit
    staying = (stay.record for stay in job.stays.values() if not stay.record.leaving)
    return sum(units_in(unit, world.nodes[record.node], record.size) for record in staying)


class Layout:
    """How much of each node the job would need, within `limits` and its own maximum."""

    def __init__(self, world: World, job: Job, limits: Parts, *, from_scratch: bool = False, any_time: bool = False):
        self.world, self.job, self.limits, self.any_time = world, job, limits, any_time
        self.unit = job.spec.placement.unit
        self.used: Parts = {}
        self.sizes: Parts = {}
        self.units = 0
        for name, stay in () if from_scratch else job.stays.items():
            node = world.nodes[name]
            if stay.granted != NOTHING:
                self.used[node] = stay.granted.at_most(stay.record.size)
                self.sizes[node] = self._rounded(node, self.used[node]).at_most(stay.record.size)
                self.units += units_in(self.unit, node, self.sizes[node])

    def pack(self) -> list[Placed]:
        """As many ready sub-tasks as fit, roughly in the manifest's order."""
        placed: list[Placed] = []
        for needs, tasks in sorted(self.job.ready.items(), key=lambda entry: next(iter(entry[1].values())).position):
            if all(limit.cores <= self.used.get(node, NOTHING).cores for node, limit in self.limits.items()):
                break
            nodes = self._suitable(needs)
            for task in tasks.values():
                if not self._pack_task(task, nodes, placed):
                    break
        return placed

    def place(self, needs: Needs) -> bool:
        return self._place(needs, needs.amount, self._suitable(needs), 1) is not None

    def pad(self, units: int) -> bool:
        """Adds idle units until there are this many. Returns whether there are."""
        for node in self.limits:
            while self.units < units:
                size = self.sizes.get(node, NOTHING)
                larger = size.at_least(size_of_units(self.unit, node, units_in(self.unit, node, size) + 1))
                is_one_more = units_in(self.unit, node, larger) > units_in(self.unit, node, size)
                if not is_one_more or not larger.fits_in(self.limits[node]):
                    break
                self.sizes[node] = larger
                self.units += 1
        return self.units >= units

    def _pack_task(self, task: Task, nodes: list[Node], placed: list[Placed]) -> bool:
        """Returns whether there may be room for another task with the same needs."""
        assert task.spec
        needs, left = task.spec.needs, task.startable
        # Retries go first, since they are choosier.
        for avoid, ready in sorted(task.subtasks.ready.items(), reverse=True):
            is_avoiding = bool(avoid) and has_alternative(self.world, self.job, needs, avoid)
            allowed = [node for node in nodes if node.name != avoid] if is_avoiding else nodes
            for _ in range(min(ready, left)):
                parts = self._place(needs, task.spec.max_amount, allowed, left)
                if parts is None and not is_avoiding:
                    return False
                if parts is None:
                    break
                placed.append(Placed(task, avoid, parts))
                left -= 1
        return True

    def _suitable(self, needs: Needs) -> list[Node]:
        trial = None if self.any_time else self.job.record.trial
        ends_at = -math.inf if self.any_time else self.world.now.wall + (needs.run_time or 0)
        return [
            node
            for node in self.limits
            if (node.closes_at is None or ends_at <= node.closes_at) and not (trial and trial.node == node.name)
        ]

    def _place(self, needs: Needs, most: int, nodes: list[Node], sharers: int) -> Parts | None:
        """Takes room for one sub-task, out of `sharers` that want the same. Full nodes are dropped from `nodes`."""
        if needs.spans_nodes:
            return self._place_across(needs, most, nodes, sharers)
        for node in list(nodes):
            if not needs.required_nodes or node.name.lower() in needs.required_nodes:
                room = self._room(needs, node)
                for amount in range(min(most, room, max(room // sharers, needs.amount)), needs.amount - 1, -1):
                    if self._take(parts := {node: _part(needs, node, amount)}):
                        return parts
            nodes.remove(node)
        return None

    def _place_across(self, needs: Needs, most: int, nodes: list[Node], sharers: int) -> Parts | None:
        rooms = {node: room for node in nodes if (room := self._room(needs, node))}
        required = [node for name in needs.required_nodes for node in rooms if node.name.lower() == name]
        if len(required) < len(needs.required_nodes):
            return None
        order = required + [
            node for node in rooms if node not in required and (needs.spread or needs.unit is Unit.NODE)
        ]
        room = sum(rooms[node] for node in order)
        for amount in range(min(most, room, max(room // sharers, needs.amount)), needs.amount - 1, -1):
            shares, left = dict.fromkeys(required, 1), amount - len(required)
            for node in order:
                if more := min(left, rooms[node] - shares.get(node, 0)):
                    shares[node] = shares.get(node, 0) + more
                    left -= more
            if self._take(parts := {node: _part(needs, node, share) for node, share in shares.items()}):
                return parts
        return None

    def _room(self, needs: Needs, node: Node) -> int:
        """In the sub-task's own unit."""
        room = self.limits[node] - self.used.get(node, NOTHING)
        return room.cores // cores_per(needs.unit, node) if _part(needs, node, 1).fits_in(room) else 0

    def _take(self, parts: Parts) -> bool:
        sizes, units = {}, self.units
        for node, part in parts.items():
            before = self.sizes.get(node, NOTHING)
            sizes[node] = self._rounded(node, self.used.get(node, NOTHING) + part).at_least(before)
            units += units_in(self.unit, node, sizes[node]) - units_in(self.unit, node, before)
            if not sizes[node].fits_in(self.limits[node]):
                return False
        if units > (self.job.spec.placement.max or units):
            return False
        self.sizes |= sizes
        self.used |= {node: self.used.get(node, NOTHING) + part for node, part in parts.items()}
        self.units = units
        return True

    def _rounded(self, node: Node, size: Resources) -> Resources:
        """Up to whole units of the job's."""
        if self.unit is Unit.CORE:
            return size
        return size.at_least(size_of_units(self.unit, node, max(units_in(self.unit, node, size), 1)))


def _part(needs: Needs, node: Node, amount: int) -> Resources:
    part = Resources(amount * cores_per(needs.unit, node), needs.gpus, needs.memory)
    return part.at_least(node.size) if needs.exclusive or needs.unit is Unit.NODE else part


def has_alternative(world: World, job: Job, needs: Needs, avoid: str) -> bool:
    """Whether the sub-task fits on other nodes that the job holds, or could get now."""
    for nodes in open_options(world, job):
        held = {name: stay.record.size for name, stay in job.stays.items()}
        limits = {
            node: held.get(node.name, NOTHING) + offer_of(job, node, node.free) for node in nodes if node.name != avoid
        }
        if Layout(world, job, limits, from_scratch=True).place(needs):
            return True
    return False


def offer_of(job: Job, node: Node, free: Resources) -> Resources:
    """What the job can take of a node on which `free` is on offer."""
    stay = job.stays.get(node.name)
    if stay and stay.record.exclusive:
        return (node.size - node.held).at_least(NOTHING)
    return NOTHING if job.spec.placement.exclusive and not stay and free != node.size else free


def fits(world: World, job: Job, limits: Parts, needs: Needs | None, any_time: bool = False) -> Layout | None:
    """The job's minimum, around one sub-task with these needs, if it fits in `limits`."""
    layout = Layout(world, job, limits, from_scratch=True, any_time=any_time)
    return layout if (needs is None or layout.place(needs)) and layout.pad(least_units(job)) else None


def could_start(world: World, job: Job, now: bool) -> bool:
    """Whether anything of the job would fit if the nodes were empty: those that are open now, or any."""
    wholes = [{node: node.size for node in nodes if node.is_open or not now} for nodes in options(world, job)]
    return any(fits(world, job, whole, needs, not now) for needs in job.ready or [None] for whole in wholes)
