"""Amounts of cores, GPUs and memory."""

from typing import Self

from msgspec import Struct

from orchestrator.model.values import count, format_size


class Resources(Struct, frozen=True, array_like=True, gc=False):
    cores: int = 0
    gpus: int = 0
    memory: int = 0

    def __add__(self, other: Self) -> "Resources":
        return Resources(self.cores + other.cores, self.gpus + other.gpus, self.memory + other.memory)

    def __sub__(self, other: Self) -> "Resources":
        return Resources(self.cores - other.cores, self.gpus - other.gpus, self.memory - other.memory)

    def __mul__(self, times: int) -> "Resources":
        return Resources(self.cores * times, self.gpus * times, self.memory * times)

    def at_most(self, other: Self) -> "Resources":
        return Resources(min(self.cores, other.cores), min(self.gpus, other.gpus), min(self.memory, other.memory))

    def at_least(self, other: Self) -> "Resources":
        return Resources(max(self.cores, other.cores), max(self.gpus, other.gpus), max(self.memory, other.memory))

    def times_in(self, room: Self) -> int:
        """How many of these fit. Everything that runs needs at least one core."""
        times = room.cores // self.cores
        if self.gpus:
            times = min(times, room.gpus // self.gpus)
        if self.memory:
            times = min(times, room.memory // self.memory)
        return max(times, 0)

    def __str__(self) -> str:
        parts = [count(self.cores, "core")]
        if self.gpus:
            parts.append(count(self.gpus, "GPU"))
        if self.memory:
            parts.append(f"{format_size(self.memory)} of memory")
        return ", ".join(parts)


NOTHING = Resources()
