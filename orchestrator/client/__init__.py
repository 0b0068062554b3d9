"""Submits jobs and follows them, from Python. The names in `__all__` are all that is public in this package.

```python
with Client() as client:
    job = client.submit({"tasks": [{"name": "price", "sweep": "1-100", "command": "./price *"}]})
    status = job.wait(timeout=600)
    print(status.state, status.counts.finished, job.logs("price", 7))
```
"""

from orchestrator.client._client import Client
from orchestrator.client._job import Job
from orchestrator.client._types import Counts, Diagnostic, Event, JobStatus, Node, OrchestratorError, Subtask

__all__ = ["Client", "Counts", "Diagnostic", "Event", "Job", "JobStatus", "Node", "OrchestratorError", "Subtask"]
