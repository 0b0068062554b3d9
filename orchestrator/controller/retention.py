"""Purges history that is older than the cluster's historyRetention."""

import asyncio
import math
import shutil
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.loop import Loop
from orchestrator.model import layout
from orchestrator.model.records import trial_jobs
from orchestrator.node.log_store import logged_jobs, move_to_trash
from orchestrator.store.expired_logs import jobs_with_expired_logs
from orchestrator.store.reader import Reader

_CHECK_INTERVAL = 2.0
_PAUSE = 0.05
_SWEEP_INTERVAL = 3600.0  # between searches for the logs of lost jobs


async def purge_history(state_dir: Path, loop: Loop, tell_nodes: Callable[[list[int]], None]) -> None:
    trash = move_to_trash(state_dir, [])
    swept_at = -math.inf
    while True:
        has_more = False
        # Between steps the core holds no ended job, so the store is ours alone.
        try:
            if loop.core and not loop.core.starts_nothing and loop.storage.is_ours():
                retention = loop.core.cluster.history_retention
                job_ids, has_more = loop.store.purge(time.time() - retention)
                job_ids += loop.store.purge_trials(time.time() - trial_jobs.KEPT_FOR)
                if time.monotonic() > swept_at + min(retention, _SWEEP_INTERVAL):
                    swept_at = time.monotonic()
                    job_ids += _expired_lost_jobs(state_dir, loop.store, time.time() - retention)
                if job_ids:
                    tell_nodes(job_ids)
                    move_to_trash(state_dir, job_ids)
        except (sqlite3.OperationalError, OSError):
            pass  # a failing disk shows at the next commit
        except Exception as error:
            if not loop.storage.note(error):
                log_fault(error, "history is not purged")
        if trash.exists():
            await asyncio.to_thread(shutil.rmtree, trash, ignore_errors=True)
        await asyncio.sleep(_PAUSE if has_more else _CHECK_INTERVAL)


def _expired_lost_jobs(state_dir: Path, reader: Reader, ended_before: float) -> list[int]:
    """Returns the jobs that were lost with an earlier database, and whose logs in the state folder may be deleted."""
    if not reader.header().epoch:  # there has never been a recovery hold
        return []
    fetched = (int(path.name) for path in state_dir.glob(f"{layout.FETCHED_LOGS}/*") if path.name.isdecimal())
    return jobs_with_expired_logs(reader, sorted({*logged_jobs(state_dir), *fetched}), ended_before)
