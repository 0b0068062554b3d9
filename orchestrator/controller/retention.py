"""Purges history that is older than the cluster's historyRetention."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.loop import Loop
from orchestrator.model.records import trial_jobs
from orchestrator.node.log_store import move_to_trash

_CHECK_INTERVAL = 2.0
_PAUSE = 0.05


async def purge_history(state_dir: Path, loop: Loop, tell_nodes: Callable[[list[int]], None]) -> None:
    trash = move_to_trash(state_dir, [])
    while True:
        has_more = False
        # Between steps the core holds no ended job, so the store is ours alone.
        try:
            if loop.core and not loop.core.starts_nothing and loop.storage.is_ours():
                job_ids, has_more = loop.store.purge(time.time() - loop.core.cluster.history_retention)
                job_ids += loop.store.purge_trials(time.time() - trial_jobs.KEPT_FOR)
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
