"""Spreads a long computation over the machine's cores, in copies of this process.

A pool from the standard library would leave its workers waiting for ever if this process were killed. These copies
end once they have sent their results, or have failed to.
"""

import os
import pickle
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from orchestrator.host import children

T = TypeVar("T")
R = TypeVar("R")

_MOST_PROCESSES = 8


def map_on_all_cores(function: Callable[[T], R], items: Sequence[T], least_share: int) -> list[R]:
    """Returns the function's result for each item, in order. No process is given fewer than `least_share` items.

    The function must change nothing, since a share whose process fails is worked out here again.
    """
    if threading.active_count() > 1:  # a copy would inherit other threads' locks
        return [function(item) for item in items]
    processes = max(min(len(os.sched_getaffinity(0)), len(items) // least_share, _MOST_PROCESSES), 1)
    bounds = [len(items) * number // processes for number in range(processes + 1)]
    own, *others = (items[start:end] for start, end in pairwise(bounds))
    helpers = [_start(function, share) for share in others]
    results = [function(item) for item in own]
    for share, helper in zip(others, helpers, strict=True):
        results += (helper and _results_of(helper)) or [function(item) for item in share]
    return results


def _start(function: Callable[[T], R], share: Sequence[T]) -> children.Forked | None:
    try:
        return children.fork_connected(partial(_work, function, share))
    except OSError:  # such as at a limit on processes
        return None


def _work(function: Callable[[T], R], share: Sequence[T], parent: socket.socket) -> None:
    with suppress(Exception):  # the parent meets the same exception, and reports it
        parent.sendall(pickle.dumps([function(item) for item in share], pickle.HIGHEST_PROTOCOL))


def _results_of(helper: children.Forked) -> Any:
    """Returns what a copy has sent, or None if it ended before it had sent all."""
    try:
        with helper.connection, helper.connection.makefile("rb") as stream:
            return pickle.load(stream)
    except (EOFError, pickle.UnpicklingError, OSError):
        return None
    finally:
        children.reap(helper.pid, wait=True)
