"""`serve`, and the commands about the folder that it watches: `sync` and `prune`."""

import re
import sys
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import client
from orchestrator.cli.options import Parsed, cores_option, folder_argument, open_reader, state_option
from orchestrator.cli.output import complain, log_to_stderr, print_diagnostics, print_table, say
from orchestrator.host import garbage
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Sync
from orchestrator.views.cluster import held_removals

_USUAL_ADDRESS = "127.0.0.1", 8470
_PEM_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _host_and_port(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:tls://)?(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise UserError(f'"{text}" is not HOST:PORT', "give the address that nodes will dial, such as 10.0.0.1:8786")
    return match[1] or match[2], int(match[3])


def _http_address(text: str) -> tuple[str, int] | None:
    if text.strip().lower() == "off":
        return None
    try:
        return _host_and_port(re.sub("^:?(?=[0-9]+$)", "127.0.0.1:", text.strip().removeprefix("http://").rstrip("/")))
    except UserError:
        raise UserError(f'"{text}" is not an address', "write HOST:PORT, a port alone, or off") from None


@click.command()
@folder_argument
@cores_option
@click.option(
    "--http",
    type=Parsed("ADDRESS|off", _http_address, keep=True),
    metavar="ADDRESS|off",
    help="Where to serve the dashboard. Default: 127.0.0.1:8470, or a free port if that is taken.",
)
@click.option("--tls", is_flag=True, help="Serve HTTPS, with a private certificate unless --tls-cert gives one.")
@click.option("--tls-cert", type=_PEM_FILE, help="Serve HTTPS with this certificate and chain, and follow renewals.")
@click.option("--tls-key", type=_PEM_FILE, help="The certificate's key. Default: the file of --tls-cert.")
@click.option("--no-local-node", is_flag=True, help="Run nothing on this machine unless a local Node is declared.")
@click.option(
    "--listen", type=Parsed("HOST:PORT", _host_and_port), help="Let invited machines join here, with mutual TLS."
)
@click.option("--dask", metavar="ADDRESS", help="Make the workers of this existing Dask scheduler nodes.")
@state_option
def serve(
    folder: str,
    cores: int | None,
    http: str | None,
    tls: bool,
    tls_cert: Path | None,
    tls_key: Path | None,
    no_local_node: bool,
    listen: tuple[str, int] | None,
    dask: str | None,
    state_dir: Path,
) -> None:
    """Watch a folder and run its jobs, until stopped.

    Stopping it leaves running tasks alone. The next controller adopts them and collects their results.
    """
    garbage.pause_collection()
    import asyncio
    import signal

    from orchestrator.controller.api.requests import Requests
    from orchestrator.controller.controller import Settings, run_controller
    from orchestrator.controller.loop import Loop, log
    from orchestrator.controller.nodes.network import Network
    from orchestrator.host.service_manager import ServiceManager

    if listen and dask:
        raise click.UsageError("choose one of --listen and --dask")
    if dask is not None and not re.fullmatch(r"(\w+://)?\S+:[0-9]{1,5}", dask):
        raise click.BadParameter("write it like tls://10.0.0.1:8786", param_hint="--dask")
    settings = Settings(state_dir, cores, folder, not no_local_node, Network(listen, dask) if listen or dask else None)
    address = _USUAL_ADDRESS if http is None else _http_address(http)
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    is_https = tls or tls_cert is not None
    if is_https and address is None:
        raise click.UsageError("with --http off there is nothing to serve over TLS")
    log_to_stderr()
    manager = ServiceManager()

    def dashboard(requests: Requests, loop: Loop) -> AbstractAsyncContextManager[list[Any]]:
        from orchestrator.web.server import Tls, frontend  # by now, the controller has loaded the HTTP library

        return frontend(state_dir, address, http is None, Tls(tls_cert, tls_key) if is_https else None, requests, loop)

    async def until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await run_controller(settings, stop, lambda _handler: manager.report_ready(), dashboard)

    asyncio.run(until_signalled())
    log.info("stopped; any running tasks go on, and the next controller collects their results")


@click.command()
@click.option("--strict", is_flag=True, help="Exit with 1 if a file is invalid, or the folder cannot be applied.")
@state_option
def sync(strict: bool, state_dir: Path) -> None:
    """Have the controller make a pass over its folder now, and wait for it."""
    is_all_applied = _make_pass(state_dir, confirm=False)
    if strict and not is_all_applied:
        sys.exit(1)


@click.command()
@click.option("--confirm", is_flag=True, help="Go ahead. Without it, the held removals are only listed.")
@state_option
def prune(confirm: bool, state_dir: Path) -> None:
    """Allow held removals, canceling the jobs whose manifests are gone."""
    if confirm:
        _make_pass(state_dir, confirm=True)
    elif held := held_removals(open_reader(state_dir)):
        rows = [(entry.kind, entry.name, entry.why, entry.effect) for entry in held]
        print_table(["kind", "name", "held because", "if confirmed"], rows)
        say("Nothing was changed. To let these removals go ahead: orchestrator prune --confirm")
    else:
        say("No removal is held.")


def _make_pass(state_dir: Path, confirm: bool) -> bool:
    """Has the folder read, and prints what came of it. Returns whether the folder and its files are free of errors."""
    steps = client.send(state_dir, Sync(confirm)).messages
    reader = open_reader(state_dir)
    errors = [entry for file in reader.files() for entry in file.diagnostics if entry.severity == "error"]
    in_step = "In step with the folder, but for the errors below." if errors else "In step with the folder."
    say("\n".join(steps) or in_step)
    if notice := reader.header().folder_status:
        complain(notice, severity="warning")
    print_diagnostics(errors)
    return not (errors or notice)
