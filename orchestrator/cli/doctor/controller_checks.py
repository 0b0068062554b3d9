"""Checks of the controller, of what keeps it from starting work, and of its folder."""

import os
from contextlib import suppress

from orchestrator.cli.doctor.findings import Check, Finding
from orchestrator.host import installation
from orchestrator.model import versions
from orchestrator.model.protocol.commands import ControllerStatus
from orchestrator.model.values import pluralize
from orchestrator.views.status import StatusView

START_IT = "start one with: orchestrator serve DIR"


def controller(status: ControllerStatus | None, can_read_state: bool) -> list[Finding]:
    check = Check("controller")
    if status is None:
        if can_read_state:
            return [check.warning("none is running, so nothing new starts", START_IT)]
        remedy = "ask an administrator to start it or, on a node, see the log of `orchestrator node join`"
        return [check.fault("none can be reached, and you can use this state only through one", remedy)]
    findings = []
    version = versions.as_reported(status.version)
    if versions.differ(version, installation.version()):
        remedy = "upgrade whichever is older, and restart the controller; running tasks go on"
        findings.append(Check("version").warning(f"the controller is {version}, unlike this command", remedy))
    if status.health_error:
        return [check.fault(status.health_error, "see its log, and: orchestrator status"), *findings]
    return [check.ok(f"process {status.pid} is running, with version {version}"), *findings]


def work(status: StatusView) -> list[Finding]:
    """Reports what the state says will keep work from running."""
    check = Check("state")
    findings = []
    if status.recovery_hold and not status.controller:  # a controller gives it as its trouble
        message = f"the next controller begins in the recovery hold: {status.recovery_hold.findings[0]}"
        findings.append(check.fault(message, "see: orchestrator recover"))
    if jobs := status.quarantined_jobs:
        message = f"an InternalError has quarantined {pluralize(len(jobs), 'job')}"
        findings.append(check.fault(message, f"see: orchestrator explain {jobs[0]}"))
    return findings


def folder(status: StatusView) -> list[Finding]:
    """Checks the watched folder. It may hang, if the folder's mount does."""
    assert status.folder
    check = Check("folder")
    try:
        with suppress(PermissionError):  # an ordinary user need not be able to enter it
            os.stat(os.path.join(status.folder, "."))
    except OSError as error:
        return [check.fault(f"{status.folder} cannot be used here: {error.strerror}", "bring it back, or mount it")]
    return folder_contents(status)


def folder_contents(status: StatusView) -> list[Finding]:
    """Reports what the controller has found in the watched folder."""
    check = Check("folder")
    findings = []
    if status.folder_notice:
        findings.append(check.warning(status.folder_notice, "see: orchestrator status"))
    if status.invalid_files:
        message = f"it has {pluralize(len(status.invalid_files), 'invalid file')}"
        findings.append(check.warning(message, "see: orchestrator get files"))
    if status.held_removals:
        message = f"it has {pluralize(len(status.held_removals), 'held removal')}"
        findings.append(check.warning(message, "see: orchestrator prune"))
    return findings or [check.ok(f"the watched folder is {status.folder}")]
