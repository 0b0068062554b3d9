"""`logs`: what sub-tasks wrote."""

import graphlib
import math
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from orchestrator.cli.log_source import LogSource, log_source
from orchestrator.cli.options import item_option, narrowed_to_item, open_reader, state_option, target_argument
from orchestrator.cli.output import complain, say
from orchestrator.cli.server_state import ServerState
from orchestrator.cli.wait import POLL_INTERVAL, ControllerProbe
from orchestrator.model.errors import LogGone, UserError
from orchestrator.model.protocol.log_ends import END_LENGTH
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.states import ENDED, State
from orchestrator.model.targets import Target
from orchestrator.model.values import pluralize
from orchestrator.store.reader import Reader
from orchestrator.views.attempt_batches import attempts_in_batches
from orchestrator.views.jobs import find_job
from orchestrator.views.logs import Log
from orchestrator.views.tasks import TaskView, select_tasks

_SERVER_INTERVAL = 0.5  # between looks at a running attempt's log


@click.command()
@target_argument
@item_option
@click.option("-f", "--follow", is_flag=True, help="Keep printing, one sub-task after another, until all have ended.")
@click.option("--stderr", "stream", flag_value="stderr", default="stdout", help="Standard error, not standard output.")
@click.option("--attempt", type=click.IntRange(1, 10**9), metavar="N", help="This attempt, not the latest.")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Only the last N lines of each.")
@state_option
def logs(
    target: Target, item: str | None, follow: bool, stream: str, attempt: int | None, tail: int | None, state_dir: Path
) -> None:
    """Print the output of a JOB, a JOB/TASK or a JOB/TASK/INDEX. INDEX may be a list, such as 1-10,20."""
    target = narrowed_to_item(target, item)
    reader = open_reader(state_dir)
    with reader.read_transaction():
        job = find_job(reader, target.job)
        tasks = select_tasks(reader, job, target)
    if job.purged:
        raise UserError(f"the logs of {job.name} have been purged", "historyRetention sets how long they are kept")
    is_single = sum(task.counts().total() for task in tasks) == 1
    printer = _Printer(log_source(state_dir, job), stream, tail, with_headings=not is_single)
    if follow:
        _follow(reader, state_dir, tasks, attempt, printer)
    else:
        for task in tasks:
            for batch in attempts_in_batches(reader, task):
                printer.print_all(task, [chosen for attempts in batch for chosen in _choose(attempts, attempt)])
    if printer.faults:
        raise UserError(f"{pluralize(len(printer.faults), 'log')} could not be read in full")
    if not printer.attempt_id and attempt:
        raise UserError(f"{target} has no attempt {attempt}", f"see: orchestrator describe job {target}")
    if not (printer.has_printed or printer.met_lost_file) and tail != 0:
        other = "; it did write to standard error: add --stderr" if printer.saw_stderr else ""
        own = f"{target} sent its {stream} to {printer.own_file}, which it left empty"
        nothing = own if printer.own_file else f"{target} wrote nothing to {stream}"
        say(nothing + other if printer.attempt_id else f"{target} has not run")


def _choose(attempts: list[Attempt], number: int | None) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.number == number] if number else attempts[-1:]


