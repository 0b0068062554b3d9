"""The cgroups that a runner keeps for its slots' attempts.

    TOP/supervisors                  runners and slots, which no attempt's limit may touch
    TOP/runner-PID-START/slot-N      the attempts of one slot, one after another

The path of the runner's group is written in its folder, so that the next runner can kill what a dead one has left.
"""

import itertools
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from orchestrator.host import cgroup_tree, processes
from orchestrator.host.identity import Identity
from orchestrator.node.slots import delegation

_RECORD = "cgroup"
_RUNNER_GROUP = re.compile(r"runner-([0-9]+)-([0-9]+)")
_POLL_INTERVAL = 0.02


class SlotCgroups:
    def __init__(self, runner_folder: Path) -> None:
        """Moves the runner into a delegated subtree, and makes its group there. Raises NoSubtree."""
        top = delegation.enter_subtree()
        runner = processes.identify(os.getpid())
        assert runner
        self._group = top / f"runner-{runner.pid}-{runner.start_ticks}"
        self._numbers = itertools.count(1)
        try:
            (runner_folder / _RECORD).write_bytes(bytes(self._group))
            self._group.mkdir(exist_ok=True)
            controllers = cgroup_tree.controllers_of(self._group).intersection(delegation.CONTROLLERS)
            cgroup_tree.enable_for_children(self._group, controllers)
        except OSError as error:
            raise delegation.NoSubtree(f"its cgroup could not be set up ({error})") from None
        self.has_cpuset = "cpuset" in controllers

    def make(self) -> Path:
        """Makes a group for a new slot. Raises OSError."""
        group = self._group / f"{delegation.SLOT_PREFIX}{next(self._numbers)}"
        group.mkdir()
        return group

    def remove_all(self) -> None:
        cgroup_tree.remove(self._group)


def supervisors_beside(slot_group: Path) -> Path:
    """Returns the group in which the slot itself lives."""
    return slot_group.parent.parent / delegation.SUPERVISORS


def clear_up_after_dead_runner(runner_folder: Path) -> None:
    """Kills whatever is left in the groups of the folder's last runner, and removes them."""
    with suppress(OSError):
        group = Path(os.fsdecode((runner_folder / _RECORD).read_bytes()))
        name = _RUNNER_GROUP.fullmatch(group.name)
        # In a copy of a state folder, the record names a runner that is still at work.
        if name and not processes.is_alive(Identity(int(name[1]), int(name[2]))) and cgroup_tree.can_kill(group):
            while cgroup_tree.kill(group):
                time.sleep(_POLL_INTERVAL)
            cgroup_tree.remove(group)
        (runner_folder / _RECORD).unlink()
