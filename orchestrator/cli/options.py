"""Options and argument types that several commands share."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.targets import Target, parse_target
from orchestrator.store.database import FILE_NAME, open_for_reading
from orchestrator.store.reader import Reader

STATE_FOLDER = ".orchestrator"


def find_state(given: str | None) -> Path:
    if given:
        return Path(os.path.abspath(given))
    here = Path.cwd()
    folders = (folder / STATE_FOLDER for folder in (here, *here.parents))
    return next((folder for folder in folders if os.path.isdir(folder)), here / STATE_FOLDER)


def open_reader(state_dir: Path) -> Reader:
    """Opens the state for reading. Other users, and tasks on other machines, read through the controller."""
    database = state_dir / FILE_NAME
    is_locked_out = os.path.isdir(state_dir) and not os.access(
        database if os.path.exists(database) else state_dir, os.R_OK
    )
    if is_locked_out or os.path.exists(state_dir / layout.MACHINE_ID):
        from orchestrator.cli import client
        from orchestrator.store.remote import RemoteReader

        return RemoteReader(partial(client.query, state_dir))
    return Reader(open_for_reading(state_dir))


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in recent releases of click
    """A value checked by one of the model's parsers. With `keep`, the command gets the text as typed."""

    def __init__(self, name: str, parse: Callable[[str], object], keep: bool = False) -> None:
        self.name = name
        self._parse = parse
        self._keep = keep

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            parsed = self._parse(value)
        except UserError as error:
            self.fail(f"{error.message}; {error.remedy}", param, ctx)
        return value if self._keep else parsed


def comma_separated(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def complete_job(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    state_dir = ctx.params.get("state_dir") or find_state(os.environ.get("ORCHESTRATOR_STATE"))
    return [name for name in open_reader(state_dir).job_names() if name.startswith(typed)]


def _check_job(reference: str) -> None:
    if "/" in reference:
        raise UserError("this command takes a whole job", f"write {reference.partition('/')[0]}")


def narrowed_to_item(target: Target, item: str | None) -> Target:
    """Applies `--item` to a target."""
    if item is None:
        return target
    if target.names_subtasks:
        raise click.UsageError("name sub-tasks either by their indexes or with --item")
    return replace(target, item=item)


JOB = Parsed("job", _check_job, keep=True)

state_option = click.option(
    "--state",
    "state_dir",
    envvar="ORCHESTRATOR_STATE",
    type=click.Path(file_okay=False, readable=False),
    metavar="DIR",
    callback=lambda _ctx, _param, value: find_state(value),
    help=f"The state folder. Default: $ORCHESTRATOR_STATE, or the nearest {STATE_FOLDER}.",
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml"], case_sensitive=False),
    default="table",
    help="How to print the result.",
)
cores_option = click.option(
    "--cores", type=click.IntRange(1, 100_000), metavar="N", help="Cores to use on this machine. Default: all."
)
item_option = click.option(
    "--item", metavar="KEY", help="Only the item with this key. For a whole job, that item in every task."
)
target_argument = click.argument("target", type=Parsed("target", parse_target), shell_complete=complete_job)
job_argument = click.argument("job", type=JOB, shell_complete=complete_job)


folder_argument = click.argument(
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    callback=lambda _ctx, _param, value: value and os.path.abspath(value),
)
