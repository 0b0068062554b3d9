"""Checks of each node, from its record and from what it has told the controller."""

from collections.abc import Iterator

from orchestrator.cli.doctor.findings import Check, Finding
from orchestrator.host import installation
from orchestrator.model import versions
from orchestrator.model.protocol.commands import ControllerStatus
from orchestrator.model.protocol.inspections import Diagnosis, NodeFacts, NodeReport
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.spec.cluster_settings import ClusterSpec
from orchestrator.model.spec.systems import System
from orchestrator.model.states import NodeReason, NodeState
from orchestrator.model.values import format_duration, pluralize

NO_NODES = Check("node").warning("there is none, so jobs wait", "see: orchestrator node invite --help")

_ORDER = ("node", "version", "clock", "folder", "accounts", "enforcement", "desktop")
_SET_OFFLINE = (NodeReason.BY_HAND, NodeReason.DESIRED_STATE)
_CLOSED_BY_POLICY = ("WindowClosed", "WindowClosing", "UserActive")
_CLOCK_WARNING = 2.0
_CLOCK_FAULT = 60.0


def nodes(
    records: list[NodeRecord],
    cluster: ClusterSpec,
    folder: str | None,
    controller: ControllerStatus | None,
    diagnosis: Diagnosis | None,
) -> list[Finding]:
    findings = []
    if not cluster.enforce:
        message = "no limits are enforced, so one task can take all of a node's memory and cores"
        findings.append(Check("enforcement").warning(message, "set enforce: [memory, cores] in the Cluster"))
    if diagnosis is None:
        findings.append(Check("node").skipped("only a running controller of this release can ask the nodes"))
    wanted = versions.as_reported(controller.version) if controller else installation.version()
    for node in records:
        if node.runner_version:
            findings.append(_version(node, node.runner_version, wanted))
        if diagnosis:
            findings += _of_one_node(node, cluster, folder, diagnosis)
    return sorted(findings, key=lambda finding: _ORDER.index(finding.check))


def _of_one_node(node: NodeRecord, cluster: ClusterSpec, folder: str | None, diagnosis: Diagnosis) -> Iterator[Finding]:
    report = diagnosis.nodes.get(node.name)
    yield _presence(node, report)
    if report is None or report.is_silent:
        return
    if cluster.enforce:
        yield _enforcement(node)
    if report.facts is None:
        for name in ("clock", "folder", "accounts"):
            yield Check(name, node.name).skipped("a runner of the first release cannot be asked")
        return
    yield _clock(node, report)
    if folder:
        yield _folder(node, folder, report.facts)
    yield from _accounts(node, report.facts, diagnosis)
    if node.availability and node.availability.user_activity:
        yield _desktop(node, report.facts)


def _presence(node: NodeRecord, report: NodeReport | None) -> Finding:
    check = Check("node", node.name)
    describe = f"see: orchestrator describe node {node.name}"
    remedy = _where_to_look(node)
    if node.reason == "Provisioning":
        return check.skipped("has been requested from its template's deployer, and has yet to join")
    if report is None or node.state is NodeState.UNREACHABLE:
        message = "is not connected" if node.state is NodeState.ONLINE else node.message
        if node.reason == "NotJoined":
            return check.warning(message, "or, for the controller's own machine, set local: true")
        is_dask_worker = node.joined and node.joined.is_worker
        may_be_off = node.reason != "Refused" and (node.availability or is_dask_worker or node.reason in _SET_OFFLINE)
        if may_be_off:
            return check.warning(message, f"unless it is meant to be off, {remedy}")
        return check.fault(message, remedy)
    if report.is_silent:
        return check.fault("is connected, but its runner does not answer", remedy)
    if node.health_error:
        return check.fault(f"is paused: {node.health_error}", "it resumes by itself once that is mended")
    if node.state is not NodeState.ONLINE and node.reason not in _CLOSED_BY_POLICY:
        return check.warning(f"takes no work: it {node.message}", describe)
    return check.ok("answers")


def _where_to_look(node: NodeRecord) -> str:
    if node.joined is None:
        return "see runner.log, in its folder under runners in the state folder"
    agent = "its Dask worker" if node.joined.is_worker else "`orchestrator node join` there"
    return f"check the machine, the network, and the log of {agent}"


