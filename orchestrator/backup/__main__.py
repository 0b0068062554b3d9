"""The process that makes one automatic backup for a controller.

It reads a `BackupOrder` as one line, and answers with a `BackupOutcome` as one line. It ends when its input does, so it
never outlives the controller.
"""

import os
import select
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

import msgspec

from orchestrator.backup.rotation import delete_oldest, write_next
from orchestrator.model.backups import BackupOrder, BackupOutcome
from orchestrator.model.errors import UserError, describe_exception
from orchestrator.model.values import format_duration

_NICENESS = 10


def main() -> NoReturn:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):  # the controller has gone before it gave the order
        sys.exit(1)
    order = msgspec.json.decode(line, type=BackupOrder)
    os.nice(_NICENESS)
    outcome = BackupOutcome()
    threading.Thread(target=_watch, args=(order, outcome), daemon=True).start()
    try:
        outcome.backup = write_next(order)
        delete_oldest(order, outcome.backup)
    except UserError as error:
        outcome.error = "; ".join(filter(None, (error.message, error.remedy)))
    except OSError as error:
        outcome.error = f"{error.filename or order.folder}: {error.strerror}"
    except Exception as error:
        outcome.error = describe_exception(error)
    _answer(outcome)


def _watch(order: BackupOrder, outcome: BackupOutcome) -> NoReturn:
    """Ends the process if the controller goes, or if the main thread uses no CPU time for too long."""
    clock = time.pthread_getcpuclockid(threading.main_thread().ident or 0)
    while True:
        used = time.clock_gettime(clock)
        if any(select.select([sys.stdin], [], [], order.stall_timeout)):
            os._exit(1)
        if time.clock_gettime(clock) == used:
            outcome.error = f"{order.folder} has not answered for {format_duration(order.stall_timeout)}"
            _answer(outcome)


def _answer(outcome: BackupOutcome) -> NoReturn:
    with suppress(BrokenPipeError):  # the controller has just gone
        os.write(sys.stdout.fileno(), msgspec.json.encode(outcome) + b"\n")
    os._exit(0)  # the other thread may be waiting for a mount


if __name__ == "__main__":
    main()
