"""Cores, GPUs and memory: amounts of them, the machines that have them, and what a sub-task asks for."""

from enum import StrEnum
from typing import Annotated, Self

from msgspec import Meta, Struct

from orchestrator.model.spec.systems import System
from orchestrator.model.values import format_duration, format_size, pluralize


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

    # The scheduler calls these three very often, and `min` and `max` would double their time.

    def saturating_sub(self, other: Self) -> "Resources":
        return Resources(
            self.cores - other.cores if self.cores > other.cores else 0,
            self.gpus - other.gpus if self.gpus > other.gpus else 0,
            self.memory - other.memory if self.memory > other.memory else 0,
        )

    def at_most(self, other: Self) -> "Resources":
        return Resources(
            self.cores if self.cores < other.cores else other.cores,
            self.gpus if self.gpus < other.gpus else other.gpus,
            self.memory if self.memory < other.memory else other.memory,
        )

    def at_least(self, other: Self) -> "Resources":
        return Resources(
            self.cores if self.cores > other.cores else other.cores,
            self.gpus if self.gpus > other.gpus else other.gpus,
            self.memory if self.memory > other.memory else other.memory,
        )

    def fits_in(self, room: Self) -> bool:
        return self.cores <= room.cores and self.gpus <= room.gpus and self.memory <= room.memory

    def __str__(self) -> str:
        return ", ".join([pluralize(self.cores, "core"), *_beside_cores(self.gpus, self.memory)])


def _beside_cores(gpus: int, memory: int) -> list[str]:
    """Describes the GPUs and the memory, leaving out what is zero."""
    parts = []
    if gpus:
        parts.append(pluralize(gpus, "GPU"))
    if memory:
        parts.append(f"{format_size(memory)} of memory")
    return parts


NOTHING = Resources()


class Hardware(Struct, frozen=True):
    """What a node on another machine says of itself."""

    host: str
    cores: Annotated[int, Meta(ge=1)]
    sockets: Annotated[int, Meta(ge=1)]
    memory: int
    gpus: list[str]
    is_worker: bool = False  # of an existing Dask cluster, where they come and go
    agent_version: str = ""  # empty in the first release
    os: System = System.LINUX
    account: str = ""  # on Windows: the one account that runs all tasks

    @property
    def size(self) -> Resources:
        return Resources(self.cores, len(self.gpus), self.memory)


class GroupsUnknown(Exception):
    """A decision depends on the groups of a user who has not been looked up."""

    def __init__(self, user: str) -> None:
        super().__init__(f"the groups of {user} have not been looked up")
        self.user = user


class Machine(Struct, frozen=True):
    """The controller's machine, which hosts the local nodes."""

    name: str
    cores: int
    sockets: int
    memory: int
    gpus: list[str]
    is_node: bool = True  # with no local Node declared, it is one itself
    user: str = "root"  # the controller's
    groups: dict[str, frozenset[str]] = {}  # by user; whoever drives the core fills it in between inputs
    timezone: str = "UTC"  # a name, or a POSIX rule
    has_network: bool = False

    def groups_of(self, user: str) -> frozenset[str]:
        """Returns the groups that were found for a user. Raises GroupsUnknown if none were looked for."""
        try:
            return self.groups[user]
        except KeyError:
            raise GroupsUnknown(user) from None

    def account_for(self, owner: str) -> str:
        """Returns the account that runs an owner's work.

        Only root can act as another user. Any other controller runs root's work as itself.
        """
        return owner if self.user == "root" else self.user


class Unit(StrEnum):
    CORE = "Core"
    SOCKET = "Socket"
    NODE = "Node"
    GPU = "Gpu"

    def counted(self, number: int) -> str:
        return pluralize(number, "GPU" if self is Unit.GPU else self.lower())


class ResourceRequest(Struct, frozen=True, cache_hash=True):
    """The least that one sub-task can start with, and all else that decides where it may."""

    unit: Unit = Unit.CORE
    amount: int = 1
    gpus: int = 0  # on each of its nodes, as is memory
    memory: int = 0
    spread: bool = False
    exclusive: bool = False
    required_nodes: tuple[str, ...] = ()
    run_time: float | None = None
    groups: tuple[str, ...] = ()  # each of its nodes must be in all of these
    os: System = System.ANY  # of each of its nodes

    @property
    def spans_nodes(self) -> bool:
        return self.spread or self.unit is Unit.NODE or len(self.required_nodes) > 1

    def is_within(self, other: Self) -> bool:
        """Says whether this request is no larger than another of the same task, in every amount and in its runTime."""
        is_smaller = self.amount <= other.amount and self.gpus <= other.gpus and self.memory <= other.memory
        return is_smaller and (self.run_time or 0) <= (other.run_time or 0)

    def with_run_time(self) -> str:
        """Describes the request, and its runTime if it has one."""
        return str(self) if self.run_time is None else f"{self} for {format_duration(self.run_time)}"

    def __str__(self) -> str:
        parts = [self.unit.counted(self.amount), *_beside_cores(self.gpus, self.memory)]
        if self.exclusive:
            parts.append("its nodes to itself")
        if self.groups:
            parts[-1] += f" in {' and '.join(self.groups)}"
        if self.os is System.WINDOWS:
            parts[-1] += " on Windows"
        return ", ".join(parts) + (f" on {', '.join(self.required_nodes)}" if self.required_nodes else "")
