"""Makes the checks in turn. Whatever touches a disk or the controller has a time limit, and may fail."""

import os
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import DecodeError

from orchestrator.cli import client
from orchestrator.cli.doctor import (
    channel_checks,
    controller_checks,
    node_checks,
    provisioning_checks,
    state_checks,
    trials,
)
from orchestrator.cli.doctor.findings import Check, Finding
from orchestrator.cli.options import find_state_or_server, open_reader
from orchestrator.cli.server_state import ServerState
from orchestrator.controller.evidence import hold_to_expect
from orchestrator.host import installation
from orchestrator.host.time_limits import LimitedCall
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import ControllerStatus
from orchestrator.model.protocol.inspections import CONNECTING_TIMEOUT, CONTROLLER_TIMEOUT, Diagnosis
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.spec.cluster_settings import ClusterSpec, cluster_spec
from orchestrator.model.values import format_duration
from orchestrator.notify.probing import probe_channels
from orchestrator.store.damage import is_damage
from orchestrator.store.database import FILE_NAME
from orchestrator.transport.local import no_controller
from orchestrator.views.provisioning import ProvisioningStatus, provisioning_by_template
from orchestrator.views.recovery import hold_view
from orchestrator.views.status import StatusView, status_view

T = TypeVar("T")

_ONLY_THERE = "it can be checked only on the controller's machine"
_CHECK_MOUNT = "check its disk or its mount"
_CHECK_CONTROLLER = "see its log, and restart it if it is stuck; running tasks go on"


class _Stored(NamedTuple):
    status: StatusView
    cluster: ClusterSpec
    nodes: list[NodeRecord]
    provisioning: dict[str, ProvisioningStatus]  # by template


