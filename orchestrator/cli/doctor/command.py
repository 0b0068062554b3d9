"""The command `doctor`, and its table."""

import sys

import click

from orchestrator.cli.doctor.findings import Finding, Report, Result, report_of
from orchestrator.cli.options import STATE_FOLDER, Parsed, given_server, output_option, server_option
from orchestrator.cli.output import coloured, print_data, printable
from orchestrator.model.values import first_names, parse_duration, pluralize

_SUBJECTS_SHOWN = 5
_LONGEST_TIMEOUT = 1e6


@click.command()
@click.option("--nodes", "tries_nodes", is_flag=True, help="Also run a small task on each node.")
@click.option(
    "--timeout",
    type=Parsed("duration", parse_duration),
    default="15s",
    show_default=True,
    help="How long to wait for a disk, the controller or a task.",
)
@click.option("--share", metavar="PATH", help="On Windows: also run a command in this folder on a share.")
@output_option
# The usual option looks at the folder at once, which hangs if its mount does.
@click.option(
    "--state",
    metavar="DIR",
    help=f"The state folder. Default: $ORCHESTRATOR_STATE, or the nearest {STATE_FOLDER}.",
)
@server_option
def doctor(tries_nodes: bool, timeout: float, share: str | None, output: str, state: str | None) -> None:
    """Check the installation, and say what to do. Exits 1 on a fault.

    It works without a controller, and notifies nobody. On Windows it checks that machine for all that a node needs.
    """
    timeout = min(max(timeout, 1), _LONGEST_TIMEOUT)
    if sys.platform == "win32" and not (given_server() or tries_nodes):
        from orchestrator.cli.doctor.windows_checks import examine

        report = report_of(examine(share, timeout))
    else:
        from orchestrator.cli.doctor.examination import Examination

        if share:
            raise click.UsageError("--share is for checking a Windows machine, without --server or --nodes")
        report = report_of(Examination(given_server(), state, timeout, tries_nodes).run())
    if output == "table":
        click.echo("\n".join(_lines(report)))
    else:
        print_data(report, output)
    sys.exit(1 if report.faults else 0)


def _lines(report: Report) -> list[str]:
    """Words a report. Findings that differ only in their subject share a line."""
    alike: dict[tuple[str, ...], list[Finding]] = {}
    for finding in report.items:
        alike.setdefault((finding.check, finding.result, finding.message, finding.help), []).append(finding)
    lines = []
    for group in alike.values():
        first = group[0]
        text = printable(_subjects(group) + " ".join(first.message.splitlines()))
        lines.append(f"{coloured(first.result, f'{first.result:9}')}{first.check:13}{text}")
        if first.help:
            lines.append(f"{'':22}help: {printable(first.help)}")
    return [*lines, f"{pluralize(report.faults, 'fault')}, {pluralize(report.warnings, 'warning')}"]


def _subjects(group: list[Finding]) -> str:
    names = [finding.subject for finding in group if finding.subject]
    if len(names) > _SUBJECTS_SHOWN and group[0].result in (Result.OK, Result.SKIPPED):
        return f"{first_names(names, _SUBJECTS_SHOWN)}: "
    return f"{', '.join(names)}: " if names else ""
