"""The checks on a `schedule` that a schema cannot make."""

from orchestrator.manifest.findings import Findings, Position
from orchestrator.manifest.yaml_tree import Node, Path, locate
from orchestrator.model.spec.cron import parse_cron, uneven_steps
from orchestrator.model.spec.specs import Document


def check_schedule(fields: Document, path: Path, root: Node, findings: Findings) -> None:
    """Checks the schedule among a job's fields or a template's defaults, which are written at `path`."""
    if (schedule := fields.get("schedule")) is None:
        return

    def place(field: str) -> Position:
        return locate(root, (*path, "schedule", field)).value.at

    if "cron" in schedule and "every" in schedule:
        findings.error(place("every"), "invalid-value", "the schedule has both cron and every", "remove one of them")
    elif "cron" in schedule:
        cron = parse_cron(schedule["cron"])
        if cron.timezone and schedule.get("timezone", cron.timezone) != cron.timezone:
            message = f"timezone is {schedule['timezone']}, but cron names the zone {cron.timezone}"
            findings.error(place("timezone"), "invalid-value", message, "remove one of them")
        for step in uneven_steps(cron):
            findings.warning(place("cron"), "uneven-step", step.message, step.remedy)
    elif "every" not in schedule:
        remedy = "add one of them, such as cron: '30 2 * * *' or every: 90m"
        findings.error(place("cron"), "missing-field", 'the schedule has no "cron" or "every"', remedy)
