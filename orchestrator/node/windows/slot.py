"""A slot on Windows: it runs each attempt in a Job Object, and cannot rename or delete a file that it has open."""

import math
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress

from msgspec.structs import replace

from orchestrator.host import file_trees
from orchestrator.host.processes import Exit, Reaped
from orchestrator.host.windows.code_pages import python_name
from orchestrator.host.windows.process_tree import ProcessTree
from orchestrator.model.protocol.messages import Ended, LogPiece, ReadLog
from orchestrator.model.spec import exit_codes
from orchestrator.model.states import Reason
from orchestrator.node.executor import Launch, Limits
from orchestrator.node.slots import list_files
from orchestrator.node.slots.attempt_logs import AttemptLogs
from orchestrator.node.slots.messages import SlotReport
from orchestrator.node.slots.secret_files import read_secrets
from orchestrator.node.slots.slot import Slot, SlotKind, SlotPaths
from orchestrator.node.slots.streams import NotStarted
from orchestrator.node.slots.supervision import SUCCESS, Supervision, Verdict
from orchestrator.node.windows.log_text import LogTexts

_LOOK_INTERVAL = 0.25
_COPY_INTERVAL = 0.01  # for output that goes through a pipe
_LEAST_STATUS_CODE = 0x80000000  # from here on, Microsoft lists exit codes in hexadecimal
_LEAST_NEGATIVE_CODE = 0xFFFF0000


class _JobLimiter:
    """A `Limiter` that leaves measuring and limiting to the attempt's Job Object."""

    def __init__(self, tree: ProcessTree, is_lowered: bool) -> None:
        self._tree = tree
        self._is_lowered = is_lowered
        self._watches_memory = False

    @property
    def check_at(self) -> float:
        return 0.0 if self._watches_memory and self._tree.has_reached_memory_limit() else math.inf

    @property
    def cpu_time(self) -> float:
        return self._tree.cpu_time()

    @property
    def peak_memory(self) -> int:
        return self._tree.peak_memory()

    def begin(self, limits: Limits) -> None:
        self._watches_memory = bool(limits.memory)
        try:
            self._tree.begin(limits.memory, limits.cpus, self._is_lowered)
        except OSError as error:
            raise NotStarted(None, f"cannot make a Job Object for a task: {error.strerror}") from None

    def starting(self) -> AbstractContextManager[None]:
        return nullcontext()

    def was_killed_for_memory(self) -> bool:
        """Says whether the attempt reached its memory limit. Windows only refuses the memory, and kills nothing."""
        return self._watches_memory and self._tree.has_reached_memory_limit(waits_for_news=True)

    def has_reached_process_limit(self) -> bool:
        return False

    def kill(self) -> None:
        self._tree.kill()

    def check(self, now: float) -> bool:
        self._watches_memory = False  # the attempt is killed now
        return self._tree.has_reached_memory_limit()

    def note_exit(self, child: Exit) -> None:
        """Does nothing, since the job counts its ended processes too."""

    def release(self) -> None:
        """Does nothing, since the slot itself is never limited."""


class _WindowsSupervision(Supervision):
    slot: "WindowsSlot"

    def _signal(self, name: str) -> None:
        if name == "SIGKILL":
            self.slot.tree.kill()
        else:
            self.slot.tree.interrupt(name)

    def _judge(self, code: int) -> Verdict:
        verdict = super()._judge(code)
        if verdict.reason is not Reason.EXIT_CODE:
            return verdict
        signed = exit_codes.as_signed(code)
        if exit_codes.is_among_on_windows(signed, self.launch.valid_exit_codes):
            return SUCCESS
        shown = f"{signed} (0x{code:X})" if _LEAST_STATUS_CODE <= code < _LEAST_NEGATIVE_CODE else str(signed)
        return verdict._replace(message=verdict.message.replace(str(code), shown, 1))

    def _outcome(self) -> Ended:
        assert self.exit_code is not None
        return replace(super()._outcome(), exit_code=exit_codes.as_signed(self.exit_code))


