"""What this machine can tell of its user: the time since they last typed or pointed, and the CPU that they use."""

import glob
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_PROBE_TIMEOUT = 2.0
_TERMINAL_GRAIN = 8  # the kernel moves a terminal's access time only from one span of this many seconds to another
_MUTTER = "org.gnome.Mutter.IdleMonitor"


class Desktop(NamedTuple):
    name: str
    display: str | None  # of an X11 session
    uid: str | None
    idle_since: float | None  # logind's word, where the desktop has given it one


class InputIdleness(NamedTuple):
    seconds: dict[str, float]  # by each probe that answered
    unreadable: list[str]  # desktops that none could read


def input_idleness(our_processes: Callable[[], Collection[int]], longer_than: float) -> InputIdleness:
    """A terminal that was used within `longer_than` is checked against ours, since tasks open terminals too."""
    answers: list[tuple[str, float | None]] = [("terminals", _terminal_idleness(our_processes, longer_than))]
    unreadable = []
    for desktop in _desktops():
        since = desktop.idle_since
        found = [
            ("logind", None if since is None else time.time() - since),
            ("X11", _x11_idleness(desktop)),
            ("GNOME", _gnome_idleness(desktop)),
        ]
        answers += found
        if all(seconds is None for _, seconds in found):
            unreadable.append(desktop.name)
    least: dict[str, float] = {}
    for probe, seconds in answers:
        if seconds is not None:
            least[probe] = min(seconds, least.get(probe, seconds))
    return InputIdleness(least, unreadable)


def foreign_cpu_seconds(our_processes: Collection[int]) -> float:
    """A running total for the whole machine, less what those processes and their reaped children have used."""
    ours = 0.0
    for pid in our_processes:
        with suppress(psutil.Error):
            ours += sum(psutil.Process(pid).cpu_times()[:4])
    machine = psutil.cpu_times()
    return float(machine.user + machine.nice + machine.system) - ours


def cpu_count() -> int:
    return os.cpu_count() or 1


def _terminal_idleness(our_processes: Callable[[], Collection[int]], longer_than: float) -> float | None:
    idleness = {}
    for path in glob.glob("/dev/pts/[0-9]*") + glob.glob("/dev/tty[0-9]*"):
        with suppress(OSError):
            status = os.stat(path)
            if "/pts/" in path or status.st_atime > status.st_ctime:  # a console that nobody has touched says nothing
                latest_input = (int(status.st_atime) // _TERMINAL_GRAIN + 1) * _TERMINAL_GRAIN
                idleness[path] = max(time.time() - latest_input, 0.0)
    if min(idleness.values(), default=longer_than) < longer_than:
        for link in (link for pid in our_processes() for link in glob.glob(f"/proc/{pid}/fdinfo/*")):
            with suppress(OSError):  # whoever holds a pseudo-terminal's master end is the one who types in it
                if match := re.search(r"tty-index:\s*([0-9]+)", Path(link).read_text()):
                    idleness.pop(f"/dev/pts/{match[1]}", None)
    return min(idleness.values(), default=None)


def _desktops() -> list[Desktop]:
    sessions = _ask(["loginctl", "list-sessions", "--no-legend"])
    if sessions is None:  # no logind: any X server that is listening
        sockets = Path("/proc/net/unix").read_text(errors="replace")
        numbers = dict.fromkeys(re.findall(r"/tmp/\.X11-unix/X([0-9]+)$", sockets, re.MULTILINE))
        return [Desktop(f"display :{number}", f":{number}", None, None) for number in numbers]
    desktops = []
    for session in (line.split()[0] for line in sessions.splitlines() if line.strip()):
        facts = dict(re.findall(r"^(\w+)=(.*)$", _ask(["loginctl", "show-session", session]) or "", re.MULTILINE))
        if facts.get("Type") in ("x11", "wayland") and facts.get("Class") == "user" and facts.get("State") != "closing":
            # "no" is also what logind says of a desktop that never tells it anything.
            since = int(facts.get("IdleSinceHint", 0)) / 1e6 if facts.get("IdleHint") == "yes" else None
            display = (facts.get("Display") or os.environ.get("DISPLAY")) if facts["Type"] == "x11" else None
            desktops.append(Desktop(f"session {session}", display, facts.get("User"), since))
    return desktops


def _x11_idleness(desktop: Desktop) -> float | None:
    answer = _ask(["xprintidle"], DISPLAY=desktop.display) if desktop.display else None
    return int(answer) / 1000 if answer and answer.strip().isdigit() else None


def _gnome_idleness(desktop: Desktop) -> float | None:
    if desktop.uid is None:
        return None
    bus = ["--address", f"unix:path=/run/user/{desktop.uid}/bus", "--dest", _MUTTER]
    call = ["--object-path", "/org/gnome/Mutter/IdleMonitor/Core", "--method", f"{_MUTTER}.GetIdletime"]
    match = re.search(r"uint64 ([0-9]+)", _ask(["gdbus", "call", *bus, *call]) or "")
    return int(match[1]) / 1000 if match else None


def _ask(command: list[str], **variables: str) -> str | None:
    if shutil.which(command[0]) is None:
        return None
    try:
        done = subprocess.run(
            command, capture_output=True, timeout=_PROBE_TIMEOUT, env=os.environ | variables, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace")
