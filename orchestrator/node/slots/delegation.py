"""Finds a cgroup v2 subtree that is delegated to the runner, and moves the runner into it.

The kernel lets a group either hold processes or give controllers to its children, but not both. So the top of a subtree
is kept empty. systemd starts a service's process at the top of the service's group, and fails with 219/CGROUP if that
group gives out controllers. So the top is never that of a service which may be restarted while tasks run.
"""

import os
import time
from pathlib import Path

from orchestrator.host import affinity, cgroup_tree, cgroups, containers, systemd

# It names the unit that is to hold the tasks of a runner that is not root, or it is `off`.
VARIABLE = "ORCHESTRATOR_CGROUP"
# The child of the top that holds runners, slots, and whatever else was in the top.
SUPERVISORS = "supervisors"
# Without `cpu`, which would take away the effect of a workstation's low priority.
CONTROLLERS = ("cpuset", "memory", "pids")
SLOT_PREFIX = "slot-"

_REQUIRED = {"memory", "pids"}
_MOVED_WITHIN = 10.0
_POLL_INTERVAL = 0.005
_ROUNDS_OF_MOVING = 5


class NoSubtree(Exception):
    """Says why the runner cannot use cgroups, in words that can follow "since"."""


def enter_subtree() -> Path:
    """Returns the top of a subtree whose children have controllers, with this process in its `SUPERVISORS`."""
    setting = os.environ.get(VARIABLE, "")
    if setting.lower() == "off":
        raise NoSubtree(f"{VARIABLE} is off")
    cpus = affinity.own_cpus()
    try:
        top = _enter(setting)
        _prepare(top)
    except OSError as error:
        raise NoSubtree(f"its cgroup could not be set up ({error})") from None
    finally:
        # Before Linux 6.2, a change of cpuset undoes what `taskset` has set.
        affinity.keep_within([os.getpid()], cpus)
    return top


def _enter(unit: str) -> Path:
    """Returns the top of a delegated subtree, after moving this process there if it is elsewhere."""
    own = cgroups.own_group()
    if own is None:
        raise NoSubtree("the machine does not use cgroup v2 for memory")
    if own.folder.name.startswith(SLOT_PREFIX):
        raise NoSubtree("it runs inside a task, and keeps to that task's limits")
    if not systemd.is_running():
        raise NoSubtree("no systemd is running to delegate a cgroup")
    if not cgroup_tree.can_kill(own.folder):
        raise NoSubtree("the kernel is older than Linux 5.14")
    if top := _delegated_top(own.folder):
        return top
    if containers.is_root():
        return _enter_new_scope()
    if unit:
        return _enter_unit(unit, own.mount_point)
    if _is_unit_of_ours(own.folder, ".service"):
        raise NoSubtree("its service could not restart with tasks in its own cgroup; add orchestrator-tasks.service")
    raise NoSubtree("no cgroup is delegated to its user")


def _delegated_top(own: Path) -> Path | None:
    """Returns the top of the subtree that this process is already in, if it is safe to use."""
    if _is_unit_of_ours(own, ".scope"):
        return own
    # A service gets here through DelegateSubgroup=. The user's own systemd, in user@.service, has an init.scope.
    is_subgroup = _is_unit_of_ours(own.parent, ".scope") or _is_unit_of_ours(own.parent, ".service")
    return own.parent if is_subgroup and own.suffix not in (".scope", ".service", ".slice") else None


def _is_unit_of_ours(group: Path, suffix: str) -> bool:
    return group.suffix == suffix and cgroup_tree.is_ours(group) and systemd.is_delegated(group)


def _enter_new_scope() -> Path:
    if cgroups.memory_limit() or cgroups.cpu_limit():
        raise NoSubtree("a scope of its own would take tasks out of the limits on its present cgroup")
    unit = f"orchestrator-runner-{os.getpid()}.scope"
    systemd.start_scope(unit, "Orchestrator's runner and its tasks", CONTROLLERS)
    deadline = time.monotonic() + _MOVED_WITHIN
    while time.monotonic() < deadline:
        if (own := cgroups.own_group()) and own.folder.name == unit:
            return own.folder
        time.sleep(_POLL_INTERVAL)
    raise NoSubtree(f"systemd did not start {unit}")


def _enter_unit(unit: str, mount_point: Path) -> Path:
    path = systemd.cgroup_of(unit)
    if not path:
        raise NoSubtree(f"{unit}, which {VARIABLE} names, is not running")
    top = mount_point / path.lstrip("/")
    if not os.access(top, os.W_OK):
        raise NoSubtree(f"{unit} is not delegated to its user; give that unit Delegate= and the same User=")
    (top / SUPERVISORS).mkdir(exist_ok=True)
    systemd.join_unit(unit, SUPERVISORS)
    return top


def _prepare(top: Path) -> None:
    """Empties the top into `SUPERVISORS`, and gives controllers to its children. Another runner may have done so."""
    offered = cgroup_tree.controllers_of(top)
    if missing := _REQUIRED - offered:
        raise NoSubtree(f"its cgroup {top.name} lacks the controller {min(missing)}")
    supervisors = top / SUPERVISORS
    supervisors.mkdir(exist_ok=True)
    cgroup_tree.move_into(supervisors, os.getpid())
    for _ in range(_ROUNDS_OF_MOVING):  # they may fork meanwhile
        for pid in cgroup_tree.members_of(top):
            cgroup_tree.move_into(supervisors, pid)
    cgroup_tree.enable_for_children(top, offered.intersection(CONTROLLERS))
