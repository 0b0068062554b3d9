"""A runner that only checks files, for a command that finds no controller and must not touch the state."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from orchestrator.controller.files.checker import AskNode
from orchestrator.controller.files.service import unreachable
from orchestrator.host import children, hardware, users
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.messages import Answer, CheckFiles, FilesChecked, Welcome
from orchestrator.model.records.file_questions import NodeRef
from orchestrator.node.starter import RunnerStarter

_STARTS_WITHIN = 30.0
_EXITS_WITHIN = 2.0


@asynccontextmanager
async def lone_runner() -> AsyncIterator[AskNode]:
    """Gives a way to ask about this machine's files. The runner has a folder of its own, and starts when needed."""
    with tempfile.TemporaryDirectory(prefix="orchestrator-") as folder:
        runner = _LoneRunner(Path(folder))
        try:
            yield runner.ask
        finally:
            await runner.close()


class _LoneRunner:
    def __init__(self, state_dir: Path) -> None:
        name = hardware.host_name()
        self._welcome = Welcome(name, name, str(state_dir), users.task_environment())
        self._starter = RunnerStarter(state_dir / layout.runner_folder(name), lambda _: None)
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._frames: FrameReader[Answer] = FrameReader(Answer)
        self._turn = asyncio.Lock()

    async def ask(self, node: NodeRef, order: CheckFiles) -> FilesChecked:
        if node.is_remote:
            raise UserError(f"the node {node.name} cannot be reached while no controller is running")
        async with self._turn:
            try:
                reader, writer = self._streams or await self._connect()
                writer.write(encode_frames([order]))
                while data := await reader.read(2**20):
                    for answer in self._frames.feed(data):
                        if isinstance(answer, FilesChecked):
                            return answer
            except OSError:
                pass
        raise unreachable(node)

    async def close(self) -> None:
        if self._streams:
            _, writer = self._streams
            writer.close()
        if process := self._starter.process:
            await asyncio.to_thread(children.wait_for_exit, process, _EXITS_WITHIN)
            process.kill()
            process.wait()

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        async with asyncio.timeout(_STARTS_WITHIN):
            reader, writer = await asyncio.open_unix_connection(sock=await self._starter.connect())
        writer.write(encode_frames([self._welcome]))
        self._streams = reader, writer
        return self._streams
