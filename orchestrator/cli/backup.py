"""`backup` and `restore`: the state folder to one file, and back."""

import os
import shlex
import signal
from pathlib import Path

import click

from orchestrator.cli.options import state_option
from orchestrator.cli.output import complain, say, short_time
from orchestrator.model import layout
from orchestrator.model.errors import NotPermitted, UserError
from orchestrator.model.values import format_size, pluralize
from orchestrator.store.backup_records import record_manual_backup
from orchestrator.views.answers import iso_time


def _absolute(_ctx: click.Context, _param: click.Parameter, text: str) -> Path:
    if text in ("", "-"):
        raise click.BadParameter("name a file; a backup is read twice, so it cannot go through a pipe")
    if text.endswith("/") or os.path.isdir(text):
        raise click.BadParameter(f"{text} is a folder; name a file, such as {os.path.join(text, 'state.tar.gz')}")
    text.encode()  # a name that is not UTF-8 could not be recorded
    return Path(os.path.abspath(text))


_file_argument = click.argument("file", type=click.Path(readable=False), callback=_absolute)


@click.command()
@_file_argument
@click.option("--logs", "with_logs", is_flag=True, help="Include the logs that are on this machine.")
@state_option
def backup(file: Path, with_logs: bool, state_dir: Path) -> None:
    """Write the database and the keys to one file, and verify it.

    A controller may be running, and is not paused. FILE is a .tar.gz that only you can read. It may replace an earlier
    backup, but no other file.
    """
    from orchestrator.backup.writing import write_backup

    if (state_dir / layout.MACHINE_ID).exists():
        raise UserError(f"{state_dir} is a node's folder, and has no database", "run this on the controller's machine")
    _require_access(state_dir)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the draft is removed
    written = write_backup(state_dir, file, with_logs)
    if skipped := written.skipped_logs:
        message = f"left out {pluralize(len(skipped), 'path')} among the logs, such as {skipped[0]}"
        complain(message, "a log is a regular file that belongs to its job's owner, and can be read", "warning")
    try:
        record_manual_backup(state_dir, written.backup)
    except OSError as error:
        complain(f"`status` will not show this backup: {error.strerror}: {state_dir}", severity="warning")
    logs = f"with {pluralize(written.logs, 'log')}" if with_logs else "without logs"
    say(f"Wrote and verified {file} ({format_size(written.backup.size)}, {logs}).")


@click.command()
@_file_argument
@state_option
def restore(file: Path, state_dir: Path) -> None:
    """Fill a state folder from a backup.

    The folder must be missing or empty, or have lost its database. The next controller starts in the recovery hold.
    """
    from orchestrator.backup.restoring import restore_backup

    _require_access(state_dir)
    restored = restore_backup(file, state_dir)
    logs = f", with the logs of {pluralize(restored.job_logs, 'job')}" if restored.job_logs else ""
    say(f"Restored the state of {short_time(iso_time(restored.backup_time))} into {state_dir}{logs}.")
    if restored.kept:
        say(f"Kept what the folder already had in: {', '.join(restored.kept)}.")
    if missing := restored.missing_accounts:
        complain(f"some logs are now root's, as this machine has no account {', '.join(missing)}", severity="warning")
    if layout.TOKENS in restored.entries:
        message = "named tokens that were revoked since the backup work again"
        complain(message, "see: orchestrator token list", "warning")
    if restored.has_old_authority and (state_dir / layout.INVITATIONS).exists():
        message = "invitations that were revoked since the backup work again"
        complain(message, "see: orchestrator get invitations", "warning")
    say(f"Start the controller, which begins in the recovery hold: orchestrator serve DIR {_state_flag(state_dir)}")
    say(f"Then see what the nodes have told it: orchestrator recover {_state_flag(state_dir)}")


def _state_flag(state_dir: Path) -> str:
    return f"--state {shlex.quote(str(state_dir))}"


def _require_access(state_dir: Path) -> None:
    if os.path.isdir(state_dir) and not os.access(state_dir, os.R_OK | os.X_OK, effective_ids=True):
        raise NotPermitted(f"{state_dir} belongs to another user", "run this as the controller's user")
