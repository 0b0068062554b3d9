"""`doctor` on Windows: checks this machine for all that a node relies on. It needs no controller."""

import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import DecodeError, json

from orchestrator.cli import node_service
from orchestrator.cli.doctor import windows_trials as trials
from orchestrator.cli.doctor.findings import Check, Finding
from orchestrator.host import children, installation, processes
from orchestrator.host.windows import command_lines, input_reporter, security, service, sessions
from orchestrator.model.errors import UserError

_Trial = Callable[[trials.Bench], str]

_AVOID_IT = "keep the tasks that rely on this off the machine, and please report it with the version of Windows"


def examine(share: str | None, timeout: float) -> list[Finding]:
    findings = [Check("version").ok(f"this command is {installation.version()}")]
    for check, look in ((Check("account"), _account), (Check("acl"), _acl), (Check("sessions"), _sessions)):
        try:
            findings.append(look(check))
        except OSError as error:
            findings.append(check.fault(f"it could not be checked: {error.strerror}", "run this as an administrator"))
    all_trials: dict[Check, _Trial] = {
        Check("processes"): trials.process_trees,
        Check("stopping"): trials.stopping,
        Check("limits", "memory"): trials.memory,
        Check("limits", "cores"): trials.cores,
        Check("limits", "priority"): trials.priority,
        Check("usage"): trials.usage,
        Check("shell", "cmd"): trials.cmd,
        Check("shell", "powershell"): partial(trials.powershell, name="powershell"),
        Check("shell", "pwsh"): partial(trials.powershell, name="pwsh"),
        Check("share"): partial(trials.share, path=share),
    }
    return findings + [_in_helper(check, trial, timeout) for check, trial in all_trials.items()]


def _account(check: Check) -> Finding:
    found = service.installed()
    if found is None:
        return check.skipped("no service is installed; `node join` runs tasks as whoever starts it")
    if not found.is_running:
        return check.fault("the service is not running", f"see {node_service.folder_of(found) / node_service.LOG}")
    return check.ok(f"the service is running, and every task runs as {found.account}")


def _acl(check: Check) -> Finding:
    if not security.can_ordinary_users_read(Path(command_lines.system_folder(), "cmd.exe")):
        return check.skipped("an ordinary user's rights cannot be tried on this machine")
    with tempfile.TemporaryDirectory() as parent:
        security.make_private_folder(folder := Path(parent, "private"), security.own_sid())
        (folder / "key").touch()
        keys = [folder / "key"]
        if found := service.installed():
            keys.append(node_service.folder_of(found) / node_service.INVITATION)
        if readable := [key for key in keys if security.can_ordinary_users_read(key)]:
            return check.fault(f"other users can read {readable[-1]}", "keep the node's state on a local NTFS disk")
    return check.ok(f"other users cannot read {'the key of the service' if found else 'a private folder'}")


def _sessions(check: Check) -> Finding:
    in_use = sessions.in_use()
    if not in_use:
        return check.warning("no session is in use", "run this again at the machine, or over Remote Desktop")
    listed = ", ".join(map(str, in_use))
    if not input_reporter.is_installed():
        return check.skipped(f"only a service asks other sessions for their input; these are in use: {listed}")
    if silent := [str(session) for session in in_use if input_reporter.ask(session) is None]:
        remedy = "have its user log on again, and let every user read the Python installation"
        return check.fault(f"session {', '.join(silent)} does not report its input, so it counts as busy", remedy)
    return check.ok(f"each session that is in use reports its input: {listed}")


def _in_helper(check: Check, trial: _Trial, timeout: float) -> Finding:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        helper = children.fork_connected(partial(_try, check, trial, Path(folder)))
        try:
            with helper.connection, suppress(OSError, DecodeError):
                helper.connection.settimeout(timeout)
                return json.decode(helper.connection.makefile("rb").readline(), type=Finding)
            return check.fault("the trial gave no answer", "give a longer --timeout")
        finally:
            processes.send_signal([helper.pid])
            children.reap(helper.pid, wait=True)


def _try(check: Check, trial: _Trial, folder: Path, doctor: socket.socket) -> None:
    try:
        finding = check.ok(trial(trials.Bench(folder)))
    except trials.Skipped as why:
        finding = check.skipped(str(why))
    except trials.Failed as why:
        finding = check.fault(str(why), _AVOID_IT)
    except (OSError, UserError) as error:
        finding = check.fault(f"it could not be tried: {error}", "check the path, and your rights")
    doctor.sendall(json.encode(finding) + b"\n")
    doctor.recv(1)  # Windows drops what has not been read when the sender exits
