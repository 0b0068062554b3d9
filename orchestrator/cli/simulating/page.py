"""Draws the results of replays as one page, which needs no script and no other file."""

from collections.abc import Callable, Sequence
from importlib.resources import files
from operator import attrgetter
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from orchestrator.cli.simulating.answers import ComparisonView, SizeView, UserView, WaitsView
from orchestrator.cli.simulating.text import short_wait
from orchestrator.model.values import pluralize

_USERS_DRAWN = 20


class _Bar(NamedTuple):
    percent: float  # of the longest bar in its chart
    text: str


class _Chart(NamedTuple):
    title: str
    groups: list[tuple[str, list[_Bar]]]  # each has a label, and a bar for each policy


def page_of(comparison: ComparisonView, trace_name: str) -> str:
    policies = comparison.policies
    whole = [("All jobs", policies)]
    sizes = _side_by_side([policy.by_size for policy in policies])
    users = _side_by_side([policy.by_user for policy in policies])
    which = f", for the {_USERS_DRAWN} of {len(users):,} who used most" if len(users) > _USERS_DRAWN else ""
    charts = [
        _chart("Mean bounded slowdown", whole, attrgetter("mean_bounded_slowdown"), "{:,.2f}".format),
        _chart("Mean wait", whole, attrgetter("mean_wait"), short_wait),
        _chart("Longest wait", whole, attrgetter("max_wait"), short_wait),
        _chart("Mean wait by size", sizes, attrgetter("mean_wait"), short_wait),
        _chart("Longest wait by size", sizes, attrgetter("max_wait"), short_wait),
        _chart(f"Mean wait by user{which}", users[:_USERS_DRAWN], attrgetter("mean_wait"), short_wait),
    ]
    source = (files(__package__) / "page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    size = f"{pluralize(comparison.jobs, 'job')} on {pluralize(comparison.cores, 'core')}"
    return template.render(trace=trace_name, size=size, policies=policies, charts=charts)


def _side_by_side(groups_by_policy: Sequence[Sequence[SizeView | UserView]]) -> list[tuple[str, Sequence[WaitsView]]]:
    """Returns each size's or user's label, with its waits under each policy."""
    by_group = zip(*groups_by_policy, strict=True)
    return [(f"{views[0].label} ({pluralize(views[0].jobs, 'job')})", views) for views in by_group]


def _chart(
    title: str,
    groups: Sequence[tuple[str, Sequence[WaitsView]]],
    value_of: Callable[[WaitsView], float],
    show: Callable[[float], str],
) -> _Chart:
    longest = max(value_of(view) for _, views in groups for view in views) or 1.0

    def bar(view: WaitsView) -> _Bar:
        return _Bar(round(100 * value_of(view) / longest, 2), show(value_of(view)))

    return _Chart(title, [(label, [bar(view) for view in views]) for label, views in groups])
