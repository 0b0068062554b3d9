"""`token`: named tokens for the API, the metrics and the dashboard."""

from pathlib import Path

import click

from orchestrator.cli import client
from orchestrator.cli.options import Parsed, output_option, state_option
from orchestrator.cli.output import complain, print_as_is, print_data, print_items, print_table, say, short_time
from orchestrator.cli.server_state import ServerState
from orchestrator.model import layout
from orchestrator.model.errors import NoController, UserError
from orchestrator.model.protocol.commands import LONGEST_LIFETIME, CreateToken, ListTokens, RevokeToken, TokenCommand
from orchestrator.model.protocol.named_tokens import TokenReply
from orchestrator.model.values import parse_duration
from orchestrator.store.database import FILE_NAME
from orchestrator.views.tokens import TokenView, token_view


def _parse_lifetime(text: str) -> float:
    if (seconds := parse_duration(text)) < 1:
        raise UserError(f"a token that lasts {text} is of no use", "leave --lifetime out for one that never expires")
    return min(seconds, LONGEST_LIFETIME)


def _check_user(name: str) -> None:
    if not name.strip():
        raise UserError("the name is empty", "name an account")


_user_option = click.option(
    "--user",
    type=Parsed("user", _check_user, keep=True),
    help="Whose token it is. Only an administrator may name another user.",
)


@click.group()
def token() -> None:
    """Manage named tokens for the API, the metrics and the dashboard."""


@token.command()
@click.argument("name")
@click.option("--read-only", is_flag=True, help="The token can read what its user can, and change nothing.")
@click.option("--lifetime", type=Parsed("duration", _parse_lifetime), help="How long it works. Default: until revoked.")
@_user_option
@output_option
@state_option
def create(name: str, read_only: bool, lifetime: float | None, user: str | None, output: str, state_dir: Path) -> None:
    """Make a token, and print it. It cannot be shown again."""
    from orchestrator.host import users

    reply = _send(state_dir, CreateToken(name, user, read_only, lifetime))
    view = token_view(reply.tokens[0])
    if user and not users.has_account(user):
        complain(f"this machine has no account {user}", "if that is a slip, revoke the token", "warning")
    if output != "table":
        print_data(view.as_data() | {"token": reply.secret, "link": reply.link}, output)
        return
    print_as_is([f"{reply.secret}\n"])
    rights = "can only read" if view.read_only else "can run commands"
    say(f"The token {name} {rights} as {view.user}. Keep it now, because it cannot be shown again.")


@token.command("list")
@_user_option
@output_option
@state_option
def list_(user: str | None, output: str, state_dir: Path) -> None:
    """List your named tokens or, for an administrator, everyone's."""
    views = [token_view(one) for one in _send(state_dir, ListTokens(user)).tokens]
    if output != "table":
        print_items(views, output)
    elif views:
        print_table(("name", "user", "access", "created", "expires"), map(_row, views))
    else:
        say("There are no named tokens. Make one with: orchestrator token create NAME")


@token.command()
@click.argument("name")
@_user_option
@state_option
def revoke(name: str, user: str | None, state_dir: Path) -> None:
    """Withdraw a token at once, and sign out the browsers that used it."""
    (revoked,) = _send(state_dir, RevokeToken(name, user)).tokens
    say(f"Revoked the token {revoked.name} of {revoked.user}.")


def _row(view: TokenView) -> tuple[str | None, ...]:
    expires = "expired" if view.expired else short_time(view.expires_at) or "never"
    return view.name, view.user, "read-only" if view.read_only else "full", short_time(view.created_at), expires


def _send(state_dir: Path, command: TokenCommand) -> TokenReply:
    """Gives a command to the controller. If none is running, the state's owner carries it out here."""
    try:
        return client.manage_tokens(state_dir, command)
    except NoController:
        if isinstance(state_dir, ServerState):
            raise
        from orchestrator.controller.api.named_tokens import NamedTokens  # these need Linux
        from orchestrator.controller.api.requester import Requester
        from orchestrator.host import files, locks, users

        is_ours = files.is_own_folder(str(state_dir)) and (state_dir / FILE_NAME).exists()
        if not is_ours or locks.lock_holder(state_dir / layout.CONTROLLER_LOCK):
            raise
    return NamedTokens(state_dir).answer(command, Requester(users.own_name(), is_admin=True))
