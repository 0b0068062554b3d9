"""`explain`: why a job waits."""

import time
from pathlib import Path

import click

from orchestrator.cli import client
from orchestrator.cli.options import job_argument, open_reader, output_option, state_option
from orchestrator.cli.output import coloured, print_data, print_table, printable, say, short_time
from orchestrator.model.errors import NoController
from orchestrator.model.protocol.explanation import Explanation, NodeVerdict
from orchestrator.model.states import WAITING
from orchestrator.model.values import format_duration
from orchestrator.views.answers import iso_time
from orchestrator.views.jobs import explanation_view, find_job
from orchestrator.views.wording import reason_with_message

_NODES_SHOWN = 5  # for each reason


@click.command()
@job_argument
@output_option
@state_option
def explain(job: str, output: str, state_dir: Path) -> None:
    """Say why a job waits, what each node has to do with it, and when it may start."""
    reader = open_reader(state_dir)
    job_id = str(find_job(reader, job).id)
    try:
        explanation = client.explain(state_dir, job_id)
    except NoController:
        from orchestrator.controller import planning

        explanation = planning.explain(reader, job_id)
        if explanation.state in WAITING:
            say("No controller is running, so nothing starts. This is how things stood when it stopped.")
    if output == "table":
        _print(explanation)
    else:
        print_data(explanation_view(explanation), output)


def _print(explanation: Explanation) -> None:
    heading = f"{explanation.name} (job {explanation.id}) is {coloured(explanation.state)}"
    click.echo(f"{heading} {printable(reason_with_message(explanation.reason, explanation.message))}")
    if explanation.state in WAITING:
        if explanation.position:
            why = f" ({explanation.why_this_place})" if explanation.why_this_place else ""
            click.echo(printable(f"Place in the queue: {explanation.position:,}{why}"))
        click.echo(f"Estimated start: {_start(explanation)}")
    if explanation.help:
        click.echo(printable(f"What would help: {explanation.help}"))
    by_reason: dict[str, list[NodeVerdict]] = {}
    for node in explanation.nodes:
        by_reason.setdefault(node.reason, []).append(node)
    rows = []
    for reason, nodes in by_reason.items():
        rows += [(node.name, reason, node.message) for node in nodes[:_NODES_SHOWN]]
        if len(nodes) > _NODES_SHOWN:
            rows.append((f"{len(nodes) - _NODES_SHOWN:,} more", reason, "listed by -o json"))
    if rows:
        click.echo()
        print_table(["node", "reason", "message"], rows)
    if explanation.templates:
        click.echo()
        print_table(["template", "reason", "message"], [(t.name, t.reason, t.message) for t in explanation.templates])


def _start(explanation: Explanation) -> str:
    if explanation.never_starts:
        return "never, as things stand"
    if explanation.starts_at is None:
        return f"unknown ({explanation.why_no_estimate})" if explanation.why_no_estimate else "unknown"
    left = format_duration(max(explanation.starts_at - time.time(), 0))
    return f"{short_time(iso_time(explanation.starts_at))}, in {left}"
