"""`notify`: trying the Cluster's channels."""

from pathlib import Path

import click

from orchestrator.cli import client
from orchestrator.cli.options import open_reader, state_option
from orchestrator.cli.output import say
from orchestrator.model.protocol.commands import TestChannel
from orchestrator.transport.local import no_controller


@click.group()
def notify() -> None:
    """Try the channels through which people are told of jobs and faults."""


@notify.command()
@click.argument("channel")
@click.option("--to", metavar="ADDRESS", multiple=True, help="A recipient. Default: those in the Cluster's own rules.")
@state_option
def test(channel: str, to: tuple[str, ...], state_dir: Path) -> None:
    """Send a test message through CHANNEL, and print what went wrong. It is for administrators.

    It uses the running controller, or else one of its own.
    """
    from orchestrator.cli.following import follower_for

    if open_reader(state_dir).header().cluster is None and client.controller_status(state_dir) is None:
        raise no_controller(state_dir)  # before a controller makes a state where there is none
    with follower_for(state_dir, cores=None) as follower:
        say("\n".join(follower.send(TestChannel(channel, list(to))).messages))
