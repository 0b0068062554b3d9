"""Works out which nodes the waiting work would use, by a trial placement like that of Kubernetes's cluster autoscaler.

The waiting jobs are placed in the order of the queue, with the scheduler's own packing code, on what is free of the
open nodes and on the nodes that are **coming**: those that are reconnecting, have been requested, or may be requested.
Each job takes its share of the nodes, the licences and its owner's limits before the next is placed. A node that gets
any work is in demand. Nothing is allocated.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, repeat

from orchestrator.core.execution import licenses
from orchestrator.core.placement.eligibility import why_not
from orchestrator.core.placement.packing import NO_CAPS, Caps, Layout, fits, kind_of, offer_of
from orchestrator.core.placement.provisionable import may_need_several
from orchestrator.core.placement.units import ResourcesByNode, is_running, least_units, wanted_units
from orchestrator.core.scheduler import activation_filters, queue_order
from orchestrator.core.scheduler.sizing import extra_of
from orchestrator.core.scheduler.user_room import UserRoom
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.faults import Blame
from orchestrator.model.spec.resources import Resources

_FIRST_TRY = 8  # nodes; most jobs need no more, and there may be a thousand


def nodes_in_demand(world: World, coming: list[Node]) -> set[Node]:
    """Returns the nodes that waiting work would use, among the open ones and those that are `coming`, best first."""
    trial = _TrialPlacement(world, coming)
    asking = (world.jobs[job_id] for job_id in world.scheduler.activations if job_id in world.jobs)
    refused = {job for job in asking if activation_filters.why_waiting(world, job)}
    waiting = [job for job in world.jobs.values() if _wants_more(world, job)] if coming else []
    for job in sorted([*refused, *waiting], key=queue_order.in_force(world).key_of):
        with Blame("Job", job.id):
            if job in refused:
                trial.lay_out_refused(job)
            else:
                trial.lay_out(job)
    return trial.used


def _wants_more(world: World, job: Job) -> bool:
    """Says whether only a lack of nodes keeps a job from starting more work."""
    if not job.may_start_work or job.is_paused or not job.record.is_admitted or job.id in world.scheduler.claims:
        return False
    if activation_filters.why_waiting(world, job):
        return False
    if is_running(job):
        return job.queue_key is not None and not job.spec.placement.single_node
    return bool(job.ready or job.runs_until_stopped)


class _TrialPlacement:
    """What is left of the nodes, the licences and the users' limits, as one job after another takes its share."""

    def __init__(self, world: World, coming: list[Node]) -> None:
        self._world = world
        self._coming = {node: node.free for node in coming}
        lasting_first = sorted(world.nodes.values(), key=lambda node: node.record.provisioned is not None)
        self._open = {node: node.free for node in lasting_first if node.is_open and node.free.cores}
        self._promised_licenses: Counter[str] = Counter()
        self._turned_down: set[object] = set()  # what is left only shrinks, so a like job would fare no better
        self._user_room = UserRoom(world)
        self.used: set[Node] = set()

    def lay_out(self, job: Job) -> None:
        """Takes what one job would use. It takes nothing for a job that would still not start or grow."""
        if not self._coming:
            return
        is_plain = not (job.allocations or job.tasks_with_lookahead)
        shape = (kind_of(job), *job.spec.licenses.items(), *job.ready) if is_plain else job.id
        room = self._user_room.of(job)
        if (shape, room) in self._turned_down or (room.running_jobs < 1 and not job.allocations):
            return
        units = licenses.most_units(self._world, job, self._promised_licenses)
        caps = self._user_room.caps_of(job)._replace(units=units or 0)
        layouts = (self._on_enough_nodes(job, group, caps) for group in self._groups(job) if units is not None)
        if layout := next(filter(None, layouts), None):
            self._promised_licenses.update(licenses.lacking(job, layout.units))
            self._user_room.promise(job, layout)
            self._take(extra_of(job, layout))
        else:
            self._turned_down.add((shape, room))

    def lay_out_refused(self, job: Job) -> None:
        """Takes, of the open nodes, the least that keeps a job's activation filter being asked.

        A filter is asked only while there is room for its job, and its refusal is forgotten with that room. If the last
        such node were released, the job would seem to lack only nodes, and they would be requested again.
        """
        offers = {node: offer_of(job, node, free) for node, free in self._open.items() if not why_not(job, node)}
        if least := self._least_layout(job, offers, NO_CAPS):
            self._take(least.sizes)
        if is_running(job):
            return
        # The scheduler keeps for this job all that it could use, so the jobs behind it would not get such a new node.
        most = Layout(self._world, job, offers)
        most.pack(frugal=True)
        if most.could_use_more:
            self._coming = {
                node: free
                for node, free in self._coming.items()
                if why_not(job, node) or not self._least_layout(job, {node: free}, NO_CAPS)
            }

    def _groups(self, job: Job) -> list[str]:
        """Returns the groups of which a job must keep within one, or only an empty name if it need not."""
        placement = job.spec.placement
        if placement.group_op != "Uniform" or not placement.groups:
            return [""]
        held = [self._world.nodes[name] for name in job.allocations]
        return [group for group in placement.groups if all(_is_in(node, group) for node in held)]

    def _on_enough_nodes(self, job: Job, group: str, caps: Caps) -> Layout | None:
        """Lays a job out on more and more of the nodes, until it could use no more or there are none left."""
        offers = self._offers(job, group)
        if job.spec.placement.single_node:
            return next(filter(None, (self._layout(job, {node: size}, caps) for node, size in offers)), None)
        # What a job holds and has yet to use, as during its NodePrep, needs no other node.
        held = ((self._world.nodes[name], allocation.record) for name, allocation in job.allocations.items())
        own = {node: record.size for node, record in held if not record.leaving}
        limits = dict(own)
        layout = None
        while more := list(islice(offers, max(len(limits), _FIRST_TRY))):
            limits |= {node: (own[node] + size).at_most(node.size) if node in own else size for node, size in more}
            layout = self._layout(job, dict(limits), caps)
            if layout and not layout.could_use_more:
                break
        return layout

    def _offers(self, job: Job, group: str) -> Iterator[tuple[Node, Resources]]:
        # The pass has just found the open nodes to be of no use to the job, unless it can add others to them.
        usable = [self._open, self._coming] if may_need_several(job, job.ready) else [self._coming]
        for left in usable:
            for node, free in left.items():
                if _is_in(node, group) and not why_not(job, node):
                    yield node, offer_of(job, node, free)

    def _layout(self, job: Job, limits: ResourcesByNode, caps: Caps) -> Layout | None:
        world = self._world
        # More would be wasted if the job's filter refuses it, or if it starts on the first nodes and may not grow.
        if not is_running(job) and (world.activation_filters(job) or not world.cluster.scheduling.grow):
            return self._least_layout(job, limits, caps)
        layout = Layout(world, job, limits, caps)
        has_packed = bool(layout.pack(frugal=True))
        has_unschedulable = _place_unschedulable(job, layout)
        layout.pad(wanted_units(job))
        is_of_use = has_packed or has_unschedulable or job.active_attempts or not job.ready
        return layout if is_of_use and layout.units >= least_units(job) else None

    def _least_layout(self, job: Job, limits: ResourcesByNode, caps: Caps) -> Layout | None:
        """Lays out one ready sub-task, and the job's minimum allocation."""
        layouts = (fits(self._world, job, limits, needs, caps) for needs in job.ready or (None,))
        return next(filter(None, layouts), None)

    def _take(self, sizes: ResourcesByNode) -> None:
        for node, size in sizes.items():
            left = self._coming if node in self._coming else self._open
            if node in left:
                self.used.add(node)
                left[node] = left[node].saturating_sub(size)
                if not left[node].cores:
                    del left[node]


def _place_unschedulable(job: Job, layout: Layout) -> bool:
    """Places the sub-tasks whose requests are expressions and fit on no open node. Says whether there was any."""
    has_placed = False
    for task in job.tasks_with_lookahead:
        assert task.lookahead and task.spec
        if task.open_parents:
            continue
        # Until some node could take the least request, none is rendered, and each is known to be at least that.
        requests = repeat(task.spec.needs) if task.lookahead.is_empty else task.lookahead.unschedulable
        for needs in islice(requests, max(task.startable - len(task.lookahead.candidates), 0)):
            if not layout.place(needs):
                layout.is_short = True
                break
            has_placed = True
    return has_placed


def _is_in(node: Node, group: str) -> bool:
    return not group or group in map(str.lower, node.record.all_groups)
