"""The real command with exceptions planted in it: python -m tests.support.faulty PLAN COMMAND...

Each line of the file PLAN is a site and a name. It is read at every call, so a test can change it meanwhile.
"""

import sys
from functools import wraps
from pathlib import Path

from orchestrator.cli.main import main
from orchestrator.controller.filters import formats
from orchestrator.controller.folder import scanner
from orchestrator.controller.nodes import connection
from orchestrator.core.engine import job_review
from orchestrator.manifest import reading
from orchestrator.model.protocol.messages import Define
from orchestrator.store.writer import Writer
from orchestrator.views import jobs, status
from orchestrator.web import metrics


def _defined_job(orders):
    return next((order.job for order in orders if isinstance(order, Define)), None)


SITES = {
    "review": (job_review, "_prepare", lambda world, job: job.record.name),
    "everything": (job_review, "settle", lambda *_: "any"),
    "send": (connection, "encode_frames", _defined_job),
    "hook": (metrics.Metrics, "count", lambda *_: "any"),
    "read": (reading, "read_manifests", lambda path, *_: Path(path).stem),
    "scan": (scanner.Scanner, "scan", lambda *_: "any"),
    "filter": (formats, "JobFile", lambda call, *_: call.job["metadata"]["name"]),
    "purge": (Writer, "purge", lambda *_: "any"),
    "job-view": (jobs, "job_status", lambda reader, record: record.name),
    "status-view": (status, "held_removals", lambda *_: "any"),
}


def plant(plan, site, holder, attribute, name_of):
    function = getattr(holder, attribute)

    @wraps(function, updated=())
    def trapped(*arguments, **options):
        if f"{site} {name_of(*arguments)}" in plan.read_text().splitlines():
            raise ZeroDivisionError(f"planted in {site}")
        return function(*arguments, **options)

    setattr(holder, attribute, trapped)


if __name__ == "__main__":
    plan = Path(sys.argv.pop(1))
    for site, where in SITES.items():
        plant(plan, site, *where)
    main()
