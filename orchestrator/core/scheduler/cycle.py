"""Makes one scheduling pass, which decides how much of which nodes each job in the queue is allocated.

The pass walks the queue up to three times: for the jobs whose pools are below their guarantees, then for everyone, and
in Balanced mode once more to grow running jobs to their shares. Each job is offered the free resources. If those are
not enough, it claims cores by preemption. The first job that still has to wait gets the reservation, and the jobs
behind it are only backfilled.

What is on offer only shrinks during a walk. So once a job is turned down, every later job of the same shape is turned
down with no further work, which keeps a pass over a long queue cheap. That holds only between jobs whose owners have as
much left of their limits and, under fair share, only within one account.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from orchestrator.core.execution import licenses
from orchestrator.core.placement.packing import Caps, Layout
from orchestrator.core.placement.units import held_cores, held_units, holding_of, is_running, least_units
from orchestrator.core.scheduler import activation_filters, queue_order
from orchestrator.core.scheduler.activation_filters import QueueAction
from orchestrator.core.scheduler.fair_victims import FairClaim
from orchestrator.core.scheduler.forecast import wants_of
from orchestrator.core.scheduler.free_resources import FreeResources
from orchestrator.core.scheduler.pools import Pools
from orchestrator.core.scheduler.predictions import predicted_left
from orchestrator.core.scheduler.preemption import Preemption
from orchestrator.core.scheduler.queue import minimum_request_of
from orchestrator.core.scheduler.queue_order import Walk
from orchestrator.core.scheduler.reservation import Access, Reservation
from orchestrator.core.scheduler.shares import Shares
from orchestrator.core.scheduler.sizing import Growth, apply_sizes, extra_of, with_surplus
from orchestrator.core.scheduler.user_room import UserRoom
from orchestrator.core.scheduler.victims import Rights
from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.world import World
from orchestrator.model.faults import Blame
from orchestrator.model.spec.policy import Backfill, PreemptionKind
from orchestrator.model.spec.resources import NOTHING, Resources
from orchestrator.model.states import Reason

_FIRST_TRY = 8  # nodes; most jobs need no more, and there may be thousands
_BALANCING_ROUNDS = 3


class Outcome(NamedTuple):
    served: list[Job]
    to_review: list[Job]  # their ceilings or reasons may have changed
    is_unfinished: bool  # another pass would do more


class _Stage(NamedTuple):
    """The terms of one walk down the queue."""

    rights: Rights
    minimal: bool  # jobs only start, with no more than they must
    most_cores: Callable[[Job], float]
    templates: Container[str] | None = None  # if given, only the jobs of these templates take part


def schedule(world: World) -> Outcome:
    """Makes one pass, which sizes allocations and grants nothing."""
    world.scheduler.passes += 1
    scheduling = _Pass(world)
    # Runners that start together are waited for, or a job would get whichever came first instead of its choice.
    scheduling.is_cut_short = world.node_table.awaits_runners or world.starts_nothing
    world.scheduler.has_scheduled |= not scheduling.is_cut_short
    if world.scheduler.queue and not scheduling.is_cut_short:
        scheduling.run()
    return scheduling.close()


def _may_wait_for_room(job: Job) -> bool:
    """Says whether a job may leave its own cores idle for a large sub-task, or for one that is to try another node.

    Whether that is worth waiting for depends on what other jobs hold, so each pass must have the job reviewed.
    """
    if job.record.trial:
        return True
    if not _has_idle_cores(job):
        return False
    nodes_to_avoid = (node for tasks in job.ready.values() for task in tasks.values() for node in task.subtasks.ready)
    return bool(job.tasks_with_lookahead) or any(nodes_to_avoid)


def _has_idle_cores(job: Job) -> bool:
    return any(allocation.granted.cores < allocation.record.size.cores for allocation in job.allocations.values())


def _is_raised(old: dict[str, Resources], new: dict[str, Resources]) -> bool:
    """Says whether a job's new ceilings let it use more of any node than its old ones did."""
    return any(name not in new or not new[name].fits_in(size) for name, size in old.items())


