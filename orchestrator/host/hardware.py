"""What this machine has to offer."""

import os
import re
import socket
import subprocess

import psutil


def host_name() -> str:
    return socket.gethostname()


def cores() -> int:
    return len(os.sched_getaffinity(0))


def memory() -> int:
    return int(psutil.virtual_memory().total)


def gpus() -> list[str]:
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
