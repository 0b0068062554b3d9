"""`simulate`: replays a workload trace through the scheduler."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import click

from orchestrator.cli.options import output_option
from orchestrator.cli.output import print_data, say
from orchestrator.model.spec.policy import Backfill
from orchestrator.model.values import format_duration, pluralize
from orchestrator.views.answers import Answer


class SimulationView(Answer):
    jobs: int
    mean_wait: float
    max_wait: float
    mean_bounded_slowdown: float
    utilization: float
    skipped: int
    cores: int


@click.command()
@click.argument("stream", metavar="TRACE.swf", type=click.File("rb"))
@click.option(
    "--backfill",
    type=click.Choice([kind.lower() for kind in Backfill], case_sensitive=False),
    default="easy",
    show_default=True,
    help="The policy to try.",
)
@click.option("--cores", type=click.IntRange(1, 10**9), metavar="N", help="The machine's size. Default: the trace's.")
@click.option("--state", hidden=True, expose_value=False)  # every command takes it; this one needs no state
@output_option
def simulate(stream: BinaryIO, backfill: str, cores: int | None, output: str) -> None:
    """Replay a Standard Workload Format trace (.swf or .swf.gz) through the scheduler, on a virtual clock."""
    from orchestrator.simulation.replay import replay
    from orchestrator.simulation.trace import lines_of, read_trace

    trace = read_trace(stream.name, lines_of(stream.name, stream.read()), cores)
    if trace.skipped:
        skipped = pluralize(trace.skipped, "job")
        say(f"Skipped {skipped} with no duration or size, or wider than {pluralize(trace.cores, 'core')}.")
    with _progress_bar(len(trace.jobs)) as show:
        results = replay(trace, Backfill(backfill.title()), show)
    if output == "table":
        click.echo(f"Jobs:                   {results.jobs:,} on {pluralize(trace.cores, 'core')}")
        click.echo(f"Mean wait:              {_seconds(results.mean_wait)}")
        click.echo(f"Longest wait:           {_seconds(results.max_wait)}")
        click.echo(f"Mean bounded slowdown:  {results.mean_bounded_slowdown:,.2f}")
        click.echo(f"Utilization:            {results.utilization:.1%}")
    else:
        print_data(SimulationView(**results._asdict(), skipped=trace.skipped, cores=trace.cores), output)


def _seconds(seconds: float) -> str:
    return f"{seconds:,.0f} s ({format_duration(seconds)})" if seconds >= 60 else f"{seconds:,.0f} s"


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield lambda started: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as display:
        bar = display.add_task("Replaying", total=total)
        yield lambda started: display.update(bar, completed=started)
