"""Renders a job's commands for `expand`, with the indexes that its state has given to items."""

from collections.abc import Iterator

from orchestrator.host import hardware
from orchestrator.model.numbering import Numbering
from orchestrator.model.specs import Document, Family, job_spec
from orchestrator.placeholders.program import CompiledProgram, Setting
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import Json


def expansions(reader: Reader, document: Document) -> Iterator[Json]:
    name, spec = document["metadata"]["name"], job_spec(document)
    known = reader.newest_run(name)
    stored = reader.tasks(known.id) if known else []
    numberings = {task.record.name: task.numbering for task in stored if task.record.family is Family.ITEMS}
    job_id = known.id if known else reader.header().next_job_id
    for task in spec.tasks:
        program = CompiledProgram(task.program, Setting(name, job_id, spec.run, task.name, hardware.host_name()))
        earlier = numberings.get(task.name) if task.program.family is Family.ITEMS else None
        numbering, spans = (earlier or Numbering()).extended(task.sweep)
        for first, last in spans:
            for number in range(first, last + 1):
                index = numbering.index(number)
                rendered = program.render(index, numbering.item(number), attempt=1)
                yield {
                    "job": name,
                    "task": task.name,
                    "index": index,
                    "command": rendered.command,
                    "values": rendered.values,
                    **rendered.paths,
                }
