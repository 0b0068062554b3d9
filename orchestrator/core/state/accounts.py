"""What each user holds and has queued, and what each account holds. User limits and fair share both read it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from orchestrator.core.state.job import Job
from orchestrator.core.state.limit_waiters import LimitWaiters
from orchestrator.core.state.node import Node
from orchestrator.model.records.jobs import JobRecord, Origin
from orchestrator.model.spec.fair_share import Account
from orchestrator.model.spec.resources import Resources
from orchestrator.model.states import Reason


class Held(NamedTuple):
    """What some jobs keep from others. An allocation counts until its node has been left."""

    cores: int = 0
    gpus: int = 0
    jobs: int = 0

    def plus(self, other: "Held", times: int = 1) -> "Held":
        cores, gpus, jobs = other
        return Held(self.cores + times * cores, self.gpus + times * gpus, self.jobs + times * jobs)


NOTHING_HELD = Held()


class AccountTable:
    """Sums what jobs hold. A change of allocations is only noted, and the sums are updated when they are next read."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._to_recount: dict[Job, None] = {}
        self._by_job: dict[Job, tuple[Account, Held]] = {}
        self._quarantined: dict[int, tuple[Account, Held]] = {}  # by job id
        self._by_account: dict[Account, Held] = {}
        self._by_owner: dict[str, Held] = {}
        self._changed_accounts: dict[Account, None] = {}
        self._held_before: dict[str, Held] = {}  # by owner, for those whose holdings have been recounted

        self._queued = defaultdict[str, dict[Job, None]](dict)
        self._unadmitted = defaultdict[str, dict[Job, None]](dict)
        self._list_of: dict[Job, dict[Job, None]] = {}
        self._future_owners: dict[Job, str] = {}  # of jobs that have yet to be admitted
        self.waiters = LimitWaiters()

    def note_allocations_changed(self, job: Job) -> None:
        self._to_recount[job] = None

    def count_quarantined(self, record: JobRecord, sizes: Collection[Resources]) -> None:
        """Counts what a quarantined job now holds, which is one size for each of its allocations."""
        if record.id in self._quarantined:
            self._add(*self._quarantined.pop(record.id), times=-1)
        if sizes:
            account = Account(record.project.lower(), record.source.owner)
            held = Held(sum(size.cores for size in sizes), sum(size.gpus for size in sizes), 1)
            self._quarantined[record.id] = account, held
            self._add(account, held, times=1)

    def expect_owner(self, job: Job, owner: str) -> None:
        """Has a job count towards this user's `queuedJobs` until it is admitted."""
        self._future_owners[job] = owner
        self.update(job)

    def update(self, job: Job) -> None:
        """Brings a job's account up to date, and moves it to the list of waiting jobs that it belongs in, if any."""
        record = job.record
        owner = record.source.owner
        account = (record.project.lower(), owner)
        if account != job.account:
            job.account = Account(*account)
            self._to_recount[job] = None
        if record.is_admitted or job.has_ended:
            self._future_owners.pop(job, None)
        owner = self._future_owners.get(job, owner)
        if job.allocations or job.has_ended or (record.is_admitted and record.reason is Reason.SCHEDULED):
            wanted = None
        elif record.is_admitted or record.source.origin is Origin.SUBMIT:
            wanted = self._queued[owner]
        else:
            wanted = self._unadmitted[owner]
        present = self._list_of.get(job)
        if wanted is present:
            return
        if present is not None:
            del present[job]
            del self._list_of[job]
        if wanted is not None:
            wanted[job] = None
            self._list_of[job] = wanted

    def queued(self, owner: str) -> Collection[Job]:
        """Returns the jobs that count towards a user's `queuedJobs`."""
        return self._queued[owner]

    @property
    def unadmitted(self) -> Mapping[str, Collection[Job]]:
        """The jobs from manifests that have yet to be admitted, by owner."""
        return self._unadmitted

    def held_by_job(self, job: Job) -> Held:
        self._recount()
        return self._by_job[job][1] if job in self._by_job else NOTHING_HELD

    def held_by_owner(self, owner: str) -> Held:
        self._recount()
        return self._by_owner.get(owner, NOTHING_HELD)

    @property
    def held_by_account(self) -> Mapping[Account, Held]:
        self._recount()
        return self._by_account

    def take_changed_accounts(self) -> Collection[Account]:
        """Returns the accounts whose holdings may have changed since the last call."""
        self._recount()
        changed = self._changed_accounts
        self._changed_accounts = {}
        return changed

    def take_changed_owners(self) -> dict[str, Held]:
        """Returns the users who hold something other than they did at the last call, with what they held then."""
        self._recount()
        changed = {owner: held for owner, held in self._held_before.items() if held != self.held_by_owner(owner)}
        self._held_before.clear()
        return changed

    def _recount(self) -> None:
        while self._to_recount:
            job, _ = self._to_recount.popitem()
            if job in self._by_job:
                self._add(*self._by_job.pop(job), times=-1)
            if job.allocations:
                self._by_job[job] = job.account, self._measure(job)
                self._add(*self._by_job[job], times=1)

    def _measure(self, job: Job) -> Held:
        cores = gpus = 0
        for name, allocation in job.allocations.items():
            size = self._nodes[name].size if allocation.record.exclusive else allocation.record.size
            cores += size.cores
            gpus += size.gpus
        return Held(cores, gpus, 1)

    def _add(self, account: Account, held: Held, times: int) -> None:
        of_owner = self._by_owner.get(account.owner, NOTHING_HELD)
        self._held_before.setdefault(account.owner, of_owner)
        self._by_owner[account.owner] = of_owner.plus(held, times)
        self._changed_accounts[account] = None
        of_account = self._by_account.pop(account, NOTHING_HELD).plus(held, times)
        if of_account.jobs:
            self._by_account[account] = of_account
