"""Tells whoever has just submitted a job what policy made of it."""

import sys
import time
from pathlib import Path
from typing import NoReturn

from orchestrator.cli.options import open_reader
from orchestrator.cli.output import complain, say
from orchestrator.cli.wait import ControllerProbe
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import State
from orchestrator.views.jobs import find_job
from orchestrator.views.verdicts import VERDICT_WITHIN, is_with_filter


def once_admitted_or_refused(state_dir: Path, job_ids: list[int]) -> list[JobRecord]:
    """Returns the jobs' records once no submission filter has yet to answer, or else after a short wait."""
    reader = open_reader(state_dir)
    probe = ControllerProbe(state_dir)
    give_up_at = time.monotonic() + VERDICT_WITHIN
    records = []
    for job_id in job_ids:
        while is_with_filter(record := find_job(reader, str(job_id))) and time.monotonic() < give_up_at:
            probe.wait([job_id], until=give_up_at)
        records.append(record)
    return records


def report_verdicts(records: list[JobRecord]) -> NoReturn:
    """Prints what policy made of each job, and exits, with 1 if any was refused."""
    refused = [record for record in records if record.is_refused]
    for record in records:
        if record in refused:
            complain(f"{record.name} (job {record.id}) is refused: {record.message}")
        elif record.state is State.SUBMITTED or record.filter_message:
            say(f"{record.name} (job {record.id}): {record.filter_message or record.message}")
    sys.exit(1 if refused else 0)
