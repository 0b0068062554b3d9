"""Asks systemd about units' cgroups, and has it move this process into one."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_MANAGER = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
_ANSWERS_WITHIN = 10.0


def is_running() -> bool:
    return os.path.isdir("/run/systemd/system")


def cgroup_of(unit: str) -> str:
    """Returns a unit's path in the cgroup hierarchy, or an empty string if it is not running. Raises OSError."""
    return _run("systemctl", "show", "--property=ControlGroup", "--value", "--", unit)


def is_delegated(cgroup: Path) -> bool:
    """Says whether the unit that has this cgroup has `Delegate=`. It may be a unit of this user's own systemd."""
    manager = "--user" if any(name.startswith("user@") for name in cgroup.parent.parts) else "--system"
    with suppress(OSError):
        return _run("systemctl", manager, "show", "--property=Delegate", "--value", "--", cgroup.name) == "yes"
    return False


def join_unit(unit: str, subgroup: str) -> None:
    """Moves this process into a child cgroup of a unit that is delegated to its user. Raises OSError."""
    _call("AttachProcessesToUnit", "ssau", unit, f"/{subgroup}", *_array([os.getpid()]))


def start_scope(unit: str, description: str, controllers: Sequence[str]) -> None:
    """Asks for a new scope that holds this process and is delegated to it. The move follows soon. Raises OSError."""
    properties = [
        ["Description", "s", description],
        ["PIDs", "au", *_array([os.getpid()])],
        ["DelegateControllers", "as", *_array(controllers)],
        ["TasksMax", "t", str(2**64 - 1)],  # no limit
        ["CollectMode", "s", "inactive-or-failed"],
        # Otherwise, at a shutdown, a task could get SIGTERM before its slot does, and seem to have ended by itself.
        ["KillMode", "s", "process"],
    ]
    words = [word for one in properties for word in one]
    no_other_units = "0"
    _call("StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", str(len(properties)), *words, no_other_units)


def _array(values: Sequence[object]) -> list[str]:
    """Writes an array as busctl takes it, with its length first."""
    return [str(len(values)), *map(str, values)]


def _call(method: str, signature: str, *arguments: str) -> None:
    _run(
        "busctl",
        "--system",
        "--allow-interactive-authorization=no",
        "--",
        "call",
        *_MANAGER,
        method,
        signature,
        *arguments,
    )


def _run(*argv: str) -> str:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_ANSWERS_WITHIN)
    except subprocess.TimeoutExpired:
        raise OSError(f"{argv[0]} did not answer") from None
    if done.returncode:
        raise OSError(f"{argv[0]} says: {done.stderr.strip()}")
    return done.stdout.strip()
