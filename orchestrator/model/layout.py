"""Where things lie inside the state folder."""

CONTROLLER_LOCK = "controller.lock"
CONTROLLER_SOCKET = "controller.sock"
FILTERS = "filters"
RUNNERS = "runners"
# In each runner's folder:
RUNNER_LOCK = "runner.lock"
RUNNER_SOCKET = "runner.sock"
RUNNER_LOG = "runner.log"
LOGS = "logs"

# The command line's way in. It is internal, unlike the JSON that commands print.
COMMAND_ROUTE = "/internal/command"


def runner_folder(node: str) -> str:
    return f"{RUNNERS}/{node.lower()}"


def log_file(job_id: int, attempt_id: int, stream: str) -> str:
    """A stream that stayed empty has no file."""
    return f"{LOGS}/{job_id}/{attempt_id // 1000}/{attempt_id}.{stream}"
