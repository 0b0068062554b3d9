"""The CPU and memory limits that control groups put on this process, as in a container or a batch allocation."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_OWN_PROCESS = Path("/proc/self")


class OwnGroup(NamedTuple):
    folder: Path
    mount_point: Path


def own_group(process: Path = _OWN_PROCESS) -> OwnGroup | None:
    """Returns the process's group in the version 2 hierarchy, or None if that hierarchy does not control memory."""
    groups = list(_groups("memory", process))
    if not groups or "memory" not in _read(groups[-1] / "cgroup.controllers").split():
        return None
    return OwnGroup(groups[0], groups[-1])


def cpu_limit(process: Path = _OWN_PROCESS) -> int | None:
    """Returns the tightest CPU quota on the process's group and its ancestors, rounded up to whole cores."""
    quotas = []
    for group in _groups("cpu", process):
        version_2 = _read(group / "cpu.max").split()
        version_1 = [_read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")]
        match version_2 or version_1:
            case [quota, period] if quota.isdigit() and period.isdigit():  # no quota is "max" or "-1"
                quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)


def memory_limit(process: Path = _OWN_PROCESS) -> int | None:
    """Returns the tightest memory limit on the process's group and its ancestors, in bytes.

    Version 1 writes "no limit" as a number beyond any machine's memory.
    """
    limits = []
    for group in _groups("memory", process):
        limits += [_read(group / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
        # Version 1 also gives the limit of the ancestors that a container cannot see.
        limits += re.findall(r"^hierarchical_memory_limit ([0-9]+)$", _read(group / "memory.stat"), re.MULTILINE)
    return min((int(limit) for limit in limits if limit.isdigit()), default=None)


def _groups(controller: str, process: Path) -> Iterator[Path]:
    """Yields the folders of the process's group and of those ancestors that are mounted."""
    memberships = re.findall(r"^[0-9]+:([^:]*):(.*)$", _read(process / "cgroup"), re.MULTILINE)
    in_version_1 = [path for controllers, path in memberships if controller in controllers.split(",")]
    in_version_2 = [path for controllers, path in memberships if not controllers]
    for path in map(Path, in_version_1 or in_version_2):
        for root, mount_point in _mounts(controller if in_version_1 else None, process):
            if path.is_relative_to(root) and ".." not in (below := path.relative_to(root)).parts:
                yield from (mount_point / group for group in (below, *below.parents))


def _mounts(controller: str | None, process: Path) -> Iterator[tuple[Path, Path]]:
    """Yields the top group and mount point of each mount of a version 1 controller, or with None, of version 2."""
    pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, mount_point, kind, options in re.findall(pattern, _read(process / "mountinfo"), re.MULTILINE):
        if controller in options.split(",") if controller else kind == "cgroup2":
            yield _unescaped(root), _unescaped(mount_point)


def _unescaped(path: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
