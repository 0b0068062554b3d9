"""What this machine has to offer."""

import os
import re
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.host import users
from orchestrator.model.resources import Machine


def host_name() -> str:
    return socket.gethostname()


def machine(cores: int | None = None, is_node: bool = True) -> Machine:
    usable = os.sched_getaffinity(0)
    packages = set()
    for cpu in usable:
        with suppress(OSError):
            packages.add(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id").read_text())
    size = cores or len(usable), len(packages) or 1, psutil.virtual_memory().total
    return Machine(host_name(), *size, _gpus(), is_node, users.user_name(os.geteuid()), users.groups_of)


def _gpus() -> list[str]:
    """The NVIDIA devices in sight, as CUDA_VISIBLE_DEVICES names them."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    present = re.findall(r"^GPU ([0-9]+):", listing, re.MULTILINE)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    named = dict.fromkeys(name.strip() for name in visible.split(","))
    return [name for name in named if name in present or (name.startswith(("GPU-", "MIG-")) and name in listing)]
