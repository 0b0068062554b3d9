"""Grows an allocation into what is on offer, and shrinks it to what the job can use."""

from collections.abc import Callable

from orchestrator.core.execution import licenses, node_allocations, node_tasks, user_limits
from orchestrator.core.execution.dispatch import allowed_size, usable_allocations
from orchestrator.core.placement.eligibility import Option, open_options
from orchestrator.core.placement.packing import NO_CAPS, Caps, Layout, fits_when_empty, offer_of
from orchestrator.core.placement.start_size import size_with
from orchestrator.core.placement.units import ResourcesByNode, held_units, least_units, units_in, wanted_units
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.spec.resources import NOTHING, ResourceRequest, Resources


class Growth:
    """One job's tries at starting or growing, on paper. If `minimal`, it starts with no more than it must."""

    def __init__(
        self, world: World, job: Job, caps: Caps, minimal: bool, ceiling: ResourcesByNode, licensed: float
    ) -> None:
        self.world = world
        self.job = job
        self.caps = caps
        self.minimal = minimal
        self.ceiling = ceiling
        self.licensed = licensed  # the units that there are licences for
        self.met_core_cap = False

    def within(self, offers: ResourcesByNode) -> Layout | None:
        for option in self.options(offers):
            # With one kind of sub-task, packing shows by itself whether the job can start.
            if layout := self.begin(option, offers, is_checked=self.minimal or len(self.job.ready) != 1):
                self.fill(layout, frugal=self.minimal)
                if self.gains(layout):
                    return layout
        return None

    def options(self, offers: ResourcesByNode, preference: Callable[[Node], object] | None = None) -> list[Option]:
        among = dict.fromkeys(self.world.nodes[name] for name in self.job.allocations) | offers
        found = open_options(self.world, self.job, among)
        if preference:
            for _, nodes in found:
                nodes.sort(key=preference, reverse=True)  # type: ignore[arg-type]
            if self.job.spec.placement.single_node:
                found.sort(key=lambda option: [*map(preference, option.nodes)], reverse=True)
        return found

    def begin(self, option: Option, offers: ResourcesByNode, is_checked: bool = True) -> Layout | None:
        """Returns an empty layout on an option's nodes, if the job runs there already or has room to start."""
        job = self.job
        caps = self.caps
        limits = {node: self.limit(node, offers.get(node, NOTHING)) for node in option.nodes}
        runs_there = job.allocations and not self.minimal and any(node.name in job.allocations for node in option.nodes)
        if runs_there or not (is_checked or job.allocations):
            return Layout(self.world, job, limits, caps)
        # It starts only with room for its widest ready sub-task, leaving out any that these nodes could never hold.
        # That is a question of room: what a filter has approved may be less, if narrower sub-tasks go first.
        widest = 0
        for needs in job.ready or [None]:
            least = Layout(self.world, job, limits, caps._replace(units=self.licensed), from_scratch=True)
            if (needs is None or least.place(needs)) and least.pad(least_units(job)):
                widest = max(widest, least.cores)
            elif needs and _has_smaller_beside_it(job, needs):
                self.met_core_cap |= least.met_core_cap
            elif len(job.ready) < 2 or self._could_ever_hold(option, needs):
                self.met_core_cap |= least.met_core_cap
                return None
        if not widest:
            return None
        return Layout(self.world, job, limits, caps._replace(cores=widest) if self.minimal else caps)

    def _could_ever_hold(self, option: Option, needs: ResourceRequest | None) -> bool:
        world = self.world
        job = self.job
        limits = world.cluster.scheduling.limits
        if limits and size_with(world, job, needs, limits.of(job.account.owner)) is None:
            return False
        return fits_when_empty(world, job, option.key, needs)

    def limit(self, node: Node, offer: Resources) -> Resources:
        allocation = self.job.allocations.get(node.record.name)
        if allocation is None:
            return offer_of(self.job, node, offer)
        if node in self.ceiling:
            return allocation.record.size.at_most(self.ceiling[node])
        return (allocation.record.size + offer_of(self.job, node, offer)).at_most(node.size)

    def fill(self, layout: Layout, frugal: bool) -> None:
        layout.pack(frugal)
        layout.pad(least_units(self.job) if self.minimal else wanted_units(self.job))
        self.met_core_cap |= layout.met_core_cap and not self.minimal

    def gains(self, layout: Layout) -> bool:
        job = self.job
        if not (layout.placed or job.active_attempts or not job.ready) or layout.units < least_units(job):
            return False
        if None in job.spec.licenses.values():
            # Units that it is about to leave keep their licences until it has.
            held = {self.world.nodes[name]: allocation.record.size for name, allocation in job.allocations.items()}
            both = held | {node: size.at_least(held.get(node, NOTHING)) for node, size in layout.sizes.items()}
            kept = {node: size for node, size in both.items() if node in layout.sizes or node in layout.limits}
            if sum(units_in(layout.unit, node, size) for node, size in kept.items()) > self.licensed:
                return False
        return bool(extra_of(job, layout))


