"""HPC Pack's NotifyOnStart, NotifyOnCompletion and EmailAddress, to and from a job's `notify`."""

import re

from orchestrator.hpcpack import values
from orchestrator.hpcpack.elements import Element
from orchestrator.model.errors import UserError
from orchestrator.model.spec.notifications import NotifyEvent, notify_rules
from orchestrator.model.spec.specs import Document

_EVENTS = {
    "NotifyOnStart": [NotifyEvent.STARTED],
    "NotifyOnCompletion": [NotifyEvent.FINISHED, NotifyEvent.FAILED, NotifyEvent.CANCELED],
}
NOTIFY_ATTRIBUTES = (*_EVENTS, "EmailAddress")
_NAMED_ADDRESS = re.compile(r"""(?:^|(?<=[,;]))\s*+(?:"[^"]*+"\s*+|[^,;<>@"]*+)<([^<>]*+)>""")


def notify_of(job: Element, email_channel: str | None) -> list[Document] | None:
    """Returns the rules that a job's attributes ask for, or None if there are none to be had."""
    if email_channel is None:  # the attributes are then left out, with the usual warning
        return None
    wanted = [name for name in _EVENTS if job.take(name, values.read_flag)]
    to = job.take("EmailAddress", _addresses)
    if wanted and not to:
        job.warn(f"{' and '.join(wanted)} cannot be carried over without an EmailAddress")
    if not (wanted and to):
        return None
    return [{"when": [event.value for name in wanted for event in _EVENTS[name]], "channel": email_channel, "to": to}]


def _addresses(text: str) -> list[str]:
    """Splits a list of addresses, and leaves out the name in `Ada <ada@example.org>`."""
    return re.findall(r"[^\s,;]+", _NAMED_ADDRESS.sub(r" \1 ", text))


def put_notify(job: Element, spec: Document, email_channel: str | None) -> None:
    """Sets the attributes that stand for a job's first rule on the e-mail channel, as far as they can say it."""
    rule = next((rule for rule in notify_rules(spec) if rule.channel == email_channel), None)
    if rule:
        job.put("EmailAddress", ",".join(rule.to))
        for name, events in _EVENTS.items():
            job.put(name, str(rule.events.issuperset(events)).lower())


def changed_notify(spec: Document, flags: Element, email_channel: str | None) -> list[Document]:
    """Returns a job's rules once these flags have changed the first one on the e-mail channel."""
    rules: list[Document] = spec.get("notify", [])
    if email_channel is None:
        is_switched_on = any(flags.take(name, values.read_flag) for name in _EVENTS)
        if is_switched_on or flags.text("EmailAddress").strip():
            raise UserError("the Cluster has no e-mail channel", "an administrator declares one in its channels")
        return rules
    first = next((rule for rule in rules if rule["channel"].lower() == email_channel), None)
    merged = Element("Job")
    put_notify(merged, spec, email_channel)
    for name in filter(flags.__contains__, NOTIFY_ATTRIBUTES):
        merged.put(name, flags.take(name, str) or "")
    changed = notify_of(merged, email_channel) or []
    if merged.warnings:
        raise UserError("the job has no e-mail address to notify", "add /emailaddress:ADDRESS, or set EmailAddress")
    return changed + [rule for rule in rules if rule is not first]
