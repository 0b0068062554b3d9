"""How long the sub-tasks of a task have taken."""

from collections.abc import Iterable
from dataclasses import dataclass

SAMPLE_SIZE = 100

_RECENT = 50


@dataclass(slots=True)
class Timing:
    """The durations of a task's successful attempts."""

    count: int = 0
    mean: float = 0.0
    recent_mean: float = 0.0  # in which older attempts count ever less

    @staticmethod
    def of(sample: Iterable[float], count: int) -> "Timing":
        """Sums up `count` attempts, from a sample of them in their order."""
        timing = Timing()
        for duration in sample:
            timing.add(duration)
        timing.count = count if timing.count else 0
        return timing

    @property
    def recent_count(self) -> int:
        """The number of attempts for which `recent_mean` stands."""
        return min(self.count, _RECENT)

    def add(self, duration: float) -> None:
        self.count += 1
        self.mean += (duration - self.mean) / self.count
        self.recent_mean += (duration - self.recent_mean) / self.recent_count