def _has_smaller_beside_it(job: Job, needs: ResourceRequest) -> bool:
    """Says whether every task with this request also has a smaller sub-task ready, with which the job can start."""
    return all(task.lookahead and len(task.lookahead.indexed) > 1 for task in job.ready[needs].values())


def extra_of(job: Job, layout: Layout) -> ResourcesByNode:
    """Returns what a layout would take out of other jobs' reach."""
    extra = {}
    for node, size in layout.sizes.items():
        allocation = job.allocations.get(node.record.name)
        more = (
            size.saturating_sub(allocation.record.size)
            if allocation
            else node.size
            if job.spec.placement.exclusive
            else size
        )
        if more != NOTHING:
            extra[node] = more
    return extra


def give_back_unused(world: World, job: Job) -> bool:
    """Shrinks the job to what it can use, down to its minimum. Returns whether another pass is due."""
    if not job.allocations or (job.is_paused and job.may_start_work and not job.ceiling):
        return False
    limits = {node: allowed_size(job, allocation) for node, allocation in usable_allocations(world, job).items()}
    layout = Layout(world, job, limits, user_limits.caps_to_keep(world, job) or NO_CAPS)
    placed = layout.pack()
    # A job that runs nothing, and can start nothing with what it holds, queues again for what fits.
    is_stalled = not job.active_attempts and ((job.ready and not placed) or held_units(world, job) < least_units(job))
    if is_stalled and node_allocations.all_runners_connected(world, job):
        return apply_sizes(world, job, {})
    layout.pad(wanted_units(job))
    return apply_sizes(world, job, with_surplus(world, job, layout))


def with_surplus(world: World, job: Job, layout: Layout) -> ResourcesByNode:
    """Returns a layout's sizes, plus the unused cores that a job keeps under `shrink: false`, within its maximum."""
    if world.cluster.scheduling.shrink or held_units(world, job) > layout.most_units:
        return layout.sizes
    kept = {
        node: allowed_size(job, job.allocations[node.name]) for node in layout.limits if node.name in job.allocations
    }
    sizes = layout.sizes | {node: size.at_least(layout.sizes.get(node, NOTHING)) for node, size in kept.items()}
    is_allowed = sum(units_in(layout.unit, node, size) for node, size in sizes.items()) <= layout.most_units
    total = sum((node.size if job.spec.placement.exclusive else size for node, size in sizes.items()), NOTHING)
    is_allowed &= total.cores <= layout.caps.owners_cores and total.gpus <= layout.caps.owners_gpus
    return sizes if is_allowed else layout.sizes


def apply_sizes(world: World, job: Job, sizes: ResourcesByNode) -> bool:
    shrank = False
    for name, allocation in job.allocations.items():
        node = world.nodes[name]
        is_preparing = node_tasks.is_left_to_prepare(world, job, allocation)
        size = sizes.get(node, NOTHING)
        # A runner that is away says nothing of its node, and a NodePrep that has begun is left to end.
        if (
            allocation.record.leaving
            or allocation.is_empty
            or (not node.connected and job.may_start_work)
            or (is_preparing and size == NOTHING)
        ):
            continue
        size = node_tasks.make_room_for_services(world, job, allocation, size)
        # An allocation that is left frees nothing yet, but its job may now start elsewhere.
        shrank |= (size != NOTHING or bool(job.ready)) and not allocation.record.size.fits_in(size)
        node_allocations.resize(world, job, allocation, size)
    for node, size in sizes.items():
        if node.name not in job.allocations:
            node_allocations.resize(world, job, node_allocations.join(world, job, node), size)
    licenses.recount(world, job)
    return shrank
