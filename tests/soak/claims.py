"""What a database says has happened. The audit takes none of it on trust."""

from contextlib import closing

from msgspec.json import decode

from orchestrator.model.records.jobs import AllocationRecord
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader
from tests.soak.ledger import Key


def all_allocations(reader):
    """Includes the empty ones of jobs that are granted ahead, which the reader leaves out."""
    return [decode(row, type=AllocationRecord) for (row,) in reader.connection.execute("SELECT record FROM stays")]


class Claims:
    def __init__(self, state):
        self.attempts = {}  # the ended ones, by key
        with closing(Reader(open_for_reading(state))) as reader:
            self.jobs = reader.jobs()
            self.events = [event for _, event in reader.events()]
            self.left_over = all_allocations(reader) + [lost for record in reader.nodes() for lost in record.lost]
            self.left_over += reader.notices()
            for record in self.jobs:
                self.left_over += reader.live_attempts(record.id)
                for task in reader.tasks(record.id):
                    for attempt in reader.ended_attempts(record.id, task.record.id, 1, 10**15):
                        index = task.numbering.index(attempt.subtask)
                        self.attempts[Key(record.name, task.record.name, index, attempt.number)] = attempt