class _ClosedLogs(AttemptLogs):
    """Logs that are closed after each attempt, and never used for the next."""

    def open(self, stream: str, path: str, flags: int, may_be_packed: bool) -> int:
        return super().open(stream, path, flags, may_be_packed=False)  # a file that is open cannot be renamed

    def finish_attempt(self, attempt_id: int) -> None:
        while self._in_use:
            _, log = self._in_use.popitem()
            is_empty = not os.fstat(log.descriptor).st_size
            os.close(log.descriptor)
            if is_empty:
                with suppress(OSError):  # somebody is reading it
                    os.unlink(log.path)


class WindowsSlot(Slot):
    _supervision_class = _WindowsSupervision

    def __init__(self, runner: socket.socket, kind: SlotKind, paths: SlotPaths) -> None:
        self.tree = ProcessTree()
        self._lowers_tasks = kind.is_lowered
        super().__init__(runner, kind._replace(is_lowered=False), paths)  # only its tasks have the lowest priority
        self._waiter.watch(self.tree.news.fileno())
        self._streams.logs = _ClosedLogs(self._identity)
        self._texts = LogTexts(self._state_dir)

    def _new_limiter(self, kind: SlotKind, paths: SlotPaths) -> _JobLimiter:
        return _JobLimiter(self.tree, self._lowers_tasks)

    def reap_children(self) -> Reaped:
        return self.tree.reap()

    def wait(self, seconds: float | None) -> None:
        if seconds is not None:  # there is an attempt to look after
            seconds = min(seconds, _COPY_INTERVAL if self._streams.capped else _LOOK_INTERVAL)
        super().wait(seconds)
        self.tree.forget_news()

    def finish_output(self) -> None:
        self._streams.finish_capped_logs()
        self._copy_at = math.inf

    def _read_log(self, order: ReadLog) -> LogPiece:
        found = super()._read_log(order)
        return self._texts.converted(order, found, python_name(order.encoding)) if order.encoding else found

    def _run(self, launch: Launch) -> SlotReport:
        return super()._run(replace(launch, log_encoding=python_name(launch.log_encoding)))

    def _spawn(self, launch: Launch) -> int:
        node = launch.env["ORCHESTRATOR_NODE"]
        try:
            file_trees.require_folder(launch.work_dir)
        except OSError as error:
            message = f"could not enter its workDir {launch.work_dir} on node {node}: {error.strerror}"
            raise NotStarted(Reason.WORK_DIR_MISSING, message) from None
        self._secrets = _read_text_secrets(launch.secrets, node)
        try:
            list_files.write(launch.list_files)
            if launch.item:
                launch.env.update(self._item_file.write(*launch.item, launch.long_item_json))
                self._item_file.close()  # many programs cannot read a file that is open for writing
        except OSError as error:
            raise self._streams.not_written(error) from None
        try:
            streams = self._streams.open(launch, set(_spellings(self._secrets.values(), launch.log_encoding)))
            return self.tree.spawn(launch.argv, self._with_secrets(launch.env), launch.work_dir, streams)
        except OSError as error:
            raise NotStarted(
                Reason.COMMAND_NOT_STARTED, f"could not start {launch.argv[0]}: {error.strerror}"
            ) from None
        finally:
            self._streams.close_own_files()

    def spawn_ready(self, launch: Launch) -> int | None:
        assert launch.ready
        argv, env = launch.ready
        with suppress(OSError):
            return self.tree.spawn(argv, self._with_secrets(env), launch.work_dir, [self._streams.nothing] * 3)
        return None


def _read_text_secrets(paths: Mapping[str, str], node: str) -> dict[str, bytes]:
    """Reads secrets, which must be UTF-8, since a variable on Windows holds text and not bytes. Raises NotStarted."""
    secrets = read_secrets(paths, node)
    for name, value in secrets.items():
        try:
            value.decode()
        except UnicodeDecodeError:
            message = f"could not read the secret {name} from {paths[name]} on node {node}"
            raise NotStarted(Reason.FILE_NOT_OPENED, f"{message}: it is not UTF-8 text; save it as UTF-8") from None
    return secrets


def _spellings(secrets: Iterable[bytes], log_encoding: str) -> Iterator[bytes]:
    """Yields each secret, and each of its lines, in every encoding in which a Windows program is likely to print it."""
    for secret in secrets:
        yield secret
        text = secret.decode(errors="replace")
        for encoding in (log_encoding, python_name("oem"), python_name("ansi"), "utf-16-le"):
            yield from (line.encode(encoding, "replace") for line in [text, *text.splitlines()] if len(line) > 3)
