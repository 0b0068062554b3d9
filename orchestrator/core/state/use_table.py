"""Each account's recent use, which accrues for as long as its jobs hold allocations."""

from collections.abc import Iterator

from msgspec.structs import replace

from orchestrator.core.state.accounts import NOTHING_HELD, AccountTable, Held
from orchestrator.core.state.configuration import Configuration
from orchestrator.core.state.job import Job
from orchestrator.core.state.outbox import Outbox
from orchestrator.core.state.timers import Now
from orchestrator.model.records.fair_tree import UseSums
from orchestrator.model.records.recent_use import RecentUse, decayed_seconds
from orchestrator.model.spec.fair_share import Account
from orchestrator.model.spec.resources import Resources

_FORGET_EVERY = 7 * 24 * 3600.0
_LEAST_KEPT = 1e-3  # core-seconds and GPU-seconds


class UseTable:
    def __init__(
        self, stored: list[RecentUse], accounts: AccountTable, configuration: Configuration, outbox: Outbox, now: Now
    ) -> None:
        self._records = {use.account: use for use in stored}
        self._accounts = accounts
        self._configuration = configuration
        self._outbox = outbox
        self._unchecked = list(self._records)  # their jobs may not have been loaded
        self._forget_at = now.monotonic
        self._sums: UseSums | None = None  # made when they are wanted, and then kept up to date while they can be

    def sums(self, now: Now) -> UseSums:
        """Returns the sums from which fair share works out its order."""
        self.follow_holdings(now)
        settings = self._configuration.cluster.scheduling.fair_share
        if self._sums is None or self._sums.settings is not settings or not self._sums.covers(now.wall):
            self._sums = UseSums(settings, self._records.values(), now.wall)
        return self._sums

    def present(self, now: Now) -> Iterator[RecentUse]:
        """Yields each account's use as of now, with what it holds now."""
        held_by_account = self._accounts.held_by_account
        half_life = self._half_life
        for account, known in self._records.items():
            if account not in held_by_account:
                use = known.as_of(now.wall, half_life)
                yield replace(use, cores=0, gpus=0) if use.cores or use.gpus else use
        for account in held_by_account:
            yield self._as_of(account, now)

    def follow_holdings(self, now: Now) -> None:
        """Saves a new record for each account that no longer holds what its record says."""
        for account in (*self._accounts.take_changed_accounts(), *self._unchecked):
            held = self._accounts.held_by_account.get(account, NOTHING_HELD)
            known = self._records.get(account, NOTHING_HELD)
            if (held.cores, held.gpus) != (known.cores, known.gpus):
                self._save(self._as_of(account, now))
        self._unchecked.clear()
        if now.monotonic >= self._forget_at:
            self._forget_decayed(now)

    def refund(self, job: Job, seconds: float, now: Now, held: Resources | Held | None = None) -> None:
        """Takes the last so many seconds of a job's allocation, or of the part `held`, off its account.

        A negative number charges them.
        """
        if not seconds:
            return
        if held is None:
            held = self._accounts.held_by_job(job)
        counted = decayed_seconds(abs(seconds), self._half_life)
        change = -counted if seconds > 0 else counted
        use = self._as_of(job.account, now)
        core_seconds = max(use.core_seconds + held.cores * change, 0.0)
        gpu_seconds = max(use.gpu_seconds + held.gpus * change, 0.0)
        self._save(replace(use, core_seconds=core_seconds, gpu_seconds=gpu_seconds))

    def follow_clock_jump(self, seconds: float) -> None:
        """Moves the records with the wall clock, so that its jump neither charges nor forgives anything."""
        for use in list(self._records.values()):
            self._save(replace(use, time=use.time + seconds))

    @property
    def _half_life(self) -> float:
        return self._configuration.cluster.scheduling.fair_share.half_life

    def _as_of(self, account: Account, now: Now) -> RecentUse:
        known = self._records.get(account)
        use = known.as_of(now.wall, self._half_life) if known else RecentUse(account, now.wall)
        held = self._accounts.held_by_account.get(account, NOTHING_HELD)
        return replace(use, cores=held.cores, gpus=held.gpus)

    def _save(self, use: RecentUse) -> None:
        self._records[use.account] = use
        self._outbox.save_recent_use(use.account, use)
        if self._sums and self._sums.covers(use.time):
            self._sums.put(use)
        else:
            self._sums = None

    def _forget_decayed(self, now: Now) -> None:
        self._forget_at = now.monotonic + _FORGET_EVERY
        for use in list(self.present(now)):
            if use.account in self._records and not use.cores and use.core_seconds + use.gpu_seconds < _LEAST_KEPT:
                del self._records[use.account]
                self._outbox.save_recent_use(use.account, None)
                self._sums = None