class _Printer:
    """Prints logs. Their bytes go to standard output untouched, and headings to standard error."""

    def __init__(self, source: LogSource, stream: str, tail: int | None, with_headings: bool) -> None:
        self._source = source
        self._stream = stream
        self._tail = tail
        self._with_headings = with_headings
        self.attempt_id = 0
        self._offset = 0
        self._heading = ""
        self.own_file = ""
        self.faults: dict[int, str] = {}  # by attempt
        self.has_printed = False
        self.met_lost_file = False
        self.saw_stderr = False

    def print_all(self, task: TaskView, attempts: list[Attempt]) -> None:
        """Fetches the ends of all their logs at once, which is mostly all that there is to print."""
        source = self._source
        source.fetch_ends(attempts, self._stream, END_LENGTH)
        if self._looks_for_stderr and self._stream != "stderr":
            source.fetch_ends(attempts, "stderr", 0)
        for attempt in attempts:
            has_no_hint = not self._looks_for_stderr or source.is_known_empty(attempt, "stderr")
            if has_no_hint and source.is_known_empty(attempt, self._stream):
                self.attempt_id = attempt.id
                self.own_file = attempt.files.get(self._stream, "")
            else:
                self.print_new(task, attempt)

    @property
    def _looks_for_stderr(self) -> bool:
        """Whether to check for output on standard error, which the user is told of if nothing else is printed."""
        return not self.has_printed and not self.saw_stderr

    def print_new(self, task: TaskView, attempt: Attempt) -> None:
        """Prints what is new in an attempt's log. An absent node gets a warning, so that other logs are printed."""
        try:
            self._print_new(task, attempt)
            self.faults.pop(attempt.id, None)
        except LogGone as gone:
            self.attempt_id = attempt.id
            self.met_lost_file = True
            complain(
                f"{task.label_and_key(attempt.subtask)} (attempt {attempt.number}): {gone.message}", severity="warning"
            )
        except UserError as error:
            if not attempt.is_remote:
                raise
            if error.message not in self.faults.values():
                complain(f"{task.label_and_key(attempt.subtask)}: {error.message}", error.remedy, "warning")
            self.faults[attempt.id] = error.message

    def _print_new(self, task: TaskView, attempt: Attempt) -> None:
        log = Log(self._source, attempt, self._stream)
        self.own_file = attempt.files.get(self._stream, "")
        if attempt.id != self.attempt_id:
            self._offset = 0 if self._tail is None else log.tail_offset(self._tail)
            self.attempt_id = attempt.id  # only now, as the node may not have answered
            again = f" (attempt {attempt.number})" if attempt.number > 1 else ""
            needs_heading = self._with_headings or self.has_printed
            self._heading = f"==> {task.label_and_key(attempt.subtask)}{again} <==" if needs_heading else ""
        for chunk in log.read_from(self._offset):
            if self._heading:
                say(self._heading)
            self._heading = ""
            self._offset += len(chunk)
            self.has_printed = True
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
        if self._looks_for_stderr:
            with suppress(LogGone):
                self.saw_stderr = Log(self._source, attempt, "stderr").size() > 0


def _follow(reader: Reader, state_dir: Path, tasks: list[TaskView], wanted: int | None, printer: _Printer) -> None:
    probe = ControllerProbe(state_dir)
    interval = _SERVER_INTERVAL if isinstance(state_dir, ServerState) else POLL_INTERVAL
    by_name = {task.name: task for task in tasks}
    for name in graphlib.TopologicalSorter({task.name: task.depends_on for task in tasks}).static_order():
        if name not in by_name:
            continue
        for first, last, status in by_name[name].ranges:
            if status.state in ENDED and not status.attempts:
                continue
            for number in range(first, last + 1):
                while (state := _print_so_far(reader, by_name[name], number, wanted, printer)) is not None:
                    probe.check()
                    # A node does not tell the controller when a log grows.
                    until = time.monotonic() + interval if state is State.RUNNING else math.inf
                    probe.wait([by_name[name].job.id], until=until)


def _print_so_far(reader: Reader, task: TaskView, number: int, wanted: int | None, printer: _Printer) -> State | None:
    """Prints what a sub-task has written since the last look. Returns its state, or None if it has ended."""
    job_id = task.job.id
    task_id = task.stored.record.id
    with reader.read_transaction():
        status = reader.status(job_id, task_id, number)
        attempts = list(reader.ended_attempts(job_id, task_id, number, number))
        if status.state is State.RUNNING:
            attempts += [a for a in reader.live_attempts(job_id) if (a.task_id, a.subtask) == (task_id, number)]
    # Attempts may have come and gone since the last look.
    since_last_look = [attempt for attempt in attempts if attempt.id >= printer.attempt_id]
    is_resuming = not wanted and any(attempt.id == printer.attempt_id for attempt in attempts)
    chosen = since_last_look if is_resuming else _choose(attempts, wanted)
    for attempt in chosen:
        printer.print_new(task, attempt)
    return None if status.state in ENDED or status.removed else status.state
