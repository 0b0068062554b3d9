"""What `doctor` finds, as it is in the public JSON."""

from dataclasses import dataclass
from enum import StrEnum

from orchestrator.views.answers import Answer


class Result(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAULT = "fault"
    SKIPPED = "skipped"


class Finding(Answer):
    check: str
    subject: str | None  # a node, a template or a channel
    result: Result
    message: str
    help: str


class Report(Answer):
    faults: int
    warnings: int
    items: list[Finding]


def report_of(findings: list[Finding]) -> Report:
    results = [finding.result for finding in findings]
    return Report(results.count(Result.FAULT), results.count(Result.WARNING), findings)


@dataclass(frozen=True)
class Check:
    """Makes the findings of one check, about one subject."""

    name: str
    subject: str | None = None

    def ok(self, message: str) -> Finding:
        return Finding(self.name, self.subject, Result.OK, message, "")

    def skipped(self, why: str) -> Finding:
        return Finding(self.name, self.subject, Result.SKIPPED, why, "")

    def warning(self, message: str, remedy: str) -> Finding:
        return Finding(self.name, self.subject, Result.WARNING, message, remedy)

    def fault(self, message: str, remedy: str) -> Finding:
        return Finding(self.name, self.subject, Result.FAULT, message, remedy)
