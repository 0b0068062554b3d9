"""A slot: a small process that runs one attempt at a time, and knows when the last of its processes is gone.

It is a child subreaper, so whatever an attempt starts stays below it, through `setsid` and double forks alike.
"""

import errno
import math
import os
import shutil
import socket
import time
from collections import deque
from contextlib import chdir, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.host import children, files, log_files, priority, processes
from orchestrator.host.file_digests import FileDigests
from orchestrator.host.users import Account, become
from orchestrator.model import layout
from orchestrator.model.errors import LogGone, describe_exception
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.messages import MAX_LOG_PIECE, Ended, Ending, LogPiece, ReadLog
from orchestrator.model.states import Reason
from orchestrator.node.executor import NO_LIMITS, HandedBack, Launch, Postponed
from orchestrator.node.fault_log import trace_of
from orchestrator.node.files.thread import FileThread
from orchestrator.node.slots import exec_limits, journal, list_files, open_mpi
from orchestrator.node.slots.containers.running import AttemptContainer
from orchestrator.node.slots.file_steps import FileSteps, compare
from orchestrator.node.slots.item_file import ItemFiles
from orchestrator.node.slots.limiter import Limiter, new_limiter
from orchestrator.node.slots.masking import Masker
from orchestrator.node.slots.messages import Compare, Crashed, Series, SlotOrder, SlotReport
from orchestrator.node.slots.scratch import ScratchFolders
from orchestrator.node.slots.secret_files import read_secrets
from orchestrator.node.slots.streams import NotStarted, Streams
from orchestrator.node.slots.supervision import Supervision


class SlotKind(NamedTuple):
    """What cannot change once a slot has started, so that it is reused only for work of the same kind."""

    account: Account | None = None
    is_lowered: bool = False
    state_dir: str = ""
    has_scratch: bool = False
    has_containers: bool = False
    has_cgroup: bool = False


class SlotPaths(NamedTuple):
    """What the runner has made for one slot."""

    journals: Path | None = None  # the folder for its journal
    scratch_record: Path | None = None
    cgroup: Path | None = None


