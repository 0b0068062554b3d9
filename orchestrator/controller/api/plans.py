"""Makes the plan of a folder on the controller's machine, for a `plan` that was given on another."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import closing
from pathlib import Path
from typing import Any

from orchestrator.controller import planning
from orchestrator.controller.threads import in_own_thread
from orchestrator.model.errors import NotFound
from orchestrator.model.protocol.commands import AskNode, PlanReply
from orchestrator.model.protocol.messages import FilesChecked
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader


async def plan(
    folder: str, state_dir: Path, ask_node: Callable[[AskNode], Coroutine[Any, Any, FilesChecked]]
) -> PlanReply:
    loop = asyncio.get_running_loop()

    def ask_from_thread(request: AskNode) -> FilesChecked:
        return asyncio.run_coroutine_threadsafe(ask_node(request), loop).result()

    def in_thread() -> PlanReply:
        if not (os.path.isabs(folder) and os.path.isdir(folder)):
            remedy = "give its path there; to compare two folders on this machine, use --against"
            raise NotFound(f"the controller's machine has no folder {folder}", remedy)
        with closing(Reader(open_for_reading(state_dir))) as reader:
            return PlanReply(*planning.plan(folder, state_dir, reader, ask_from_thread))

    return await in_own_thread(in_thread)  # the folder's mount may never answer
