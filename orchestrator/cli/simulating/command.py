"""The `simulate` command."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from orchestrator.cli.options import output_option
from orchestrator.cli.output import print_data, say
from orchestrator.model.errors import UserError
from orchestrator.model.spec.policy import Backfill, Order
from orchestrator.model.values import pluralize

if TYPE_CHECKING:
    from orchestrator.simulation.trace import Trace

_ORDERS = {order.lower(): order for order in Order}
_BACKFILLS = {backfill.lower(): backfill for backfill in Backfill}
_USUAL_COMPARISON = [
    (Order.SUBMITTED, Backfill.EASY),
    (Order.SUBMITTED, Backfill.PREDICTIVE),
    (Order.FAIR_SHARE, Backfill.EASY),
    (Order.RESPONSIVE, Backfill.PREDICTIVE),
]


@click.command()
@click.argument("stream", metavar="TRACE.swf", type=click.File("rb"))
@click.option(
    "--order",
    "orders",
    type=click.Choice(list(_ORDERS), case_sensitive=False),
    multiple=True,
    help="The order of the queue. Default: submitted.",
)
@click.option(
    "--backfill",
    "backfills",
    type=click.Choice(list(_BACKFILLS), case_sensitive=False),
    multiple=True,
    help="The kind of backfill. Default: easy.",
)
@click.option("--compare", is_flag=True, help="Try several policies. Repeat --order and --backfill to choose them.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Draw the waits there.")
@click.option("--cores", type=click.IntRange(1, 10**9), metavar="N", help="The machine's size. Default: the trace's.")
@click.option("--state", hidden=True, expose_value=False)  # every command takes it; this one needs no state
@output_option
def simulate(
    stream: BinaryIO,
    orders: tuple[str, ...],
    backfills: tuple[str, ...],
    compare: bool,
    html: Path | None,
    cores: int | None,
    output: str,
) -> None:
    """Replay a Standard Workload Format trace (.swf or .swf.gz) through the scheduler, on a virtual clock.

    \b
      orchestrator export --swf > history.swf
      orchestrator simulate history.swf --compare --html waits.html
    """
    from orchestrator.cli.simulating import answers, text
    from orchestrator.simulation.replay import Policy, replay
    from orchestrator.simulation.trace import lines_of, read_trace

    if html:
        _check_page_path(html, stream.name)
    trace = read_trace(stream.name, lines_of(stream.name, stream.read()), cores)
    _say_what_is_assumed(trace)
    policies = [Policy(*pair) for pair in _chosen(orders, backfills, compare)]
    views = []
    for number, policy in enumerate(policies, 1):
        title = f"{policy.order}/{policy.backfill} ({number} of {len(policies)})" if compare else "Replaying"
        with _progress_bar(title, len(trace.jobs)) as show:
            views.append(answers.policy_view(trace, policy, replay(trace, policy, show)))
    comparison = answers.ComparisonView(len(trace.jobs), trace.skipped, trace.cores, views)
    if output != "table":
        print_data(comparison if compare else answers.simulation_view(trace, views[0]), output)
    elif compare:
        text.print_comparison(comparison)
    else:
        text.print_one(views[0], trace.cores)
    if html:
        from orchestrator.cli.simulating.page import page_of

        html.write_text(page_of(comparison, Path(stream.name).name), encoding="utf-8")
        say(f"Wrote {html}.")


def _chosen(
    order_names: tuple[str, ...], backfill_names: tuple[str, ...], compare: bool
) -> list[tuple[Order, Backfill]]:
    """Returns the policies to replay. In a comparison, a setting that is not given takes each of its values."""
    orders = [_ORDERS[name] for name in order_names]
    backfills = [_BACKFILLS[name] for name in backfill_names]
    if not compare:  # as with any option, the last one counts
        return [(orders[-1] if orders else Order.SUBMITTED, backfills[-1] if backfills else Backfill.EASY)]
    if not orders and not backfills:
        return _USUAL_COMPARISON
    return list(dict.fromkeys(product(orders or Order, backfills or Backfill)))


def _check_page_path(page: Path, trace_name: str) -> None:
    """Refuses a bad path before the replay, which may take minutes."""
    if not page.parent.is_dir():
        raise UserError(f"cannot write {page}: there is no folder {page.parent}", "make it, or choose another path")
    if page.exists() and Path(trace_name).exists() and page.samefile(trace_name):
        raise UserError(f"{page} is the trace itself", "give --html another file")


def _say_what_is_assumed(trace: "Trace") -> None:
    if trace.skipped:
        skipped = pluralize(trace.skipped, "job")
        say(f"Skipped {skipped} with no duration or size, or wider than {pluralize(trace.cores, 'core')}.")
    if trace.without_run_time:
        jobs = pluralize(trace.without_run_time, "job")
        say(f"For {jobs} with no run time, the true duration stands in. That flatters backfill and Responsive.")


@contextmanager
def _progress_bar(title: str, total: int) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield lambda started: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as display:
        bar = display.add_task(title, total=total)
        yield lambda started: display.update(bar, completed=started)
