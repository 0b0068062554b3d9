"""The option `--set`, which `run`, `submit`, `expand` and `copy` share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from orchestrator.manifest.settings import Setting


def _checked(_ctx: click.Context, _param: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        text.encode()  # `main` explains an argument that is not UTF-8
        field, equals, _ = text.partition("=")
        if not (field and equals):
            raise click.BadParameter(f'"{text}" is not FIELD=VALUE', param_hint="--set")
    return texts


set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="FIELD=VALUE",
    callback=_checked,
    help="Change a field, such as priority=Highest, vars.seed=7 or tasks.frames.sweep=1-10.",
)


def parse_settings(texts: Iterable[str], prefers_task: bool = False) -> list["Setting"]:
    from orchestrator.manifest.settings import Setting  # slow, as it brings in the schemas

    pairs = (text.partition("=") for text in texts)
    return [Setting(field, value, prefers_task) for field, _, value in pairs]
