"""The Windows service that runs a node: installing it, removing it, and answering the service manager."""

import hashlib
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import servicemanager
import win32security
import win32service
import win32serviceutil
import winerror

from orchestrator.host.windows import security
from orchestrator.host.windows.errors import as_os_errors

NAME = "orchestrator-node"
# Windows makes this account for the service. It has an ordinary user's rights, and is the computer on the network.
VIRTUAL_ACCOUNT = f"NT SERVICE\\{NAME}"

_RESTART_AFTER_MS = 10_000
_STOPS_WITHIN = 30.0
_POLL_INTERVAL = 0.1


class Installed(NamedTuple):
    account: str
    command_line: str
    is_running: bool


def sid_of(account: str) -> security.Sid:
    """Returns an account's SID. That of the virtual account follows from its name, and is known before it exists."""
    if account.lower().removeprefix(".\\") == "localsystem":  # only the service manager knows this name
        return security.SYSTEM
    if account.lower() != VIRTUAL_ACCOUNT.lower():
        return security.sid_of(account)
    parts = struct.unpack("<5I", hashlib.sha1(NAME.upper().encode("utf-16-le")).digest())
    return "-".join(["S-1-5-80", *map(str, parts)])


def needs_password(account: str) -> bool:
    """Says whether an account is an ordinary one. Windows keeps the passwords of built-in and managed accounts."""
    return not (account.upper().startswith(("NT SERVICE\\", "NT AUTHORITY\\")) or account.endswith("$"))


@as_os_errors()
def install(module: str, arguments: list[str], account: str, password: str | None) -> None:
    """Installs a service that runs a Python module at each boot and after a crash, and starts it."""
    command_line = subprocess.list2cmdline([sys.executable, "-P", "-m", module, *arguments])
    if not account.upper().startswith(("NT SERVICE\\", "NT AUTHORITY\\")):
        policy = win32security.LsaOpenPolicy(None, win32security.POLICY_ALL_ACCESS)  # type: ignore[arg-type]
        sid = win32security.ConvertStringSidToSid(sid_of(account))
        win32security.LsaAddAccountRights(policy, sid, ("SeServiceLogonRight",))
    with _closed_afterwards(win32service.OpenSCManager(None, None, win32service.SC_MANAGER_CREATE_SERVICE)) as manager:
        how = win32service.SERVICE_WIN32_OWN_PROCESS, win32service.SERVICE_AUTO_START, win32service.SERVICE_ERROR_NORMAL
        access = win32service.SERVICE_ALL_ACCESS
        made = win32service.CreateService(
            manager, NAME, "Orchestrator node", access, *how, command_line, None, False, None, account, password
        )
    with _closed_afterwards(made) as service:
        restarts = [(win32service.SC_ACTION_RESTART, _RESTART_AFTER_MS)]
        after_a_crash = {"ResetPeriod": 0, "RebootMsg": None, "Command": None, "Actions": restarts}
        win32service.ChangeServiceConfig2(service, win32service.SERVICE_CONFIG_FAILURE_ACTIONS, after_a_crash)
        win32service.StartService(service, None)


@as_os_errors()
def uninstall() -> None:
    """Stops the service and removes it. Raises TimeoutError, having removed nothing, if it does not stop."""
    with _opened(win32service.SERVICE_ALL_ACCESS) as service:
        give_up_at = time.monotonic() + _STOPS_WITHIN
        while _state_of(service) != win32service.SERVICE_STOPPED:
            if time.monotonic() > give_up_at:
                raise TimeoutError(0, f"the service {NAME} did not stop within {_STOPS_WITHIN:g}s")
            with suppress(OSError), as_os_errors():  # it is starting, or is stopping already
                win32service.ControlService(service, win32service.SERVICE_CONTROL_STOP)
            time.sleep(_POLL_INTERVAL)
        win32service.DeleteService(service)


def installed() -> Installed | None:
    try:
        with as_os_errors(), _opened(win32service.SERVICE_QUERY_CONFIG | win32service.SERVICE_QUERY_STATUS) as service:
            _, _, _, command_line, _, _, _, account, _ = win32service.QueryServiceConfig(service)
            return Installed(account, command_line, _state_of(service) == win32service.SERVICE_RUNNING)
    except OSError as error:
        if error.winerror == winerror.ERROR_SERVICE_DOES_NOT_EXIST:
            return None
        raise


def run(work: Callable[[], None]) -> None:
    """Does the work of the service in this thread, which must be the main one. A request to stop comes as SIGINT."""
    has_ended = threading.Event()

    class Service(win32serviceutil.ServiceFramework):
        _svc_name_ = NAME

        def SvcDoRun(self) -> None:
            has_ended.wait()

        def SvcStop(self) -> None:
            self.ReportServiceStatus(win32service.SERVICE_STOP_PENDING)
            signal.raise_signal(signal.SIGINT)

    servicemanager.Initialize(NAME)
    servicemanager.PrepareToHostSingle(Service)
    dispatcher = threading.Thread(target=servicemanager.StartServiceCtrlDispatcher, daemon=True)
    dispatcher.start()
    # After any other exception the process just ends, so that the service manager starts it again.
    with suppress(KeyboardInterrupt):
        work()
    has_ended.set()
    dispatcher.join(_STOPS_WITHIN)


def _state_of(service: Any) -> int:
    return int(win32service.QueryServiceStatus(service)[1])


@contextmanager
def _opened(access: int) -> Iterator[Any]:
    with (
        _closed_afterwards(win32service.OpenSCManager(None, None, win32service.SC_MANAGER_CONNECT)) as manager,
        _closed_afterwards(win32service.OpenService(manager, NAME, access)) as service,
    ):
        yield service


@contextmanager
def _closed_afterwards(handle: Any) -> Iterator[Any]:
    try:
        yield handle
    finally:
        win32service.CloseServiceHandle(handle)
