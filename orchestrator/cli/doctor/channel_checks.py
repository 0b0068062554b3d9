"""Checks of the channels through which people are notified."""

from orchestrator.cli.doctor.findings import Check, Finding
from orchestrator.cli.output import short_time
from orchestrator.model.values import pluralize
from orchestrator.views.status import ChannelView

_SHOWN_TO_WORK = {
    "email": "its server takes the connection and any login",
    "webhook": "nothing was found wrong with its server or its secret",
    "apprise": "its URLs are ones that Apprise knows",
    "command": "its program is there",
}


def channels(views: list[ChannelView], probe_faults: dict[str, str]) -> list[Finding]:
    """Judges each channel by its deliveries and, if it is in `probe_faults`, by its probe."""
    return [_channel(view, probe_faults.get(view.name)) for view in views]


def _channel(view: ChannelView, probe_fault: str | None) -> Finding:
    check = Check("channel", view.name)
    remedy = f"mend it, and then send a message with: orchestrator notify test {view.name}"
    if probe_fault:
        return check.fault(probe_fault, remedy)
    if view.failing_since:
        return check.fault(f"it has been failing since {short_time(view.failing_since)}: {view.error}", remedy)
    if view.kind not in _SHOWN_TO_WORK:
        message = f"the Cluster no longer has it, and it is owed {pluralize(view.waiting or 0, 'notice')}"
        return check.warning(message, "bring it back, or those are dropped after a day")
    if probe_fault is None:
        return check.skipped("channels are tried only for administrators, and by a controller of this release")
    return check.ok(f"{_SHOWN_TO_WORK[view.kind]}; nothing was sent")
