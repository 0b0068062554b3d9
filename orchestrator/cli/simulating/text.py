"""Prints the results of replays for a terminal."""

from collections.abc import Iterable, Sequence

import click

from orchestrator.cli.output import print_table
from orchestrator.cli.simulating.answers import ComparisonView, PolicyView, SizeView, UserView
from orchestrator.model.values import format_duration, pluralize

_USERS_SHOWN = 10


def print_one(policy: PolicyView, cores: int) -> None:
    click.echo(f"Jobs:                   {policy.jobs:,} on {pluralize(cores, 'core')}")
    click.echo(f"Mean wait:              {_seconds(policy.mean_wait)}")
    click.echo(f"Longest wait:           {_seconds(policy.max_wait)}")
    click.echo(f"Mean bounded slowdown:  {policy.mean_bounded_slowdown:,.2f}")
    click.echo(f"Utilization:            {policy.utilization:.1%}")


def print_comparison(comparison: ComparisonView) -> None:
    """Prints one column for each policy."""
    policies = comparison.policies
    users = len(policies[0].by_user)
    click.echo(f"{pluralize(comparison.jobs, 'job')} on {pluralize(comparison.cores, 'core')}\n")
    rows = [
        ["Mean wait", *(short_wait(policy.mean_wait) for policy in policies)],
        ["Longest wait", *(short_wait(policy.max_wait) for policy in policies)],
        ["Mean bounded slowdown", *(f"{policy.mean_bounded_slowdown:,.2f}" for policy in policies)],
        ["Utilization", *(f"{policy.utilization:.1%}" for policy in policies)],
    ]
    labels = [policy.label for policy in policies]
    print_table(["all jobs", *labels], rows)
    click.echo("\nMean wait (and longest) by size:")
    print_table(["size", "jobs", *labels], _rows(policy.by_size for policy in policies))
    which = f", for the {_USERS_SHOWN} of {users:,} who used most (-o json has all)" if users > _USERS_SHOWN else ""
    click.echo(f"\nMean wait (and longest) by user{which}:")
    print_table(["user", "jobs", *labels], _rows(policy.by_user[:_USERS_SHOWN] for policy in policies))


def short_wait(seconds: float) -> str:
    return format_duration(round(seconds)) if round(seconds) else "0s"


def _rows(groups_by_policy: Iterable[Sequence[SizeView | UserView]]) -> list[list[str]]:
    rows = []
    for groups in zip(*groups_by_policy, strict=True):
        waits = [f"{short_wait(group.mean_wait)} ({short_wait(group.max_wait)})" for group in groups]
        rows.append([groups[0].label, f"{groups[0].jobs:,}", *waits])
    return rows


def _seconds(seconds: float) -> str:
    return f"{seconds:,.0f} s ({format_duration(seconds)})" if seconds >= 60 else f"{seconds:,.0f} s"