class Examination:
    def __init__(self, given_server: str | None, given_state: str | None, timeout: float, tries_nodes: bool) -> None:
        self._given_server = given_server
        self._given_state = given_state
        self._timeout = timeout
        self._tries_nodes = tries_nodes
        self._findings: list[Finding] = []
        self._state_dir = Path()
        self._is_direct = False  # this user can open the database
        self._controller: ControllerStatus | None = None

    def run(self) -> list[Finding]:
        self._findings.append(Check("version").ok(f"this command is {installation.version()}"))
        state = Check("state")
        if not self._get(state, "the state folder", self._find_state, _CHECK_MOUNT):
            return self._findings
        if isinstance(self._state_dir, ServerState):
            self._findings.append(state.ok(f"the server is {self._state_dir.server.url}"))
            self._check_controller()
            self._findings.append(Check("disk").skipped(_ONLY_THERE))
        else:
            self._findings.append(state.ok(f"the state folder is {self._state_dir}"))
            self._check_controller()
            self._add(Check("disk"), "the state's disk", partial(state_checks.disk, self._state_dir))
        diagnosis = self._diagnose()
        stored = None
        if self._is_direct or self._controller:
            stored = self._get(state, "the database", self._read, _CHECK_MOUNT)
        self._check_integrity()
        if self._is_direct or self._controller:
            spec = stored.cluster.backup if stored else None
            backup = partial(state_checks.backup, self._state_dir, self._is_direct, self._controller, spec)
            self._add(Check("backup"), "the backups' disk", backup)
        if stored is None:
            self._findings.append(Check("node").skipped("nodes and channels are not known without the state"))
        else:
            self._check_cluster(stored, diagnosis)
        return self._findings

    def _find_state(self) -> bool:
        state_dir = self._state_dir = find_state_or_server(self._given_server, self._given_state)
        if isinstance(state_dir, ServerState):
            return True
        if sys.platform == "win32":
            raise no_controller(state_dir)
        try:
            os.stat(os.path.join(state_dir, "."))
        except (FileNotFoundError, NotADirectoryError):
            remedy = "name the right one with --state or ORCHESTRATOR_STATE, or make it with: orchestrator serve DIR"
            raise UserError(f"there is no state folder at {state_dir}", remedy) from None
        database = state_dir / FILE_NAME
        is_on_a_node = os.path.exists(state_dir / layout.MACHINE_ID)
        self._is_direct = not is_on_a_node and os.access(database if database.exists() else state_dir, os.R_OK)
        return True

    def _check_controller(self) -> None:
        def ask() -> tuple[ControllerStatus | None]:  # in a tuple, since None stands for a failure
            return (client.controller_status(self._state_dir),)

        if answer := self._get(Check("controller"), "the controller", ask, _CHECK_CONTROLLER):
            (self._controller,) = answer
            self._findings += controller_checks.controller(self._controller, self._is_direct)

    def _diagnose(self) -> Diagnosis | None:
        if not (self._controller and self._controller.version):
            return None
        ask = partial(client.diagnose, self._state_dir)
        its_own_waits = CONNECTING_TIMEOUT + CONTROLLER_TIMEOUT
        return self._get(Check("controller"), "the controller", ask, _CHECK_CONTROLLER, its_own_waits)

    def _read(self) -> _Stored:
        reader = open_reader(self._state_dir)
        with closing(reader), reader.read_transaction():
            status = status_view(reader, self._state_dir, self._controller)
            if self._controller is None:
                status.recovery_hold = hold_view(hold_to_expect(self._state_dir, reader))
            header = reader.header()
            cluster = cluster_spec(header.cluster, header.cluster_folder)
            return _Stored(status, cluster, reader.nodes(), provisioning_by_template(reader))

    def _check_integrity(self) -> None:
        check = Check("integrity")
        if not self._is_direct:
            self._findings.append(check.skipped("only root and the controller's user can check it, on its machine"))
            return

        def within_time() -> list[Finding]:
            try:
                return LimitedCall(partial(state_checks.integrity, self._state_dir), self._timeout).result()
            except TimeoutError:  # a long history takes a while, and a disk that hangs has been reported already
                message = f"the database was not read to its end within {format_duration(self._timeout)}"
                return [check.warning(message, "give a longer --timeout")]

        self._findings += self._get(check, "the database", within_time, _CHECK_MOUNT, extra_time=1) or []

    def _check_cluster(self, stored: _Stored, diagnosis: Diagnosis | None) -> None:
        controller = self._controller
        self._findings += controller_checks.work(stored.status)
        if stored.status.folder and isinstance(self._state_dir, ServerState):
            self._findings += controller_checks.folder_contents(stored.status)
        elif stored.status.folder:
            self._add(Check("folder"), stored.status.folder, partial(controller_checks.folder, stored.status))
        if diagnosis and not stored.nodes and not any(template.max for template in stored.provisioning.values()):
            self._findings.append(node_checks.NO_NODES)
        self._findings += node_checks.nodes(stored.nodes, stored.cluster, stored.status.folder, controller, diagnosis)
        self._findings += provisioning_checks.templates(stored.provisioning)
        faults = diagnosis.channel_faults if diagnosis else {}
        if controller is None:
            faults = probe_channels(stored.cluster.notifications, min(self._timeout, CONTROLLER_TIMEOUT))
        self._findings += channel_checks.channels(stored.status.channels, faults)
        if not self._tries_nodes:
            return
        check = Check("task")
        if controller is None:
            self._findings.append(check.fault("no task can run without a controller", controller_checks.START_IT))
        elif diagnosis is None or controller.health_error:
            self._findings.append(check.skipped("it needs a controller of this release that has no trouble"))
        else:
            folder = controller.folder or "/"
            if not stored.nodes:
                self._findings.append(check.skipped("there is no node to try, and none is started for this"))
            self._findings += trials.try_nodes(self._state_dir, folder, stored.nodes, diagnosis, self._timeout)

    def _add(self, check: Check, what: str, make_findings: Callable[[], list[Finding]]) -> None:
        self._findings += self._get(check, what, make_findings, _CHECK_MOUNT) or []

    def _get(self, check: Check, what: str, call: Callable[[], T], remedy: str, extra_time: float = 0) -> T | None:
        """Returns what a call does. If it fails or takes too long, that is a fault, and the result is None."""
        seconds = self._timeout + extra_time
        try:
            return LimitedCall(call, seconds).result()
        except TimeoutError:
            fault = check.fault(f"{what} gave no answer within {format_duration(seconds)}", remedy)
        except UserError as error:
            fault = check.fault(error.message, error.remedy or remedy)
        except OSError as error:
            fault = check.fault(f"{what} cannot be used: {error.strerror or error}", f"{remedy}, and your rights")
        except (sqlite3.Error, DecodeError) as error:
            is_damaged = is_damage(error) or isinstance(error, DecodeError)
            fault = check.fault(f"{what} cannot be read: {error}", state_checks.RESTORE if is_damaged else remedy)
        if fault not in self._findings:
            self._findings.append(fault)
        return None
