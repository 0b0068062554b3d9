"""Where things lie inside the state folder."""

CONTROLLER_LOCK = "controller.lock"
CONTROLLER_SOCKET = "controller.sock"
RUNNER_FOLDER = "runner"
RUNNER_SOCKET = "runner/runner.sock"
RUNNER_LOG = "runner/runner.log"
LOGS = "logs"

# The command line's way in. It is internal, unlike the JSON that commands print.
COMMAND_ROUTE = "/internal/command"


def log_file(job_id: int, attempt_id: int, stream: str) -> str:
    """A stream that stayed empty has no file."""
    return f"{LOGS}/{job_id}/{attempt_id // 1000}/{attempt_id}.{stream}"
