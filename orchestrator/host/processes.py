"""Starting process trees, finding all of one, and ending it."""

import ctypes
import gc
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from msgspec import Struct

from orchestrator.host.identity import Identity

# A shell's exit code for a program that wrote to a pipe that nobody reads.
BROKEN_PIPE_EXIT_CODE = 141

_PR_SET_CHILD_SUBREAPER = 36
_PF_FORKNOEXEC = 0x40
_KILL_INTERVAL = 0.01
_SIGKILL = 9  # Windows has no such name, and imports this module too

if sys.platform != "win32":
    _libc = ctypes.CDLL(None, use_errno=True)

# Places among the fields that follow the command's name in /proc/PID/stat.
_STATE = 0
_PARENT = 1
_FLAGS = 6
_USER_TIME = 11
_SYSTEM_TIME = 12
_START_TIME = 19


class Exit(Struct, frozen=True, gc=False):
    """How a child ended, and what it and the children that it waited for used."""

    pid: int
    code: int  # negative for a signal
    cpu_time: float
    peak_memory: int


class Reaped(Struct, frozen=True, gc=False):
    exits: list[Exit]
    is_any_left: bool


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def session_age() -> float:
    """Returns the seconds since the leader of this process's session started or, if that has gone, since this did."""
    fields = _read_stat(os.getsid(0)) or _read_stat(os.getpid())
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[_START_TIME]) / os.sysconf("SC_CLK_TCK")


def identify(pid: int) -> Identity | None:
    """Returns a process's identity, or None if it has exited, even if it has not been reaped."""
    try:
        fields = _stat_fields(Path(f"/proc/{pid}/stat").read_bytes())
    except OSError:
        return None
    return None if fields[_STATE] in (b"Z", b"X") else Identity(pid, int(fields[_START_TIME]))


def _stat_fields(stat: bytes) -> list[bytes]:
    """Splits what follows the command's name in /proc/PID/stat. The name itself may hold spaces and brackets."""
    _, _, after_name = stat.rpartition(b")")
    return after_name.split()


def _read_stat(pid: int) -> list[bytes]:
    """Returns a process's fields, or none if it has gone."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
        return _stat_fields(stat.read())
    return []


def parent_of(pid: int) -> int | None:
    return int(fields[_PARENT]) if (fields := _read_stat(pid)) else None


def has_called_exec(pid: int) -> bool:
    """Says whether a process has started a program since it was forked."""
    return not int(fields[_FLAGS]) & _PF_FORKNOEXEC if (fields := _read_stat(pid)) else False


def own_cpu_times(pids: Iterable[int]) -> dict[Identity, float]:
    """Returns the CPU seconds that each of these processes has used itself, without its children."""
    times = {}
    for pid in pids:
        if fields := _read_stat(pid):
            ticks = int(fields[_USER_TIME]) + int(fields[_SYSTEM_TIME])
            times[Identity(pid, int(fields[_START_TIME]))] = ticks / os.sysconf("SC_CLK_TCK")
    return times


def is_alive(identity: Identity) -> bool:
    return identify(identity.pid) == identity


def adopt_orphans(is_on: bool = True) -> None:
    """Makes this process the parent of any descendant whose own parent exits, so that none can slip away."""
    if _libc.prctl(_PR_SET_CHILD_SUBREAPER, int(is_on), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a child subreaper")


def fork_session(main: Callable[[], None], keep_descriptor: int) -> int:
    """Runs `main` in a child with its own session, default signal handling, and no other descriptor of ours."""
    pid = os.fork()
    if pid:
        return pid
    try:
        gc.freeze()  # an inherited object that was collected would close a descriptor that is by then another's
        _close_descriptors(keep={0, 1, 2, keep_descriptor})
        os.setsid()
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        adopt_orphans()
        main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _close_descriptors(keep: Collection[int]) -> None:
    """Closes the other descriptors that are open. Without close_range(2), os.closerange tries every number."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in keep:
            with suppress(OSError):  # one of them was the listing's own
                os.close(descriptor)


