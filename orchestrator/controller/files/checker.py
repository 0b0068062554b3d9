"""Takes one question about a job's files through the nodes, a few batches at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import chain

from orchestrator.controller.files.batches import Batch, NodeBatch, batches_of, split_by_node
from orchestrator.controller.files.tally import Tally
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.messages import CheckFiles, FilesChecked
from orchestrator.model.records.file_questions import FilesQuestion, Findings, NodeRef, TaskQuestion
from orchestrator.store.reader import Reader

BATCHES_AT_ONCE = 4

ReadBatches = Callable[[Callable[[Reader], list[NodeBatch]]], Awaitable[list[NodeBatch]]]
AskNode = Callable[[NodeRef, CheckFiles], Awaitable[FilesChecked]]  # raises UserError if the node cannot be asked


async def find_out(question: FilesQuestion, read: ReadBatches, ask: AskNode) -> Findings:
    return await _Checker(question, read, ask).run()


class _Checker:
    def __init__(self, question: FilesQuestion, read: ReadBatches, ask: AskNode) -> None:
        self._question = question
        self._read = read
        self._ask = ask
        self._tally = Tally(question)
        self._faults: dict[NodeRef, str] = {}  # a node that has failed once is not waited for again

    async def run(self) -> Findings:
        # An input is judged by which temporary outputs upstream are gone, so those are looked for first.
        makers = [task for task in self._question.tasks if task.definition.program.has_temporaries]
        others = [task for task in self._question.tasks if not task.definition.program.has_temporaries]
        for stage in (*([task] for task in makers), others):
            await self._check(stage)
        if self._tally.start_second_pass():  # one may have been deleted between its own check and its reader's
            await self._check(makers)
        return self._tally.findings()

    async def _check(self, tasks: list[TaskQuestion]) -> None:
        batches = chain.from_iterable(map(batches_of, tasks))
        await asyncio.gather(*(self._work_through(batches) for _ in range(BATCHES_AT_ONCE)))

    async def _work_through(self, batches: Iterator[Batch]) -> None:
        for batch in batches:
            parts = await self._read(partial(split_by_node, self._question, batch))
            await asyncio.gather(*(self._carry_out(batch, part) for part in parts))

    async def _carry_out(self, batch: Batch, part: NodeBatch) -> None:
        node = part.node
        if node is None:
            self._tally.add_unchecked(batch, len(part.records), "there is no node that the job may use")
            return
        if node not in self._faults:
            try:
                answer = await self._ask(node, part.order)
            except UserError as error:
                self._faults[node] = error.message
            else:
                if not answer.fault:
                    self._tally.add(batch, part, answer.results)
                    return
                self._faults[node] = f"on node {node.name}, {answer.fault}"
        self._tally.add_unchecked(batch, len(part.records), self._faults[node])
