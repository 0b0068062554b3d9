"""The `hpc` commands, which leave their words to HPC Pack's own rules, and the scripts that stand for them."""

import shlex
import sys
from importlib import import_module
from pathlib import Path

import click
from click.core import ParameterSource

from orchestrator.cli.options import given_server, state_option
from orchestrator.cli.output import say
from orchestrator.cli.server_state import ServerState
from orchestrator.model.errors import UserError

_SHIM_MARK = "# Written by: orchestrator hpc install-shims"


@click.group(context_settings={"token_normalize_func": str.lower})
def hpc() -> None:
    """Run HPC Pack's job, task and node commands."""


def _add_command(noun: str, summary: str) -> None:
    settings = {"ignore_unknown_options": True, "allow_interspersed_args": False}

    @hpc.command(noun, short_help=summary, context_settings=settings, add_help_option=False)
    @click.argument("words", nargs=-1, type=click.UNPROCESSED)
    @state_option
    def command(words: tuple[str, ...], state_dir: Path) -> None:
        from orchestrator.cli.hpc.calls import dispatch

        dispatch(noun, import_module(f"orchestrator.cli.hpc.{noun}s").VERBS, words, state_dir)


_add_command("job", "new, add, submit, modify, cancel, finish, requeue, clone, view, list, listtasks")
_add_command("task", "view, cancel, finish, requeue")
_add_command("node", "list, view, online, offline")


@hpc.command("install-shims")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@state_option
def install_shims(folder: Path, state_dir: Path) -> None:
    """Write `job` and `task` scripts for a PATH. With --state or --server, they use that one by default."""
    if sys.platform == "win32":
        from orchestrator.cli.hpc.windows_shims import write_shims

        server = state_dir.server.url if given_server() and isinstance(state_dir, ServerState) else ""
        job, task = write_shims(folder, _SHIM_MARK, server)
        say(f"Wrote {job} and {task}. Put that folder on your PATH.")
        return
    shims = [folder / noun for noun in ("job", "task")]
    for shim in shims:
        if (shim.is_symlink() or shim.exists()) and _SHIM_MARK.encode() not in shim.read_bytes()[:200]:
            raise UserError(f"{shim} is another program, and is left alone", "remove it, or choose another folder")
    lines = ["#!/bin/sh", _SHIM_MARK]
    if click.get_current_context().get_parameter_source("state_dir") is ParameterSource.COMMANDLINE:
        lines.append(f'[ -n "$ORCHESTRATOR_STATE" ] || export ORCHESTRATOR_STATE={shlex.quote(str(state_dir))}')
    if given_server() and isinstance(state_dir, ServerState):  # only its address, as anyone may read the scripts
        url = shlex.quote(state_dir.server.url)
        lines.append(f'[ -n "$ORCHESTRATOR_STATE$ORCHESTRATOR_SERVER" ] || export ORCHESTRATOR_SERVER={url}')
    folder.mkdir(parents=True, exist_ok=True)
    for shim in shims:
        call = f'exec {shlex.quote(sys.executable)} -P -m orchestrator hpc {shim.name} "$@"'
        shim.write_text("\n".join([*lines, call, ""]), encoding="utf-8")
        shim.chmod(0o755)
    say(f"Wrote {shims[0]} and {shims[1]}. Put that folder on your PATH, and on the controller's for tasks.")
