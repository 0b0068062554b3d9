"""The steps in which a slot waits for files, around an attempt or for a check, and goes on hearing its runner."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from orchestrator.host.file_digests import FileDigests
from orchestrator.host.file_trees import Heartbeat
from orchestrator.model.protocol.messages import Ended, Ending, FilesChecked, Stop
from orchestrator.model.states import Reason
from orchestrator.model.values import format_duration
from orchestrator.node.executor import Launch, Running
from orchestrator.node.files.around_attempt import FileFault, after_command, before_command
from orchestrator.node.files.checking import check_subtasks
from orchestrator.node.files.paths import TaskFiles
from orchestrator.node.files.sheets import read_sheets
from orchestrator.node.files.thread import FileThread
from orchestrator.node.slots.messages import Compare, Signalled
from orchestrator.node.slots.supervision import ANNOUNCE_AFTER, Host, Supervision

VISIBLE_WITHIN = 3.0  # for a network file system to show a file that another machine has written
_POLL_INTERVAL = 0.1
_GRACE_AFTER_STOP = 0.5  # a command that has succeeded is not thrown away for a stop that comes a moment too soon
_HUNG_AFTER = 20.0  # with no step of a check done

T = TypeVar("T")


class _Over(Exception):
    """The attempt ends here, and not in success."""

    def __init__(self, ending: Ending, reason: Reason, message: str) -> None:
        self.ending = ending
        self.reason = reason
        self.message = message


class FileSteps:
    """Runs one attempt of a task that has inputs or outputs."""

    def __init__(
        self, slot: Host, thread: FileThread, digests: FileDigests, launch: Launch, files: TaskFiles, began: float
    ) -> None:
        self._slot = slot
        self._thread = thread
        self._digests = digests
        self._launch = launch
        self._files = files
        self._began = began
        self._is_announced = False
        self._has_streams = False
        self._stopped_at = math.inf

    def run(self, start_command: Callable[[], Supervision]) -> Ended:
        node = self._launch.env["ORCHESTRATOR_NODE"]
        try:
            at_start = self._with_retries(partial(before_command, self._files, node, self._digests))
            self._end_if_stopped()
        except _Over as over:
            return Ended(self._launch.id, over.ending, self._began, time.time(), None, over.reason, over.message)
        supervision = start_command()
        self._has_streams = True
        ended = supervision.run()
        assert isinstance(ended, Ended)  # only a NodePrep ends otherwise, and it has no files
        if ended.ending is not Ending.SUCCEEDED:
            return ended
        self._is_announced |= supervision.announce_at == math.inf
        if supervision.is_told_to_stop:
            self._stopped_at = time.monotonic()
        try:
            fingerprints = self._with_retries(partial(after_command, self._files, at_start, self._digests))
            sheets = self._with_retries(lambda _: read_sheets(self._files)) if self._files.sheets else {}
        except _Over as over:
            return replace(ended, ending=over.ending, ended_at=time.time(), reason=over.reason, message=over.message)
        return replace(ended, ended_at=time.time(), fingerprints=fingerprints, sheets=sheets)

    def _with_retries(self, work: Callable[[Heartbeat], T]) -> T:
        """Does some work on the files, and for a few seconds does it again while one of them is missing."""
        began = time.monotonic()
        while True:
            try:
                return self._on_file_thread(work, began)
            except FileFault as fault:
                if not fault.may_pass or time.monotonic() >= began + VISIBLE_WITHIN:
                    raise _Over(Ending.FAILED, fault.reason, fault.message) from None
            self._end_if_stopped()
            self._attend(_POLL_INTERVAL)

    def _on_file_thread(self, work: Callable[[Heartbeat], T], began: float) -> T:
        operation = self._thread.start(work)
        try:
            while not operation.ends_within(ANNOUNCE_AFTER):
                self._thread.note_slow()
                self._attend(0)
                if time.monotonic() >= self._stopped_at + _GRACE_AFTER_STOP:
                    self._end_if_stopped()
                self._end_if_overdue(began)
        except _Over:
            self._thread.give_up(operation)
            raise
        return operation.result()

    def _attend(self, seconds: float) -> None:
        """Says that the attempt is under way, so that no other waits behind it, and takes the runner's orders."""
        if not self._is_announced:
            self._is_announced = True
            self._slot.report(Running(self._began, None, self._has_streams))
        self._slot.wait(0 if self._slot.inbox else seconds)
        orders = self._slot.inbox
        is_told = any(isinstance(order, Stop | Signalled) and order.id == self._launch.id for order in orders)
        orders.clear()
        if is_told or self._slot.runner_is_gone:
            self._stopped_at = min(self._stopped_at, time.monotonic())

    def _end_if_stopped(self) -> None:
        if self._stopped_at < math.inf:
            raise _Over(Ending.LOST if self._slot.runner_is_gone else Ending.STOPPED, Reason.CANCELED, "was stopped")

    def _end_if_overdue(self, began: float) -> None:
        run_time = self._launch.run_time
        if run_time is not None and time.monotonic() > began + VISIBLE_WITHIN + run_time:
            message = f"ran past its runTime of {format_duration(run_time)}, waiting for its inputs or outputs"
            raise _Over(Ending.FAILED, Reason.RUN_TIME_EXCEEDED, message)


def compare(slot: Host, thread: FileThread, digests: FileDigests, order: Compare) -> FilesChecked:
    """Checks the files of finished sub-tasks, for as long as the file system keeps answering."""
    operation = thread.start(partial(check_subtasks, order.subtasks, digests))
    while not operation.ends_within(_POLL_INTERVAL):
        thread.note_slow()
        slot.wait(0)
        if slot.runner_is_gone or time.monotonic() > operation.last_step_at + _HUNG_AFTER:
            thread.give_up(operation)
            return FilesChecked(order.id, fault=f"its file system gave no answer for {format_duration(_HUNG_AFTER)}")
    return FilesChecked(order.id, order.unrendered + operation.result())