class _Pass:
    """What one pass has given out, set aside and turned down so far."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.settings = world.cluster.scheduling
        self.resources = FreeResources(world)
        self.pools = Pools(world)
        self.blocker = activation_filters.first_blocker(world)
        self.served: dict[Job, None] = {}
        self.order = queue_order.in_force(world)
        self.preemption = Preemption(world, self.resources, self.pools, self.served, self.order)
        self.user_room = UserRoom(world) if self.settings.limits else None
        self.promised_licenses: Counter[str] = Counter()
        self.provided_for: dict[Job, None] = {}  # they have cores set aside, and get no more in this pass
        self.with_trials: dict[Job, None] = {}  # an earlier job may have taken the only other node for a trial
        self.claims: dict[int, Why] = {}
        self.turned_down: set[object] = set()  # what is on offer only shrinks, so a like job would fare no better
        self.full_pools: set[str] = set()
        self.is_cut_short = False
        self.has_freed = False  # a job that moved has left cores that this pass does not know of
        self.has_overshot = False  # a job that moved is over its share, as a NodePrep keeps it on its old node

    def run(self) -> None:
        world = self.world
        is_balanced = self.settings.is_balanced
        rights = Rights((lambda job: holding_of(world, job).least) if is_balanced else None, priority=True)
        if any(self.pools.owed(pool) > 0 for pool in self.pools.guarantees):
            owed = {name for name, template in world.templates.items() if self.pools.owed(template.pool) > 0}
            self._walk(self.order.walk(), _Stage(rights._replace(guarantee=True), is_balanced, self._guaranteed, owed))
        if self.order.tree:
            # In Balanced mode, it is the running jobs' shares that bring the accounts level.
            rights = rights._replace(fair_share=FairClaim.TO_START if is_balanced else FairClaim.TO_LEVEL)
        self._walk(self.order.walk(), _Stage(rights, is_balanced, lambda _: math.inf))
        if is_balanced and self.settings.grow:
            self._balance()

    def close(self) -> Outcome:
        world = self.world
        # A pass that was cut short has not looked at every claim, so the last ones stand.
        old_ceilings = {job: job.ceiling for job in world.scheduler.yielding}
        to_review = self.preemption.carry_out(keeps_others=self.is_cut_short)
        may_grow_again = self.has_freed or any(_is_raised(old_ceilings.get(job, {}), job.ceiling) for job in to_review)
        self.claims = world.scheduler.claims | self.claims if self.is_cut_short else self.claims
        changed = (
            job_id
            for job_id in world.scheduler.claims | self.claims
            if world.scheduler.claims.get(job_id) != self.claims.get(job_id)
        )
        to_review += [world.jobs[job_id] for job_id in (*changed, *world.scheduler.activations) if job_id in world.jobs]
        to_review += [job for job in world.holders.values() if _may_wait_for_room(job) and job not in self.served]
        to_review += [job for job in self.with_trials if job not in self.served]
        world.scheduler.claims = self.claims
        world.scheduler.set_aside = self.resources.set_aside
        reservation = self.resources.reservation
        world.scheduler.reserver = reservation.job.id if reservation else None
        world.scheduler.is_reserved = lambda node: reservation is not None and reservation.closed(node) != NOTHING
        return Outcome(
            list(self.served),
            to_review,
            activation_filters.tidy(world, self.served, self.is_cut_short) or may_grow_again or self.has_overshot,
        )

    def _guaranteed(self, job: Job) -> float:
        pool = self.pools.of(job)
        owed = 0 if pool in self.full_pools else self.pools.owed(pool)
        return owed + held_cores(self.world, job) if owed > 0 else 0

    def _balance(self) -> None:
        world = self.world
        growing = [job for job in world.holders.values() if job.queue_key and held_cores(world, job)]
        growing.sort(key=self.order.key_of)
        if not growing or (self.resources.is_full(Access.ALL) and not self.preemption.is_possible()):
            return
        shares = Shares(world, self.pools, self.order)
        stuck = set[Job]()
        for _ in range(_BALANCING_ROUNDS):
            left = self._grow_to(shares.work_out(stuck), growing)
            if left <= stuck:
                break
            stuck |= left
        # No core stays idle for the sake of a share.
        self._walk_running(growing, _Stage(Rights(), False, lambda _: math.inf))

    def _grow_to(self, shares: dict[Job, int], jobs: list[Job]) -> set[Job]:
        """Returns those that have no way to reach their share."""
        short = [job for job in jobs if held_cores(self.world, job) < shares[job]]
        rights = Rights(lambda job: shares.get(job, held_cores(self.world, job)), respects_pools=False)
        self._walk_running(short, _Stage(rights, False, shares.__getitem__))
        return {job for job in short if job not in self.provided_for and held_cores(self.world, job) < shares[job]}

    def _walk_running(self, jobs: list[Job], stage: _Stage) -> None:
        """Grows running jobs. The reservation, which an earlier walk has made, binds only those behind it."""
        reservation = self.resources.reservation
        place = self.order.key_of(reservation.job) if reservation and not reservation.allows_claims else None
        ahead = {job: None for job in jobs if place and self.order.key_of(job) < place}
        if ahead:
            self.resources.replace_reservation(None)
            self._walk(Walk(ahead), stage)
            self.resources.replace_reservation(reservation)
        if behind := [job for job in jobs if job not in ahead]:
            self._walk(Walk(behind), stage)

    def _taking_part(self, jobs: Iterable[Job], stage: _Stage) -> Iterator[Job]:
        """Leaves out the jobs that this walk is not for, and those at a limit, so that they use up no look-ahead."""
        if (templates := stage.templates) is not None:
            jobs = (job for job in jobs if job.spec.template in templates)
        return filter(self.user_room.admits, jobs) if self.user_room else iter(jobs)

    def _walk(self, walk: Walk, stage: _Stage) -> None:
        resources = self.resources
        jobs = self._taking_part(walk.jobs, stage)
        self.turned_down.clear()
        while resources.reservation is None:
            if resources.is_full(Access.ALL) and not self.preemption.is_possible():
                return
            if (job := next(jobs, None)) is None:
                return
            self._consider(job, stage, Access.ALL)
        resources.look_again()
        thresholds: dict[object, float] = {}
        is_by_account = stage.rights.fair_share is not None

        def may_claim(job: Job) -> bool:
            key = (job.node_class, job.account) if is_by_account else job.node_class
            if (threshold := thresholds.get(key)) is None:
                threshold = thresholds[key] = self.preemption.threshold(job, stage.rights)
            return job.spec.priority > threshold

        if self.settings.backfill is not Backfill.NONE and not resources.is_full(Access.ALL):
            nearest = islice(jobs, self.settings.look_ahead)
            for job in self._backfill_order(j for j in nearest if resources.may_fit(j, Access.ALL) or may_claim(j)):
                has_room = stage.most_cores(job) > 0 and resources.may_fit(job, Access.ALL)
                self._consider(job, stage, resources.reservation.access_for(job) if has_room else Access.UNRESERVED)
            resources.look_again()
            if len(self.world.scheduler.queue) <= self.settings.look_ahead:  # backfill has seen every job
                return
        widest = resources.widest(Access.UNRESERVED)
        can_claim = self.preemption.is_possible()

        def may_fit(job: Job) -> bool:
            return job.minimum_request.part.cores <= widest and resources.may_fit(job, Access.UNRESERVED)

        def sieve(others: Iterable[Job]) -> Iterator[Job]:
            for job in self._taking_part(others, stage):
                if may_fit(job) or (can_claim and may_claim(job)):
                    yield job

        if can_claim or (not resources.is_full(Access.UNRESERVED) and walk.may_have(may_fit)):
            for job in walk.rest(sieve):
                self._consider(job, stage, Access.UNRESERVED)
                can_claim = self.preemption.is_possible()

    def _backfill_order(self, jobs: Iterable[Job]) -> Iterable[Job]:
        if self.settings.backfill is not Backfill.PREDICTIVE:
            return jobs
        return sorted(jobs, key=lambda job: (queue_order.priority_rank(job), predicted_left(self.world, job)))

    def _consider(self, job: Job, stage: _Stage, access: Access) -> None:
        """Turns most jobs down cheaply."""
        if job.record.trial:
            self.with_trials[job] = None
        if self.user_room and not self.user_room.admits(job):  # backfill may have lined it up before the room went
            return
        room = self.user_room and self.user_room.of(job)
        likeness = (job.minimum_request.shape, access, room, stage.rights.fair_share and job.account)
        most = stage.most_cores(job)
        if not most or self.is_cut_short or likeness in self.turned_down or job in self.provided_for:
            return
        if activation_filters.is_blocked(job, self.blocker):
            return
        has_room = self.resources.may_fit(job, access)
        is_hopeless = self.resources.reservation and not has_room and not self.preemption.could_help(job, stage.rights)
        if is_hopeless:
            return
        with Blame("Job", job.id):
            if not (self._is_sated(job, stage) or self._serve(job, stage, access, has_room)):
                self.turned_down.add(likeness)

    def _is_sated(self, job: Job, stage: _Stage) -> bool:
        if not job.allocations:
            return False
        if self.preemption.gives_up_all(job):
            return True
        held = held_units(self.world, job)
        most = job.spec.placement.max
        if stage.minimal or not self.settings.grow:
            return is_running(job) and held >= least_units(job)
        return most is not None and held >= most and not _has_idle_cores(job)

    def _serve(self, job: Job, stage: _Stage, access: Access, has_room: bool) -> bool:
        """Starts or grows the job, or else claims or reserves what it needs. Returns whether anything came of it."""
        world = self.world
        resources = self.resources
        growth = self._growth(job, stage)
        if growth is None:
            return False
        layout = self._from_free(growth, access) if has_room else None
        if layout is None and has_room:
            resources.look_again()
        elif layout and not self._is_cleared(job, layout, access):
            return True
        elif layout:
            before = held_cores(world, job)
            extra = extra_of(job, layout)
            self.has_freed |= apply_sizes(world, job, with_surplus(world, job, layout))
            self.has_overshot |= held_cores(world, job) > max(before, growth.caps.cores)
            resources.note_taken(extra, access)
            self.pools.add(job, held_cores(world, job) - before)
            if self.order.tree:
                self.order.hold(job, sum(extra.values(), NOTHING))
            if self.user_room:
                self.user_room.note_served(job)
            self.served[job] = None
            job.minimum_request = minimum_request_of(world, job)
        may_want_more = layout is None or (layout.could_use_more and not self._is_sated(job, stage))
        if may_want_more and self.preemption.could_help(job, stage.rights):
            self._claim(growth, stage.rights)
        # A job that has just started has room for all that is ready, unless it has a sweep of mixed sizes.
        # One that has just got its minimum back in Balanced mode is left to the balancing, like any running job.
        is_started = layout is not None and (stage.minimal or not job.active_attempts) and not job.tasks_with_lookahead
        if stage.rights.guarantee and growth.met_core_cap:
            self._close_pool(job)
        elif not resources.reservation and not is_started and job not in self.provided_for:
            self._reserve(job, growth.caps, stage)
        return layout is not None or job in self.provided_for

    def _reserve(self, job: Job, caps: Caps, stage: _Stage) -> None:
        if wants := wants_of(self.world, job, caps):
            self.resources.reservation = Reservation(self.world, job, wants, self.resources.withheld)
            self.provided_for[job] = None
            if self.user_room:
                self.user_room.promise(job)
        elif stage.rights.guarantee and not is_running(job) and wants_of(self.world, job):
            self._close_pool(job)

    def _close_pool(self, job: Job) -> None:
        """Serves no more of a job's pool from its guarantee, or smaller jobs could keep it full and starve the job."""
        pools = self.pools
        own = self.pools.of(job)
        is_lent = any(pools.owed(pool) < 0 for pool in pools.usage)
        # One that is wider than the whole guarantee must not keep the pool from taking back its loans.
        if not is_lent or is_running(job) or wants_of(self.world, job, Caps(cores=pools.guarantees[own])):
            self.full_pools.add(own)

    def _growth(self, job: Job, stage: _Stage) -> Growth | None:
        world = self.world
        reservation = self.resources.reservation
        units: float | None = math.inf
        if job.spec.licenses:
            reserved = Counter(reservation.licenses if reservation else {})
            units = licenses.most_units(world, job, reserved + self.promised_licenses)
        if units is None:
            return None
        approved = activation_filters.approved_units(world, job)
        caps = Caps(units if approved is None else min(units, approved), stage.most_cores(job))
        if self.user_room:
            caps = self.user_room.caps_of(job)._replace(units=caps.units, cores=caps.cores)
        ceiling = {world.nodes[name]: size for name, size in job.ceiling.items()} | self.preemption.ceilings.get(
            job, {}
        )
        return Growth(world, job, caps, stage.minimal, ceiling, licensed=units)

    def _from_free(self, growth: Growth, access: Access) -> Layout | None:
        offers = self.resources.offers(growth.job, access)
        first = dict(islice(offers, _FIRST_TRY))
        is_simple = not growth.job.allocations and growth.job.spec.placement.group_op != "Uniform"
        if len(first) == _FIRST_TRY and is_simple:
            if (layout := growth.within(first)) and not layout.could_use_more:
                return layout
            growth.met_core_cap = False
        return growth.within(first | dict(offers))

    def _is_cleared(self, job: Job, layout: Layout, access: Access) -> bool:
        """Says whether a job's activation filters allow this layout. If not, the job may keep what was on offer."""
        world = self.world
        if activation_filters.approved_units(world, job) is not None:
            return True
        if is_running(job) and layout.units <= held_units(world, job):
            return True
        action = activation_filters.ask(world, job, layout.units, is_backfill=self.resources.reservation is not None)
        if action is not QueueAction.YIELD:
            extra = extra_of(job, layout)
            self.resources.withhold(
                job, {node: size.at_most(self.resources.free_after_release(node)) for node, size in extra.items()}
            )
            self.resources.note_taken(extra, access)
            self.promised_licenses.update(licenses.lacking(job, layout.units))
        self.is_cut_short |= action is QueueAction.AWAIT
        if action is QueueAction.BLOCK:
            self.blocker = activation_filters.first_blocker(world)
        self.provided_for[job] = None
        return False

    def _claim(self, growth: Growth, rights: Rights) -> None:
        world = self.world
        resources = self.resources
        job = growth.job
        claim = self.preemption.plan(growth, rights)
        if claim is None and rights.fair_share is FairClaim.TO_LEVEL and not is_running(job):
            least = Growth(world, job, growth.caps, True, growth.ceiling, growth.licensed)
            claim = self.preemption.plan(least, rights._replace(fair_share=FairClaim.TO_START))
        if claim is None or not self._is_cleared(job, claim.layout, Access.UNRESERVED):
            return
        activation_filters.keep_approval(world, job)
        self.provided_for[job] = None
        if self.user_room:
            self.user_room.promise(job, claim.layout)
        # Sub-tasks may take days to end, so it also keeps its turn on the nodes where it has no claim.
        is_slow = any(portion.kind is PreemptionKind.GRACEFUL for portion in claim.portions)
        if is_slow and not resources.reservation and (wants := wants_of(world, job, growth.caps)):
            resources.reservation = Reservation(world, job, wants, dict(resources.withheld), allows_claims=True)
        else:
            self.promised_licenses.update(licenses.lacking(job, claim.layout.units))
        if victims := self.preemption.commit(job, claim):
            names = ", ".join(f"{victim.record.name} (job {victim.id})" for victim in victims[:5])
            self.claims[job.id] = Why(Reason.WAITING_FOR_PREEMPTION, f"takes cores from {names}")
        elif job.id in world.scheduler.claims:  # they are on their way out
            self.claims[job.id] = world.scheduler.claims[job.id]
