"""`check`: whether a job's inputs and outputs are still as its finished work left them."""

import sys
from pathlib import Path

import click
from msgspec import to_builtins

from orchestrator.cli.options import job_argument, output_option, state_option
from orchestrator.cli.output import print_data, say
from orchestrator.model.protocol.commands import Check, FilesReport
from orchestrator.model.targets import Target


@click.command()
@job_argument
@output_option
@state_option
def check(job: str, output: str, state_dir: Path) -> None:
    """Outdate the work whose inputs have changed or whose outputs are gone.

    It uses the running controller, or else one of its own. It exits with 1 if any work is outdated, or could not be
    checked.
    """
    from orchestrator.cli.following import send_to_any_controller

    reply = send_to_any_controller(state_dir, job, Check(Target(job)))
    report = reply.files
    assert isinstance(report, FilesReport)
    for message in reply.messages:
        say(message)
    if output != "table":
        print_data(to_builtins(report), output)
    sys.exit(1 if report.outdated or report.problems else 0)