def spawn(path: str, argv: list[str], env: dict[str, str], streams: Iterable[int]) -> int:
    """Starts a program as the leader of a new process group."""
    actions = [(os.POSIX_SPAWN_DUP2, descriptor, number) for number, descriptor in enumerate(streams)]
    return os.posix_spawn(path, argv, env, file_actions=actions, setpgroup=0, setsigdef=_catchable_signals())


@cache
def _catchable_signals() -> list[int]:
    # Python ignores two of them. Naming all saves the C library from asking the kernel about each of the others.
    return sorted(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


def reap_children() -> Reaped:
    """Collects every child that has exited, without waiting for the others."""
    exits: list[Exit] = []
    while True:
        try:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return Reaped(exits, is_any_left=False)
        if not pid:
            return Reaped(exits, is_any_left=True)
        cpu_time = usage.ru_utime + usage.ru_stime
        exits.append(Exit(pid, os.waitstatus_to_exitcode(status), cpu_time, usage.ru_maxrss * 1024))


def children_by_parent() -> dict[int, list[int]]:
    """Maps each pid to its children's, from one look at every process of the machine."""
    children: dict[int, list[int]] = {}
    for pid in psutil.pids():
        if (parent := parent_of(pid)) is not None:
            children.setdefault(parent, []).append(pid)
    return children


def trees(
    roots: Iterable[int], spare: Collection[int | None] = (), children: dict[int, list[int]] | None = None
) -> list[int]:
    """Lists these processes and everything below them, leaving out those in `spare` and what is below them."""
    unvisited = children_by_parent() if children is None else dict(children)
    found = list(roots)
    for parent in found:
        found += [child for child in unvisited.pop(parent, ()) if child not in spare]
    return list(dict.fromkeys(found))


def descendants(pid: int, spare: Collection[int | None] = ()) -> list[int]:
    return trees([pid], spare)[1:]


def kill_descendants() -> None:
    """Kills everything below this process, which must be a subreaper, and returns when it has no child left."""
    while reap_children().is_any_left:
        send_signal(descendants(os.getpid()))
        time.sleep(_KILL_INTERVAL)


def signal_tree(pids: Iterable[int], group: int | None, name: str) -> None:
    """Signals each process of a task once, and wakes any that is suspended so that it can act on it."""
    # The group is signalled as one, which also reaches a member that is forked while we look.
    targets: dict[int, None] = {}
    for pid in pids:
        with suppress(ProcessLookupError):
            targets[-group if group and os.getpgid(pid) == group else pid] = None
    send_signal(targets, signal.Signals[name])
    send_signal(targets, signal.SIGCONT)


def send_signal(pids: Iterable[int], number: int = _SIGKILL) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def resume(pid: int) -> None:
    """Lets a process go on, should someone have suspended it."""
    send_signal([pid], signal.SIGCONT)


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def argument_limit() -> int:
    """Returns how many bytes a new program's arguments and variables may take together."""
    return os.sysconf("SC_ARG_MAX")


def runs_like_us(pid: int, arguments: list[str]) -> bool:
    """Says whether the process has these among its arguments, and has our user and our root folder."""
    with suppress(psutil.Error, OSError):
        other = psutil.Process(pid)
        is_alike = other.uids().effective == os.geteuid() and set(arguments) <= set(other.cmdline())
        return is_alike and os.path.samefile(f"/proc/{pid}/root", "/")
    return False


def with_variable(name: str, values: Collection[str]) -> list[int]:
    """Finds the other processes that were started with one of these values in their environment."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            if pid != os.getpid() and psutil.Process(pid).environ().get(name) in values:
                found.append(pid)
    return found


if sys.platform == "win32":
    from orchestrator.host.windows.processes import (  # noqa: F401
        adopt_orphans,
        boot_id,
        identify,
        kill_descendants,
        send_signal,
        trees,
        with_variable,
    )