class Slot:
    reap_children = staticmethod(processes.reap_children)
    _supervision_class = Supervision

    def __init__(self, runner: socket.socket, kind: SlotKind, paths: SlotPaths) -> None:
        self.inbox: list[SlotOrder] = []
        self.runner_is_gone = False
        self.is_lowered = kind.is_lowered
        self.limiter = self._new_limiter(kind, paths)
        self._runner = runner
        self._frames: FrameReader[SlotOrder] = FrameReader(SlotOrder)
        self._waiter = children.Waiter()
        self._waiter.watch(runner.fileno())
        self._last_lookup: tuple[str, str, str] | None = None  # a program's name, the PATH and the workDir
        self._last_found = ""
        self._to_start: deque[Launch] = deque()
        self._results: list[SlotReport] = []
        self._is_cut_short = False
        self._is_in_work_dir = False
        self._copy_at = math.inf
        self._secrets: dict[str, bytes] = {}  # of the attempt under way
        self._container: AttemptContainer | None = None
        identity = processes.identify(os.getpid())
        assert identity
        self._identity = identity
        journals = paths.journals
        self._journal = journal.Journal(journals and journal.path_of(journals, identity))
        self._file_thread = FileThread()
        self._digests = FileDigests(journals and journals / layout.digests_file(kind.account and kind.account.uid))
        self._scratch = ScratchFolders(paths.scratch_record, self._file_thread) if paths.scratch_record else None
        if kind.is_lowered:
            priority.lower_own_session()
        self._state_dir = self._way_to_state = kind.state_dir
        if kind.account:
            # The state may lie in a folder that the owner cannot pass through, such as root's home.
            self._way_to_state = files.hold_open(kind.state_dir)
            # Nothing may be imported from here on, since the owner may not be able to read our installation.
            become(kind.account)
        self._streams = Streams(identity, self._state_dir, self._way_to_state)
        self._item_file = ItemFiles(identity, self._state_dir)

    def _new_limiter(self, kind: SlotKind, paths: SlotPaths) -> Limiter:
        return new_limiter(paths.cgroup, kind.has_containers)

    def serve(self) -> None:
        while not self.runner_is_gone:
            if not self.inbox:
                self.wait(None)
            elif isinstance(message := self.inbox.pop(0), Series):
                self._run_series(message)
            elif isinstance(message, ReadLog):
                self.report(self._read_log(message))
            elif isinstance(message, Compare):
                self.report(compare(self, self._file_thread, self._digests, message))

    def wait(self, seconds: float | None) -> None:
        """Waits until the runner speaks, a child exits, or there is output to copy."""
        if self._streams.capped:
            seconds = min(math.inf if seconds is None else seconds, self._copy_at - time.monotonic())
        if self._runner.fileno() in self._waiter.wait(seconds):
            self.hear_runner()
        if self._streams.capped:
            self._copy_at = self._streams.copy_output()

    def hear_runner(self) -> None:
        """Puts what the runner has said in the inbox, without waiting."""
        try:
            data = children.receive_now(self._runner, 2**18)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self._is_cut_short = True
        self.inbox += self._frames.feed(data)
        if not data and not self.runner_is_gone:
            self.runner_is_gone = True
            self._waiter.unwatch(self._runner.fileno())

    def report(self, message: SlotReport) -> None:
        """Sends the runner the results so far and this message, and hands back the rest of the series.

        An attempt that has something to say is not short, so no other should wait for it.
        """
        self._streams.copy_output()  # a NodePrep's result comes before its log is finished
        self._streams.logs.publish()
        self._leave_work_dir()
        reports = self._results
        self._results = []
        if self._to_start:
            reports.append(HandedBack(len(self._to_start)))
            self._to_start.clear()
        with suppress(ConnectionError):
            self._runner.sendall(encode_frames([*reports, message]))

    def _leave_work_dir(self) -> None:
        """Stops keeping an attempt's workDir busy. Within a series, the next attempt's takes its place anyway."""
        if self._is_in_work_dir:
            self._is_in_work_dir = False
            os.chdir("/")

    def _read_log(self, order: ReadLog) -> LogPiece:
        if order.ends_of:
            ends = log_files.read_ends(self._way_to_state, order.ends_of, order.length, order.stamps)
            return LogPiece(order.id, ends=log_files.message_of(ends))
        try:
            path = os.path.join(self._way_to_state, order.path)
            stamp = next(iter(order.stamps), None)
            return LogPiece(
                order.id, *log_files.read_piece(path, order.offset, min(order.length, MAX_LOG_PIECE), stamp)
            )
        except LogGone as gone:
            return LogPiece(order.id, gone=gone.message)
        except OSError as error:
            return LogPiece(order.id, fault=f"{os.path.join(self._state_dir, order.path)}: {error.strerror}")

    def _run_series(self, series: Series) -> None:
        self._to_start = deque(series.launches)
        self._is_cut_short = bool(self.inbox)
        self._journal.clear()
        outcome = self._run(self._to_start.popleft())
        while self._to_start and not self._is_cut_short and isinstance(outcome, Ended):
            if not self._journal.add(journal.Step(outcome, self._to_start[0].id)):
                break
            self._results.append(outcome)
            outcome = self._run(self._to_start.popleft())
        self.limiter.release()
        self._streams.logs.finish_series()
        self._item_file.remove()
        self.report(outcome)

    def _run(self, launch: Launch) -> SlotReport:
        outcome = self._attempt(launch)
        if isinstance(outcome, Ended) and outcome.ending is Ending.FAILED and outcome.cpu_time is not None:
            mask = Masker(self._secrets.values()).finish if self._secrets else None
            last_line = log_files.last_line(self._streams.path_of(launch, "stderr"), mask, launch.log_encoding)
            outcome = replace(outcome, last_line=last_line)
        self._secrets.clear()
        if self._scratch:
            self._scratch.remove(self.wait)
        if launch.as_rendered and isinstance(outcome, Ended):
            return replace(outcome, as_rendered=launch.as_rendered)
        return outcome

    def _attempt(self, launch: Launch) -> SlotReport:
        began = time.time()

        def start_command() -> Supervision:
            self.limiter.begin(launch.limits or NO_LIMITS)
            return self._supervision_class(self, launch, self._spawn(launch), began)

        try:
            if launch.task_files is None:
                return start_command().run()
            steps = FileSteps(self, self._file_thread, self._digests, launch, launch.task_files, began)
            return steps.run(start_command)
        except NotStarted as error:
            if error.reason is None:
                return Postponed(error.message)
            return Ended(launch.id, Ending.FAILED, began, time.time(), None, error.reason, error.message)
        except UnicodeEncodeError as error:
            message = f"could not start: its node's locale is {error.encoding}, which cannot hold all of its text"
            message += "; start the node in a UTF-8 locale"
            return Ended(launch.id, Ending.FAILED, began, time.time(), None, Reason.COMMAND_NOT_STARTED, message)
        finally:
            if launch.list_files:
                list_files.remove(launch.list_files)
            if self._streams.capped:
                self.finish_output()
            self._streams.logs.finish_attempt(launch.id)

    def copy_output(self) -> None:
        self._streams.copy_output()

    def finish_output(self) -> None:
        for log in self._streams.capped:
            self._waiter.unwatch(log.source)
        self._streams.finish_capped_logs()
        self._copy_at = math.inf

    def _spawn(self, launch: Launch) -> int:
        try:
            os.chdir(launch.work_dir)
            self._is_in_work_dir = True
        except OSError as error:
            where = f" on node {node}" if (node := launch.env.get("ORCHESTRATOR_NODE")) else ""
            message = f"could not enter its workDir {launch.work_dir}{where}: {error.strerror}"
            raise NotStarted(Reason.WORK_DIR_MISSING, message) from None
        if launch.secrets:  # before any file of the task's is emptied
            self._secrets = read_secrets(launch.secrets, launch.env["ORCHESTRATOR_NODE"])
        if self._scratch and launch.scratch:
            self._scratch.make(launch.scratch, launch.env["ORCHESTRATOR_NODE"])
        try:
            if launch.list_files:  # before stdin is opened, which may be one of them
                list_files.write(launch.list_files)
        except OSError as error:
            raise self._streams.not_written(error) from None
        try:
            streams = self._streams.open(launch, self._secrets.values())
            for log in self._streams.capped:
                self._waiter.watch(log.source)
            self._complete_environment(launch)
            env = self._with_secrets(launch.env)
            if self._scratch and launch.container:
                self._container = AttemptContainer(launch, launch.container, self._scratch)
                with self.limiter.starting():
                    return self._container.spawn(launch.argv, env, streams)
            path = self._find_program(launch.argv[0], launch)
            with self.limiter.starting():
                return processes.spawn(path, launch.argv, env, streams)
        except OSError as error:
            self._last_lookup = None
            program = launch.container.program if launch.container else launch.argv[0]
            why = f"{error.strerror}{_hint(program, error)}"
            if error.errno == errno.E2BIG:
                why = exec_limits.explain(launch.argv, self._with_secrets(launch.env))
            raise NotStarted(Reason.COMMAND_NOT_STARTED, f"could not start {program}: {why}") from None
        finally:
            self._streams.close_own_files()

    def _complete_environment(self, launch: Launch) -> None:
        """Adds the variables that take the owner's rights to work out."""
        if launch.unbinds_ranks and not open_mpi.is_placement_configured(launch.env.get("HOME", "/")):
            launch.env.update(open_mpi.NO_BINDING)
        if launch.item:
            try:
                launch.env.update(self._item_file.write(*launch.item, launch.long_item_json))
            except OSError as error:
                raise self._streams.not_written(error) from None

    def _with_secrets(self, env: dict[str, str]) -> dict[str, str]:
        return env | {name: os.fsdecode(value) for name, value in self._secrets.items()} if self._secrets else env

    def spawn_ready(self, launch: Launch) -> int | None:
        assert launch.ready
        argv, env = launch.ready
        silence = [self._streams.nothing] * 3
        with suppress(OSError, NotStarted), chdir(launch.work_dir), self.limiter.starting():
            if self._container:
                return self._container.spawn(argv, self._with_secrets(env), silence, is_probe=True)
            return processes.spawn(self._find_program(argv[0], launch), argv, self._with_secrets(env), silence)
        return None

    def _find_program(self, name: str, launch: Launch) -> str:
        search_path = launch.env.get("PATH", os.defpath)
        lookup = (name, search_path, launch.work_dir)
        if lookup != self._last_lookup:
            found = name if "/" in name else shutil.which(name, path=search_path)
            if found is None:
                raise OSError(errno.ENOENT, f"not found on its PATH, {search_path[:200]}")
            self._last_lookup = lookup
            self._last_found = found
        return self._last_found


def serve(runner: socket.socket, kind: SlotKind, paths: SlotPaths, slot_class: type[Slot] = Slot) -> None:
    """Works as a slot until the runner goes. An unexpected exception ends the slot and all that it started."""
    try:
        slot_class(runner, kind, paths).serve()
    except Exception as error:
        with suppress(OSError):
            runner.sendall(encode_frames([Crashed(describe_exception(error), trace_of(error))]))
        processes.kill_descendants()


def _hint(program: str, error: OSError) -> str:
    is_missing = error.errno == errno.ENOENT
    if error.errno == errno.ENOEXEC or (is_missing and "/" in program and os.path.exists(program)):
        return " (a script needs a #! line that names an interpreter, with Unix line endings)"
    if is_missing and " " in program:
        return " (in a list, put commas between the words)"
    return ""


if __name__ == "__main__":  # a controller has threads, so it cannot fork one for its filters
    processes.adopt_orphans()
    serve(children.parent_connection(), SlotKind(), SlotPaths())
