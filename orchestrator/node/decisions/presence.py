"""Decides whether the node may run work now, by its window and its user. It needs no controller to know."""

from orchestrator.model.protocol.messages import Activity, Welcome
from orchestrator.model.spec.windows import (
    ALWAYS_OPEN,
    Availability,
    Phase,
    UserActivity,
    moment_at,
    why_work_must_leave,
)
from orchestrator.model.states import Reason
from orchestrator.node.decisions.outbox import Outbox
from orchestrator.node.decisions.ports import Clock, Probes

_WALL_CLOCK_CHECK = 2.0  # it may jump, and a suspended machine's monotonic clock stands still


class Presence:
    def __init__(self, clock: Clock, probes: Probes, outbox: Outbox) -> None:
        self.activity: Activity | None = None
        self._clock = clock
        self._probes = probes
        self._outbox = outbox
        self._availability: Availability | None = None
        self._moment = ALWAYS_OPEN
        self._check_at = 0.0
        self._checked_wall = 0.0
        self._welcome: Welcome | None = None

    @property
    def policy(self) -> UserActivity | None:
        return self._availability.user_activity if self._availability else None

    @property
    def eviction(self) -> Reason | None:
        """Why all work must leave the node now, if it must."""
        return why_work_must_leave(self._moment, is_user_active=bool(self.activity and self.activity.busy))

    @property
    def is_draining(self) -> bool:
        return self._moment.phase is Phase.DRAINING

    def configure(self, availability: Availability | None, welcome: Welcome) -> None:
        earlier = self.policy
        self._availability = availability
        self._welcome = welcome
        self._check_at = 0.0
        self._moment = ALWAYS_OPEN
        if self.policy != earlier:
            self._probes.stop()
            self.activity = None
        elif self.activity:
            self._outbox.report(self.activity)

    def see(self, activity: Activity) -> None:
        """Takes what the probes have seen, and reports it if it is news."""
        if activity != self.activity:
            self.activity = activity
            self._outbox.report(activity)

    def check_window(self, now: float) -> float | None:
        """Looks at the window and keeps the probes going. Returns when it next needs calling."""
        if self._availability is None:
            return None
        # The controller notices at once when the clock goes back, and would grant again whatever was given back.
        if now >= self._check_at or self._clock.time() < self._checked_wall:
            # Each of the two is seen to even if the other fails.
            try:
                if self.policy and self._welcome:
                    self._probes.start(self.policy, self._welcome)
            finally:
                wall = self._checked_wall = self._clock.time()
                self._moment = moment_at(self._availability, wall)
            self._check_at = now + min((self._moment.changes_at or wall + 60) - wall, _WALL_CLOCK_CHECK)
        return self._check_at