def _version(node: NodeRecord, runner: str, wanted: str) -> Finding:
    check = Check("version", node.name)
    agent = versions.as_reported(node.joined.agent_version) if node.joined else wanted
    if versions.differ(agent, wanted):
        remedy = "upgrade whichever is older, and restart it; running tasks go on"
        return check.warning(f"its agent is {agent}, and not {wanted}", remedy)
    if versions.differ(runner, wanted):
        remedy = "it is replaced once nothing runs there; if the node is never free, drain it with `node offline`"
        return check.warning(f"its runner is {runner}, and not {wanted}", remedy)
    return check.ok(runner)


def _clock(node: NodeRecord, report: NodeReport) -> Finding:
    check = Check("clock", node.name)
    least_offset = abs(report.clock_offset) - report.clock_error
    if least_offset > _CLOCK_WARNING:
        side = "ahead of" if report.clock_offset > 0 else "behind"
        message = f"is {format_duration(round(abs(report.clock_offset)))} {side} the controller's"
        finding = check.fault if least_offset > _CLOCK_FAULT else check.warning
        return finding(message, "keep both in step with NTP, since a node keeps its windows by its own clock")
    if report.clock_error > _CLOCK_WARNING:
        return check.skipped("the node answered too slowly for its clock to be compared")
    return check.ok("is in step with the controller's")


def _folder(node: NodeRecord, folder: str, facts: NodeFacts) -> Finding:
    check = Check("folder", node.name)
    if facts.folder_fault:
        remedy = "mount it there at the same path, since tasks start in their manifest's folder"
        if node.os is System.WINDOWS:
            remedy = "map it in the pathMap of the node's template, and let the node's account read that share"
        return check.fault(f"does not see {folder}: {facts.folder_fault}", remedy)
    if facts.folder_doubt:
        remedy = "try it as a job's owner with: orchestrator doctor --nodes"
        return check.warning(f"may not see {folder}: {facts.folder_doubt}", remedy)
    return check.ok("sees the watched folder")


def _accounts(node: NodeRecord, facts: NodeFacts, diagnosis: Diagnosis) -> Iterator[Finding]:
    check = Check("accounts", node.name)
    if node.joined and node.os is System.WINDOWS:
        if node.allowed_owners:
            yield check.ok(f"runs every task as {node.joined.account}, for {', '.join(node.allowed_owners)}")
        else:
            yield check.warning("takes nobody's jobs", "list allowedOwners in its Node or NodeTemplate")
        return
    remedy = "give the node that account and run it as root, or keep that owner's jobs off it"
    for account, why in facts.account_faults.items():
        yield (check.fault if account in diagnosis.accounts_in_use else check.warning)(why, remedy)
    if not facts.account_faults:
        names = diagnosis.accounts
        yield check.ok(f"can run tasks as {names[0] if len(names) == 1 else pluralize(len(names), 'owner')}")


def _enforcement(node: NodeRecord) -> Finding:
    check = Check("enforcement", node.name)
    limits = {"memory": node.enforced.memory, "cores": node.enforced.cores}
    if obstacles := [f"does not enforce {name}: {one.obstacle}" for name, one in limits.items() if one.obstacle]:
        if node.limit_support is None:
            return check.warning("; ".join(obstacles), "it does once it has a runner of this release")
        return check.fault("; ".join(obstacles), "have it offer fewer cores, or let it use more CPUs")
    return check.ok("enforces " + " and ".join(f"{name} by {one.method}" for name, one in limits.items() if one.method))


def _desktop(node: NodeRecord, facts: NodeFacts) -> Finding:
    check = Check("desktop", node.name)
    if facts.probe_faults:
        remedy = "mend the template's probe, or install xprintidle or gdbus there and run the node as root"
        if node.os is System.WINDOWS:
            remedy = "mend the template's probe, or run `orchestrator doctor` on that machine"
        return check.fault(f"counts as in use, since {'; '.join(facts.probe_faults)}", remedy)
    if not node.probes:
        message = "no probe has answered, as is usual while nobody is logged in"
        return check.warning(message, "run this again while somebody uses the machine")
    return check.ok(f"its probes answer: {', '.join(node.probes)}")
