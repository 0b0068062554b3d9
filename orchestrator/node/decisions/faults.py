"""Backs off from whatever raised an unexpected exception, and pauses the node meanwhile."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.node.decisions.ports import Clock

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 15.0

Duty = Callable[[float], float | None]  # from the time, to when it next needs calling


@dataclass
class BackOff:
    """The time of the next try. The delay doubles while failures keep coming."""

    retry_at: float = 0.0
    _delay: float = 0.0

    def fail(self, now: float) -> None:
        is_repeat = self._delay and now < self.retry_at + _LONGEST_DELAY
        self._delay = min(2 * self._delay, _LONGEST_DELAY) if is_repeat else _FIRST_DELAY
        self.retry_at = now + self._delay


class Faults:
    """The faults that keep the node from working, each named by what the runner was doing."""

    def __init__(self, clock: Clock, log: Callable[[str, Exception], str]) -> None:
        """Takes a `log` that writes down what was being done and the exception, and returns the cause in one line."""
        self.log = log
        self._clock = clock
        self._causes: dict[str, str] = {}
        self._back_offs: dict[str, BackOff] = {}

    @property
    def health_error(self) -> str:
        for doing, cause in self._causes.items():
            return f"its runner met an internal error while {doing}: {cause}; it keeps trying, but please report this"
        return ""

    def note(self, doing: str, error: Exception) -> float:
        """Makes an exception the node's health error for a while. Returns when to try again."""
        self._causes[doing] = self.log(doing, error)
        back_off = self._back_offs.setdefault(doing, BackOff())
        back_off.fail(self._clock.monotonic())
        return back_off.retry_at

    def run(self, doing: str, duty: Duty, now: float) -> float | None:
        """Calls a duty, unless it has just failed. Returns when it next needs calling."""
        if doing in self._causes and now < self._back_offs[doing].retry_at:
            return self._back_offs[doing].retry_at
        try:
            return duty(now)
        except Exception as error:
            self.note(doing, error)
            return now  # so that the health error is reported at once

    def expire(self, now: float) -> float | None:
        """Forgets the faults that did not come back when they were due. It is called after every other duty."""
        if not self._causes:
            return None
        retry_times = {doing: self._back_offs[doing].retry_at for doing in self._causes}
        self._causes = {doing: cause for doing, cause in self._causes.items() if retry_times[doing] > now}
        return min(retry_times.values())
