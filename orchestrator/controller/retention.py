"""Purges history that is older than the cluster's historyRetention."""

import asyncio
import shutil
import sqlite3
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from orchestrator.controller.loop import Loop
from orchestrator.model import layout

_CHECK_INTERVAL = 2.0
_PAUSE = 0.05


async def purge_history(state_dir: Path, loop: Loop) -> None:
    trash = state_dir / layout.LOGS / "trash"
    while True:
        has_more = False
        # Between steps the core holds no ended job, so the store is ours alone.
        with suppress(sqlite3.OperationalError, OSError):
            if loop.core:
                job_ids, has_more = loop.store.purge(time.time() - loop.core.world.cluster.history_retention)
                for logs in filter(Path.exists, (state_dir / layout.LOGS / str(job_id) for job_id in job_ids)):
                    # Moved away at once, since the job may be requeued while its old logs are being deleted.
                    trash.mkdir(exist_ok=True)
                    logs.rename(tempfile.mkdtemp(dir=trash))
        if trash.exists():
            await asyncio.to_thread(shutil.rmtree, trash, ignore_errors=True)
        await asyncio.sleep(_PAUSE if has_more else _CHECK_INTERVAL)
