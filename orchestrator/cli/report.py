"""`report`: throughput, waits and core-hours."""

import time
from pathlib import Path

import click

from orchestrator.cli.options import Parsed, open_reader, state_option
from orchestrator.cli.output import print_as_is, print_data, print_table, say, short_time
from orchestrator.model.values import format_duration, parse_duration
from orchestrator.views.formats import report_csv, report_excel_csv
from orchestrator.views.report import GROUPINGS, Figures, report_view

_HEADINGS = ["jobs ended", "failed", "sub-tasks ended", "failed", "mean wait", "max wait", "core-hours", "mean cores"]


@click.command()
@click.option("--since", type=Parsed("duration", parse_duration), default="7d", show_default=True, help="How far back.")
@click.option("--by", type=click.Choice(GROUPINGS, case_sensitive=False), default="owner", help="One row for each.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml", "csv", "excel-csv"], case_sensitive=False),
    default="table",
    help="How to print the result.",
)
@state_option
def report(since: float, by: str, output: str, state_dir: Path) -> None:
    """Sum up what ended, how long jobs waited, and the core-hours used."""
    reader = open_reader(state_dir)
    with reader.read_transaction():
        view = report_view(reader, since, by, time.time())
    if output == "csv":
        print_as_is([report_csv(view)])
    elif output == "excel-csv":
        click.echo(report_excel_csv(view), nl=False)
    elif output != "table":
        print_data(view, output)
    elif view.items:
        say(f"From {short_time(view.since)} to {short_time(view.until)}:")
        print_table([by, *_HEADINGS], [*(_cells(row.group, row) for row in view.items), _cells("(all)", view.total)])
    else:
        say(f"Nothing has run since {short_time(view.since)}.")


def _cells(name: str, row: Figures) -> list[str | None]:
    return [
        name,
        None if row.jobs_ended is None else f"{row.jobs_ended:,}",
        None if row.jobs_failed is None else f"{row.jobs_failed:,}",
        f"{row.sub_tasks_ended:,}",
        f"{row.sub_tasks_failed:,}",
        None if row.mean_wait is None else format_duration(row.mean_wait),
        None if row.max_wait is None else format_duration(row.max_wait),
        f"{row.core_hours:,.3f}",
        f"{row.mean_cores:,.2f}",
    ]
