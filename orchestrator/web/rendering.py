"""The templates, and how they show numbers and times. Everything that they are given is escaped."""

import shlex
import time
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from aiohttp import web

from orchestrator.model.protocol.routes import API
from orchestrator.model.spec.sweeps import item_text
from orchestrator.model.spec.windows import parse_time_of_day
from orchestrator.model.values import format_duration, format_priority, format_size, pluralize
from orchestrator.store.reader import Reader
from orchestrator.views import wording
from orchestrator.views.jobs import full_message
from orchestrator.web import assets
from orchestrator.web.pictures import MOST_BOXES, MOST_LINES

if TYPE_CHECKING:
    from jinja2 import Environment

IS_READ_ONLY = "orchestrator.is_read_only"  # the key under which the guard notes that in a request

Context = dict[str, Any]  # the variables of a template
# By path: a page's template, and the function that gives its variables.
PageTable = dict[str, tuple[str, Callable[[Reader, web.Request], Context]]]


def render(template: str, request: web.Request, facts: Context) -> str:
    def link(**changes: object) -> str:
        """Links to this page with other parameters. Any change but to the page number goes back to the first page."""
        kept = [(key, value) for key, value in request.query.items() if key not in (*changes, "page")]
        return str(request.rel_url.with_query(kept + [(key, str(value)) for key, value in changes.items() if value]))

    environment = _environment(may_change=not request.get(IS_READ_ONLY))
    return environment.get_template(template).render(facts, link=link, query=request.query, now=time.time())


@cache
def _environment(may_change: bool) -> "Environment":
    """Returns the templates for one kind of token. `may_change` is a global, since imported macros see no others."""
    from jinja2 import Environment, PackageLoader, StrictUndefined  # the controller can answer before it is loaded

    environment = Environment(
        loader=PackageLoader("orchestrator.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "api": API,
        "may_change": may_change,
        "version": assets.version(),
        "most_boxes": MOST_BOXES,
        "most_lines": MOST_LINES,
    }
    environment.filters |= {
        "number": "{:,}".format,
        "figure": figure,
        "counted": pluralize,
        "duration": format_duration,
        "priority": format_priority,
        "size": format_size,
        "message": full_message,
        "alone": wording.alone,
        "after_reason": wording.after_reason,
        "hour": lambda text: parse_time_of_day(text) / 3600,
        "moment": _moment,
        "item": item_text,
        "words": lambda command: command if isinstance(command, str) else shlex.join(command),
    }
    return environment


def figure(value: float) -> str:
    """Formats a number to about three digits, without an exponent."""
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 4
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def _moment(when: float | str) -> datetime:
    """Returns a time in the controller's zone, which then has its name and not just an offset."""
    return (datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when)).astimezone()
