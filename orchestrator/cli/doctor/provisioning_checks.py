"""Checks of the templates that provision nodes. No deployer is started, so each is judged by its last request."""

from orchestrator.cli.doctor.findings import Check, Finding
from orchestrator.model import layout
from orchestrator.model.values import pluralize
from orchestrator.views.provisioning import ProvisioningStatus


def templates(statuses: dict[str, ProvisioningStatus]) -> list[Finding]:
    return [_template(name, status) for name, status in statuses.items()]


def _template(name: str, status: ProvisioningStatus) -> Finding:
    check = Check("provision", name)
    if status.max and (failure := status.failure):
        why = ": ".join(filter(None, [failure.message, failure.detail]))
        remedy = (
            f"see {layout.DEPLOYERS}/{name.lower()}.log in the state folder; this stands until one of its nodes joins"
        )
        # One failure may be a machine that its provider took back, which the next request makes up for.
        finding = check.fault if failure.count > 1 else check.warning
        return finding(f"has failed {pluralize(failure.count, 'time')}: {why}", remedy)
    return check.ok(f"has {status.joined:,} of {pluralize(status.max, 'node')}")
