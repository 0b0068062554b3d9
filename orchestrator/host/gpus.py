"""The NVIDIA GPUs and MIG instances that work, under names that CUDA_VISIBLE_DEVICES takes."""

import logging
import os
import re
import subprocess
from dataclasses import dataclass, field
from typing import NamedTuple

log = logging.getLogger("orchestrator")

_ANSWER_WITHIN = 30.0
_GPU_LINE = re.compile(r"GPU ([0-9]+):.*?(?:\(UUID: (GPU-[^)]+)\))?")
_MIG_LINE = re.compile(r"MIG .*\(UUID: (MIG-[^)]+)\)")
_LOST_LINE = re.compile(r"Unable to determine the device handle.*")


@dataclass
class _Gpu:
    number: str
    uuid: str
    instances: list[str] = field(default_factory=list)
    is_partitioned: bool = False  # in MIG mode, where only its instances can run anything


class _Answer(NamedTuple):
    lines: list[str]
    fault: str = ""


def usable_gpus() -> list[str]:
    """Finds the devices that nvidia-smi lists, narrowed by this process's CUDA_VISIBLE_DEVICES."""
    listing = _nvidia_smi("-L")
    gpus = _parse(listing.lines)
    fault = "; ".join(filter(_LOST_LINE.fullmatch, listing.lines)) or listing.fault
    if fault:
        log.warning("nvidia-smi -L: %s; only the GPUs that it listed (%d) are used", fault, len(gpus))
    elif gpus:
        modes = _nvidia_smi("--query-gpu=uuid,mig.mode.current", "--format=csv,noheader").lines
        for gpu in gpus:
            gpu.is_partitioned |= f"{gpu.uuid}, Enabled" in modes
    # CUDA numbers the devices that it can use, so its numbers are nvidia-smi's only while it can use them all.
    has_numbers = not fault and not any(gpu.is_partitioned for gpu in gpus)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    wanted = [gpu.number for gpu in gpus] if visible is None else [name.strip() for name in visible.split(",")]
    return list(dict.fromkeys(device for name in wanted for gpu in gpus for device in _named(name, gpu, has_numbers)))


def _named(name: str, gpu: _Gpu, has_numbers: bool) -> list[str]:
    """Returns the devices on this GPU that a number, a UUID or the start of a UUID stands for."""
    if name.startswith("MIG-"):
        # Drivers still take the older form MIG-GPU-UUID/GI/CI, though they no longer list it.
        is_here = name.startswith(f"MIG-{gpu.uuid}/") or any(one.startswith(name) for one in gpu.instances)
        return [name] if is_here and gpu.instances else []
    if name != gpu.number and not (name.startswith("GPU-") and gpu.uuid.startswith(name)):
        return []
    if gpu.is_partitioned:
        return gpu.instances
    return [name if has_numbers or not gpu.uuid else gpu.uuid]


def _parse(lines: list[str]) -> list[_Gpu]:
    gpus = []
    for line in lines:
        if match := _GPU_LINE.fullmatch(line):
            gpus.append(_Gpu(match[1], match[2] or ""))
        elif gpus and (match := _MIG_LINE.fullmatch(line)):
            gpus[-1].instances.append(match[1])
            gpus[-1].is_partitioned = True
    return gpus


def _nvidia_smi(*arguments: str) -> _Answer:
    """Returns nvidia-smi's output even if it failed, since with one GPU lost it still lists the others."""
    try:
        process = subprocess.Popen(
            ["nvidia-smi", *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError:
        return _Answer([])
    try:
        output, _ = process.communicate(timeout=_ANSWER_WITHIN)
    except subprocess.TimeoutExpired as error:
        # We do not wait for its end, since a process that is stuck in the driver outlives even SIGKILL.
        process.kill()
        whole_lines, _, _unfinished = (error.output or b"").rpartition(b"\n")
        return _Answer(_lines(whole_lines), f"no answer within {_ANSWER_WITHIN:g}s")
    lines = _lines(output)
    if process.returncode == 0:
        return _Answer(lines)
    complaints = [line for line in lines if not _GPU_LINE.fullmatch(line) and not _MIG_LINE.fullmatch(line)]
    return _Answer(lines, ": ".join([f"exit status {process.returncode}", *complaints[:1]]))


def _lines(output: bytes) -> list[str]:
    return [line.strip() for line in output.decode(errors="replace").splitlines() if line.strip()]
