"""Takes one question about a job's files through the nodes, a few batches at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import chain

from orchestrator.controller.files.batches import Batch, Errand, batches_of, errands_for
from orchestrator.controller.files.tally import Tally
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.messages import CheckFiles, FilesChecked
from orchestrator.model.records.file_questions import FilesQuestion, Findings, Place
from orchestrator.store.reader import Reader

BATCHES_AT_ONCE = 4

ReadErrands = Callable[[Callable[[Reader], list[Errand]]], Awaitable[list[Errand]]]
AskNode = Callable[[Place, CheckFiles], Awaitable[FilesChecked]]  # raises UserError if the node cannot be asked


async def find_out(question: FilesQuestion, read: ReadErrands, ask: AskNode) -> Findings:
    return await _Checker(question, read, ask).run()


class _Checker:
    def __init__(self, question: FilesQuestion, read: ReadErrands, ask: AskNode) -> None:
        self._question = question
        self._read = read
        self._ask = ask
        self._tally = Tally(question)
        self._faults: dict[Place, str] = {}  # a node that has failed once is not waited for again

    async def run(self) -> Findings:
        # An input is judged by which temporary outputs upstream are gone, so those are looked for first.
        makers = [task for task in self._question.tasks if task.definition.program.has_temporaries]
        others = [task for task in self._question.tasks if not task.definition.program.has_temporaries]
        for stage in (*([task] for task in makers), others):
            batches = chain.from_iterable(map(batches_of, stage))
            await asyncio.gather(*(self._work_through(batches) for _ in range(BATCHES_AT_ONCE)))
        return self._tally.findings()

    async def _work_through(self, batches: Iterator[Batch]) -> None:
        for batch in batches:
            errands = await self._read(partial(errands_for, self._question, batch))
            await asyncio.gather(*(self._carry_out(batch, errand) for errand in errands))

    async def _carry_out(self, batch: Batch, errand: Errand) -> None:
        place = errand.place
        if place is None:
            self._tally.add_unchecked(batch, len(errand.records), "there is no node that the job may use")
            return
        if place not in self._faults:
            try:
                answer = await self._ask(place, errand.order)
            except UserError as error:
                self._faults[place] = error.message
            else:
                if not answer.fault:
                    self._tally.add(batch, errand, answer.sightings)
                    return
                self._faults[place] = f"on node {place.node}, {answer.fault}"
        self._tally.add_unchecked(batch, len(errand.records), self._faults[place])
